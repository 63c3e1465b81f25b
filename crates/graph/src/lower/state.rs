//! What lasts for the whole run: weights, gradients and the optimizer's state, and the update that changes them.

use super::VOCABULARY_TILE;
use super::emitter::Emitter;
use crate::{
    DType, Limits, Loop, Op, Operand, Optimizer, PARTIALS, Param, ParamId, ParamKind, Part, Role, Scope, Space,
    Statement, Tensor,
};

/// How many of a parameter's rows go into each of its tensors.
pub(super) fn rows_in_part(param: &Param, limits: Limits) -> u32 {
    // The 8-bit moments of a very narrow adapter have wider rows than it has.
    let moment_bytes = if param.trained { DType::Int8.row_bytes(param.cols) } else { 0 };
    let fitting = limits.binding_bytes / param.dtype.row_bytes(param.cols).max(moment_bytes);
    let wanted = if param.kind == ParamKind::Table { VOCABULARY_TILE } else { u32::MAX };
    let most = fitting.min(wanted.into()) as u32;
    // A part's outputs are a range of columns, which must start on a 16-byte boundary; whole tiles are better still.
    let step = if most >= 128 { 128 } else { 4 };
    if param.rows <= most { param.rows } else { (most / step * step).max(4) }
}

impl Emitter<'_> {
    pub fn declare_params(&mut self, limits: Limits) {
        for (index, param) in self.graph.params.iter().enumerate() {
            let large = matches!(param.kind, ParamKind::Matrix | ParamKind::Table);
            let offloaded = self.levers.offload.weights && large && !param.trained;
            let name = match param.kind {
                ParamKind::LoraA => format!("{}.lora_A", param.name),
                ParamKind::LoraB => format!("{}.lora_B", param.name),
                ParamKind::Magnitude => format!("{}.lora_magnitude_vector", param.name),
                _ => param.name.clone(),
            };
            let step = rows_in_part(param, limits);
            for first in (0..param.rows).step_by(step as usize) {
                let whole = self.declare(Tensor {
                    name: name.clone(),
                    role: if param.trained { Role::TrainedWeights } else { Role::FrozenWeights },
                    space: if offloaded { Space::Host } else { Space::Device },
                    scope: Scope::Run,
                    rows: step.min(param.rows - first),
                    cols: param.cols,
                    dtype: param.dtype,
                    layers: param.per_layer.then_some(0..param.copies),
                    by_token: false,
                });
                self.ports.params[index].push(Part { tensor: whole.tensor, first });
            }
        }
        self.weights = self.ports.params.clone();
    }

    /// Declares gradients, moments and averages, and sets them to their first values.
    pub fn declare_training_state(&mut self, optimizer: Optimizer) {
        self.for_trained(|emitter, id| {
            emitter.gradients[id] = emitter.companions(id, "gradient", Role::Gradients, DType::F32);
            if optimizer != Optimizer::Sgd {
                let dtype = if optimizer == Optimizer::AdamW8 { DType::Int8 } else { DType::F32 };
                let names = ["first moment", "second moment"];
                emitter.moments[id] = names.map(|name| emitter.companions(id, name, Role::Optimizer, dtype));
            }
            for part in [emitter.gradients[id].clone(), emitter.moments[id].concat()].concat() {
                emitter.zero(emitter.whole(part.tensor));
            }
            if emitter.job.ema_decay.is_some() {
                emitter.ports.averages[id] = emitter.companions(id, "average", Role::Ema, DType::F32);
                for (weight, average) in emitter.weights[id].clone().into_iter().zip(emitter.ports.averages[id].clone())
                {
                    emitter.copy(emitter.whole(weight.tensor), emitter.whole(average.tensor), false);
                }
            }
        });
    }

    pub fn update(&mut self, optimizer: Optimizer) {
        let [loss, metrics] = [self.ports.loss, self.ports.metrics].map(|tensor| self.whole(tensor));
        if loss != metrics {
            self.copy(loss, metrics, false);
        }
        let like = self.tensor(metrics.tensor).clone();
        let partials =
            self.declare(Tensor { name: "gradient norm".to_owned(), scope: Scope::Uses, cols: PARTIALS, ..like });
        self.zero(partials);
        self.for_trained_parts(|emitter, id, part| {
            emitter.push(Op::SumSquares { x: emitter.whole(emitter.gradients[id][part].tensor), partials });
        });
        self.push(Op::Clip { partials, metrics });
        self.for_trained_parts(|emitter, id, part| emitter.update_part(optimizer, metrics, id, part));
    }

    /// Where `write` gives only ops, each takes many layers at once: an adapter has hundreds of small tensors.
    fn for_trained_parts(&mut self, mut write: impl FnMut(&mut Self, usize, usize)) {
        for (id, param) in self.graph.params.iter().enumerate().filter(|(_, param)| param.trained) {
            let layers = 0..param.copies;
            for part in 0..self.weights[id].len() {
                if !param.per_layer {
                    write(self, id, part);
                } else if self.levers.offload.optimizer {
                    self.repeat(Loop::Layers(layers.clone()), |emitter| write(emitter, id, part));
                } else {
                    for statement in self.capture(|emitter| write(emitter, id, part)) {
                        self.body.push(Statement::Loop(Loop::Stacks(layers.clone()), vec![statement]));
                    }
                }
            }
        }
    }

    fn update_part(&mut self, optimizer: Optimizer, metrics: Operand, id: usize, part: usize) {
        let on_device = self.whole(self.weights[id][part].tensor);
        let mut weight = on_device;
        if self.levers.offload.optimizer {
            weight = self.passing_copy(self.weights[id][part], Space::Host);
            self.copy(on_device, weight, false);
        }
        let of = |parts: &[Part]| self.whole(parts[part].tensor);
        let (grad, [m, v]) = (of(&self.gradients[id]), &self.moments[id]);
        let op = match optimizer {
            Optimizer::AdamW => Op::AdamW { metrics, weight, grad, m: of(m), v: of(v) },
            Optimizer::AdamW8 => Op::AdamW8 { metrics, weight, grad, m: of(m), v: of(v) },
            Optimizer::Sgd => Op::Sgd { metrics, weight, grad },
        };
        let ema =
            self.job.ema_decay.map(|decay| Op::Ema { metrics, weight, average: of(&self.ports.averages[id]), decay });
        [op].into_iter().chain(ema).for_each(|op| self.push(op));
        if weight != on_device {
            self.copy(weight, on_device, false);
        }
    }

    /// A part of a weight where the device can read it.
    pub fn fetch(&mut self, part: Part) -> Part {
        if self.tensor(part.tensor).space == Space::Device {
            return part;
        }
        let copy = self.passing_copy(part, Space::Device);
        self.copy(self.whole(part.tensor), copy, false);
        Part { tensor: copy.tensor, ..part }
    }

    /// Of the current net.
    pub fn fetch_weights(&mut self) {
        for &ParamId(id) in &self.net.params {
            self.weights[id] = self.ports.params[id].clone().into_iter().map(|part| self.fetch(part)).collect();
        }
    }

    /// Lets `write` add to these parameters' gradients. Those that live on the host are gathered on the device first.
    pub fn with_gradients(&mut self, params: &[ParamId], write: impl FnOnce(&mut Self)) {
        if !self.levers.offload.optimizer {
            return write(self);
        }
        let on_host = self.gradients.clone();
        let mut sums = Vec::new();
        for &ParamId(id) in params {
            for (index, &part) in on_host[id].iter().enumerate() {
                let sum = self.passing_copy(part, Space::Device);
                self.zero(sum);
                self.gradients[id][index].tensor = sum.tensor;
                sums.push((sum, self.whole(part.tensor)));
            }
        }
        write(self);
        sums.into_iter().for_each(|(sum, total)| self.copy(sum, total, true));
        self.gradients = on_host;
    }

    /// Room in `space` for one layer's copy of a part, for as long as it is used.
    fn passing_copy(&mut self, part: Part, space: Space) -> Operand {
        self.declare(Tensor { space, scope: Scope::Uses, layers: None, ..self.tensor(part.tensor).clone() })
    }

    /// Tensors of the optimizer's, shaped like the parts of a parameter.
    fn companions(&mut self, id: usize, purpose: &str, role: Role, dtype: DType) -> Vec<Part> {
        let space = if self.levers.offload.optimizer { Space::Host } else { Space::Device };
        let parts = self.ports.params[id].clone().into_iter();
        let companion = |part: Part| {
            let like = self.tensor(part.tensor).clone();
            let tensor = Tensor { name: format!("{} {purpose}", like.name), role, space, dtype, ..like };
            Part { tensor: self.declare(tensor).tensor, ..part }
        };
        parts.map(companion).collect()
    }

    fn for_trained(&mut self, mut write: impl FnMut(&mut Self, usize)) {
        let graph = self.graph;
        let trained = || graph.params.iter().enumerate().filter(|(_, param)| param.trained);
        trained().filter(|(_, param)| !param.per_layer).for_each(|(id, _)| write(self, id));
        for net in graph.nets() {
            self.repeat(Loop::Layers(0..net.layers), |emitter| {
                let own = trained().filter(|(id, param)| param.per_layer && net.params.contains(&ParamId(*id)));
                own.for_each(|(id, _)| write(emitter, id));
            });
        }
    }
}
