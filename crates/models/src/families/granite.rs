//! Granite: a Llama with four scalars. Granite 4 also fuses its MLP's gate and up, and may have no RoPE. Its type also
//! stands for models with Mamba layers or experts, which are refused.

use serde_json::json;
use willfit_graph::{Builder, Value};

use crate::blocks::{GatedMlp, SelfAttention};
use crate::config::{Config, ConfigError};
use crate::decoder::{Decoder, Defaults, MAX_WIDTH};
use crate::family::{Architecture, Family, ModelTypes, Parsed};

pub const MODEL_TYPES: ModelTypes = &[("granite", granite), ("granitemoehybrid", granite4)];

const DENSE: &str = "choose a Granite with only attention layers and no experts, such as ibm-granite/granite-4.0-350m";

#[derive(Debug)]
struct Granite {
    has_rope: bool,
    has_fused_mlp: bool,
}

fn granite(config: &Config) -> Parsed {
    Ok((decoder(config)?, Box::new(Granite { has_rope: true, has_fused_mlp: false })))
}

fn granite4(config: &Config) -> Parsed {
    let kinds: Vec<String> = config.or("layer_types", Vec::new())?;
    if kinds.is_empty() || kinds.iter().any(|kind| !matches!(kind.as_str(), "attention" | "full_attention")) {
        return Err(config.unsupported("layer_types", DENSE));
    }
    if config.nullable("num_local_experts", Some(8))?.is_some_and(|experts: u32| experts > 0) {
        return Err(config.unsupported("num_local_experts", DENSE));
    }
    let mlp_width = config.count("shared_intermediate_size", Some(1024), MAX_WIDTH)?;
    let decoder = Decoder { mlp_width, ..decoder(config)? };
    config.in_fours("shared_intermediate_size", decoder.mlp_width)?;
    let has_rope = config.or("position_embedding_type", String::new())? == "rope";
    Ok((decoder, Box::new(Granite { has_rope, has_fused_mlp: true })))
}

fn decoder(config: &Config) -> Result<Decoder, ConfigError> {
    let mut decoder = Decoder::read(config, Defaults::default())?.with_activation(config, "hidden_act")?;
    for key in ["attention_bias", "mlp_bias"] {
        config.refuse_unless(key, json!(false), "choose a Granite without biases")?;
    }
    let scalar = |key| config.positive(key, None).map(|number| number.unwrap_or(1.0) as f32);
    decoder.embedding_scale = scalar("embedding_multiplier")?;
    decoder.branch_scale = scalar("residual_multiplier")?;
    decoder.heads.scale = scalar("attention_multiplier")?;
    decoder.logit_scale = scalar("logits_scaling")?.recip();
    Ok(decoder)
}

impl Family for Granite {
    fn layer(&self, b: &mut Builder, decoder: &Decoder, _: usize, x: Value) -> Value {
        let attention = SelfAttention::new(decoder.heads, self.has_rope.then(|| decoder.rotation(b)));
        let x = decoder.attention_block(b, x, attention);
        let fused =
            GatedMlp { inputs: &["shared_mlp.input_linear"], output: "shared_mlp.output_linear", ..decoder.mlp() };
        decoder.mlp_block(b, x, if self.has_fused_mlp { fused } else { decoder.mlp() })
    }

    fn architecture(&self, decoder: &Decoder) -> Architecture {
        Architecture {
            rotates_neighbours: true,
            has_rope_factors: true,
            modules: &[("input_linear", "ffn_gate"), ("input_linear", "ffn_up"), ("output_linear", "ffn_down")],
            query_module: None,
            numbers: vec![
                ("embedding_scale", decoder.embedding_scale),
                ("residual_scale", decoder.branch_scale),
                ("attention.scale", decoder.heads.scale),
                ("logit_scale", decoder.logit_scale.recip()),
            ],
            lacks: vec![(!self.has_rope, "a `position_embedding_type` other than rope")],
            ..Architecture::named("granite")
        }
    }
}
