//! The decoder that all the language-model families share. A family's file says where it differs.

use serde_json::{Value, json};
use willfit_graph::{Builder, Embedding, Graph, Head, TargetError, Tuning};
use willfit_ops::{Activation, DType, Heads, MAX_HEAD_DIM, Norm};

use crate::config::{Config, ConfigError};
use crate::policy::Policy;
use crate::rope::Rope;

// Each is several times the largest in any released model.
pub(crate) const MAX_LAYERS: u32 = 1024;
pub(crate) const MAX_WIDTH: u32 = 1 << 18;
const MAX_VOCABULARY: u32 = 1 << 22;
pub(crate) const MAX_HEADS: u32 = 1024;

#[derive(Clone, Debug)]
pub struct Model {
    /// The type of the checkpoint's weights, as far as its config says.
    pub stored_as: DType,
    pub tied: bool,
    /// The longest row that the model was trained for.
    pub max_positions: Option<u32>,
    /// The standard deviation of random weights. Without one, each matrix keeps the size of its input.
    pub initializer_range: Option<f32>,
    pub vocabulary: u32,
    /// For a robot policy, all but the backbone that the other fields describe.
    pub policy: Option<Policy>,
    /// Its `model_type`.
    pub(crate) family: &'static str,
    pub(crate) width: u32,
    pub(crate) mlp_width: u32,
    pub(crate) heads: Heads,
    pub(crate) norm: Norm,
    pub(crate) activation: Activation,
    /// One entry a layer.
    pub(crate) windows: Vec<Option<u32>>,
    /// For the layers without a window, and for those with one.
    pub(crate) rope: [Rope; 2],
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    pub(crate) mlp_bias: bool,
    /// Queries and keys are normalised head by head.
    pub(crate) qk_norm: bool,
    /// Each branch is normalised on its way out, too.
    pub(crate) output_norms: bool,
    pub(crate) embedding_scale: f32,
    pub(crate) logit_softcap: Option<f32>,
}

/// What transformers assumes for a family when the config is silent.
#[derive(Default)]
pub(crate) struct Defaults {
    pub kv_heads: Option<u32>,
    pub head_dim: Option<u32>,
    pub tied: bool,
}

impl Model {
    /// The plainest decoder of the config's size.
    pub(crate) fn plain(config: &Config, defaults: Defaults) -> Result<Self, ConfigError> {
        let original = "use the original model, and --quantize if it must be smaller";
        config.refuse_unless("quantization_config", Value::Null, original)?;
        config.refuse_unless("quantization", Value::Null, original)?;
        config.refuse_unless("attention_dropout", json!(0), "set it to 0 to train without")?;
        config.refuse_unless("use_bidirectional_attention", json!(false), "choose a causal model")?;
        let width = config.count("hidden_size", None, MAX_WIDTH)?;
        let rope = Rope::read(config)?;
        Ok(Self {
            // Nearly every released model is 16-bit.
            stored_as: config.stored_as(&["dtype", "torch_dtype"], DType::Bf16)?,
            tied: config.or("tie_word_embeddings", defaults.tied)?,
            max_positions: config.nullable("max_position_embeddings", None)?,
            initializer_range: Some(config.or("initializer_range", 0.02)?),
            vocabulary: config.count("vocab_size", None, MAX_VOCABULARY)?,
            policy: None,
            family: "llama",
            width,
            mlp_width: config.count("intermediate_size", None, MAX_WIDTH)?,
            heads: heads(config, width, &defaults)?,
            norm: Norm { epsilon: config.positive("rms_norm_eps", None)?.unwrap_or(1e-6) as f32, weight_offset: 0.0 },
            activation: Activation::Silu,
            windows: vec![None; config.count("num_hidden_layers", None, MAX_LAYERS)? as usize],
            rope: [rope; 2],
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
            qk_norm: false,
            output_norms: false,
            embedding_scale: 1.0,
            logit_softcap: None,
        })
    }

    pub(crate) fn with_attention_bias(self, config: &Config) -> Result<Self, ConfigError> {
        let bias = config.or("attention_bias", false)?;
        Ok(Self { qkv_bias: bias, output_bias: bias, ..self })
    }

    pub(crate) fn with_activation(self, config: &Config, key: &str) -> Result<Self, ConfigError> {
        let activation = match config.nullable::<String>(key, None)?.as_deref() {
            None => self.activation,
            Some("silu" | "swish") => Activation::Silu,
            Some("gelu_pytorch_tanh" | "gelu_new") => Activation::GeluTanh,
            Some(_) => return Err(config.unsupported(key, "it has silu and gelu_pytorch_tanh")),
        };
        Ok(Self { activation, ..self })
    }

    /// Gives `sliding_window` to the layers that `layer_types` names or, without that list, that `slides` picks.
    pub(crate) fn with_windows(mut self, config: &Config, slides: impl Fn(u32) -> bool) -> Result<Self, ConfigError> {
        let window = config.nullable("sliding_window", Some(4096))?;
        if window == Some(0) {
            return Err(config.invalid("sliding_window", "at least 1, or null"));
        }
        let types: Option<Vec<String>> = config.nullable("layer_types", None)?;
        if types.as_ref().is_some_and(|types| types.len() != self.windows.len()) {
            return Err(config.invalid("layer_types", "as long as `num_hidden_layers`"));
        }
        for (layer, slot) in self.windows.iter_mut().enumerate() {
            *slot = match types.as_ref().map(|types| types[layer].as_str()) {
                None => window.filter(|_| slides(layer as u32)),
                Some("sliding_attention") => window,
                Some("full_attention") => None,
                Some(_) => return Err(config.invalid("layer_types", "a list of full_attention and sliding_attention")),
            };
        }
        Ok(self)
    }

    pub fn graph(&self, tuning: &Tuning) -> Result<Graph, TargetError> {
        if let Some(policy) = &self.policy {
            return policy.graph(self, tuning);
        }
        let &Self { width, heads, norm, .. } = self;
        let mut b = Builder::new(tuning, self.stored_as);
        let table = b.table("model.embed_tokens", self.vocabulary, width);
        b.layers("model.layers", width, &self.windows, |b, x| {
            let by_kind = self.rope.map(|rope| rope.frequencies(heads.head_dim));
            let by_layer: Vec<_> =
                self.windows.iter().map(|window| by_kind[usize::from(window.is_some())].clone()).collect();
            let frequencies = b.frequencies(&by_layer);

            let x = b.residual("residual after attention", x, |b, x| {
                let x = b.rms_norm("input_layernorm", x, width, norm);
                let [q, k] = [("q", heads.heads), ("k", heads.kv_heads)].map(|(name, count)| {
                    let mut y = b.linear(&format!("self_attn.{name}_proj"), x, count * heads.head_dim, self.qkv_bias);
                    if self.qk_norm {
                        y = b.rms_norm(&format!("self_attn.{name}_norm"), y, heads.head_dim, norm);
                    }
                    b.rope(y, frequencies)
                });
                let v = b.linear("self_attn.v_proj", x, heads.kv_heads * heads.head_dim, self.qkv_bias);
                let attended = b.attention(q, k, v, heads);
                let y = b.linear("self_attn.o_proj", attended, width, self.output_bias);
                if self.output_norms { b.rms_norm("post_attention_layernorm", y, width, norm) } else { y }
            });

            b.residual("residual after mlp", x, |b, x| {
                let name = if self.output_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
                let x = b.rms_norm(name, x, width, norm);
                let gate = b.linear("mlp.gate_proj", x, self.mlp_width, self.mlp_bias);
                let up = b.linear("mlp.up_proj", x, self.mlp_width, self.mlp_bias);
                let hidden = b.gated(gate, up, self.activation);
                let y = b.linear("mlp.down_proj", hidden, width, self.mlp_bias);
                if self.output_norms { b.rms_norm("post_feedforward_layernorm", y, width, norm) } else { y }
            })
        });
        let head = Head {
            norm_weight: b.norm_weight("model.norm", width, norm),
            norm,
            table: if self.tied && !b.unties() { table } else { b.table("lm_head", self.vocabulary, width) },
            softcap: self.logit_softcap,
        };
        b.finish(Embedding { table, scale: self.embedding_scale }, Some(head))
    }
}

fn heads(config: &Config, width: u32, defaults: &Defaults) -> Result<Heads, ConfigError> {
    let heads = config.count("num_attention_heads", None, MAX_HEADS)?;
    let kv_heads = config.nullable("num_key_value_heads", defaults.kv_heads)?.unwrap_or(heads);
    if kv_heads == 0 || heads % kv_heads != 0 {
        return Err(config.invalid("num_key_value_heads", &format!("a divisor of `num_attention_heads` ({heads})")));
    }
    let head_dim = config.or("head_dim", defaults.head_dim.unwrap_or(width / heads))?;
    if !(1..=MAX_HEAD_DIM).contains(&head_dim) || head_dim % 4 != 0 {
        let advice = format!("a head's size must be a multiple of 4, up to {MAX_HEAD_DIM}");
        return Err(ConfigError::Unsupported { key: "head_dim".to_owned(), value: head_dim.to_string(), advice });
    }
    Ok(Heads { heads, kv_heads, head_dim, scale: (head_dim as f32).powf(-0.5), softcap: None, window: None })
}
