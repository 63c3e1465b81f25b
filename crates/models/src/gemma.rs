//! Gemma scales its embeddings and stores norm weights less one. Gemma 2 adds norms after each branch, soft caps and
//! a window in every other layer. Gemma 3 trades the attention cap for normalised queries and keys, and gives its
//! windowed layers a RoPE of their own.

use willfit_ops::Activation;

use crate::config::{Config, ConfigError};
use crate::decoder::{Defaults, Model};
use crate::rope::Rope;

pub(crate) fn gemma(config: &Config) -> Result<Model, ConfigError> {
    let model = common(config, 16)?;
    // The first releases say "gelu" and mean the tanh form.
    if config.or("hidden_act", String::new())? == "gelu" {
        Ok(model)
    } else {
        model.with_activation(config, "hidden_act")
    }
}

pub(crate) fn gemma2(config: &Config) -> Result<Model, ConfigError> {
    let mut model = later(config, Some(30.0))?.with_windows(config, |layer| layer % 2 == 0)?;
    model.heads.softcap = config.positive("attn_logit_softcapping", Some(50.0))?.map(|cap| cap as f32);
    Ok(model)
}

pub(crate) fn gemma3(config: &Config) -> Result<Model, ConfigError> {
    config.refuse_unless(
        "attn_logit_softcapping",
        serde_json::Value::Null,
        "Gemma 3 has no such cap; set it to null",
    )?;
    let period = config.count("sliding_window_pattern", Some(6), u32::MAX)?;
    let rope = [
        Rope::read_kind(config, "full_attention", "rope_theta", 1e6)?,
        Rope::read_kind(config, "sliding_attention", "rope_local_base_freq", 1e4)?,
    ];
    Model { qk_norm: true, rope, ..later(config, None)? }.with_windows(config, |layer| (layer + 1) % period != 0)
}

fn common(config: &Config, kv_heads: u32) -> Result<Model, ConfigError> {
    let mut model = Model::plain(config, Defaults { kv_heads: Some(kv_heads), head_dim: Some(256), tied: true })?;
    model.norm.weight_offset = 1.0;
    model.embedding_scale = (model.width as f32).sqrt();
    model.activation = Activation::GeluTanh;
    model.with_attention_bias(config)
}

fn later(config: &Config, logit_softcap: Option<f64>) -> Result<Model, ConfigError> {
    let mut model = common(config, 4)?.with_activation(config, "hidden_activation")?;
    model.output_norms = true;
    model.heads.scale = config.positive("query_pre_attn_scalar", None)?.unwrap_or(256.0).powf(-0.5) as f32;
    model.logit_softcap = config.positive("final_logit_softcapping", logit_softcap)?.map(|cap| cap as f32);
    Ok(model)
}
