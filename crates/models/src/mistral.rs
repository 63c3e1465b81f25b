//! Mistral's own layout: `params.json`, its tensors' names, and a RoPE that turns neighbours.

use serde_json::{Value, json};
use willfit_ops::Activation;

use crate::config::{Config, ConfigError};
use crate::model::Model;
use crate::rope::Scaling;

/// Mistral's word and transformers', for the keys that every `params.json` has.
const KEYS: [(&str, &str); 8] = [
    ("dim", "hidden_size"),
    ("n_layers", "num_hidden_layers"),
    ("head_dim", "head_dim"),
    ("hidden_dim", "intermediate_size"),
    ("n_heads", "num_attention_heads"),
    ("n_kv_heads", "num_key_value_heads"),
    ("norm_eps", "rms_norm_eps"),
    ("vocab_size", "vocab_size"),
];

/// transformers' and Mistral's.
const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "tok_embeddings"),
    ("model.", ""),
    ("lm_head", "output"),
    ("input_layernorm", "attention_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attention.wq"),
    ("self_attn.k_proj", "attention.wk"),
    ("self_attn.v_proj", "attention.wv"),
    ("self_attn.o_proj", "attention.wo"),
    ("mlp.gate_proj", "feed_forward.w1"),
    ("mlp.down_proj", "feed_forward.w2"),
    ("mlp.up_proj", "feed_forward.w3"),
];

/// Mistral's name for a tensor or a module of the graph.
pub fn mistral_name(name: &str) -> String {
    NAMES.iter().fold(name.to_owned(), |name, (theirs, own)| name.replacen(theirs, own, 1))
}

/// Whether RoPE turns this module's outputs. Mistral keeps each turned pair together, and transformers half a head apart.
pub fn is_rotated(name: &str) -> bool {
    name.contains(".q_proj") || name.contains(".k_proj")
}

impl Model {
    /// Reads Mistral's `params.json`, and also gives the same model's `config.json`.
    pub fn from_mistral(json: &Value) -> Result<(Self, Value), ConfigError> {
        let params = Config::new(json)?;
        params.refuse_unless("moe", Value::Null, "choose a model without a mixture of experts")?;
        params.refuse_unless("model_type", json!("transformer"), "choose one of Mistral's transformers")?;
        for key in ["vision_encoder", "multimodal", "yarn", "llama_4_scaling", "quantization", "kv_lora_rank"] {
            params.refuse_unless(key, Value::Null, "choose a plain text model, such as Mistral 7B")?;
        }
        let mut config = json!({"architectures": ["MistralForCausalLM"], "model_type": "mistral", "dtype": "bfloat16",
            "hidden_act": "silu"});
        for (own, theirs) in KEYS {
            config[theirs] = params.required(own)?;
        }
        // As mistral-finetune has it. Only the first 7B leaves it out.
        config["rope_theta"] = params.or("rope_theta", json!(10_000.0))?;
        config["tie_word_embeddings"] = json!(params.or("tied_embeddings", false)?);
        let positions = params.nullable::<u32>("max_seq_len", None)?;
        let positions = params.nullable("max_position_embeddings", positions)?;
        config
            .as_object_mut()
            .expect("it is one")
            .extend(positions.map(|n| ("max_position_embeddings".into(), json!(n))));
        let key = if params.0.contains_key("sliding_window") { "sliding_window" } else { "_sliding_window" };
        config["sliding_window"] = params.or(key, Value::Null)?;
        if config["sliding_window"].is_array() {
            return Err(params.unsupported(key, "for a window that differs by layer, use the model's config.json"));
        }
        let model = Self::from_config(&config).map_err(|error| {
            error.renamed(|key| KEYS.iter().find(|(_, theirs)| *theirs == key).map_or(key, |(own, _)| own).to_owned())
        })?;
        Ok((model, config))
    }

    /// Its `params.json`, or `None` if mistral-inference has no such model.
    pub fn mistral_params(&self) -> Option<Value> {
        let (decoder, [rope, _]) = (&self.decoder, &self.decoder.rope);
        let is_plain = decoder.activation == Activation::Silu && matches!(rope.scaling, Scaling::None) && !self.tied;
        if self.model_type != "mistral" || !is_plain {
            return None;
        }
        // By way of text, so that 1e-5 stays 1e-5.
        let exact = |number: f32| number.to_string().parse::<f64>().ok();
        let mut params = json!({"dim": decoder.width, "n_layers": decoder.windows.len(), "head_dim": decoder.heads.head_dim,
            "hidden_dim": decoder.mlp_width, "n_heads": decoder.heads.heads, "n_kv_heads": decoder.heads.kv_heads,
            "norm_eps": exact(decoder.norm.epsilon), "vocab_size": self.vocabulary, "rope_theta": exact(rope.theta)});
        if decoder.windows.iter().any(|window| *window != decoder.windows[0]) {
            params["sliding_window"] = json!(decoder.windows);
        } else if let Some(window) = decoder.windows[0] {
            params["sliding_window"] = json!(window);
        }
        Some(params)
    }
}
