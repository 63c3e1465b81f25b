//! Qwen2 and Qwen2.5, with biased queries, keys and values; and Qwen3, which normalises queries and keys instead.

use crate::config::{Config, ConfigError};
use crate::decoder::{Defaults, Model};

pub(crate) fn qwen2(config: &Config) -> Result<Model, ConfigError> {
    Ok(Model { qkv_bias: true, ..qwen(config, None)? })
}

pub(crate) fn qwen3(config: &Config) -> Result<Model, ConfigError> {
    Model { qk_norm: true, ..qwen(config, Some(128))? }.with_attention_bias(config)
}

fn qwen(config: &Config, head_dim: Option<u32>) -> Result<Model, ConfigError> {
    let model = Model::plain(config, Defaults { kv_heads: Some(32), head_dim, tied: false })?;
    let model = model.with_activation(config, "hidden_act")?;
    if !config.or("use_sliding_window", false)? {
        return Ok(model);
    }
    let first_sliding = config.or("max_window_layers", 28)?;
    model.with_windows(config, |layer| layer >= first_sliding)
}
