//! Reverse-mode differentiation of a net, for one block.

use super::emitter::Emitter;
use super::forward::Values;
use crate::net::NodeKind;
use crate::{Graph, Net, Op, Operand, ParamKind, Rows, Transpose, Value};

/// Where each value's gradient is, once something has been added to it.
pub(super) type Gradients = Vec<Option<Operand>>;

/// For each value, whether anything trained lies at or below it.
pub(super) fn wants_gradient(graph: &Graph, net: &Net, input_wants: bool) -> Vec<bool> {
    let mut wants = vec![input_wants];
    for node in &net.nodes[1..] {
        let (inputs, param) = node.kind.inputs();
        let trained = matches!(node.kind, NodeKind::Condition) || param.is_some_and(|id| graph.param(id).trained);
        wants.push(trained || inputs.iter().any(|input| wants[input.0]));
    }
    wants
}

/// The values that [`Emitter::differentiate`] reads, in order.
pub(super) fn needed_by_backward(graph: &Graph, net: &Net) -> Vec<Value> {
    let mut needed = Vec::new();
    for (index, node) in net.nodes.iter().enumerate() {
        match node.kind {
            NodeKind::Linear { x, weight, .. } => needed.extend(graph.param(weight).trained.then_some(x)),
            NodeKind::Norm { x, .. } | NodeKind::Rescale { x, .. } | NodeKind::Activate { x, .. } => needed.push(x),
            NodeKind::Attention { q, k, v, lse, .. } => needed.extend([q, k, v, lse, Value(index)]),
            NodeKind::Gated { gate: a, up: b, .. } | NodeKind::Product { a, b, .. } => needed.extend([a, b]),
            NodeKind::Input
            | NodeKind::Condition
            | NodeKind::Fed(_)
            | NodeKind::Center { .. }
            | NodeKind::Columns { .. }
            | NodeKind::Joined { .. }
            | NodeKind::Sum { .. }
            | NodeKind::LogSumExp
            | NodeKind::Bias { .. }
            | NodeKind::Dropout { .. }
            | NodeKind::Rope { .. }
            | NodeKind::Residual { .. } => {}
        }
    }
    let kind = |value: &Value| net.nodes[value.0].kind;
    for value in &mut needed {
        if let NodeKind::Columns { x, .. } = kind(value) {
            *value = x;
        }
    }
    needed.retain(|value| !matches!(kind(value), NodeKind::Condition | NodeKind::Fed(_)));
    if graph.mixed {
        // One pass makes these again from what is kept anyway, where narrowing and widening them would take two.
        for value in &mut needed {
            if let NodeKind::Dropout { x, .. } = kind(value) {
                *value = x;
            }
        }
        needed.retain(|value| !matches!(kind(value), NodeKind::Norm { .. } | NodeKind::Gated { .. }));
    }
    needed.sort_by_key(|value| value.0);
    needed.dedup();
    needed
}

impl Emitter<'_> {
    /// Carries the gradients in `grads` down to the layer's input, but not on through the values in `held`.
    pub fn differentiate(&mut self, values: &mut Values, mut grads: Gradients, wants: &[bool], held: &[Value]) {
        if let Some(condition) = self.net.find(|kind| matches!(kind, NodeKind::Condition)) {
            grads[condition.0] = self.context.condition_gradient;
        }
        for value in (1..wants.len()).rev().map(Value).filter(|value| wants[value.0] && !held.contains(value)) {
            if let Some(dy) = grads[value.0] {
                self.differentiate_node(values, &mut grads, wants, value, dy);
            }
        }
    }

    /// Room for a value's gradient, and whether it already holds some.
    fn gradient_of(&mut self, grads: &mut Gradients, value: Value) -> (Operand, bool) {
        let node = &self.net.nodes[value.0];
        let started = grads[value.0].is_some();
        let fresh = || self.scratch(format!("{} gradient", node.name), Rows::Block, node.cols);
        (*grads[value.0].get_or_insert_with(fresh), started)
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

    fn differentiate_node(
        &mut self,
        values: &mut Values,
        grads: &mut Gradients,
        wants: &[bool],
        y: Value,
        dy: Operand,
    ) {
        let mut hand_on = |value: Value, gradient| {
            assert!(grads[value.0].replace(gradient).is_none(), "a value that is used up has no other use");
        };
        match self.net.nodes[y.0].kind {
            NodeKind::Input | NodeKind::Condition | NodeKind::Fed(_) | NodeKind::LogSumExp => {}
            NodeKind::Linear { x, weight, scale, onto } => {
                if let Some(onto) = onto {
                    hand_on(onto, dy);
                }
                for part in self.gradients[weight.0].clone() {
                    let operands = [self.outputs_of(part, dy), self.value(values, x), self.whole(part.tensor)];
                    self.matmul(operands, Transpose::Tn, scale, true);
                }
                // An adapter's share of `dx` waits for its projection, which comes just before it.
                if !wants[x.0] || self.adapter_beside(Value(y.0 - 1)).is_some() {
                    return;
                }
                let mut adapter = self.adapter_beside(y).zip(grads.get(y.0 + 1).copied().flatten());
                for part in self.weights[weight.0].clone() {
                    let (c, accumulate) = self.gradient_of(grads, x);
                    let (a, b, transpose) = (self.outputs_of(part, dy), self.whole(part.tensor), Transpose::Nn);
                    self.push(match adapter.take() {
                        Some((factor, thin)) => {
                            Op::AdaptedMatmul { a, b, c, thin, factor, transpose, scale, accumulate }
                        }
                        None => Op::Matmul { a, b, c, transpose, scale, accumulate },
                    });
                }
            }
            NodeKind::Bias { x, bias } => {
                hand_on(x, dy);
                if self.graph.param(bias).trained {
                    self.push(Op::BiasBackward { dy, d_bias: self.vector(&self.gradients[bias.0]) });
                }
            }
            NodeKind::Norm { x, weight, norm } => {
                let input = self.value(values, x);
                let (dx, started) = self.gradient_of(grads, x);
                self.norm_backward([input, dy, dx], weight, norm, started);
            }
            NodeKind::Dropout { x, dropout } => {
                let (dx, started) = self.gradient_of(grads, x);
                self.dropout(dy, dx, dropout, started);
            }
            NodeKind::Rescale { x, magnitude, norms } => {
                let (input, d_magnitude) = (self.value(values, x), self.vector(&self.gradients[magnitude.0]));
                let [magnitude, norms] = [magnitude, norms].map(|id| self.vector(&self.weights[id.0]));
                self.push(Op::MagnitudeBackward { x: input, dy, norms, d_magnitude });
                let (dx, _) = self.gradient_of(grads, x);
                self.push(Op::Rescale { x: dy, magnitude, norms, y: dx });
            }
            NodeKind::Rope { x, frequencies } => {
                hand_on(x, dy);
                let (tokens, frequencies) = (self.tokens(), self.vector(&self.weights[frequencies.0]));
                self.push(Op::Rope { tokens, frequencies, y: dy, inverse: true });
            }
            NodeKind::Attention { q: q_value, k, v, lse, heads } => {
                let own = [k, v].map(|keys| grads[keys.0].expect("the layer made room"));
                let [o, lse, q, k, v] = [y, lse, q_value, k, v].map(|input| self.value(values, input));
                let stats = self.scratch("attention statistics".to_owned(), Rows::Block, 2 * lse.cols);
                self.push(Op::AttentionStats { o, d_o: dy, lse, stats });
                let (dq, started) = self.gradient_of(grads, q_value);
                if !started {
                    self.zero(dq);
                }
                let sinks = self.key_sources(own, self.context.text_gradients);
                for ((over, tokens, [k, v]), (_, _, [dk, dv])) in
                    self.key_sources([k, v], self.context.text).into_iter().zip(sinks)
                {
                    let op = Op::AttentionBackward { tokens, q, k, v, d_o: dy, stats, dq, dk, dv, heads };
                    self.repeat(over, |emitter| emitter.push(op));
                }
            }
            NodeKind::Gated { gate, up, activation } => {
                let [gate, up] = [gate, up].map(|input| {
                    let at = self.value(values, input);
                    hand_on(input, at);
                    at
                });
                self.push(Op::GatedBackward { gate, up, dy, activation });
            }
            NodeKind::Center { x } => {
                let (dx, accumulate) = self.gradient_of(grads, x);
                self.push(Op::Center { x: dy, y: dx, accumulate });
            }
            NodeKind::Activate { x: input, activation } => {
                let x = self.value(values, input);
                hand_on(input, x);
                self.push(Op::ActivateBackward { x, dy, activation });
            }
            NodeKind::Columns { x, first } => {
                let (dx, started) = self.gradient_of(grads, x);
                if !started {
                    self.zero(dx);
                }
                self.copy(dy, dx.columns(first, dy.cols), true);
            }
            NodeKind::Joined { left, right } => {
                let cols = self.net.nodes[left.0].cols;
                hand_on(left, dy.columns(0, cols));
                hand_on(right, dy.columns(cols, dy.cols - cols));
            }
            NodeKind::Product { a, b, offset } => {
                for (input, factor, offset) in [(a, b, offset), (b, a, 0.0)] {
                    if wants[input.0] {
                        let (b, (y, accumulate)) = (self.value(values, factor), self.gradient_of(grads, input));
                        self.push(Op::Multiply { a: dy, b, y, offset, accumulate });
                    }
                }
            }
            // Both share `dy`. They are products or views, whose backward passes only read it.
            NodeKind::Sum { x, other } => [x, other].into_iter().for_each(|input| hand_on(input, dy)),
            // Both share `dy`: the branch has read it by the time its own gradient is added to it.
            NodeKind::Residual { x, branch } => [x, branch].into_iter().for_each(|input| hand_on(input, dy)),
        }
    }
}
