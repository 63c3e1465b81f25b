//! The parts from which families build their layers, under the names that transformers gives their modules.

use willfit_graph::{Builder, KeySource, ParamId, Value};
use willfit_ops::{Activation, Heads, Norm};

use crate::decoder::Decoder;

/// Grouped-query attention (GQA), with its four projections.
#[derive(Clone, Copy)]
pub(crate) struct SelfAttention {
    pub heads: Heads,
    /// RoPE's frequencies. Without them the layer is not told positions.
    pub rope: Option<ParamId>,
    pub qkv_bias: bool,
    pub output_bias: bool,
    /// Normalises queries and keys head by head.
    pub qk_norm: Option<Norm>,
    /// Keys and values that it attends to besides its own.
    pub other_keys: Option<KeySource>,
}

impl SelfAttention {
    pub fn new(heads: Heads, rope: Option<ParamId>) -> Self {
        Self { heads, rope, qkv_bias: false, output_bias: false, qk_norm: None, other_keys: None }
    }

    /// On all four projections, or on none.
    pub fn with_bias(self, bias: bool) -> Self {
        Self { qkv_bias: bias, output_bias: bias, ..self }
    }

    pub fn apply(self, b: &mut Builder, x: Value) -> Value {
        let Heads { heads, kv_heads, head_dim, .. } = self.heads;
        let [q, k] = [("q", heads), ("k", kv_heads)].map(|(name, count)| {
            let mut y = b.linear(&format!("self_attn.{name}_proj"), x, count * head_dim, self.qkv_bias);
            if let Some(norm) = self.qk_norm {
                y = b.rms_norm(&format!("self_attn.{name}_norm"), y, head_dim, norm);
            }
            self.rope.map_or(y, |frequencies| b.rope(y, frequencies))
        });
        let v = b.linear("self_attn.v_proj", x, kv_heads * head_dim, self.qkv_bias);
        let attended = b.attention_to(q, Some([k, v]), self.other_keys, self.heads);
        b.linear("self_attn.o_proj", attended, b.cols(x), self.output_bias)
    }
}

/// SwiGLU or GeGLU, by its activation.
pub(crate) fn gated_mlp(b: &mut Builder, x: Value, width: u32, activation: Activation, bias: bool) -> Value {
    let gate = b.linear("mlp.gate_proj", x, width, bias);
    let up = b.linear("mlp.up_proj", x, width, bias);
    let hidden = b.gated(gate, up, activation);
    b.linear("mlp.down_proj", hidden, b.cols(x), bias)
}

impl Decoder {
    /// RoPE's frequencies for the layers being stated.
    pub fn frequencies(&self, b: &mut Builder) -> ParamId {
        let [full, windowed] = self.rope.map(|rope| rope.frequencies(self.heads.head_dim));
        b.frequencies(|layer| if self.windows[layer as usize].is_some() { windowed.clone() } else { full.clone() })
    }

    /// With RoPE, and nothing else.
    pub fn attention(&self, b: &mut Builder) -> SelfAttention {
        SelfAttention::new(self.heads, Some(self.frequencies(b)))
    }

    pub fn rms_norm(&self, b: &mut Builder, module: &str, x: Value) -> Value {
        b.rms_norm(module, x, self.width, self.norm)
    }

    /// `x + attention(norm(x))`.
    pub fn attention_block(&self, b: &mut Builder, x: Value, attention: SelfAttention) -> Value {
        b.residual("residual after attention", x, |b, x| {
            let x = self.rms_norm(b, "input_layernorm", x);
            attention.apply(b, x)
        })
    }

    /// `x + mlp(norm(x))`.
    pub fn mlp_block(&self, b: &mut Builder, x: Value, bias: bool) -> Value {
        b.residual("residual after mlp", x, |b, x| {
            let x = self.rms_norm(b, "post_attention_layernorm", x);
            gated_mlp(b, x, self.mlp_width, self.activation, bias)
        })
    }
}
