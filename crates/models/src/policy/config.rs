//! A policy's `config.json`. transformers states every size. openpi and LeRobot name a variant, and may carry
//! transformers' `vlm_config` and `dit_config` beside it to depart from it.

use serde_json::{Map, Value, json};
use willfit_ops::{Activation, DType, MAX_HEAD_DIM};

use super::{Expert, Layout, Policy, PolicyKind, Tower};
use crate::config::{Config, ConfigError};
use crate::decoder::{Decoder, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::families::gemma::gemma;
use crate::model::Model;

type Object = Map<String, Value>;

// Each is many times the largest in any released policy.
const MAX_HORIZON: u32 = 4096;
const MAX_JOINTS: u32 = 4096;
const MAX_IMAGE_SIZE: u32 = 4096;
const MAX_TEXT_TOKENS: u32 = 1 << 16;

/// PaliGemma pads its table to this. A policy keeps only the tokenizer's ids, since action tokens count down from the last.
pub const PALIGEMMA_ROWS: u32 = 257_216;
pub const POLICY_ROWS: u32 = 257_152;

/// `None` for a config that is no policy's.
pub(crate) fn read(config: &Config) -> Result<Option<Model>, ConfigError> {
    let Some((layout, kind)) = identify(config)? else { return Ok(None) };
    refuse_departures(config)?;
    let vlm: Object = config.or("vlm_config", Object::new())?;
    let is_paligemma = (layout, kind) == (Layout::Transformers, PolicyKind::Fast);
    let vlm = Config(if is_paligemma { config.0 } else { &vlm });
    // What a stated part leaves out is its class's default in transformers, and the variant's elsewhere.
    let part = |parent: &Config, key: &str, mut usual: Value| {
        let stated: Option<Object> = parent.nullable(key, None)?;
        if stated.is_some() && layout == Layout::Transformers {
            usual = json!({});
        }
        stated.into_iter().flatten().for_each(|(key, value)| usual[key] = value);
        Ok(usual)
    };

    let text = part(&vlm, "text_config", variant(config, "paligemma_variant", "gemma_2b")?)?;
    let mut model = stream(text).map_err(|error| error.within("text_config"))?;
    if model.vocabulary == PALIGEMMA_ROWS {
        model.vocabulary = POLICY_ROWS;
    }
    let mut vision = part(&vlm, "vision_config", so400m())?;
    if let Some([height, width]) = config.nullable::<[u32; 2]>("image_resolution", None)? {
        if height != width {
            return Err(config.unsupported("image_resolution", "the pictures must be square"));
        }
        vision["image_size"] = json!(height);
    }
    let tower = tower(&Config::new(&vision)?).map_err(|error| error.within("vision_config"))?;
    vlm.refuse_unless("projection_dim", json!(model.decoder.width), "it must equal the backbone's `hidden_size`")?;
    let expert = match kind {
        PolicyKind::Fast => None,
        _ => {
            let dit = part(config, "dit_config", variant(config, "action_expert_variant", "gemma_300m")?)?;
            Some(expert(dit, &model).map_err(|error| error.within("dit_config"))?)
        }
    };

    let either = |keys: [&str; 2], default, most| {
        config.count(keys[usize::from(!config.0.contains_key(keys[0]))], Some(default), most)
    };
    let action_dim = either(["max_action_dim", "action_dim"], 32, MAX_JOINTS)?;
    let (horizon, text_tokens) = match kind {
        PolicyKind::Pi0 => (50, 48),
        PolicyKind::Pi05 => (50, 200),
        PolicyKind::Fast => (32, 250),
    };
    let period = |key, default| Ok(config.positive(key, None)?.unwrap_or(default));
    model.policy = Some(Policy {
        kind,
        tower,
        expert,
        cameras: 3,
        horizon: either(["chunk_size", "action_horizon"], horizon, MAX_HORIZON)?,
        action_dim,
        state_dim: config.count("max_state_dim", Some(action_dim), MAX_JOINTS)?,
        text_tokens: match kind {
            // LeRobot limits pi0-FAST's prompt and its actions apart.
            PolicyKind::Fast => config.count("max_token_len", Some(text_tokens), MAX_TEXT_TOKENS)?,
            _ => either(["tokenizer_max_length", "max_token_len"], text_tokens, MAX_TEXT_TOKENS)?,
        },
        periods: [period("min_period", 0.004)?, period("max_period", 4.0)?],
        denoising_steps: config.count("num_inference_steps", Some(10), 1000)?,
        layout,
        train_vision: false,
        expert_only: false,
    });
    model.stored_as = config.stored_as(&["dtype", "torch_dtype", "precision"], DType::F32)?;
    (model.tied, model.max_positions, model.initializer_range) = (true, None, None);
    Ok(Some(model))
}

impl Policy {
    /// Writes into the config that it came from what a run may have changed.
    pub fn write_config(&self, config: &mut Value) {
        if self.layout == Layout::OpenPi {
            (config["action_horizon"], config["action_dim"]) = (json!(self.horizon), json!(self.action_dim));
            return;
        }
        if self.layout == Layout::LeRobot {
            // The steps of a chunk that are carried out: all, unless the base chose fewer.
            let chosen =
                config["n_action_steps"].as_u64().filter(|&steps| Some(steps) != config["chunk_size"].as_u64());
            config["n_action_steps"] = json!(chosen.unwrap_or(u64::MAX).min(self.horizon.into()));
        }
        (config["chunk_size"], config["max_action_dim"]) = (json!(self.horizon), json!(self.action_dim));
        if self.kind == PolicyKind::Pi0 || self.layout == Layout::LeRobot {
            config["max_state_dim"] = json!(self.state_dim);
        }
        for path in ["/text_config/vocab_size", "/vlm_config/text_config/vocab_size"] {
            if let Some(rows) = config.pointer_mut(path).filter(|rows| **rows == PALIGEMMA_ROWS) {
                *rows = json!(POLICY_ROWS);
            }
        }
    }
}

fn identify(config: &Config) -> Result<Option<(Layout, PolicyKind)>, ConfigError> {
    let word = |key| config.0.get(key).and_then(Value::as_str);
    Ok(Some(match (word("model_type"), word("type")) {
        (Some("pi0"), _) => (Layout::Transformers, PolicyKind::Pi0),
        (Some("pi05"), _) => (Layout::Transformers, PolicyKind::Pi05),
        (Some("paligemma"), _) => (Layout::Transformers, PolicyKind::Fast),
        (Some(_), _) => return Ok(None),
        (None, Some("pi0")) => (Layout::LeRobot, PolicyKind::Pi0),
        (None, Some("pi05")) => (Layout::LeRobot, PolicyKind::Pi05),
        (None, Some("pi0_fast")) => (Layout::LeRobot, PolicyKind::Fast),
        (None, Some(_)) => {
            return Err(config.unsupported("type", "of LeRobot's policies it has pi0, pi05 and pi0_fast"));
        }
        (None, None) if !config.0.contains_key("paligemma_variant") => return Ok(None),
        (None, None) if config.or("pi05", false)? => (Layout::OpenPi, PolicyKind::Pi05),
        (None, None) => (Layout::OpenPi, PolicyKind::Pi0),
    }))
}

/// The options that would make it another policy, or train it another way.
fn refuse_departures(config: &Config) -> Result<(), ConfigError> {
    for (key, usual) in [
        ("time_sampling_beta_alpha", json!(1.5)),
        ("time_sampling_beta_beta", json!(1)),
        ("time_sampling_scale", json!(0.999)),
        ("time_sampling_offset", json!(0.001)),
        ("n_obs_steps", json!(1)),
        ("use_visual_memory", json!(false)),
        ("use_proprioceptive_memory", json!(false)),
        ("rtc_training_max_delay", json!(0)),
        ("fast_skip_tokens", json!(128)),
    ] {
        config.refuse_unless(key, usual.clone(), &format!("choose a policy where it is {usual}"))?;
    }
    config.refuse_unless("proj_width", Value::Null, "it is LeRobot's earlier format, so use lerobot/pi0_base")?;
    config.refuse_unless("quantization_config", Value::Null, "use the original policy, and --quantize")
}

fn variant(config: &Config, key: &str, default: &str) -> Result<Value, ConfigError> {
    let name = config.or(key, default.to_owned())?;
    // openpi's adapters change no size.
    let [width, mlp_width, layers, head_dim] = match name.strip_suffix("_lora").unwrap_or(&name) {
        "gemma_2b" => [2048, 16_384, 18, 256],
        "gemma_300m" => [1024, 4096, 18, 256],
        "dummy" => [64, 128, 4, 16],
        _ => return Err(config.unsupported(key, "it has gemma_2b, gemma_300m and dummy")),
    };
    Ok(json!({"hidden_size": width, "intermediate_size": mlp_width, "num_hidden_layers": layers,
        "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": head_dim, "vocab_size": POLICY_ROWS}))
}

fn so400m() -> Value {
    json!({"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16,
        "patch_size": 14})
}

/// The backbone or the expert.
fn stream(mut json: Value) -> Result<Model, ConfigError> {
    // The policy sets the mask itself.
    json["use_bidirectional_attention"] = Value::Null;
    let config = Config::new(&json)?;
    config.refuse_unless("model_type", json!("gemma"), "a policy is built on the first Gemma")?;
    config.refuse_unless("attention_bias", json!(false), "choose a policy without such biases")?;
    let model = Model::new(&config, "gemma", gemma(&config)?)?;
    if model.decoder.activation != Activation::GeluTanh {
        return Err(config.unsupported("hidden_act", "a policy uses gelu_pytorch_tanh"));
    }
    Ok(model)
}

fn expert(mut json: Value, backbone: &Model) -> Result<Expert, ConfigError> {
    json["vocab_size"] = json!(backbone.vocabulary);
    let (model, backbone) = (stream(json.clone())?.decoder, &backbone.decoder);
    let config = Config::new(&json)?;
    let shared = |model: &Decoder| [model.depth(), model.heads.kv_heads, model.heads.head_dim];
    let keys = ["num_hidden_layers", "num_key_value_heads", "head_dim"];
    for ((key, own), wanted) in keys.into_iter().zip(shared(&model)).zip(shared(backbone)) {
        if own != wanted {
            return Err(config.invalid(key, &format!("the backbone's {wanted}, since the two attend together")));
        }
    }
    if model.rope[0] != backbone.rope[0] {
        return Err(config.invalid("rope_parameters", "the backbone's, since the two attend together"));
    }
    if model.width % 2 != 0 {
        return Err(config.invalid("hidden_size", "even, for the time embedding's sines and cosines"));
    }
    Ok(Expert { width: model.width, mlp_width: model.mlp_width, heads: model.heads, norm: model.norm })
}

fn tower(config: &Config) -> Result<Tower, ConfigError> {
    config.refuse_unless("model_type", json!("siglip_vision_model"), "a policy sees through SigLIP")?;
    config.refuse_unless("hidden_act", json!("gelu_pytorch_tanh"), "SigLIP uses gelu_pytorch_tanh")?;
    config.refuse_unless("num_channels", json!(3), "the pictures must be RGB")?;
    config.refuse_unless("attention_dropout", json!(0), "set it to 0 to train without")?;
    let image_size = config.count("image_size", Some(224), MAX_IMAGE_SIZE)?;
    let tower = Tower {
        image_size,
        patch_size: config.count("patch_size", Some(16), image_size.min(256))?,
        width: config.count("hidden_size", Some(768), MAX_WIDTH)?,
        mlp_width: config.count("intermediate_size", Some(3072), MAX_WIDTH)?,
        layers: config.count("num_hidden_layers", Some(12), MAX_LAYERS)?,
        heads: config.count("num_attention_heads", Some(12), MAX_HEADS)?,
        epsilon: config.positive("layer_norm_eps", None)?.unwrap_or(1e-6) as f32,
    };
    if !tower.width.is_multiple_of(4 * tower.heads) || tower.width / tower.heads > MAX_HEAD_DIM {
        let advice = format!("a head's size must be a multiple of 4, up to {MAX_HEAD_DIM}");
        return Err(config.unsupported("num_attention_heads", &advice));
    }
    Ok(tower)
}
