//! Takes the settings of a resumed run from its record.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_job::event::Events;
use willfit_job::settings::Role;
use willfit_job::storage::HubCommits;
use willfit_job::{Result, Settings};
use willfit_weights::native::Disk;
use willfit_weights::source::RunRecord;

use crate::checkpoint::{changes, refuse};

/// What the leader has read, and every rank needs.
#[derive(Serialize, Deserialize)]
pub(super) struct Recalled {
    folder: String,
    settings: Settings,
    hub_commits: HubCommits,
}

impl Recalled {
    pub fn of(record: &Value, folder: &Path, events: &Events) -> Option<Self> {
        let run = RunRecord::of(record).ok()?;
        let mut settings = run.settings_here(&Disk::new(events.clone()));
        // A language model's run that does not say what it inherited is from a willfit that inherited nothing.
        let is_policy = record["plan"]["parts"].as_array().is_some_and(|parts| !parts.is_empty());
        settings.no_inherit |= record.get("inherited_from").is_none() && !is_policy;
        Some(Self { folder: folder.display().to_string(), settings, hub_commits: run.hub_commits })
    }

    /// Adds what a command leaves open, and a new run might settle otherwise: the hub's commits and a robot's pictures.
    pub fn with_choices(&self, mut given: Settings) -> Settings {
        if given.cameras.is_empty() {
            given.cameras.clone_from(&self.settings.cameras);
        }
        given.resize = given.resize.or(self.settings.resize);
        given.hub_commits.clone_from(&self.hub_commits);
        given
    }

    pub fn complete(&self, mut given: Settings) -> Result<Settings> {
        let run = &self.settings;
        if given.is_whole_command() {
            // The rate may have been changed since the command was written.
            given.lr = given.lr.or(run.lr);
            given.no_inherit |= run.no_inherit;
            return Ok(given);
        }
        let mut settings = run.only(&|key| Role::of(key) != Role::Levers).overridden_by(&given);
        // Files that have moved are still the same rows.
        settings.data_slice = settings.data_slice.or(run.data_slice.clone());
        settings.eval_slice = settings.eval_slice.or(run.eval_slice.clone());
        if settings.data_weights.is_empty() {
            settings.data_weights.clone_from(&run.data_weights);
        }
        // The schedule keeps its shape under a new peak.
        if let Some((now, was)) = given.lr.zip(run.lr).filter(|&(now, was)| was > 0.0 && now != was) {
            settings.start_lr = given.start_lr.or(run.start_lr.map(|rate| rate * now / was));
            settings.final_lr = given.final_lr.or(run.final_lr.map(|rate| rate * now / was));
        }
        // Named now, since a changed setting may clash with a recorded one that the user never typed.
        let now = settings.spelt_out(run.steps.unwrap_or_default()).given();
        // A policy's can be compared only once its data has spelt them out.
        refuse(&changes(&run.given(), &now, |role| role.is_fixed() && role != Role::Robot), Path::new(&self.folder))?;
        Ok(settings)
    }
}
