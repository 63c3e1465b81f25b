//! LeRobot's description of a policy's inputs and outputs: the config's features, and the two processors.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use willfit_formats::safetensors_header;
use willfit_job::storage::{is_hub_id, split_revision};
use willfit_job::{Error, Result};
use willfit_models::{Policy, PolicyKind};

use super::action_tokenizer::Copied;
use super::policy::{ALOHA, Files, Training};
use crate::action_tokenizer::INSIDE;
use crate::files::pretty;

const STATE: &str = "observation.state";
const IMAGES: &str = "observation.images.";
const PALIGEMMA: &str = "google/paligemma-3b-pt-224";
/// openpi adds this to each spread, in both directions, and LeRobot does not. So it goes into the stored spreads.
const EPSILON: f64 = 1e-6;

pub(super) fn files(policy: &Policy, training: &Training, statistics: &Value, config: &mut Value) -> Result<Files> {
    let side = policy.tower.image_size;
    let picture = |key| (key, json!({"type": "VISUAL", "shape": [3, side, side]}));
    let mut inputs: Map<_, _> = camera_keys(training).into_iter().map(picture).collect();
    inputs.insert(STATE.to_owned(), json!({"type": "STATE", "shape": [training.joints.state]}));
    let outputs = json!({"action": {"type": "ACTION", "shape": [training.joints.action]}});
    let mode = if policy.kind == PolicyKind::Pi0 { "MEAN_STD" } else { "QUANTILES" };
    let modes = json!({"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode});
    let names = joint_names(training);
    config["input_features"] = json!(inputs);
    config["output_features"] = outputs.clone();
    config["normalization_mapping"] = modes.clone();
    config["empty_cameras"] = json!(0);
    config["tokenizer_max_length"] = json!(training.text_tokens(policy));
    // Earlier versions refuse these keys, so they are written only when they are needed.
    if names.is_some() || config.get("use_relative_actions").is_some() {
        config["use_relative_actions"] = json!(names.is_some());
        config["relative_exclude_joints"] = json!(["absolute"]);
        config["action_feature_names"] = json!(names);
    }

    let mut features = inputs;
    features.insert("action".to_owned(), outputs["action"].clone());
    let normalise = step("normalizer_processor", json!({"eps": 0.0, "features": features, "norm_map": modes}));
    let restore = step("unnormalizer_processor", json!({"eps": 0.0, "features": outputs, "norm_map": modes}));
    let device = |name: &Value| step("device_processor", json!({"device": name.as_str().unwrap_or("cpu")}));
    let relative = json!({"enabled": true, "exclude_joints": ["absolute"], "action_names": names});
    let mut before =
        vec![step("rename_observations_processor", json!({"rename_map": {}})), step("to_batch_processor", json!({}))];
    before.extend(names.is_some().then(|| step("relative_actions_processor", relative)));
    before.push(normalise);
    before.extend(text_steps(policy, training, config));
    before.push(device(&config["device"]));
    let mut after = vec![restore];
    after.extend(names.is_some().then(|| step("absolute_actions_processor", json!({"enabled": true}))));
    after.push(device(&Value::Null));

    let tensors = statistics_file(policy, training, statistics)?;
    let mut files = Vec::new();
    for (name, mut steps) in [("policy_preprocessor", before), ("policy_postprocessor", after)] {
        for (index, step) in steps.iter_mut().enumerate().filter(|(_, step)| step["config"].get("norm_map").is_some()) {
            let file =
                format!("{name}_step_{index}_{}.safetensors", step["registry_name"].as_str().unwrap_or_default());
            step["state_file"] = json!(file);
            files.push((file, tensors.clone()));
        }
        files.push((format!("{name}.json"), pretty(&json!({"name": name, "steps": steps}))));
    }
    Ok(files)
}

pub(super) fn duties(training: &Training) -> Vec<String> {
    let settings = &training.settings;
    let cameras = camera_keys(training).join(", ");
    let mut duties = vec![format!("The robot must name its cameras {cameras}, or be given a --rename_map.")];
    duties.extend(settings.state_column.iter().map(|columns| format!("Its {STATE} must be made of {columns}.")));
    duties.extend(settings.aloha.then(|| ALOHA.to_owned()));
    let on_disk = training.action_tokenizer.iter().map(|copied| &copied.name).filter(|name| !is_hub_id(name));
    duties.extend(on_disk.map(|path| {
        format!(
            "config.json and the preprocessor name the action tokenizer by its path, {path}. If it moves, correct both."
        )
    }));
    if let Some((id, Some(revision))) = settings.tokenizer.as_deref().filter(|name| is_hub_id(name)).map(split_revision)
    {
        duties.push(format!("The preprocessor takes the main branch of {id}, and training used {revision}."));
    }
    if joint_names(training).is_some() {
        duties.push(
            "The actions are relative to the state at a chunk's start, so restore whole chunks: use \
             predict_action_chunk or RTC, not select_action. LeRobot must be new enough to have relative_actions_processor."
                .to_owned(),
        );
    } else if !settings.delta_mask.is_empty() {
        duties.push(
            "Add the state to the actions under --delta-mask: LeRobot cannot, with a state this narrow.".to_owned(),
        );
    }
    duties
}

/// In the slots' order. LeRobot takes an observation only under this prefix.
fn camera_keys(training: &Training) -> Vec<String> {
    let prefix = |key: &str| if key.starts_with("observation.") { "" } else { IMAGES };
    training.cameras().map(|(_, key)| format!("{}{key}", prefix(key))).collect()
}

/// LeRobot picks the relative joints by name, so each gets one that says what it is. `None` if it is to do nothing.
fn joint_names(training: &Training) -> Option<Vec<String>> {
    let (mask, joints) = (&training.settings.delta_mask, training.joints);
    let runs = mask.iter().flat_map(|&run| std::iter::repeat_n(run > 0, run.unsigned_abs() as usize));
    let name = |(joint, is_relative)| format!("{}_{joint}", if is_relative { "relative" } else { "absolute" });
    let names = (0..joints.action).zip(runs.chain(std::iter::repeat(false))).map(name);
    (!mask.is_empty() && joints.state >= joints.action).then(|| names.collect())
}

fn text_steps(policy: &Policy, training: &Training, config: &mut Value) -> Vec<Value> {
    let on_hub = training.settings.tokenizer.as_deref().filter(|name| is_hub_id(name));
    let tokenizer = on_hub.map_or(PALIGEMMA, |name| split_revision(name).0);
    let state = json!({"max_state_dim": policy.state_dim});
    let wording = match policy.kind {
        PolicyKind::Pi05 if !training.settings.no_state => step("pi05_prepare_state_tokenizer_processor_step", state),
        PolicyKind::Pi0 | PolicyKind::Pi05 => step("pi0_new_line_processor", json!({})),
        PolicyKind::Fast => step("pi0_fast_prepare_state_tokenizer_processor_step", state),
    };
    let tokenize = json!({"tokenizer_name": tokenizer, "max_length": training.text_tokens(policy), "task_key": "task",
        "padding_side": "right", "padding": "max_length", "truncation": true});
    let mut steps = vec![wording, step("tokenizer_processor", tokenize)];
    if let Some(Copied { name: actions, files }) = &training.action_tokenizer {
        config["action_tokenizer_name"] = json!(actions);
        for key in ["max_action_tokens", "max_decoding_steps"] {
            config[key] = json!(config[key].as_u64().unwrap_or(256).max(training.text_tokens(policy).into()));
        }
        let options = json!({"action_tokenizer_name": actions, "paligemma_tokenizer_name": tokenizer,
            "max_action_tokens": config["max_action_tokens"], "fast_skip_tokens": 128});
        let mut tokenize_actions = step("action_tokenizer_processor", options);
        if !files.is_empty() {
            // Later versions of LeRobot load this in place of the name, wherever the folder is.
            tokenize_actions["artifacts"] = json!({"action_tokenizer_name": INSIDE});
        }
        steps.push(tokenize_actions);
    }
    steps
}

fn step(name: &str, config: Value) -> Value {
    let mut step = json!({"registry_name": name});
    step["config"] = config;
    step
}

/// The two lists that the policy's scaling uses, for the state and for the action, with one value a joint.
fn statistics_file(policy: &Policy, training: &Training, statistics: &Value) -> Result<Vec<u8>> {
    let keys = if policy.kind == PolicyKind::Pi0 { ["mean", "std"] } else { ["q01", "q99"] };
    let (mut shapes, mut bytes) = (Vec::new(), Vec::new());
    for (feature, part, joints) in
        [(STATE, "state", training.joints.state), ("action", "actions", training.joints.action)]
    {
        for (key, added) in keys.into_iter().zip([0.0, EPSILON]) {
            let values = Vec::<f64>::deserialize(&statistics["norm_stats"][part][key]).unwrap_or_default();
            let Some(values) = values.get(..joints) else {
                let cause = format!("`{part}` does not have {joints} numbers under `{key}`");
                return Err(Error::bad_input(&training.statistics.1, cause, "Put back the file that the run wrote"));
            };
            shapes.push((format!("{feature}.{key}"), [joints]));
            bytes.extend(values.iter().flat_map(|value| ((value + added) as f32).to_le_bytes()));
        }
    }
    Ok([safetensors_header(&shapes), bytes].concat())
}
