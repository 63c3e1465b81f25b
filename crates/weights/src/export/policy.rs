//! A merged policy, with its statistics, in the layout that it was loaded from.

use std::path::Path;

use serde_json::{Value, json};
use willfit_formats::{parse_json, read_whole};
use willfit_job::event::Events;
use willfit_job::settings::RECIPE;
use willfit_job::storage::{HUB_DATA, HubCommits, is_hub_id, split_revision};
use willfit_job::{Resize, Result, Settings};
use willfit_models::{Layout as Library, Policy, PolicyKind};

use super::action_tokenizer::Copied;
use super::{Tuned, lerobot};
use crate::action_tokenizer::ActionTokenizer;
use crate::files::{STATISTICS, pretty};
use crate::fingerprints::Fingerprints;
use crate::source::{CONFIG_BYTES, Joints, RECORD_VERSION, RunRecord};

/// With the recipe, what `eval` needs: the sizes, and which episodes were held out.
const ALSO_KEPT: [&str; 5] = ["action_dim", "max_length", "data", "eval_split", "seed"];

pub(super) type Files = Vec<(String, Vec<u8>)>;

/// What a run on a robot's recordings leaves beside its weights.
pub(super) struct Training {
    pub settings: Settings,
    pub joints: Joints,
    /// `norm_stats.json`, and its place.
    pub statistics: (Vec<u8>, String),
    pub action_tokenizer: Option<Copied>,
    fingerprints: Fingerprints,
    hub_commits: HubCommits,
}

impl Training {
    async fn read(tuned: &Tuned, out: &Path, events: &Events) -> Result<Option<Self>> {
        let folder = tuned.result_folder();
        let Some(RunRecord { settings, joints: Some(joints), fingerprints, hub_commits, .. }) =
            RunRecord::read(folder).await?
        else {
            return Ok(None);
        };
        let Some(bytes) = read_whole(folder, STATISTICS, CONFIG_BYTES).await? else { return Ok(None) };
        let statistics = (bytes, format!("{}/{STATISTICS}", folder.name()));
        // An export names none, since it holds its own.
        let is_fast = tuned.source.model.policy.as_ref().is_some_and(|policy| policy.kind == PolicyKind::Fast);
        let mut name = settings.action_tokenizer.as_ref();
        if is_fast && name.is_none() && ActionTokenizer::is_in(&*tuned.source.folder).await {
            name = Some(&tuned.source.lasting_name);
        }
        let action_tokenizer = match name {
            Some(name) => Some(Copied::of(name, &hub_commits, out, events).await),
            None => None,
        };
        Ok(Some(Self { settings, joints, statistics, action_tokenizer, fingerprints, hub_commits }))
    }

    /// Each filled slot's key in the data, with the slot.
    pub fn cameras(&self) -> impl Iterator<Item = (usize, &str)> {
        self.settings.cameras.iter().map(String::as_str).enumerate().filter(|(_, key)| *key != "none")
    }

    pub fn text_tokens(&self, policy: &Policy) -> u32 {
        policy.text_tokens.max(self.settings.max_length.unwrap_or(0))
    }

    /// openpi files statistics under the data set's hub id. For a folder this is its name.
    fn asset_id(&self) -> String {
        let data = self.settings.data.first().map_or("", String::as_str);
        let path = data.strip_prefix(HUB_DATA).unwrap_or(data).trim_end_matches('/');
        let (path, kept) = if is_hub_id(path) { (split_revision(path).0, 2) } else { (path, 1) };
        let words = path.rsplit(['/', '\\']).filter(|word| word.starts_with(char::is_alphanumeric)).take(kept);
        let safe = |word: &str| word.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
        let mut words: Vec<_> = words.map(safe).collect();
        words.reverse();
        if words.is_empty() { "robot".to_owned() } else { words.join("/") }
    }

    /// A `run.json` that lets `eval` read data as training did, and tells people how that was.
    fn recipe(&self) -> Value {
        let mut settings = self.settings.given();
        settings.retain(|key, _| RECIPE.contains(&key.as_str()) || ALSO_KEPT.contains(&key.as_str()));
        if self.action_tokenizer.as_ref().is_some_and(|copied| !copied.files.is_empty()) {
            settings.shift_remove("action_tokenizer");
        }
        let Fingerprints { held_out, sets, .. } = &self.fingerprints;
        json!({"version": RECORD_VERSION, "willfit": env!("CARGO_PKG_VERSION"), "settings": settings,
            "joints": self.joints, "hub_commits": self.hub_commits, "fingerprints": {"held_out": held_out, "sets": sets}})
    }
}

/// Completes `config`, and gives the other files that a server needs. What files cannot say is told to the user.
pub(super) async fn files(
    tuned: &Tuned,
    policy: &Policy,
    config: &mut Value,
    out: &Path,
    events: &Events,
) -> Result<Files> {
    let Some(training) = Training::read(tuned, out, events).await? else {
        events.warn(format!(
            "{} has no {STATISTICS} of a willfit run, so the folder gets no statistics and no processors. A server needs \
             those that the weights were trained with.",
            tuned.result_folder().name()
        ));
        return Ok(Vec::new());
    };
    let (bytes, place) = &training.statistics;
    let statistics: Value = parse_json(place, bytes)?;
    let mut files = vec![(STATISTICS.to_owned(), bytes.clone()), ("run.json".to_owned(), pretty(&training.recipe()))];
    files.extend(training.action_tokenizer.iter().flat_map(|copied| copied.files.clone()));
    let mut duties = match policy.layout {
        Library::OpenPi => {
            files.push((format!("assets/{}/{STATISTICS}", training.asset_id()), bytes.clone()));
            openpi_duties(policy, &training)
        }
        Library::LeRobot => {
            files.extend(lerobot::files(policy, &training, &statistics, config)?);
            lerobot::duties(&training)
        }
        Library::Transformers => transformers_duties(policy, &training),
    };
    duties.extend(training.settings.action_column.iter().map(|columns| format!("Its actions stand for {columns}.")));
    duties.extend(resizing_duty(policy, training.settings.resize.unwrap_or_default()).map(str::to_owned));
    if let Some(prompt) = &training.settings.default_prompt {
        duties.push(format!("Give the prompt {prompt:?}, the only one that was trained."));
    }
    events.warn(format!("The files cannot set all that serving needs:\n- {}", duties.join("\n- ")));
    Ok(files)
}

/// Nothing, if the layout's server resizes as training did.
fn resizing_duty(policy: &Policy, trained: Resize) -> Option<&'static str> {
    match (policy.layout, trained) {
        (Library::LeRobot, Resize::Bilinear) | (Library::OpenPi, Resize::Antialiased) => None,
        (_, Resize::Bilinear) => Some("Resize the pictures first with LeRobot's resize_with_pad_torch."),
        _ => Some("Resize the pictures first with openpi's resize_with_pad, which antialiases."),
    }
}

/// openpi takes everything but the statistics from a `TrainConfig` in its source.
fn openpi_duties(policy: &Policy, training: &Training) -> Vec<String> {
    const SLOTS: [&str; 3] = ["base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"];
    let settings = &training.settings;
    let pi05 = match (policy.kind, settings.no_state) {
        (PolicyKind::Pi05, false) => "pi05=True, ",
        (PolicyKind::Pi05, true) => "pi05=True, discrete_state_input=False, ",
        _ => "",
    };
    let (action_dim, horizon, tokens) = (policy.action_dim, policy.horizon, training.text_tokens(policy));
    let cameras = training.cameras().filter_map(|(slot, key)| Some(format!("{key} as {}", SLOTS.get(slot)?)));
    let mut duties = vec![
        format!(
            "In openpi's TrainConfig, set model=Pi0Config({pi05}action_dim={action_dim}, action_horizon={horizon}, \
             max_token_len={tokens}), with no LoRA variant, and assets=AssetsConfig(asset_id={:?}).",
            training.asset_id()
        ),
        format!("Its inputs must give {}, and mask any other camera.", cameras.collect::<Vec<_>>().join(", ")),
        format!("Its outputs must keep the first {} values of each action.", training.joints.action),
    ];
    duties.push(match settings.delta_mask.as_slice() {
        [] => "It must have no DeltaActions or AbsoluteActions: the actions were trained as recorded.".to_owned(),
        mask => format!("It needs DeltaActions and AbsoluteActions with make_bool_mask({}).", listed(mask)),
    });
    duties.extend(settings.aloha.then(|| "It needs AlohaInputs and AlohaOutputs with adapt_to_pi=True.".to_owned()));
    duties.extend(settings.state_column.iter().map(|columns| format!("Its state must be made of {columns}.")));
    duties
}

/// These classes are only the network.
fn transformers_duties(policy: &Policy, training: &Training) -> Vec<String> {
    let settings = &training.settings;
    let scaling = if policy.kind == PolicyKind::Pi0 { "mean and std" } else { "q01 and q99" };
    let cameras: Vec<_> = training.cameras().map(|(_, key)| key).collect();
    let mut duties = vec![
        format!("Normalise the state, and restore the actions, with the {scaling} of {STATISTICS}, as openpi does."),
        format!("Give the cameras in this order: {}.", cameras.join(", ")),
    ];
    if policy.kind == PolicyKind::Fast {
        let slots = settings.cameras.join(", ");
        let tokenizer = training.action_tokenizer.as_ref().map_or("", |copied| &copied.name);
        duties.push(format!(
            "Write the prompt as openpi does, and read the action tokens with {tokenizer}; of {slots}, `none` is black."
        ));
    }
    if !settings.delta_mask.is_empty() {
        duties.push(format!(
            "Add the state to the actions where --delta-mask {} is positive.",
            listed(&settings.delta_mask)
        ));
    }
    duties.extend(settings.aloha.then(|| ALOHA.to_owned()));
    duties.extend(settings.no_state.then(|| "Leave the state out of the text.".to_owned()));
    duties.extend(settings.state_column.iter().map(|columns| format!("Make the state of {columns}.")));
    duties
}

pub(super) const ALOHA: &str = "Convert the state on its way in, and the actions on their way out, as openpi's \
                                AlohaInputs and AlohaOutputs do with adapt_to_pi: this server has no such step.";

fn listed(mask: &[i32]) -> String {
    mask.iter().map(i32::to_string).collect::<Vec<_>>().join(",")
}
