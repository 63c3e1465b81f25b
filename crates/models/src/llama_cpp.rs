//! A model in llama.cpp's terms. Each of its architectures fixes most choices, so a config that departs from them is
//! refused here: its GGUF file would load, and compute something else.

use willfit_ops::Activation;

use crate::Model;
use crate::rope::{Rope, Scaling};

/// What transformers and llama.cpp call a module. The first match counts.
const MODULES: [(&str, &str); 16] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("q_proj", "attn_q"),
    ("k_proj", "attn_k"),
    ("v_proj", "attn_v"),
    ("o_proj", "attn_output"),
    ("q_norm", "attn_q_norm"),
    ("k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "post_attention_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("gate_proj", "ffn_gate"),
    ("up_proj", "ffn_up"),
    ("down_proj", "ffn_down"),
];

/// What llama.cpp cannot compute, named as in the config.
#[derive(Debug, thiserror::Error)]
#[error("llama.cpp's {architecture} architecture cannot have {what}")]
pub struct Inexpressible {
    architecture: &'static str,
    what: &'static str,
}

pub struct LlamaCpp<'a> {
    model: &'a Model,
    pub architecture: &'static str,
    /// Metadata under the architecture's name: the whole numbers,
    pub counts: Vec<(&'static str, u32)>,
    /// the fractions,
    pub numbers: Vec<(&'static str, f32)>,
    /// and the words.
    pub words: Vec<(&'static str, &'static str)>,
    /// What each RoPE frequency is divided by, for Llama 3.
    pub rope_factors: Option<Vec<f32>>,
    /// A sliding window that this architecture lacks. The context is cut to it, since up to there it changes nothing.
    pub lost_window: Option<u32>,
}

/// How a module's outputs, which are its weight's rows or its vector's values, change on the way into llama.cpp.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub name: String,
    /// Added first,
    pub offset: f32,
    /// and then multiplied by this.
    pub factor: f32,
    /// transformers rotates a head's first half against its second, and llama.cpp's Llama rotates neighbours. So the
    /// halves of each head, which has this size, are interleaved.
    pub interleave: Option<u32>,
}

impl Model {
    /// `untied` is whether the head has a table of its own.
    pub fn for_llama_cpp(&self, untied: bool) -> Result<LlamaCpp<'_>, Inexpressible> {
        let architecture = match self.family {
            "mistral" => "llama",
            "gemma3_text" => "gemma3",
            same => same,
        };
        if let Some(what) = self.departure(architecture, untied) {
            return Err(Inexpressible { architecture, what });
        }
        let (heads, window) = (self.heads, self.window());
        let lost_window = window.filter(|_| !self.output_norms);
        let positions = self.max_positions.unwrap_or(2048);
        let mut counts = vec![
            ("vocab_size", self.vocabulary),
            ("context_length", positions.min(lost_window.unwrap_or(u32::MAX))),
            ("embedding_length", self.width),
            ("feed_forward_length", self.mlp_width),
            ("block_count", self.windows.len() as u32),
            ("attention.head_count", heads.heads),
            ("attention.head_count_kv", heads.kv_heads),
            ("attention.key_length", heads.head_dim),
            ("attention.value_length", heads.head_dim),
            ("rope.dimension_count", heads.head_dim),
        ];
        let [rope, windowed_rope] = self.rope;
        let mut numbers = vec![("attention.layer_norm_rms_epsilon", self.norm.epsilon), ("rope.freq_base", rope.theta)];
        numbers.extend(heads.softcap.map(|cap| ("attn_logit_softcapping", cap)));
        numbers.extend(self.logit_softcap.map(|cap| ("final_logit_softcapping", cap)));
        if let Some(window) = window.filter(|_| self.output_norms) {
            counts.push(("attention.sliding_window", window));
            numbers.push(("rope.freq_base_swa", windowed_rope.theta));
        }
        let (mut words, mut rope_factors) = (Vec::new(), None);
        match rope.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => {
                words.push(("rope.scaling.type", "linear"));
                numbers.push(("rope.scaling.factor", factor));
            }
            Scaling::Llama3 { .. } => {
                let plain = Rope { scaling: Scaling::None, ..rope }.frequencies(heads.head_dim);
                rope_factors = Some(plain.iter().zip(rope.frequencies(heads.head_dim)).map(|(a, b)| a / b).collect());
            }
        }
        let lost_window = lost_window.filter(|&window| window < positions);
        Ok(LlamaCpp { model: self, architecture, counts, numbers, words, rope_factors, lost_window })
    }

    fn window(&self) -> Option<u32> {
        self.windows.iter().find_map(|&window| window)
    }

    fn departure(&self, architecture: &str, untied: bool) -> Option<&'static str> {
        let is = |names: &[&str]| names.contains(&architecture);
        let activation = if is(&["gemma", "gemma2", "gemma3"]) { Activation::GeluTanh } else { Activation::Silu };
        let last_is_full_in_each = |period: usize| {
            self.windows.iter().enumerate().all(|(layer, window)| window.is_none() == (layer % period == period - 1))
        };
        let checks = [
            (self.activation != activation, "this `hidden_act`"),
            (self.output_bias && !is(&["llama"]), "`attention_bias`"),
            (untied && is(&["gemma", "gemma2"]), "a head that differs from the embeddings, as training either gives"),
            (
                matches!(self.rope[0].scaling, Scaling::Llama3 { .. }) && !is(&["llama"]),
                "the llama3 kind of `rope_scaling`",
            ),
            (is(&["gemma3"]) && !matches!(self.rope[1].scaling, Scaling::None), "scaled RoPE in its sliding layers"),
            (
                is(&["qwen2"]) && self.heads.heads * self.heads.head_dim != self.width,
                "a `head_dim` other than `hidden_size` over `num_attention_heads`",
            ),
            (
                is(&["gemma2"]) && self.heads.softcap.and(self.logit_softcap).is_none(),
                "a null `attn_logit_softcapping` or `final_logit_softcapping`",
            ),
            (is(&["gemma2"]) && !last_is_full_in_each(2), "`layer_types` that do not alternate, starting with sliding"),
            (
                is(&["gemma3"]) && self.window().is_some() && !last_is_full_in_each(6),
                "`layer_types` other than five sliding to one full",
            ),
        ];
        checks.into_iter().find(|(departs, _)| *departs).map(|(_, what)| what)
    }
}

impl LlamaCpp<'_> {
    /// `path` is transformers' name for a module; `layer` is `None` outside the layers.
    pub fn module(&self, path: &str, layer: Option<u32>) -> Module {
        let model = self.model;
        let (_, name) = MODULES.iter().find(|(end, _)| path.ends_with(end)).expect("every module is listed");
        // Without norms on the branches' way out, transformers gives this name to the one before the MLP.
        let name = if *name == "post_attention_norm" && !model.output_norms { "ffn_norm" } else { name };
        let scales_queries = name == if model.qk_norm { "attn_q_norm" } else { "attn_q" };
        Module {
            name: layer.map_or(name.to_owned(), |layer| format!("blk.{layer}.{name}")),
            offset: if name.ends_with("norm") { model.norm.weight_offset } else { 0.0 },
            factor: if scales_queries { self.query_factor() } else { 1.0 },
            interleave: (self.architecture == "llama" && matches!(name, "attn_q" | "attn_k"))
                .then_some(model.heads.head_dim),
        }
    }

    /// GGUF has no `query_pre_attn_scalar`: llama.cpp knows the two models with an unusual one by their depth. Any
    /// other difference goes into the weights that make the queries.
    fn query_factor(&self) -> f32 {
        let Model { heads, width, windows, .. } = self.model;
        let assumed = match (self.architecture, windows.len()) {
            ("gemma2", 46) | ("gemma3", 62) => width / heads.heads,
            _ => heads.head_dim,
        };
        let factor = heads.scale * (assumed as f32).sqrt();
        if (factor - 1.0).abs() < 1e-6 { 1.0 } else { factor }
    }
}
