//! The backward pass of attention.

use willfit_ops::{Heads, Op};

use super::backward::Gradients;
use super::emitter::Emitter;
use super::forward::Values;
use crate::net::NodeKind;
use crate::{Operand, Rows, Tensor, Value};

/// The keys' gradients take a workgroup for each tile of each key head. Fewer heads would leave a large card idle.
const BUSY_KEY_HEADS: u32 = 4;

impl Emitter<'_> {
    pub fn attention_backward(&mut self, values: &mut Values, grads: &mut Gradients, attention: Value, dy: Operand) {
        let NodeKind::Attention { q: q_value, k, v, lse, heads } = self.net.nodes[attention.0].kind else {
            unreachable!()
        };
        let own = [k, v].map(|keys| grads[keys.0].expect("the layer made room"));
        let [o, lse, q, k, v] = [attention, lse, q_value, k, v].map(|input| self.value(values, input));
        let d_o = self.cast(dy, self.dtype(q));
        let stats = self.scratch("attention statistics".to_owned(), Rows::Block, 2 * lse.cols);
        self.push(Op::AttentionStats { o, d_o, lse, stats });
        let (dq, started) = self.gradient_of(grads, q_value);
        if !started {
            self.zero(dq);
        }
        let sinks = self.key_sources(own, self.context.text_gradients);
        for ((over, tokens, [k, v]), (_, _, sums)) in self.key_sources([k, v], self.context.text).into_iter().zip(sinks)
        {
            self.repeat(over, |emitter| {
                emitter.in_copies(sums, heads, |emitter, [dk, dv]| {
                    emitter.push(Op::AttentionBackward { tokens, q, k, v, d_o, stats, dq, dk, dv, heads });
                });
            });
        }
    }

    /// Lets `write` add to the gradients of keys and values: in mixed precision with few key heads, by way of several
    /// copies, so that more workgroups can share the work.
    fn in_copies(&mut self, sums: [Operand; 2], heads: Heads, write: impl FnOnce(&mut Self, [Operand; 2])) {
        let group = heads.heads / heads.kv_heads;
        let most = if self.graph.mixed { BUSY_KEY_HEADS / heads.kv_heads } else { 1 };
        let Some(copies) = (2..=most).rfind(|&copies| group.is_multiple_of(copies)) else { return write(self, sums) };
        let wide = sums.map(|sum| {
            let Tensor { name, rows, .. } = self.tensor(sum.tensor).clone();
            let wide = self.scratch(format!("{name} copies"), Rows::Keys, copies * sum.cols);
            // The keys may be of a longer lane than the queries.
            self.tensors[wide.tensor.0].rows = rows.min(self.levers.block_tokens);
            self.zero(wide);
            wide
        });
        write(self, wide);
        for (wide, sum) in wide.into_iter().zip(sums) {
            (0..copies).for_each(|copy| self.copy(wide.columns(copy * sum.cols, sum.cols), sum, true));
        }
    }
}
