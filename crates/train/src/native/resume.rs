//! Whether a command is the one that a folder's run was started with, and what may differ.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::device::Chosen;
use crate::run::Fingerprints;
use crate::settings::{flag_of, word};
use crate::{Error, Offload, Recompute, Result, Run, Schedule, Settings, Setup};

/// Settings that change the rounding, though not through the levers.
const ARITHMETIC: [&str; 4] = ["precision", "no_tune", "gpu", "buffer_limit"];
/// With those, the settings that may change. Any other is refused, so a new setting is strict until it is put here.
const FREE: [&[&str]; 5] = [
    // Files are compared by their contents instead.
    &["model", "tokenizer", "adapter", "data", "eval_data", "norm_stats", "action_tokenizer"],
    &["device", "memory", "host_memory", "gpus"],
    &["offload", "pin_offload", "recompute", "micro_batch_tokens", "block_tokens"],
    &["resume", "save_every", "save_minutes", "keep_checkpoints"],
    &["steps", "eval_every", "patience", "sample"],
];

/// What resuming needs of `run.json`, or of its copy in a checkpoint.
#[derive(Deserialize)]
pub(super) struct Record {
    willfit: String,
    settings: Map<String, Value>,
    device: String,
    backend: String,
    plan: Plan,
    kernels: Value,
    fingerprints: Fingerprints,
    pub steps_done: u32,
    pub finished: bool,
}

#[derive(Deserialize)]
struct Plan {
    steps: u32,
    levers: Value,
}

#[derive(Deserialize)]
struct Levers {
    micro_batch_tokens: u32,
    block_tokens: u32,
    recompute: Recompute,
    offload: Vec<Offload>,
}

impl Record {
    /// Refuses changed settings, config and rows.
    pub fn check(&self, setup: &mut Setup, folder: &Path) -> Result<()> {
        let steps = setup.plan().steps.unwrap_or(0);
        let settings = &mut setup.inputs.settings;
        // The default warm-up is a share of the steps, and must not move when they do.
        let was = self.settings.get("warmup").and_then(|was| u32::deserialize(was).ok());
        let is_same_share = settings.warmup_share.is_none() || was == Some(settings.warmup(self.plan.steps));
        settings.warmup = settings.warmup.or(was.filter(|_| is_same_share));
        let mut changes = self.changed_settings(settings, steps);
        let (now, was) = (Fingerprints::of(&setup.inputs), &self.fingerprints);
        if now.config != was.config {
            changes.push(format!("--model has another config.json than {} had", self.shown("model")));
        }
        // Other settings can change the rows, and are then the better thing to name.
        if changes.is_empty() && now.data != was.data {
            let others = if now.sets.is_empty() { "the tokenizer" } else { "a tokenizer or the statistics" };
            changes.push(format!("--data, or {others}, gives other rows than {} gave", self.shown("data")));
        }
        if changes.is_empty() && now.held_out != was.held_out {
            let flag = if setup.inputs.settings.eval_split.is_some() { "--data" } else { "--eval-data" };
            changes.push(format!("{flag} gives other held-out rows"));
        }
        refuse(&changes, folder)?;
        if now.pictures != was.pictures {
            setup.inputs.events.warn(
                "The pictures' files have other sizes than when the run began. If they were only encoded again, the \
                 results will differ a little from an unbroken run's.",
            );
        }
        Ok(())
    }

    /// Refuses changed weights, which are known once they are loaded.
    pub fn check_weights(&self, run: &Run, folder: &Path) -> Result<()> {
        let (now, was) = (&run.fingerprints, &self.fingerprints);
        let sources = [("model", now.weights != was.weights), ("adapter", now.adapter != was.adapter)];
        let changed = sources.into_iter().filter(|(_, differs)| *differs);
        let change = |(key, _)| format!("--{key} gives other weights (it was {})", self.shown(key));
        refuse(&changed.map(change).collect::<Vec<_>>(), folder)
    }

    fn changed_settings(&self, settings: &Settings, steps: u32) -> Vec<String> {
        // Through text as the record went, since reading JSON can be off in the last digit.
        let text = json!(settings.spelt_out(steps).given()).to_string();
        let now: Map<String, Value> = serde_json::from_str(&text).expect("it was just written");
        let keys: BTreeSet<&str> = now.keys().chain(self.settings.keys()).map(String::as_str).collect();
        let strict = keys.into_iter().filter(|key| !ARITHMETIC.contains(key) && !FREE.concat().contains(key));
        let changes = strict.filter_map(|key| {
            let [was, now] = [&self.settings, &now].map(|settings| shown(settings, key));
            (was != now).then(|| format!("{} was {was} and is now {now}", flag_of(key)))
        });
        changes.collect()
    }

    fn shown(&self, key: &str) -> String {
        shown(&self.settings, key)
    }

    /// Takes a new length for the run, and says what that does to the learning rate.
    pub fn check_length(&self, setup: &Setup) -> Result<()> {
        let (settings, done) = (&setup.inputs.settings, self.steps_done);
        let (was, now) = (self.plan.steps, setup.plan().steps.unwrap_or(0));
        if now < done {
            let flag = if settings.steps.is_some() { "--steps" } else { "--epochs" };
            let cause = format!("it makes {now} steps, and the checkpoint has done {done} of {was}");
            return Err(Error::bad_input(flag, cause, "Raise it, or start a new run in another --out"));
        }
        let length = format!("The run now has {now} steps instead of {was}");
        if now != was && (now == done || settings.schedule == Some(Schedule::Constant)) {
            setup.inputs.events.note(format!("{length}."));
        } else if now != was {
            let [last, next] = [(done, was), (done + 1, now)].map(|(step, steps)| settings.learning_rate(step, steps));
            setup.inputs.events.warn(format!(
                "{length}. The learning rate joins the new schedule, from {last:.2e} to {next:.2e}, so the result is \
                 not that of an unbroken run of {now} steps."
            ));
        }
        Ok(())
    }

    /// Plans with the recorded levers and kernels if it can, so that the bits repeat, and otherwise says why not.
    pub fn repeat_plan(&self, setup: &mut Setup) {
        let device = setup.device.as_ref().map(Chosen::info);
        let now = setup.inputs.settings.given();
        let difference = if device.is_none_or(|now| now.name != self.device || now.backend != self.backend) {
            format!("The checkpoint is from another device ({})", self.device)
        } else if let Some(key) = ARITHMETIC.iter().find(|key| shown(&now, key) != self.shown(key)) {
            format!("{} has changed", flag_of(key))
        } else if self.willfit != env!("CARGO_PKG_VERSION") {
            format!("The checkpoint is from willfit {}", self.willfit)
        } else if self.repeat_levers(setup).is_none() {
            "The checkpoint's levers do not fit this budget and these settings".to_owned()
        } else {
            return setup.kernels.clone_from(&self.kernels);
        };
        setup.inputs.events.note(format!("{difference}, so results will match an unbroken run only within rounding."));
    }

    fn repeat_levers(&self, setup: &mut Setup) -> Option<()> {
        if json!(setup.plan().levers) == self.plan.levers {
            return Some(());
        }
        let (levers, own) = (Levers::deserialize(&self.plan.levers).ok()?, &setup.inputs.settings);
        // What the user pins or forbids now comes first.
        let permitted = |what| matches!(own.offload[..], [] | [Offload::Auto]) || own.offload.contains(what);
        if !levers.offload.iter().all(permitted) || !own.pin_offload.iter().all(|what| levers.offload.contains(what)) {
            return None;
        }
        let pinned = Settings {
            micro_batch_tokens: own.micro_batch_tokens.or(Some(levers.micro_batch_tokens)),
            block_tokens: own.block_tokens.or(Some(levers.block_tokens)),
            recompute: own.recompute.filter(|&pin| pin != Recompute::Auto).or(Some(levers.recompute)),
            offload: if levers.offload.is_empty() { vec![Offload::None] } else { levers.offload.clone() },
            pin_offload: levers.offload,
            ..own.clone()
        };
        let solution = setup.problem.solve(&pinned).ok()?;
        (solution.report.fits && json!(solution.report.levers) == self.plan.levers).then(|| setup.solution = solution)
    }
}

/// Equal for two values that mean the same.
fn shown(settings: &Map<String, Value>, key: &str) -> String {
    match (key, settings.get(key)) {
        ("ema" | "lora_dropout", None) => "0.0".to_owned(),
        ("precision", None) => "auto".to_owned(),
        ("pack", None) => "none".to_owned(),
        (_, None) => "not given".to_owned(),
        (_, Some(Value::Bool(_))) => "given".to_owned(),
        ("cameras" | "delta_mask" | "data_weights", Some(Value::Array(items))) => {
            Vec::from_iter(items.iter().map(word)).join(",")
        }
        (_, Some(Value::Array(items))) => Vec::from_iter(items.iter().map(word).collect::<BTreeSet<_>>()).join(","),
        (_, Some(value)) => word(value),
    }
}

fn refuse(changes: &[String], folder: &Path) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let place = format!("the run in {} cannot be resumed", folder.display());
    Err(Error::bad_input(place, changes.join("; "), "Put that back, or start a new run in another --out"))
}
