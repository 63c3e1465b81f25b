//! Warnings that a policy is not given its data as in the run that made it, or is measured on what it learnt.

use serde_json::Value;
use willfit_job::settings::{RECIPE, flag_of, word};
use willfit_job::{Settings, Task};
use willfit_robot::Recordings;
use willfit_weights::fingerprints::Fingerprints;
use willfit_weights::native::Disk;
use willfit_weights::source::Joints;

use super::earlier::Earlier;
use super::reading::Reading;

impl Earlier {
    /// Why its statistics are not of these numbers, if they are not.
    pub(super) fn other_numbers(&self, settings: &Settings, recordings: &Recordings) -> Option<&'static str> {
        let record = self.record.as_ref()?;
        let joints = Joints { state: recordings.state_width, action: recordings.action_width };
        let conversions = [
            (record.joints.is_some_and(|was| was != joints), "a robot with another number of joints"),
            (record.settings.delta_mask != settings.delta_mask, "another --delta-mask"),
            (record.settings.aloha != settings.aloha, "joints without --aloha"),
        ];
        conversions.into_iter().find_map(|(differs, what)| differs.then_some(what))
    }

    /// Once the data is read, and has resolved the settings.
    pub(super) fn warn(&self, reading: &Reading, task: Task, now: Fingerprints) {
        let (Reading { settings, events, .. }, name) = (reading, self.folder.name());
        let Some(record) = &self.record else {
            if self.is_followed {
                events.warn(format!(
                    "{name} has no run.json of willfit's, so give the cameras, delta mask and prompt that it was \
                     trained with."
                ));
            }
            return;
        };
        let run = &record.settings;
        let changes = changes(run, settings);
        if !changes.is_empty() {
            events.warn(format!("{name} was trained on data read another way: {}.", changes.join("; ")));
        }
        // By name too, since a set may have grown.
        let is_named = |set: &String| run.data.iter().any(|data| Disk::real_name(data) == Disk::real_name(set));
        let is_same_set =
            settings.data.iter().any(is_named) || now.sets.iter().any(|set| record.fingerprints.sets.contains(set));
        let advice = match run.eval_split {
            Some(share) => format!(
                "It held out those of --eval-split {share} --seed {} on its own --data.",
                run.seed.unwrap_or_default()
            ),
            None => "It had no --eval-split, so measure it on another data set.".to_owned(),
        };
        // Whoever evaluates a split means the run's.
        let (measured, is_at_risk) = match task {
            Task::Evaluate => (now.data, is_same_set || settings.eval_split.is_some()),
            _ => (now.held_out, is_same_set && settings.eval_split.is_some() && task == Task::Train),
        };
        // Other settings give other rows of the same episodes, so then only the split can be compared.
        let split = |settings: &Settings| settings.eval_split.map(|share| (share, settings.seed.unwrap_or_default()));
        let is_held_out = record.fingerprints.held_out == measured
            || !changes.is_empty() && split(run).is_some() && split(run) == split(settings);
        if is_at_risk && !is_held_out {
            events.warn(format!("{name} may have been trained on the episodes that are measured here. {advice}"));
        }
    }
}

fn changes(was: &Settings, now: &Settings) -> Vec<String> {
    let shown = |value: Option<&Value>| match value {
        None => "not given".to_owned(),
        Some(Value::Bool(_)) => "given".to_owned(),
        Some(Value::Array(items)) => Vec::from_iter(items.iter().map(word)).join(","),
        Some(value) => value.to_string(),
    };
    let (was, now) = (was.given(), now.given());
    // An export has its own copy of the action tokenizer, and names none.
    let is_known = |key: &&str| *key != "action_tokenizer" || was.contains_key(*key);
    let changed = RECIPE.into_iter().filter(is_known).filter(|&key| was.get(key) != now.get(key));
    let change = |key: &str| format!("{} was {} and is now {}", flag_of(key), shown(was.get(key)), shown(now.get(key)));
    changed.map(change).collect()
}
