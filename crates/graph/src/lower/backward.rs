//! Reverse-mode differentiation of a net, for one block.

use willfit_ops::{DType, Op};

use super::emitter::Emitter;
use super::forward::Values;
use super::types::THIN_COLS;
use crate::net::NodeKind;
use crate::{Graph, Net, Operand, Rows, Value};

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
        // One pass makes these again from what is kept anyway, which is worth the memory.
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

pub(super) fn hand_on(grads: &mut Gradients, value: Value, gradient: Operand) {
    assert!(grads[value.0].replace(gradient).is_none(), "a value that is used up has no other use");
}

impl Emitter<'_> {
    /// Carries the gradients in `grads` down to the layer's input, but not on through the values in `held`.
    pub fn differentiate(&mut self, values: &mut Values, mut grads: Gradients, wants: &[bool], held: &[Value]) {
        if let Some(condition) = self.net.find(|kind| matches!(kind, NodeKind::Condition)) {
            grads[condition.0] = self.context.condition_gradient;
        }
        // Projections whose weights' gradients wait for the gated activation, which makes their input on its way.
        let mut waiting = Vec::new();
        for value in (1..wants.len()).rev().map(Value).filter(|value| wants[value.0] && !held.contains(value)) {
            let Some(dy) = grads[value.0] else { continue };
            match self.net.nodes[value.0].kind {
                NodeKind::Linear { x, weight, .. } => {
                    let dy = if self.peaks[weight.0].is_some() { self.cast(dy, DType::Half) } else { dy };
                    if !self.gradients[weight.0].is_empty() && self.comes_from_gated(x, wants) {
                        waiting.push((value, dy));
                    } else {
                        self.weight_gradient(values, value, dy);
                    }
                    self.input_gradient(&mut grads, wants, value, dy);
                }
                NodeKind::Gated { .. } if self.graph.mixed => {
                    self.gated_backward_into(values, &mut grads, value, !waiting.is_empty());
                    waiting.drain(..).for_each(|(projection, dy)| self.weight_gradient(values, projection, dy));
                }
                _ => {
                    let dy = if self.reads_narrow_gradient(value) { dy } else { self.cast(dy, DType::F32) };
                    self.differentiate_node(values, &mut grads, wants, value, dy);
                }
            }
        }
    }

    fn comes_from_gated(&self, value: Value, wants: &[bool]) -> bool {
        match self.net.nodes[value.0].kind {
            NodeKind::Dropout { x, .. } => self.comes_from_gated(x, wants),
            NodeKind::Gated { .. } => self.graph.mixed && wants[value.0],
            _ => false,
        }
    }

    /// Products give these their gradients as bf16. Other gradients are sums of several terms, and stay f32.
    fn reads_narrow_gradient(&self, value: Value) -> bool {
        let node = &self.net.nodes[value.0];
        let narrow = matches!(node.kind, NodeKind::Gated { .. } | NodeKind::Attention { .. });
        narrow && self.type_of(value) == DType::Half && node.cols > THIN_COLS
    }

    /// With `remakes`, it also gives the activation's own value.
    fn gated_backward_into(&mut self, values: &mut Values, grads: &mut Gradients, gated: Value, remakes: bool) {
        let node = &self.net.nodes[gated.0];
        let NodeKind::Gated { gate, up, activation } = node.kind else { unreachable!() };
        let dy = grads[gated.0].expect("it is being differentiated");
        let [[gate, d_gate], [up, d_up]] = [gate, up].map(|input| {
            let at = self.value(values, input);
            let name = format!("{} gradient", self.net.nodes[input.0].name);
            let gradient = self.scratch_of(DType::Half, name, Rows::Block, at.cols);
            hand_on(grads, input, gradient);
            [at, gradient]
        });
        let y = remakes.then(|| self.scratch_of(DType::Half, node.name.clone(), Rows::Block, node.cols));
        values.at[gated.0] = y;
        self.push(Op::GatedBackwardInto { gate, up, dy, d_gate, d_up, y, activation });
    }

    /// Room for a value's gradient, and whether it already holds some.
    pub fn gradient_of(&mut self, grads: &mut Gradients, value: Value) -> (Operand, bool) {
        let node = &self.net.nodes[value.0];
        let started = grads[value.0].is_some();
        let dtype = if self.reads_narrow_gradient(value) { DType::Bf16 } else { DType::F32 };
        let fresh = || self.scratch_of(dtype, format!("{} gradient", node.name), Rows::Block, node.cols);
        (*grads[value.0].get_or_insert_with(fresh), started)
    }

    fn differentiate_node(
        &mut self,
        values: &mut Values,
        grads: &mut Gradients,
        wants: &[bool],
        y: Value,
        dy: Operand,
    ) {
        let mut hand_on = |value, gradient| hand_on(grads, value, gradient);
        match self.net.nodes[y.0].kind {
            NodeKind::Input | NodeKind::Condition | NodeKind::Fed(_) | NodeKind::LogSumExp => {}
            NodeKind::Linear { .. } => unreachable!("`differentiate` takes it in two steps"),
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
                let (input, d_magnitude) = (self.wide(values, x), self.vector(&self.gradients[magnitude.0]));
                let [magnitude, norms] = [magnitude, norms].map(|id| self.vector(&self.weights[id.0]));
                self.push(Op::MagnitudeBackward { x: input, dy, norms, d_magnitude });
                let (dx, _) = self.gradient_of(grads, x);
                self.push(Op::Rescale { x: dy, magnitude, norms, y: dx });
            }
            NodeKind::Rope { x, frequencies } => {
                let to_product = matches!(self.net.nodes[x.0].kind, NodeKind::Linear { .. });
                let into = (self.graph.mixed && to_product).then(|| self.scratch_like(dy, DType::Half, ""));
                hand_on(x, into.unwrap_or(dy));
                let (tokens, frequencies) = (self.tokens(), self.vector(&self.weights[frequencies.0]));
                self.push(Op::Rope { tokens, frequencies, y: dy, into, inverse: true });
            }
            NodeKind::Attention { .. } => self.attention_backward(values, grads, y, dy),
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
                let x = self.wide(values, input);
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
                        let (b, (y, accumulate)) = (self.wide(values, factor), self.gradient_of(grads, input));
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
