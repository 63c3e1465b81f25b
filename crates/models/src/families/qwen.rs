//! Qwen2 and Qwen2.5, with biased queries, keys and values; and Qwen3, which normalises queries and keys instead.

use willfit_graph::{Builder, Value};

use crate::blocks::SelfAttention;
use crate::config::{Config, ConfigError};
use crate::decoder::{Decoder, Defaults};
use crate::family::{Architecture, Family, ModelTypes, Parsed};

pub const MODEL_TYPES: ModelTypes = &[("qwen2", qwen2), ("qwen3", qwen3)];

#[derive(Debug)]
struct Qwen2;

#[derive(Debug)]
struct Qwen3 {
    attention_bias: bool,
}

fn qwen2(config: &Config) -> Parsed {
    Ok((decoder(config, None)?, Box::new(Qwen2)))
}

fn qwen3(config: &Config) -> Parsed {
    Ok((decoder(config, Some(128))?, Box::new(Qwen3 { attention_bias: config.or("attention_bias", false)? })))
}

fn decoder(config: &Config, head_dim: Option<u32>) -> Result<Decoder, ConfigError> {
    let decoder = Decoder::read(config, Defaults { kv_heads: Some(32), head_dim, ..Defaults::default() })?;
    let decoder = decoder.with_activation(config, "hidden_act")?;
    if !config.or("use_sliding_window", false)? {
        return Ok(decoder);
    }
    let first_sliding = config.or("max_window_layers", 28)?;
    decoder.with_windows(config, |layer| layer >= first_sliding)
}

impl Family for Qwen2 {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = SelfAttention { qkv_bias: true, ..decoder.attention(b) };
        let x = decoder.attention_block(b, x, attention);
        decoder.mlp_block(b, x, decoder.mlp())
    }

    fn architecture(&self, decoder: &Decoder) -> Architecture {
        Architecture { lacks: vec![decoder.lacks_usual_heads()], ..Architecture::named("qwen2") }
    }
}

impl Family for Qwen3 {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = SelfAttention { qk_norm: Some(decoder.norm), ..decoder.attention(b) };
        let x = decoder.attention_block(b, x, attention.with_bias(self.attention_bias));
        decoder.mlp_block(b, x, decoder.mlp())
    }

    fn architecture(&self, _: &Decoder) -> Architecture {
        let lacks = vec![(self.attention_bias, "`attention_bias`")];
        Architecture { query_module: Some("attn_q_norm"), lacks, ..Architecture::named("qwen3") }
    }
}
