//! What the `run.json` beside some weights says about them.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_data::Tokenizer;
use willfit_formats::{Folder, parse_json, read_whole};
use willfit_job::event::Events;
use willfit_job::storage::{HUB_DATA, HubCommits, Storage};
use willfit_job::{Error, Resize, Result, Settings};

use super::{CONFIG_BYTES, TRAINED};
use crate::fingerprints::Fingerprints;

pub const RECORD_VERSION: u32 = 1;

/// The folders in a run's own that hold weights from before its end.
pub const BEST: &str = "best";
pub const LAST_GOOD: &str = "last-good";

/// The values in the data's own state and action, before any padding.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joints {
    pub state: usize,
    pub action: usize,
}

/// A run's own, or the shorter one in a policy's export.
#[derive(Deserialize)]
pub struct RunRecord {
    pub settings: Settings,
    pub fingerprints: Fingerprints,
    #[serde(default)]
    pub hub_commits: HubCommits,
    pub joints: Option<Joints>,
    finished: Option<bool>,
    #[serde(default)]
    diverged: bool,
    /// Set in [`BEST`] and [`LAST_GOOD`], which are what they claim to be however the run ends.
    kept_as: Option<String>,
    /// Set when the weights are read from a checkpoint.
    checkpoint_step: Option<u32>,
    /// Where the relative paths in the settings start.
    working_directory: Option<String>,
}

impl RunRecord {
    /// `None` also for another program's `run.json`. Passing over a damaged one would lose the run's quantisation,
    /// tokenizer or cameras without a word.
    pub async fn read(folder: &dyn Folder) -> Result<Option<Self>> {
        let Some(bytes) = read_whole(folder, "run.json", CONFIG_BYTES).await? else { return Ok(None) };
        let place = format!("{}/run.json", folder.name());
        let damaged = |cause: &str| {
            let cause = format!("it says how these weights were trained, and cannot be read: {cause}");
            let next_step = "Put back the file that the run wrote, as `train --resume` does from a checkpoint; or \
                             remove it and give the run's settings";
            Error::bad_input(&place, cause, next_step)
        };
        let record: Value = parse_json(&place, &bytes).map_err(|_| damaged("it is not JSON"))?;
        if record.get("willfit").is_none() {
            return Ok(None);
        }
        if let Some(version) = record["version"].as_u64().filter(|&version| version > RECORD_VERSION.into()) {
            let cause = format!("it is of version {version}, and this willfit reads up to {RECORD_VERSION}");
            return Err(Error::bad_input(place, cause, "Install a later willfit"));
        }
        Self::of(&record).map(Some).map_err(|error| damaged(&error.to_string()))
    }

    pub fn of(json: &Value) -> serde_json::Result<Self> {
        let mut record = Self::deserialize(json)?;
        // The first release had one way to resize, and did not record it.
        if record.joints.is_some() {
            record.settings.resize.get_or_insert(Resize::Antialiased);
        }
        Ok(record)
    }

    /// Of all but its data, which a later run takes as it is then.
    pub fn model_commits(&self) -> HubCommits {
        self.hub_commits.clone().into_iter().filter(|(name, _)| !name.starts_with(HUB_DATA)).collect()
    }

    /// For a base model, whose weights do not depend on it.
    pub async fn read_or_warn(folder: &dyn Folder, events: &Events) -> Option<Self> {
        Self::read(folder).await.inspect_err(|error| events.warn(error.to_string())).ok()?
    }

    /// The run's settings, with paths that name its files from this working directory.
    pub fn settings_here(&self, storage: &dyn Storage) -> Settings {
        let mut settings = self.settings.clone();
        let Some(directory) = &self.working_directory else { return settings };
        let lasting = |path: &str| storage.locate(path).map(|found| found.lasting_path);
        let Settings { adapter, data, eval_data, norm_stats, .. } = &mut settings;
        for path in data.iter_mut().chain(eval_data).chain(adapter).chain(norm_stats) {
            let then = lasting(&Path::new(directory).join(&*path).to_string_lossy());
            if let Some(then) = then.filter(|then| lasting(path).as_ref() != Some(then)) {
                *path = then;
            }
        }
        settings
    }

    /// Whether it has a config, or is a full fine-tune's checkpoint.
    pub async fn holds_model(folder: &dyn Folder) -> Result<bool> {
        Ok(folder.open("config.json").await?.is_some() || matches!(folder.open(TRAINED).await, Ok(Some(_))))
    }

    /// For a folder with neither an adapter nor a model: if it is a run's, says why.
    pub async fn refuse_unsaved(folder: &dyn Folder) -> Result<()> {
        let Ok(Some(record)) = Self::read(folder).await else { return Ok(()) };
        let cause =
            if record.diverged { "this run diverged, with no result" } else { "this run has saved no result yet" };
        Err(Error::bad_input(folder.name(), cause, record.next_step(folder).await))
    }

    pub async fn warn_if_unfinished(&self, folder: &dyn Folder, events: &Events) {
        if self.finished == Some(false) && self.kept_as.is_none() {
            let (name, next_step) = (folder.name(), self.next_step(folder).await);
            let state = if self.diverged { "diverged, and is not finished" } else { "is not finished" };
            let weights = match self.checkpoint_step {
                Some(step) => format!("those of its newest checkpoint, at step {step}"),
                None => "the last result that it saved, without any steps since".to_owned(),
            };
            events.warn(format!("The run in {name} {state}: these weights are {weights}. {next_step}."));
        }
    }

    pub fn warn_if_other_tokenizer(&self, tokenizer: Option<&Tokenizer>, events: &Events) {
        let Some(tokenizer) = tokenizer else { return };
        let Fingerprints { vocabulary, template, .. } = &self.fingerprints;
        let difference = if vocabulary.as_ref().is_some_and(|was| *was != Fingerprints::of_vocabulary(tokenizer)) {
            "The tokenizer's vocabulary is not the one that training used, so its ids may mean something else"
        } else if template.as_ref().is_some_and(|was| *was != Fingerprints::of_template(tokenizer)) {
            "The chat template is not the one that training used, so answers may suffer"
        } else {
            return;
        };
        events.warn(format!("{difference}. Give the tokenizer of that time with --tokenizer."));
    }

    async fn next_step(&self, folder: &dyn Folder) -> String {
        let mut kept = Vec::new();
        for name in [LAST_GOOD, BEST] {
            if let Ok(Some(_)) = folder.open(&format!("{name}/run.json")).await {
                kept.push(format!("{}/{name}", folder.name().trim_end_matches('/')));
            }
        }
        // At the same rate, a run that diverged would meet the same numbers again.
        let way_on = if self.diverged { "Train again with a lower --lr" } else { "Finish it with `train --resume`" };
        if kept.is_empty() { way_on.to_owned() } else { format!("{way_on}, or use {}", kept.join(" or ")) }
    }
}
