//! Computes a net's values for one block, each when it is first asked for.
//!
//! The backward pass asks in the same way, so recomputation needs no code of its own: whatever was not kept is made
//! again from what was.

use willfit_ops::{DType, LOG_ZERO, Op, Transpose};

use super::emitter::Emitter;
use crate::net::NodeKind;
use crate::{Lane, Loop, Operand, ParamId, Rows, Signal, Value};

/// What is known of each of the net's values.
pub(super) struct Values {
    /// Where it is, once computed.
    pub at: Vec<Option<Operand>>,
    /// Where it must be put, if not in scratch.
    pub home: Vec<Option<Operand>>,
    /// Where it must be copied for the backward pass.
    pub save_to: Vec<Option<Operand>>,
    /// Its copy in another type, if a reader in this block has needed one.
    cast: Vec<Option<Operand>>,
}

impl Values {
    pub fn new(count: usize) -> Self {
        let none = vec![None; count];
        Self { at: none.clone(), home: none.clone(), save_to: none.clone(), cast: none }
    }
}

impl Emitter<'_> {
    /// A loop over the blocks. Scratch does not outlive it.
    pub fn for_blocks(&mut self, values: &mut Values, write: impl FnOnce(&mut Self, &mut Values)) {
        self.blocks(|emitter| write(emitter, values));
        values.cast.fill(None);
        for at in &mut values.at {
            *at = at.filter(|operand| self.tensor(operand.tensor).by_token);
        }
    }

    /// In whatever type it was made or saved.
    pub fn value(&mut self, values: &mut Values, value: Value) -> Operand {
        if let Some(at) = values.at[value.0] {
            return at;
        }
        let node = &self.net.nodes[value.0];
        match node.kind {
            NodeKind::Dropout { x, .. } if !self.training => return self.value(values, x),
            NodeKind::Columns { x, first } => return self.wide(values, x).columns(first, node.cols),
            NodeKind::Fed(signal) => return self.signal(signal, node.cols),
            NodeKind::Condition => return self.context.condition.expect("the expert has made it"),
            _ => {}
        }
        let y = self.room_for(values, value);
        self.compute(values, value, y);
        self.record(values, value, y);
        y
    }

    fn value_as(&mut self, values: &mut Values, value: Value, dtype: DType) -> Operand {
        let at = self.value(values, value);
        if self.dtype(at) == dtype {
            return at;
        }
        let known = values.cast[value.0].filter(|&cast| self.dtype(cast) == dtype);
        *values.cast[value.0].insert(known.unwrap_or_else(|| self.cast(at, dtype)))
    }

    /// For an op that reads only f32.
    pub fn wide(&mut self, values: &mut Values, value: Value) -> Operand {
        self.value_as(values, value, DType::F32)
    }

    /// For a product with `weight`, or with its gradient.
    pub fn factor_for(&mut self, values: &mut Values, value: Value, weight: ParamId) -> Operand {
        match self.peaks[weight.0] {
            Some(_) => self.value_as(values, value, DType::Half),
            None => self.value(values, value),
        }
    }

    pub fn record(&mut self, values: &mut Values, value: Value, at: Operand) {
        values.at[value.0] = Some(at);
        // A norm reads the whole value anyway, so it narrows it too.
        let normed = self.net.find(|kind| matches!(kind, NodeKind::Norm { x, .. } if x == value)).is_some();
        let by_norm = |saved: Operand| normed && self.dtype(saved) != self.dtype(at);
        if let Some(saved) = values.save_to[value.0].take_if(|saved| !by_norm(*saved)) {
            self.save(at, saved);
        }
    }

    fn room_for(&mut self, values: &Values, value: Value) -> Operand {
        let node = &self.net.nodes[value.0];
        values.home[value.0]
            .unwrap_or_else(|| self.scratch_of(self.type_of(value), node.name.clone(), Rows::Block, node.cols))
    }

    fn compute(&mut self, values: &mut Values, value: Value, y: Operand) {
        let narrows = match self.net.nodes[value.0].kind {
            NodeKind::Norm { .. } | NodeKind::Dropout { .. } | NodeKind::Rope { .. } | NodeKind::Gated { .. } => true,
            NodeKind::Linear { .. } => self.dtype(y) == DType::Bf16 && self.only_adds(value),
            _ => false,
        };
        if narrows {
            self.write(values, value, y);
        } else {
            self.by_way_of_f32(y, |emitter, y| emitter.write(values, value, y));
        }
    }

    fn write(&mut self, values: &mut Values, value: Value, y: Operand) {
        match self.net.nodes[value.0].kind {
            NodeKind::Input | NodeKind::Condition | NodeKind::Fed(_) | NodeKind::Columns { .. } => {
                unreachable!("it is always at hand")
            }
            NodeKind::LogSumExp => unreachable!("attention records it"),
            NodeKind::Linear { .. } | NodeKind::Bias { .. } => self.project(values, value, y, false),
            NodeKind::Norm { x, weight, norm } => {
                let input = self.value(values, x);
                self.norm([input, y], weight, norm, values.save_to[x.0].take());
            }
            NodeKind::Dropout { x, dropout } => {
                let x = self.value(values, x);
                self.dropout(x, y, dropout, false);
            }
            NodeKind::Rescale { x, magnitude, norms } => {
                let x = self.wide(values, x);
                let [magnitude, norms] = [magnitude, norms].map(|id| self.vector(&self.weights[id.0]));
                self.push(Op::Rescale { x, magnitude, norms, y });
            }
            NodeKind::Rope { x, frequencies } => {
                let into = Some(y).filter(|&y| self.dtype(y) != DType::F32);
                let y = into.map_or(y, |into| self.scratch_like(into, DType::F32, ""));
                self.compute(values, x, y);
                let (tokens, frequencies) = (self.tokens(), self.vector(&self.weights[frequencies.0]));
                self.push(Op::Rope { tokens, frequencies, y, into, inverse: false });
            }
            NodeKind::Attention { q, k, v, lse: lse_value, heads } => {
                let [q, k, v] = [q, k, v].map(|input| self.value(values, input));
                let lse = self.room_for(values, lse_value);
                self.zero(y);
                self.push(Op::Fill { y: lse, value: LOG_ZERO });
                for (over, tokens, [k, v]) in self.key_sources([k, v], self.context.text) {
                    self.repeat(over, |emitter| emitter.push(Op::Attention { tokens, q, k, v, o: y, lse, heads }));
                }
                self.record(values, lse_value, lse);
            }
            NodeKind::Gated { gate, up, activation } => {
                let [gate, up] = [gate, up].map(|input| self.value(values, input));
                self.push(Op::Gated { gate, up, y, activation });
            }
            NodeKind::Center { x } => {
                let x = self.wide(values, x);
                self.push(Op::Center { x, y, accumulate: false });
            }
            NodeKind::Activate { x, activation } => {
                let x = self.wide(values, x);
                self.push(Op::Activate { x, y, activation });
            }
            NodeKind::Joined { left, right } => {
                let [left, right] = [left, right].map(|input| self.value(values, input));
                self.copy(left, y.columns(0, left.cols), false);
                self.copy(right, y.columns(left.cols, right.cols), false);
            }
            NodeKind::Product { a, b, offset } => {
                let [a, b] = [a, b].map(|input| self.wide(values, input));
                self.push(Op::Multiply { a, b, y, offset, accumulate: false });
            }
            NodeKind::Sum { x, other } => {
                self.compute(values, x, y);
                let other = self.value(values, other);
                self.copy(other, y, true);
            }
            NodeKind::Residual { x, branch } => {
                let finished = (!self.only_adds(branch)).then(|| self.value(values, branch));
                let x = self.value(values, x);
                if x != y {
                    self.copy(x, y, false);
                }
                match finished {
                    Some(branch) => self.copy(branch, y, true),
                    None => self.project(values, branch, y, true),
                }
            }
        }
    }

    /// For each run of keys that the current block attends to: its loop, its masks, and the one of these two pairs.
    pub fn key_sources(&mut self, own: [Operand; 2], text: Option<[Operand; 2]>) -> Vec<(Loop, Operand, [Operand; 2])> {
        let by_keys = |pair: [Operand; 2]| pair.map(|operand| operand.over(Rows::Keys));
        let mut sources = vec![(Loop::Keys, self.tokens(), by_keys(own))];
        if let Some(text) = text.filter(|_| self.net.lane == Lane::Actions) {
            sources.push((Loop::TextKeys, self.signal(Signal::TextSeen, 4), by_keys(text)));
        }
        sources
    }

    /// Whether a value is a sum of products and a bias, which can go straight onto the residual stream.
    fn only_adds(&self, value: Value) -> bool {
        match self.net.nodes[value.0].kind {
            NodeKind::Linear { onto, .. } => onto.is_none_or(|onto| self.only_adds(onto)),
            NodeKind::Bias { x, .. } => self.only_adds(x),
            _ => false,
        }
    }

    /// As [`Self::compute`]. A value that [`Self::only_adds`] may `accumulate` onto `y`.
    fn project(&mut self, values: &mut Values, value: Value, y: Operand, accumulate: bool) {
        match self.net.nodes[value.0].kind {
            NodeKind::Bias { x, bias } => {
                self.project(values, x, y, accumulate);
                self.push(Op::Bias { bias: self.vector(&self.weights[bias.0]), y });
            }
            NodeKind::Linear { x, weight, scale, onto } => {
                if let Some(base) = onto {
                    if let NodeKind::Linear { x: input, weight: base, scale: 1.0, onto: None } =
                        self.net.nodes[base.0].kind
                        && let [factor] = self.weights[weight.0][..]
                    {
                        let (a, thin) = (self.factor_for(values, input, base), self.value(values, x));
                        let (peak, transpose) = (self.peak_for(a, base), Transpose::Nt);
                        for part in self.weights[base.0].clone() {
                            let (b, c) = (self.whole(part.tensor), self.outputs_of(part, y));
                            let factor =
                                self.whole(factor.tensor).over(Rows::Some { first: part.first, count: c.cols });
                            self.push(Op::AdaptedMatmul { a, b, c, thin, factor, peak, transpose, scale, accumulate });
                        }
                        return;
                    }
                    self.project(values, base, y, accumulate);
                }
                // Outside training nothing is dropped, so nothing remains.
                if let NodeKind::Dropout { dropout, .. } = self.net.nodes[x.0].kind
                    && dropout.remainder
                    && !self.training
                {
                    return;
                }
                let a = self.factor_for(values, x, weight);
                let (peak, accumulate) = (self.peak_for(a, weight), accumulate || onto.is_some());
                for part in self.weights[weight.0].clone() {
                    let (b, c) = (self.whole(part.tensor), self.outputs_of(part, y));
                    self.push(Op::Matmul { a, b, c, peak, transpose: Transpose::Nt, scale, accumulate });
                }
            }
            _ => self.compute(values, value, y),
        }
    }
}
