//! The backward pass of a projection, with its adapter.

use willfit_ops::{Op, Transpose};

use super::backward::{Gradients, hand_on};
use super::emitter::Emitter;
use super::forward::Values;
use crate::net::NodeKind;
use crate::{Operand, ParamKind, Value};

impl Emitter<'_> {
    pub fn weight_gradient(&mut self, values: &mut Values, projection: Value, dy: Operand) {
        let NodeKind::Linear { x, weight, scale, .. } = self.net.nodes[projection.0].kind else { unreachable!() };
        for part in self.gradients[weight.0].clone() {
            let operands = [self.outputs_of(part, dy), self.factor_for(values, x, weight), self.whole(part.tensor)];
            self.matmul(operands, Transpose::Tn, scale, true);
        }
    }

    pub fn input_gradient(&mut self, grads: &mut Gradients, wants: &[bool], projection: Value, dy: Operand) {
        let NodeKind::Linear { x, weight, scale, onto } = self.net.nodes[projection.0].kind else { unreachable!() };
        if let Some(onto) = onto {
            hand_on(grads, onto, dy);
        }
        // An adapter's share of `dx` waits for its projection, which comes just before it.
        if !wants[x.0] || self.adapter_beside(Value(projection.0 - 1)).is_some() {
            return;
        }
        let mut adapter = self.adapter_beside(projection).zip(grads.get(projection.0 + 1).copied().flatten());
        let (peak, transpose) = (self.peak_for(dy, weight), Transpose::Nn);
        for part in self.weights[weight.0].clone() {
            let (c, accumulate) = self.gradient_of(grads, x);
            let (a, b) = (self.outputs_of(part, dy), self.whole(part.tensor));
            self.push(match adapter.take() {
                Some((factor, thin)) => Op::AdaptedMatmul { a, b, c, thin, factor, peak, transpose, scale, accumulate },
                None => Op::Matmul { a, b, c, peak, transpose, scale, accumulate },
            });
        }
    }

    /// The `A` of the adapter that follows a projection, if it reads the same input and is in one piece.
    fn adapter_beside(&self, projection: Value) -> Option<Operand> {
        let kind = |index: usize| self.net.nodes.get(index).map(|node| node.kind);
        let (NodeKind::Linear { x, scale: 1.0, .. }, NodeKind::Linear { x: input, weight, scale: 1.0, .. }) =
            (kind(projection.0)?, kind(projection.0 + 1)?)
        else {
            return None;
        };
        let [a] = self.weights[weight.0][..] else { return None };
        (x == input && self.graph.param(weight).kind == ParamKind::LoraA).then(|| self.whole(a.tensor))
    }
}
