use serde_json::{Value, json};
use willfit_formats::{AdapterConfig, Result, Side, adapter_key};

use crate::assert_refused;

/// Saved by PEFT 0.22's `LoraConfig.save_pretrained`, with the values of `expected` and defaults for the rest.
const SAVED: &str = include_str!("peft_0.22_config.json");

fn expected() -> AdapterConfig {
    let base_model = Some("owner/base".into());
    AdapterConfig {
        rank: 4,
        alpha: 12.0,
        targets: vec!["q_proj".into()],
        base_model,
        dropout: 0.05,
        ..Default::default()
    }
}

fn parse_with(key: &str, value: &Value) -> Result<AdapterConfig> {
    let mut config: Value = serde_json::from_str(SAVED).unwrap();
    config[key] = value.clone();
    AdapterConfig::parse("config", config.to_string().as_bytes())
}

#[test]
fn what_peft_saves_is_read_with_or_without_a_byte_order_mark() {
    for mark in ["", "\u{feff}"] {
        assert_eq!(AdapterConfig::parse("config", format!("{mark}{SAVED}").as_bytes()).unwrap(), expected());
    }
}

#[test]
fn what_we_write_is_a_subset_of_what_peft_writes() {
    let (ours, theirs): (Value, Value) = (expected().to_json().parse().unwrap(), SAVED.parse().unwrap());
    for (key, value) in ours.as_object().unwrap().iter().filter(|(key, _)| *key != "inference_mode") {
        assert_eq!(value, &theirs[key], "{key}");
    }
}

#[test]
fn the_bases_revision_is_read_and_written_under_pefts_key() {
    let config = parse_with("revision", &json!("v1")).unwrap();
    assert_eq!(config.to_json().parse::<Value>().unwrap()["revision"], "v1");
    assert_eq!(parse_with("revision", &json!("unsloth")).unwrap(), expected());
}

#[test]
fn all_linear_is_written_as_a_string() {
    let config = AdapterConfig { alpha: 0.5, targets: vec!["all-linear".into()], base_model: None, ..expected() };
    assert_eq!(config.to_json().parse::<Value>().unwrap()["target_modules"], "all-linear");
    assert_eq!(AdapterConfig::parse("config", config.to_json().as_bytes()).unwrap(), config);
}

#[test]
fn options_that_change_the_maths_and_invalid_values_are_refused_by_name() {
    let cases = json!({
        "lora_bias": [true], "fan_in_fan_out": [true],
        "rank_pattern": [{ "q_proj": 2 }], "alpha_pattern": [{ "q_proj": 2 }],
        "modules_to_save": [["norm"], ["lm_head", "score"]], "layers_to_transform": [0, [1]],
        "layer_replication": [[[0, 2]]], "trainable_token_indices": [[0]], "bias": ["all", "lora_only"],
        "peft_type": ["IA3", null], "task_type": ["SEQ_CLS"], "a_future_option": [true, 0, "x"],
        "init_lora_weights": ["pissa", "pissa_niter_4", "olora", "loftq", "corda"],
        "target_modules": [null, [], [1]],
        "r": [0, -1, 1.5, "8", 1e30], "lora_alpha": [0, "x"], "lora_dropout": [2],
    });
    for (key, values) in cases.as_object().unwrap() {
        for value in values.as_array().unwrap() {
            assert_refused(parse_with(key, value), &["config: ", &format!("`{key}`")]);
        }
    }
    assert_refused(AdapterConfig::parse("config", b"{\n\"r\": }"), &["config: ", "line 2"]);
}

#[test]
fn options_that_are_off_or_harmless_pass() {
    for value in [json!(null), json!(false), json!(""), json!([]), json!({})] {
        assert_eq!(parse_with("a_future_option", &value).unwrap(), expected());
    }
    for value in [json!(false), json!("gaussian")] {
        assert_eq!(parse_with("init_lora_weights", &value).unwrap(), expected());
    }
}

#[test]
fn tensors_have_pefts_names() {
    let key = |side| adapter_key("model.layers.0.self_attn.q_proj", side);
    assert_eq!(key(Side::A), "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight");
    assert_eq!(key(Side::B), "base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight");
}
