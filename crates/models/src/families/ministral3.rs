//! Ministral 3: a Mistral with YaRN, whose queries grow with their position.

use willfit_graph::{Builder, Value};

use crate::blocks::SelfAttention;
use crate::config::{Config, ConfigError};
use crate::decoder::{Decoder, Defaults};
use crate::family::{Architecture, Family, ModelTypes, Parsed};
use crate::rope::Scaling;

pub const MODEL_TYPES: ModelTypes = &[("ministral3", ministral3)];

const GROWTH_RATE: &str = "llama_4_scaling_beta";

#[derive(Debug)]
struct Ministral3 {
    query_growth: Option<(f32, u32)>,
}

fn ministral3(config: &Config) -> Parsed {
    if ["rope_parameters", "rope_scaling"].iter().all(|key| config.0.get(*key).is_none_or(|keys| keys.is_null())) {
        return Err(ConfigError::Missing("rope_parameters".to_owned()));
    }
    let defaults = Defaults { kv_heads: Some(8), head_dim: Some(128), epsilon: Some(1e-5), ..Defaults::default() };
    let mut query_growth = None;
    let decoder = Decoder::read_with(config, defaults, |keys, head_dim| {
        if keys.0.get(GROWTH_RATE).and_then(|rate| rate.as_f64()) != Some(0.0)
            && let Some(rate) = Config(&keys.0).positive(GROWTH_RATE, None)?
        {
            query_growth = Some((rate as f32, keys.original_positions()?));
        }
        keys.whole(head_dim)
    })?;
    let decoder = decoder.with_windows(config, |_| config.0.contains_key("sliding_window"))?;
    Ok((decoder.with_activation(config, "hidden_act")?, Box::new(Ministral3 { query_growth })))
}

impl Family for Ministral3 {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = SelfAttention { query_growth: self.query_growth, ..decoder.attention(b) };
        let x = decoder.attention_block(b, x, attention);
        decoder.mlp_block(b, x, decoder.mlp())
    }

    fn architecture(&self, decoder: &Decoder) -> Architecture {
        // It takes the period of the growth from YaRN's keys.
        let lacks_period = self.query_growth.is_some() && !matches!(decoder.rope[0].scaling, Scaling::Yarn { .. });
        Architecture {
            rotates_neighbours: true,
            has_rope_factors: true,
            numbers: Vec::from_iter(self.query_growth.map(|(rate, _)| ("attention.temperature_scale", rate))),
            lacks: vec![(lacks_period, "`llama_4_scaling_beta` without the yarn kind of RoPE")],
            ..Architecture::named("mistral3")
        }
    }
}
