//! Runs the graph's nets on the tape, node by node.

use willfit_graph::{Lane, Net, NodeKind, ParamId, ParamKind, Value};
use willfit_ops::DType;

use super::tape::{Kind, Tape, Var};
use super::{Extent, Shape};

/// What a net reads besides its input.
#[derive(Clone, Default)]
pub(super) struct Context {
    pub condition: Option<Var>,
    /// The expert's positions, which share the decoder's attention.
    pub actions: Option<Extent>,
    /// The decoder's keys and values in this layer.
    pub keys: Vec<Var>,
}

impl Tape<'_> {
    pub fn weight(&self, id: ParamId) -> Var {
        self.weights[id.0].expect("only tables that are derived have no variable")
    }

    /// The type of the residual stream.
    pub fn stream_dtype(&self) -> DType {
        let of_table = self.dtype(self.weight(self.graph.embedding.table));
        self.habits.autocast.filter(|_| self.habits.stacked).unwrap_or(of_table)
    }

    /// A net with no input of its own is fed by the host.
    pub fn walk(&mut self, net: &Net, input: Option<Var>, extent: Extent, context: &mut Context) -> Var {
        let mut values: Vec<Option<Var>> = Vec::new();
        let (is_eager, mut branch_input) = (!self.habits.compiled, None);
        for (index, node) in net.nodes.iter().enumerate() {
            let of = |value: Value| values[value.0].expect("a node follows its inputs");
            let is_module = node.kind.inputs().1.is_some();
            let name = &format!("{}{}{}", net.lane.label(), node.name, if is_module { " output" } else { "" });
            let like = |tape: &Self| tape.activation(name, Shape::Positions(extent, node.cols), tape.stream_dtype());
            let mut value = match node.kind {
                NodeKind::Input => input,
                NodeKind::Condition => context.condition,
                NodeKind::LogSumExp => None,
                NodeKind::Fed(_) => Some(self.apply(Kind::Fill, like(self), &[], &[])),
                NodeKind::Linear { x, weight, onto, .. } => Some(self.project(name, of(x), weight, onto.map(of))),
                NodeKind::Bias { x, bias } => Some(self.view(of(x), &[self.weight(bias)])),
                // LayerNorm is one kernel, which the norm that follows stands for.
                NodeKind::Center { x } => Some(self.view(of(x), &[])),
                NodeKind::Norm { x, weight, norm } => {
                    let weight = weight.map(|id| self.weight(id));
                    Some(self.norm(name, of(x), weight, norm, net.lane == Lane::Patches))
                }
                NodeKind::Rope { x, .. } => Some(self.rope(name, of(x))),
                NodeKind::Dropout { x, .. } => Some(self.dropout(name, of(x))),
                NodeKind::Rescale { x, magnitude, .. } => Some(self.multiply(name, of(x), self.weight(magnitude))),
                // The decoder's scores have the expert's rows among them.
                NodeKind::Attention { q, k, v, .. } if net.lane == Lane::Actions => {
                    let keys = [&[of(k), of(v)], &context.keys[..]].concat();
                    Some(self.map(Kind::Attention, name, of(q), &keys, &[&[of(q)], &keys[..]].concat()))
                }
                NodeKind::Attention { q, k, v, heads, .. } => {
                    context.keys = vec![of(k), of(v)];
                    let scored = context.actions.map_or(extent, |actions| extent.then(actions));
                    Some(self.attention(name, [q, k, v].map(of), heads, scored))
                }
                NodeKind::Gated { gate, up, .. } if is_eager => Some(self.multiply(name, of(gate), of(up))),
                NodeKind::Gated { gate, up, .. } => {
                    Some(self.map(Kind::Gated, name, of(gate), &[of(up)], &[of(gate), of(up)]))
                }
                NodeKind::Activate { x, .. } => Some(self.map(Kind::Gated, name, of(x), &[], &[of(x)])),
                NodeKind::Columns { x, .. } => Some(self.apply(Kind::Copy, like(self), &[of(x)], &[])),
                NodeKind::Joined { left, right } => {
                    Some(self.apply(Kind::Copy, like(self), &[of(left), of(right)], &[]))
                }
                NodeKind::Product { a, b, .. } => Some(self.multiply(name, of(a), of(b))),
                NodeKind::Sum { x, other } | NodeKind::Residual { x, branch: other } => {
                    Some(self.add(name, of(x), of(other)))
                }
            };
            // Python activates the gate before it makes the other factor, and holds a branch's input until it returns.
            let gated = net.nodes[index..]
                .iter()
                .find(|later| matches!(later.kind, NodeKind::Gated { gate, .. } if gate.0 == index));
            match (node.kind, value.filter(|_| is_eager), gated) {
                (_, Some(gate), Some(gated)) => value = Some(self.map(Kind::Gated, &gated.name, gate, &[], &[gate])),
                (NodeKind::Norm { .. }, Some(normed), _) => branch_input = branch_input.or(Some(normed)),
                (NodeKind::Residual { .. }, ..) => self.hold(branch_input.take().as_slice()),
                _ => {}
            }
            values.push(value);
        }
        values[net.output().0].expect("a net has an output")
    }

    fn project(&mut self, name: &str, mut x: Var, id: ParamId, onto: Option<Var>) -> Var {
        let (param, weight) = (self.graph.param(id), self.weight(id));
        match (&param.kind, onto) {
            (ParamKind::LoraB, Some(base)) => return self.adapter_output(name, base, x, weight, param.rows),
            // PEFT casts to the adapter's type even under autocast, so each adapter keeps a copy of its input.
            (ParamKind::LoraA, _) if !self.habits.compiled => {
                x = self.cast_as(&format!("{} as an adapter's input", self.like(x).name), x, self.dtype(weight));
            }
            _ => {}
        }
        let y = self.linear(name, x, weight, param.rows);
        onto.map_or(y, |onto| self.add(name, onto, y))
    }
}
