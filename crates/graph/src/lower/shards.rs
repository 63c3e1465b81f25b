//! The update when ranks share the run: each changes its own rows of every weight, and then all exchange them.
//!
//! Gradients arrive on the host and new weights leave from it, so that is where the gradients' shards are summed and
//! the average is kept. Only the moments may be on the device.
//!
//! No lever changes the buckets or their order. That is what lets ranks with unlike plans work together.

use willfit_ops::Op;

use super::emitter::Emitter;
use crate::{Operand, Optimizer, Part, Rank, Route, Rows, Scope, Slot, Space, Statement, Tensor};

/// A layer with more than this travels in several buckets.
const BUCKET_BYTES: u64 = 1 << 30;

impl Emitter<'_> {
    /// Sends pairs of a whole tensor and its shard, in as few buckets as will do. `transfer` gets each with its slot.
    fn in_buckets(&mut self, rank: Rank, pairs: &[[Operand; 2]], transfer: fn([Operand; 2], Slot) -> Statement) {
        let bytes = |[_, shard]: &[Operand; 2]| {
            let shard = &self.tensors[shard.tensor.0];
            u64::from(shard.rows) * shard.row_bytes()
        };
        let mut rest = pairs;
        while let Some(first) = rest.first() {
            let (mut taken, mut block_bytes) = (1, bytes(first));
            while rest
                .get(taken)
                .is_some_and(|next| (block_bytes + bytes(next)) * u64::from(rank.count) <= BUCKET_BYTES)
            {
                (block_bytes, taken) = (block_bytes + bytes(&rest[taken]), taken + 1);
            }
            let mut offset_bytes = 0;
            for pair in &rest[..taken] {
                self.body.push(transfer(*pair, Slot { offset_bytes, block_bytes }));
                offset_bytes += bytes(pair);
            }
            rest = &rest[taken..];
        }
    }

    /// Adds every rank's gradients, which are whole and on the device, to their shards.
    pub fn scatter(&mut self, rank: Rank, pairs: &[[Operand; 2]]) {
        self.in_buckets(rank, pairs, |[from, to], slot| Statement::Transfer { from, to, route: Route::Scatter(slot) });
    }

    pub fn sum_over_ranks(&mut self, x: Operand) {
        self.body.push(Statement::Transfer { from: x, to: x, route: Route::Sum });
    }

    /// This rank's rows of a weight's part, and the same rows of any shard of it. `None` if it has none.
    pub fn owned_rows(&self, rank: Rank, weight: Part) -> Option<(Operand, Rows)> {
        let owned = rank.owned(self.tensor(weight.tensor).rows);
        let (first, count) = (owned.start, owned.end - owned.start);
        (count > 0)
            .then(|| (self.whole(weight.tensor).over(Rows::Some { first, count }), Rows::Some { first: 0, count }))
    }

    pub fn update_shards(&mut self, rank: Rank, optimizer: Optimizer) {
        let [on_device, on_host] = [self.ports.loss, self.ports.metrics].map(|tensor| self.whole(tensor));
        if !self.levers.offload.optimizer {
            self.copy(on_host, on_device, false);
        }
        let graph = self.graph;
        let parts_of = |emitter: &Self, id: usize| (0..emitter.gradients[id].len()).map(move |part| (id, part));
        for id in (0..graph.params.len()).filter(|&id| !graph.params[id].per_layer()) {
            parts_of(self, id).for_each(|part| self.update_bucket(rank, optimizer, &[part]));
        }
        for net in graph.nets_by_lane().into_iter().filter(|net| net.layers.is_some()) {
            let parts: Vec<_> = net.params.iter().flat_map(|id| parts_of(self, id.0)).collect();
            self.in_layers(&net.layers, |emitter| emitter.update_bucket(rank, optimizer, &parts));
        }
    }

    /// All of the device's work comes before any of the host's, so that the host waits for it only once.
    fn update_bucket(&mut self, rank: Rank, optimizer: Optimizer, parts: &[(usize, usize)]) {
        let [device_metrics, host_metrics] = [self.ports.loss, self.ports.metrics].map(|tensor| self.whole(tensor));
        let (mut pairs, mut for_host) = (Vec::new(), Vec::new());
        for &(id, part) in parts {
            let (whole, gradient) = (self.ports.params[id][part], self.gradients[id][part]);
            let shard = Tensor { rows: self.tensor(gradient.tensor).rows, ..self.tensor(whole.tensor).clone() };
            let leaving = self.declare(Tensor { space: Space::Host, scope: Scope::Uses, layers: None, ..shard });
            pairs.push([self.whole(whole.tensor), leaving]);
            let Some((weight, rows)) = self.owned_rows(rank, whole) else { continue };
            let (leaving, summed) = (leaving.over(rows), self.whole(gradient.tensor).over(rows));
            if self.levers.offload.optimizer {
                for_host.push(self.step_op(optimizer, [host_metrics, leaving, summed], [id, part], rows));
            } else {
                let fetched = self.passing_copy(gradient, Space::Device).over(rows);
                self.copy(summed, fetched, false);
                self.push(self.step_op(optimizer, [device_metrics, weight, fetched], [id, part], rows));
                for_host.push(Op::Fill { y: summed, value: 0.0 });
            }
            self.copy(weight, leaving, false);
            for_host.extend(self.average_op([host_metrics, leaving], [id, part], rows));
        }
        for_host.into_iter().for_each(|op| self.push(op));
        self.in_buckets(rank, &pairs, |[to, from], slot| Statement::Transfer { from, to, route: Route::Gather(slot) });
    }
}
