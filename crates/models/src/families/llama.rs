//! Llama and SmolLM2; and Mistral, which adds a sliding window.

use willfit_graph::{Builder, Value};

use crate::config::Config;
use crate::decoder::{Decoder, Defaults};
use crate::family::{Architecture, Family, ModelTypes, Parsed};

pub const MODEL_TYPES: ModelTypes = &[("llama", llama), ("mistral", mistral)];

#[derive(Debug, Default)]
struct Llama {
    attention_bias: bool,
    mlp_bias: bool,
}

fn llama(config: &Config) -> Parsed {
    let decoder = Decoder::read(config, Defaults::default())?.with_activation(config, "hidden_act")?;
    let family = Llama { attention_bias: config.or("attention_bias", false)?, mlp_bias: config.or("mlp_bias", false)? };
    Ok((decoder, Box::new(family)))
}

fn mistral(config: &Config) -> Parsed {
    let decoder = Decoder::read(config, Defaults { kv_heads: Some(8), ..Defaults::default() })?;
    Ok((decoder.with_windows(config, |_| true)?.with_activation(config, "hidden_act")?, Box::new(Llama::default())))
}

impl Family for Llama {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = decoder.attention(b).with_bias(self.attention_bias);
        let x = decoder.attention_block(b, x, attention);
        decoder.mlp_block(b, x, decoder.mlp().with_bias(self.mlp_bias))
    }

    fn architecture(&self, _: &Decoder) -> Architecture {
        Architecture { rotates_neighbours: true, has_rope_factors: true, ..Architecture::named("llama") }
    }
}
