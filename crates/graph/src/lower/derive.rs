//! What follows from the weights alone: the row norms of DoRA's adapted weights.

use willfit_ops::{Op, Transpose};

use super::emitter::Emitter;
use crate::{Dora, Operand, Part, Rows, Tensor};

/// The adapter's product is made this many rows at a time, so that no f32 copy of a whole weight exists.
const DELTA_ROWS: u32 = 256;

impl Emitter<'_> {
    /// With `fresh`, each magnitude starts as its norm, so that a new adapter changes nothing.
    pub fn derive(&mut self, fresh: bool) {
        let graph = self.graph;
        let layers_of = |dora: &Dora| &graph.param(dora.weight).layers;
        for doras in graph.doras.chunk_by(|a, b| layers_of(a) == layers_of(b)) {
            self.in_layers(layers_of(&doras[0]), |emitter| {
                doras.iter().for_each(|&dora| emitter.norms_of(dora, fresh))
            });
        }
    }

    fn norms_of(&mut self, dora: Dora, fresh: bool) {
        for part in self.ports.params[dora.weight.0].clone() {
            let part = self.fetch(part);
            self.row_norms(dora, part);
        }
        if fresh {
            let [norms, magnitude] = [dora.norms, dora.magnitude].map(|id| self.vector(&self.weights[id.0]));
            self.copy(norms, magnitude, false);
        }
    }

    fn row_norms(&mut self, dora: Dora, weight: Part) {
        let (a_parts, b_parts) = (self.weights[dora.a.0].clone(), self.weights[dora.b.0].clone());
        let Tensor { rows, cols, .. } = *self.tensor(weight.tensor);
        let most = DELTA_ROWS.min(self.levers.block_tokens / 4 * 4).clamp(4, rows.max(4));
        let delta = self.scratch("adapter's product".to_owned(), Rows::All, cols);
        self.tensors[delta.tensor.0].rows = most;
        let norms = self.vector(&self.weights[dora.norms.0]);
        let end_of = |emitter: &Self, part: Part| part.first + emitter.tensor(part.tensor).rows;
        let mut first = weight.first;
        while first < end_of(self, weight) {
            let b = *b_parts.iter().rfind(|part| part.first <= first).expect("the first part starts at 0");
            let count = most.min(end_of(self, weight) - first).min(end_of(self, b) - first);
            let rows_of = |emitter: &Self, part: Part| -> Operand {
                emitter.whole(part.tensor).over(Rows::Some { first: first - part.first, count })
            };
            let delta = delta.over(Rows::Some { first: 0, count });
            for (index, &a) in a_parts.iter().enumerate() {
                let operands = [self.outputs_of(a, rows_of(self, b)), self.whole(a.tensor), delta];
                self.matmul(operands, Transpose::Nn, dora.scale, index > 0);
            }
            self.push(Op::RowNorms { weight: rows_of(self, weight), delta, norms: norms.columns(first, count) });
            first += count;
        }
    }
}
