//! Computes a net's values for one block, each when it is first asked for.
//!
//! The backward pass asks in the same way, so recomputation needs no code of its own: whatever was not kept is made
//! again from what was.

use willfit_ops::DType;

use super::emitter::Emitter;
use crate::{Loop, NodeKind, Operand, ParamId, Rows, Value};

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
        self.for_blocks_in(Loop::Blocks(self.lane), values, write);
    }

    pub fn for_blocks_in(&mut self, order: Loop, values: &mut Values, write: impl FnOnce(&mut Self, &mut Values)) {
        self.repeat(order, |emitter| write(emitter, values));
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
        if let Some(view) = self.net.kind(value).rule().view(self, values, value) {
            return view;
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
        let normed = self.net.has(|kind| matches!(kind, NodeKind::Norm(norm) if norm.x == value));
        let by_norm = |saved: Operand| normed && self.dtype(saved) != self.dtype(at);
        if let Some(saved) = values.save_to[value.0].take_if(|saved| !by_norm(*saved)) {
            self.for_node(value, false, |emitter| emitter.save(at, saved));
        }
    }

    pub fn room_for(&mut self, values: &Values, value: Value) -> Operand {
        let node = &self.net.nodes[value.0];
        values.home[value.0]
            .unwrap_or_else(|| self.scratch_of(self.type_of(value), node.name.clone(), Rows::Block, node.cols))
    }

    /// Writes a value into `y`, whether or not it is somewhere else already.
    pub fn compute(&mut self, values: &mut Values, value: Value, y: Operand) {
        let kind = self.net.kind(value);
        let rule = kind.rule();
        self.for_node(value, false, |emitter| {
            if let Some(view) = rule.view(emitter, values, value) {
                emitter.copy(view, y, false);
            } else if rule.writes_narrow(emitter, value, y) {
                rule.forward(emitter, values, value, y);
            } else {
                emitter.by_way_of_f32(y, |emitter, y| rule.forward(emitter, values, value, y));
            }
        });
    }
}
