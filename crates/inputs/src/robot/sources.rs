//! The files beside a policy's data: its two tokenizers and its statistics.

use willfit_data::Tokenizer;
use willfit_formats::{Checkpoint, Folder, read_whole};
use willfit_job::storage::{Located, is_hub_id};
use willfit_job::{Error, Result, Task};
use willfit_models::{Layout, Policy, PolicyKind};
use willfit_robot::{Fast, Recordings, Statistics, Text, Wording};
use willfit_weights::action_tokenizer::ActionTokenizer;
use willfit_weights::files::STATISTICS;
use willfit_weights::source::Origin;

use super::earlier::Earlier;
use super::reading::Reading;

const PALIGEMMA: &str = "google/paligemma-3b-pt-224";
const UNGATED: &str = "Or download https://storage.googleapis.com/big_vision/paligemma_tokenizer.model, as openpi \
                       does, and give that file with --tokenizer.";
const FAST: &str = "physical-intelligence/fast";
const STATISTICS_BYTES: u64 = 16 << 20;

pub(super) async fn text(reading: &mut Reading, policy: &Policy, task: Task) -> Result<Text> {
    if policy.kind == PolicyKind::Fast {
        // Recorded by a name that lasts, so that a resume, `eval` and the export all take this one.
        let Reading { settings, source, storage, .. } = reading;
        let has_own = settings.action_tokenizer.is_none()
            && source.origin != Origin::BuiltIn
            && ActionTokenizer::is_in(&*source.folder).await;
        let usual = if has_own { Some(&*source.lasting_name) } else { source.config["action_tokenizer_name"].as_str() };
        let name = settings.action_tokenizer.as_deref().or(usual);
        let name = name.unwrap_or(FAST);
        settings.action_tokenizer = Some(storage.locate(name).map_or(name.to_owned(), |found| found.lasting_path));
    }
    let Reading { settings, source, storage, .. } = &*reading;
    let wording = match (policy.kind, &settings.action_tokenizer) {
        (PolicyKind::Pi05, _) if !settings.no_state => Wording::PromptAndState,
        (_, None) => Wording::Prompt,
        (_, Some(name)) => {
            let folder = ActionTokenizer::find(name, &**storage).await?;
            let fast = Box::new(Fast::read(&folder, policy.horizon as usize).await?);
            if policy.layout == Layout::LeRobot { Wording::LeRobotFast(fast) } else { Wording::Fast(fast) }
        }
    };
    // A policy may come without its tokenizer.
    let files = match source.tokenizer_files(settings, &**storage).await? {
        Some(files) => files,
        None => {
            let mut settings = settings.clone();
            settings.tokenizer = Some(PALIGEMMA.into());
            let files = source.tokenizer_files(&settings, &**storage).await.map_err(|error| error.and(UNGATED))?;
            files.expect("a tokenizer that is named is found, or is an error")
        }
    };
    let text = Text::new(Tokenizer::new(&files)?, wording, source.model.vocabulary)?;
    reading.tokenizer_files = (task == Task::Train && settings.is_full()).then_some(files);
    Ok(text)
}

/// The name and the bytes of `--norm-stats`, or else of those of the run that is followed, if they are for this data.
pub(super) async fn statistics_file(
    reading: &Reading,
    earlier: Option<&Earlier>,
    recordings: &Recordings,
) -> Result<Option<(String, Vec<u8>)>> {
    if let Some(name) = &reading.settings.norm_stats {
        let (folder, file) = match reading.storage.checkpoint(name).await? {
            Some(stopped) => (stopped.folder, None),
            None => find_statistics(reading, name)?,
        };
        let file = file.as_deref().unwrap_or(STATISTICS);
        let place = format!("{}/{file}", folder.name());
        if file.ends_with(".safetensors") {
            let bytes = Statistics::from_lerobot(&place, &Checkpoint::open_file(&*folder, file).await?).await?;
            return Ok(Some((place, bytes)));
        }
        let missing =
            || Error::bad_input(format!("--norm-stats {name}"), format!("there is no {file}"), "Name the file");
        let bytes = read_whole(&*folder, file, STATISTICS_BYTES).await?.ok_or_else(missing)?;
        return Ok(Some((place, bytes)));
    }
    let Some(earlier) = earlier.filter(|earlier| earlier.is_followed) else {
        let others = match earlier.filter(|base| base.record.is_some()) {
            Some(base) => format!("--norm-stats {} keeps those that the model was trained with", base.folder.name()),
            None => "--norm-stats gives others".to_owned(),
        };
        reading.events.note(format!("Normalising with the statistics of the training episodes. {others}."));
        return Ok(None);
    };
    let folder = &*earlier.folder;
    if let Some(what) = earlier.other_numbers(&reading.settings, recordings) {
        reading.events.warn(format!(
            "The statistics in {} are for {what}, so new ones are computed from this data. --norm-stats gives others.",
            folder.name()
        ));
        return Ok(None);
    }
    let Some(bytes) = read_whole(folder, STATISTICS, STATISTICS_BYTES).await? else {
        reading.events.warn(format!(
            "{} has no {STATISTICS}, so the statistics are computed from this data. If its weights were trained with \
             others, give those with --norm-stats: openpi keeps them under assets/, and LeRobot in a file whose name \
             ends in _normalizer_processor.safetensors.",
            folder.name()
        ));
        return Ok(None);
    };
    let place = format!("{}/{STATISTICS}", folder.name());
    reading.events.note(format!("Normalising with {place}."));
    Ok(Some((place, bytes)))
}

fn find_statistics(reading: &Reading, name: &str) -> Result<(Box<dyn Folder>, Option<String>)> {
    match reading.storage.locate(name) {
        Some(Located { folder, file, .. }) => Ok((folder, file)),
        None if is_hub_id(name) && !name.ends_with(".json") && !name.ends_with(".safetensors") => {
            Ok((reading.storage.hub(name), None))
        }
        None => {
            Err(Error::bad_input(format!("--norm-stats {name}"), "there is no such file or folder", "Check the path"))
        }
    }
}
