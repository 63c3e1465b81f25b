//! SmolLM3: a Llama in which some layers, as released every fourth, have no RoPE (NoPE).

use serde_json::json;
use willfit_graph::{Builder, Value};

use crate::blocks::SelfAttention;
use crate::config::Config;
use crate::decoder::{Decoder, Defaults};
use crate::family::{Architecture, Family, ModelTypes, Parsed};

pub const MODEL_TYPES: ModelTypes = &[("smollm3", smollm3)];

const WITHOUT_ROPE: usize = 0;
const WITH_ROPE: usize = 1;

#[derive(Debug)]
struct SmolLm3 {
    /// One entry a layer.
    has_rope: Vec<bool>,
    attention_bias: bool,
    mlp_bias: bool,
}

fn smollm3(config: &Config) -> Parsed {
    let defaults = Defaults { kv_heads: Some(4), rope_theta: Some(2e6), tied: true, ..Defaults::default() };
    let decoder = Decoder::read(config, defaults)?.with_activation(config, "hidden_act")?;
    let advice = "choose a SmolLM3 without sliding windows, as all released ones are";
    config.refuse_unless("use_sliding_window", json!(false), advice)?;
    if config.or("layer_types", Vec::<String>::new())?.iter().any(|kind| kind != "full_attention") {
        return Err(config.unsupported("layer_types", advice));
    }
    let depth = decoder.windows.len();
    // Despite the key's name, 1 means that the layer has RoPE.
    let has_rope = match config.nullable::<Vec<u8>>("no_rope_layers", None) {
        Ok(Some(marks)) if marks.len() >= depth => marks[..depth].iter().map(|&mark| mark != 0).collect(),
        Ok(Some(_)) | Err(_) => return Err(config.invalid("no_rope_layers", "a list with 0 or 1 for each layer")),
        Ok(None) => all_but_every(config.count("no_rope_layer_interval", Some(4), u32::MAX)?, &decoder),
    };
    let (attention_bias, mlp_bias) = (config.or("attention_bias", false)?, config.or("mlp_bias", false)?);
    Ok((decoder, Box::new(SmolLm3 { has_rope, attention_bias, mlp_bias })))
}

fn all_but_every(interval: u32, decoder: &Decoder) -> Vec<bool> {
    (1..=decoder.depth()).map(|number| number % interval != 0).collect()
}

impl Family for SmolLm3 {
    fn kind(&self, layer: u32) -> usize {
        if self.has_rope[layer as usize] { WITH_ROPE } else { WITHOUT_ROPE }
    }

    fn layer(&self, b: &mut Builder, decoder: &Decoder, kind: usize, x: Value) -> Value {
        let rope = (kind == WITH_ROPE).then(|| decoder.rotation(b));
        let x = decoder.attention_block(b, x, SelfAttention::new(decoder.heads, rope).with_bias(self.attention_bias));
        decoder.mlp_block(b, x, decoder.mlp().with_bias(self.mlp_bias))
    }

    fn architecture(&self, decoder: &Decoder) -> Architecture {
        let lacks = vec![
            (self.has_rope != all_but_every(4, decoder), "`no_rope_layers` other than every fourth"),
            (self.attention_bias, "`attention_bias`"),
            (self.mlp_bias, "`mlp_bias`"),
        ];
        Architecture { rotates_neighbours: true, lacks, ..Architecture::named("smollm3") }
    }
}
