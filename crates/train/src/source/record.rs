//! What the `run.json` beside some weights says about them.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_data::Tokenizer;
use willfit_formats::{Folder, parse_json, read_whole};

use super::CONFIG_BYTES;
use crate::event::Events;
use crate::run::Fingerprints;
use crate::{Error, Result, Settings};

pub(crate) const RECORD_VERSION: u32 = 1;

/// The folders in a run's own that hold weights from before its end.
pub(crate) const BEST: &str = "best";
pub(crate) const LAST_GOOD: &str = "last-good";

/// The values in the data's own state and action, before any padding.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Joints {
    pub state: usize,
    pub action: usize,
}

/// A run's own, or the shorter one in a policy's export.
#[derive(Deserialize)]
pub(crate) struct RunRecord {
    pub settings: Settings,
    pub fingerprints: Fingerprints,
    #[cfg_attr(target_arch = "wasm32", expect(dead_code))]
    pub joints: Option<Joints>,
    finished: Option<bool>,
    #[serde(default)]
    diverged: bool,
    /// Set in [`BEST`] and [`LAST_GOOD`], which are what they claim to be however the run ends.
    kept_as: Option<String>,
}

impl RunRecord {
    /// `None` also for another program's `run.json`. Passing over a damaged one would lose the run's quantisation,
    /// tokenizer or cameras without a word.
    pub async fn read(folder: &dyn Folder) -> Result<Option<Self>> {
        let Some(bytes) = read_whole(folder, "run.json", CONFIG_BYTES).await? else { return Ok(None) };
        let place = format!("{}/run.json", folder.name());
        let damaged = |cause: &str| {
            let cause = format!("it says how these weights were trained, and cannot be read: {cause}");
            let next_step = "Put back the file that the run wrote, or remove it and give the run's settings";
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
        Self::deserialize(&record).map(Some).map_err(|error| damaged(&error.to_string()))
    }

    /// For a base model, whose weights do not depend on it.
    pub async fn read_or_warn(folder: &dyn Folder, events: &Events) -> Option<Self> {
        Self::read(folder).await.inspect_err(|error| events.warn(error.to_string())).ok()?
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
            events.warn(format!(
                "The run in {name} {state}: these weights are the last result that it saved, without any steps since. \
                 {next_step}."
            ));
        }
    }

    pub fn warn_if_other_template(&self, tokenizer: Option<&Tokenizer>, events: &Events) {
        let templates = self.fingerprints.template.as_ref().zip(tokenizer.map(Fingerprints::of_template));
        if templates.is_some_and(|(was, now)| *was != now) {
            events.warn(
                "The chat template is not the one that training used, so answers may suffer. Give the tokenizer of \
                 that time with --tokenizer.",
            );
        }
    }

    async fn next_step(&self, folder: &dyn Folder) -> String {
        let mut kept = Vec::new();
        for name in [LAST_GOOD, BEST] {
            if let Ok(Some(_)) = folder.open(&format!("{name}/run.json")).await {
                kept.push(format!("{}/{name}", folder.name().trim_end_matches('/')));
            }
        }
        // Resuming a run that diverged would meet the same numbers again.
        let way_on = if self.diverged { "Train again with a lower --lr" } else { "Finish it with `train --resume`" };
        if kept.is_empty() { way_on.to_owned() } else { format!("{way_on}, or use {}", kept.join(" or ")) }
    }
}
