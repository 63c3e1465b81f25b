//! Projections, with their biases and adapters.

use willfit_ops::{DType, Op, Transpose};

use super::Rule;
use crate::lower::backward::Backward;
use crate::lower::emitter::Emitter;
use crate::lower::forward::Values;
use crate::node::{Bias, Dropout, Linear, Rescale};
use crate::{Graph, NodeKind, Operand, Rows, Value};

impl Rule for Linear {
    fn saved(&self, graph: &Graph, _: Value) -> Vec<Value> {
        Vec::from_iter(graph.param(self.weight).trained.then_some(self.x))
    }

    fn writes_narrow(&self, e: &Emitter, value: Value, y: Operand) -> bool {
        e.dtype(y) == DType::Bf16 && e.only_adds(value)
    }

    fn forward(&self, e: &mut Emitter, values: &mut Values, value: Value, y: Operand) {
        e.project(values, value, y, false);
    }

    fn reads_narrow_gradient(&self, _: &Emitter, _: Value) -> bool {
        true
    }

    fn backward(&self, e: &mut Emitter, pass: &mut Backward, value: Value, dy: Operand) {
        let dy = if e.peaks[self.weight.0].is_some() { e.cast(dy, DType::Half) } else { dy };
        if !e.gradients[self.weight.0].is_empty() && e.is_remade_by_gated(self.x, pass.wants) {
            pass.waiting.push((*self, dy));
        } else {
            e.weight_gradient(pass.values, *self, dy);
        }
        if let Some(onto) = self.onto {
            pass.hand_on(onto, dy);
        }
        // An adapter's share of `dx` is added together with its base's.
        let is_joined = e.net.has(|kind| matches!(kind, NodeKind::Linear(base) if base.adapter == Some(value)));
        if pass.wants[self.x.0] && !(is_joined && e.in_one_piece(value).is_some()) {
            e.input_gradient(pass, *self, dy);
        }
    }
}

impl Rule for Bias {
    fn forward(&self, e: &mut Emitter, values: &mut Values, value: Value, y: Operand) {
        e.project(values, value, y, false);
    }

    fn backward(&self, e: &mut Emitter, pass: &mut Backward, _: Value, dy: Operand) {
        pass.hand_on(self.x, dy);
        if e.graph.param(self.bias).trained {
            e.push(Op::BiasBackward { dy, d_bias: e.vector(&e.gradients[self.bias.0]) });
        }
    }
}

impl Rule for Rescale {
    fn saved(&self, _: &Graph, _: Value) -> Vec<Value> {
        vec![self.x]
    }

    fn forward(&self, e: &mut Emitter, values: &mut Values, _: Value, y: Operand) {
        let x = e.wide(values, self.x);
        let [magnitude, norms] = [self.magnitude, self.norms].map(|id| e.vector(&e.weights[id.0]));
        e.push(Op::Rescale { x, magnitude, norms, y });
    }

    fn backward(&self, e: &mut Emitter, pass: &mut Backward, _: Value, dy: Operand) {
        let x = e.wide(pass.values, self.x);
        let [magnitude, norms] = [self.magnitude, self.norms].map(|id| e.vector(&e.weights[id.0]));
        e.push(Op::MagnitudeBackward { x, dy, norms, d_magnitude: e.vector(&e.gradients[self.magnitude.0]) });
        let (dx, _) = e.gradient_of(pass, self.x);
        e.push(Op::Rescale { x: dy, magnitude, norms, y: dx });
    }
}

impl Emitter<'_> {
    /// Whether a value is a sum of products and a bias, which can go straight onto the residual stream.
    pub(super) fn only_adds(&self, value: Value) -> bool {
        match self.net.kind(value) {
            NodeKind::Linear(Linear { onto, .. }) => onto.is_none_or(|onto| self.only_adds(onto)),
            NodeKind::Bias(Bias { x, .. }) => self.only_adds(x),
            _ => false,
        }
    }

    /// As [`Self::compute`]. A value that [`Self::only_adds`] may `accumulate` onto `y`.
    pub(super) fn project(&mut self, values: &mut Values, value: Value, y: Operand, accumulate: bool) {
        match self.net.kind(value) {
            NodeKind::Bias(Bias { x, bias }) => {
                self.project(values, x, y, accumulate);
                self.push(Op::Bias { bias: self.vector(&self.weights[bias.0]), y });
            }
            NodeKind::Linear(linear @ Linear { onto: None, .. }) => self.product(values, linear, y, accumulate),
            NodeKind::Linear(linear @ Linear { onto: Some(onto), .. }) => {
                if let NodeKind::Linear(base @ Linear { scale: 1.0, onto: None, .. }) = self.net.kind(onto)
                    && let Some(factor) = self.in_one_piece(value)
                {
                    return self.adapted_product(values, base, (linear, factor), y, accumulate);
                }
                self.project(values, onto, y, accumulate);
                self.product(values, linear, y, true);
            }
            _ => self.compute(values, value, y),
        }
    }

    fn product(&mut self, values: &mut Values, Linear { x, weight, scale, .. }: Linear, y: Operand, accumulate: bool) {
        // DoRA projects what dropout has removed, which is nothing outside training.
        if !self.training && matches!(self.net.kind(x), NodeKind::Dropout(node) if node.dropout.remainder) {
            return;
        }
        let a = self.factor_for(values, x, weight);
        let peak = self.peak_for(a, weight);
        for part in self.weights[weight.0].clone() {
            let (b, c) = (self.whole(part.tensor), self.outputs_of(part, y));
            self.push(Op::Matmul { a, b, c, peak, transpose: Transpose::Nt, scale, accumulate });
        }
    }

    /// A projection and its adapter's `B`, which comes with its weight, in one pass over `y`.
    fn adapted_product(
        &mut self,
        values: &mut Values,
        base: Linear,
        (adapter, factor): (Linear, Operand),
        y: Operand,
        accumulate: bool,
    ) {
        let a = self.factor_for(values, base.x, base.weight);
        let thin = self.value(values, adapter.x);
        let (peak, transpose, scale) = (self.peak_for(a, base.weight), Transpose::Nt, adapter.scale);
        for part in self.weights[base.weight.0].clone() {
            let (b, c) = (self.whole(part.tensor), self.outputs_of(part, y));
            let factor = factor.over(Rows::Some { first: part.first, count: c.cols });
            self.push(Op::AdaptedMatmul { a, b, c, thin, factor, peak, transpose, scale, accumulate });
        }
    }

    pub(super) fn weight_gradient(
        &mut self,
        values: &mut Values,
        Linear { x, weight, scale, .. }: Linear,
        dy: Operand,
    ) {
        for part in self.gradients[weight.0].clone() {
            let operands = [self.outputs_of(part, dy), self.factor_for(values, x, weight), self.whole(part.tensor)];
            self.matmul(operands, Transpose::Tn, scale, true);
        }
    }

    fn input_gradient(&mut self, pass: &mut Backward, Linear { x, weight, scale, adapter, .. }: Linear, dy: Operand) {
        let mut adapter = adapter.and_then(|narrow| self.in_one_piece(narrow).zip(pass.gradients[narrow.0]));
        let (peak, transpose) = (self.peak_for(dy, weight), Transpose::Nn);
        for part in self.weights[weight.0].clone() {
            let (c, accumulate) = self.gradient_of(pass, x);
            let (a, b) = (self.outputs_of(part, dy), self.whole(part.tensor));
            self.push(match adapter.take() {
                Some((factor, thin)) => Op::AdaptedMatmul { a, b, c, thin, factor, peak, transpose, scale, accumulate },
                None => Op::Matmul { a, b, c, peak, transpose, scale, accumulate },
            });
        }
    }

    /// A projection's weight, unless the device's limits have split it.
    fn in_one_piece(&self, projection: Value) -> Option<Operand> {
        let NodeKind::Linear(Linear { weight, .. }) = self.net.kind(projection) else { return None };
        let [part] = self.weights[weight.0][..] else { return None };
        Some(self.whole(part.tensor))
    }

    /// Whether the backward pass of a gated activation will make this value again on its way.
    fn is_remade_by_gated(&self, value: Value, wants: &[bool]) -> bool {
        match self.net.kind(value) {
            NodeKind::Dropout(Dropout { x, .. }) => self.is_remade_by_gated(x, wants),
            NodeKind::Gated(_) => self.graph.mixed && wants[value.0],
            _ => false,
        }
    }
}
