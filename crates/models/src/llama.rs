//! Llama and SmolLM; and Mistral, which adds a sliding window.

use crate::config::{Config, ConfigError};
use crate::decoder::{Defaults, Model};

pub(crate) fn llama(config: &Config) -> Result<Model, ConfigError> {
    let model = Model { mlp_bias: config.or("mlp_bias", false)?, ..Model::plain(config, Defaults::default())? };
    model.with_attention_bias(config)?.with_activation(config, "hidden_act")
}

pub(crate) fn mistral(config: &Config) -> Result<Model, ConfigError> {
    let model = Model::plain(config, Defaults { kv_heads: Some(8), ..Defaults::default() })?;
    model.with_windows(config, |_| true)?.with_activation(config, "hidden_act")
}
