//! Rotary position frequencies, from either spelling of the config.

use std::f32::consts::TAU;

use serde_json::{Map, Value, json};

use crate::config::{Config, ConfigError};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rope {
    pub theta: f32,
    pub scaling: Scaling,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    None,
    Linear {
        factor: f32,
    },
    /// Long wavelengths are stretched by `factor`, short ones stay, and those between are blended.
    Llama3 {
        factor: f32,
        low: f32,
        high: f32,
        original_positions: f32,
    },
}

impl Rope {
    /// transformers 5 puts everything in `rope_parameters`, perhaps under each kind of layer. Before that, the base
    /// had a key of its own, and `rope_scaling` held the rest for the layers without a window.
    pub fn read_kind(config: &Config, layer_kind: &str, theta_key: &str, theta: f64) -> Result<Self, ConfigError> {
        let mut merged = Map::new();
        merged.insert("rope_theta".to_owned(), json!(config.positive(theta_key, None)?.unwrap_or(theta)));
        let mut modern: Map<String, Value> = config.or("rope_parameters", Map::new())?;
        if modern.contains_key("full_attention") || modern.contains_key("sliding_attention") {
            modern = Config(&modern).or(layer_kind, Map::new())?;
        }
        merged.extend(modern);
        if layer_kind == "full_attention" {
            merged.extend(config.or("rope_scaling", Map::new())?);
        }
        let parameters = Config(&merged);
        for config in [config, &parameters] {
            config.refuse_unless("partial_rotary_factor", json!(1), "choose a model that rotates whole heads")?;
            config.refuse_unless("rope_interleaved", json!(false), "use the model's transformers conversion")?;
        }
        let number = |key| Ok(parameters.positive(key, None)?.ok_or(ConfigError::Missing(key.to_owned()))? as f32);
        let key = if merged.contains_key("rope_type") { "rope_type" } else { "type" };
        let scaling = match parameters.or(key, "default".to_owned())?.as_str() {
            "default" => Scaling::None,
            "linear" => Scaling::Linear { factor: number("factor")? },
            "llama3" => Scaling::Llama3 {
                factor: number("factor")?,
                low: number("low_freq_factor")?,
                high: number("high_freq_factor")?,
                original_positions: number("original_max_position_embeddings")?,
            },
            _ => return Err(parameters.unsupported(key, "it has the default, linear and llama3 kinds of RoPE")),
        };
        Ok(Self { theta: number("rope_theta")?, scaling })
    }

    /// In radians a position. Rounded to f32 as transformers rounds them, since a long row magnifies any difference.
    pub fn frequencies(self, head_dim: u32) -> Vec<f32> {
        let plain = (0..head_dim).step_by(2).map(|j| 1.0 / self.theta.powf(j as f32 / head_dim as f32));
        plain.map(|frequency| self.scaling.apply(frequency)).collect()
    }
}

impl Scaling {
    fn apply(self, frequency: f32) -> f32 {
        match self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low, high, original_positions } => {
                let turns = original_positions * frequency / TAU;
                let kept = ((turns - low) / (high - low).max(f32::MIN_POSITIVE)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / factor + kept * frequency
            }
        }
    }
}
