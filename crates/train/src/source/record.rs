//! What the `run.json` beside some weights says about them.

use serde::Deserialize;
use willfit_data::Tokenizer;
use willfit_formats::{Folder, read_whole};

use super::CONFIG_BYTES;
use crate::event::Events;
use crate::run::Fingerprints;
use crate::{Error, Result};

/// The folders in a run's own that hold weights from before its end.
pub(crate) const BEST: &str = "best";
pub(crate) const LAST_GOOD: &str = "last-good";

#[derive(Deserialize)]
pub(crate) struct RunRecord {
    pub fingerprints: Fingerprints,
    finished: bool,
    #[serde(default)]
    diverged: bool,
    /// Set in [`BEST`] and [`LAST_GOOD`], which are what they claim to be however the run ends.
    kept_as: Option<String>,
}

impl RunRecord {
    /// `None` also for another program's `run.json`.
    pub async fn read(folder: &dyn Folder) -> Option<Self> {
        serde_json::from_slice(&read_whole(folder, "run.json", CONFIG_BYTES).await.ok()??).ok()
    }

    /// For a folder with neither an adapter nor a model: if it is a run's, says why.
    pub async fn refuse_unsaved(folder: &dyn Folder) -> Result<()> {
        let Some(record) = Self::read(folder).await else { return Ok(()) };
        let cause =
            if record.diverged { "this run diverged, with no result" } else { "this run has saved no result yet" };
        Err(Error::bad_input(folder.name(), cause, record.next_step(folder).await))
    }

    pub async fn warn_if_unfinished(&self, folder: &dyn Folder, events: &Events) {
        if !self.finished && self.kept_as.is_none() {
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
