//! Phi-3 and Phi-4: a Llama with fused projections, whose RoPE may turn only part of each head.

use serde_json::json;
use willfit_graph::{Builder, Value};

use crate::blocks::{GatedMlp, SelfAttention};
use crate::config::Config;
use crate::decoder::{Decoder, Defaults};
use crate::family::{Architecture, Family, ModelTypes, Parsed};

pub const MODEL_TYPES: ModelTypes = &[("phi3", phi3)];

#[derive(Debug)]
struct Phi3;

fn phi3(config: &Config) -> Parsed {
    for key in ["resid_pdrop", "embd_pdrop"] {
        config.refuse_unless(key, json!(0), "set it to 0 to train without")?;
    }
    let defaults = Defaults { epsilon: Some(1e-5), ..Defaults::default() };
    let decoder = Decoder::read_with(config, defaults, |mut keys, head_dim| {
        // The first releases have other names for LongRoPE.
        if matches!(keys.0.get(keys.type_key()).and_then(|kind| kind.as_str()), Some("su" | "yarn")) {
            keys.0.insert("rope_type".to_owned(), json!("longrope"));
        }
        let original = "original_max_position_embeddings";
        keys.0.insert(original.to_owned(), json!(config.count(original, Some(4096), u32::MAX)?));
        keys.partial(head_dim)
    })?;
    config.in_fours("intermediate_size", decoder.mlp_width)?;
    let decoder = decoder.with_windows(config, |_| config.0.contains_key("sliding_window"))?;
    Ok((decoder.with_activation(config, "hidden_act")?, Box::new(Phi3)))
}

impl Family for Phi3 {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = SelfAttention { is_fused: true, ..decoder.attention(b) };
        let x = decoder.attention_block(b, x, attention);
        decoder.mlp_block(b, x, GatedMlp { inputs: &["mlp.gate_up_proj"], ..decoder.mlp() })
    }

    fn architecture(&self, decoder: &Decoder) -> Architecture {
        Architecture {
            has_rope_factors: true,
            modules: &[("qkv_proj", "attn_qkv"), ("gate_up_proj", "ffn_up")],
            lacks: vec![decoder.lacks_usual_heads()],
            ..Architecture::named("phi3")
        }
    }
}
