//! The willfit run that made a policy's weights, and whether this one reads the data as it did.

use serde::Deserialize;
use serde_json::Value;
use willfit_formats::{Folder, read_whole};

use crate::inputs::Inputs;
use crate::source::{CONFIG_BYTES, Origin};
use crate::storage::is_hub_id;
use crate::{Error, Result, Settings, Task};

#[cfg_attr(target_arch = "wasm32", expect(dead_code))]
pub(super) struct Earlier {
    pub folder: Box<dyn Folder>,
    /// True for an adapter, and for a model under evaluation. A base model may have been for another robot.
    pub is_followed: bool,
    pub record: Option<Record>,
}

/// What both a run's `run.json` and an export's hold.
#[derive(Deserialize)]
#[cfg_attr(target_arch = "wasm32", expect(dead_code))]
pub(super) struct Record {
    pub settings: Settings,
    #[serde(default)]
    pub joints: Value,
    #[serde(default)]
    pub fingerprints: Value,
}

impl Earlier {
    pub async fn find(inputs: &Inputs, task: Task) -> Result<Option<Self>> {
        let Inputs { settings, source, storage, .. } = inputs;
        let (name, is_followed) = match (&settings.adapter, source.origin) {
            (Some(adapter), _) => (adapter, true),
            _ if settings.random_weights => return Ok(None),
            (None, Origin::Local | Origin::Hub) if task == Task::Evaluate => (&source.lasting_name, true),
            (None, Origin::Local) => (&source.lasting_name, false),
            (None, _) => return Ok(None),
        };
        let located = storage.locate(name).map(|located| located.folder);
        let Some(folder) = located.or_else(|| is_hub_id(name).then(|| storage.hub(name))) else { return Ok(None) };
        let record = match read_whole(&*folder, "run.json", CONFIG_BYTES).await?.map(|bytes| parse(&bytes)) {
            Some(Err(error)) if is_followed => {
                let cause = format!("it says how these weights take their data, and cannot be read: {error}");
                let next_step = "Put back the file that the run wrote, or remove it and give the run's settings";
                return Err(Error::bad_input(format!("{}/run.json", folder.name()), cause, next_step));
            }
            parsed => parsed.and_then(serde_json::Result::ok).flatten(),
        };
        Ok(Some(Self { folder, is_followed, record }))
    }

    /// Fills the unset settings that decide a row.
    pub fn hand_down(&self, settings: &mut Settings) {
        let Some(record) = self.record.as_ref().filter(|_| self.is_followed) else { return };
        let run = record.settings.clone();
        let texts = [
            // A whole model has its own copy.
            (&mut settings.tokenizer, run.tokenizer.filter(|_| settings.adapter.is_some())),
            (&mut settings.default_prompt, run.default_prompt),
            (&mut settings.state_column, run.state_column),
            (&mut settings.action_column, run.action_column),
            (&mut settings.action_tokenizer, run.action_tokenizer),
        ];
        texts.into_iter().for_each(|(own, earlier)| *own = own.take().or(earlier));
        (settings.horizon, settings.action_dim) =
            (settings.horizon.or(run.horizon), settings.action_dim.or(run.action_dim));
        (settings.aloha, settings.no_state) = (settings.aloha || run.aloha, settings.no_state || run.no_state);
        // The seed picks the episodes that are held out.
        if settings.eval_split.is_some() {
            settings.seed = settings.seed.or(run.seed);
        }
        if settings.cameras.is_empty() {
            settings.cameras = run.cameras;
        }
        if settings.delta_mask.is_empty() {
            settings.delta_mask = run.delta_mask;
        }
    }
}

/// `None` for another program's.
fn parse(bytes: &[u8]) -> serde_json::Result<Option<Record>> {
    let record: Value = serde_json::from_slice(bytes)?;
    record.get("willfit").map(|_| Record::deserialize(&record)).transpose()
}
