//! RMSNorm, and the centring that makes a layer norm of it.

use willfit_ops::{DType, Norm, Op};

use super::Rule;
use crate::lower::backward::Backward;
use crate::lower::emitter::Emitter;
use crate::lower::forward::Values;
use crate::node::{self, Center};
use crate::{Graph, Operand, ParamId, Value};

/// A norm's weight, if it has one, and how many columns it normalises together.
type Weight = (Option<ParamId>, u32);

impl Rule for node::Norm {
    fn saved(&self, _: &Graph, _: Value) -> Vec<Value> {
        vec![self.x]
    }

    fn writes_narrow(&self, _: &Emitter, _: Value, _: Operand) -> bool {
        true
    }

    fn forward(&self, e: &mut Emitter, values: &mut Values, _: Value, y: Operand) {
        let x = e.value(values, self.x);
        e.norm([x, y], (self.weight, self.cols), self.norm, values.save_to[self.x.0].take());
    }

    fn backward(&self, e: &mut Emitter, pass: &mut Backward, _: Value, dy: Operand) {
        let x = e.value(pass.values, self.x);
        let (dx, started) = e.gradient_of(pass, self.x);
        e.norm_backward([x, dy, dx], (self.weight, self.cols), self.norm, started);
    }
}

impl Rule for Center {
    fn forward(&self, e: &mut Emitter, values: &mut Values, _: Value, y: Operand) {
        let x = e.wide(values, self.x);
        e.push(Op::Center { x, y, accumulate: false });
    }

    fn backward(&self, e: &mut Emitter, pass: &mut Backward, _: Value, dy: Operand) {
        let (dx, accumulate) = e.gradient_of(pass, self.x);
        e.push(Op::Center { x: dy, y: dx, accumulate });
    }
}

impl Emitter<'_> {
    /// A norm with no weight of its own gets zeros, to which its offset adds 1.
    fn norm_weight(&mut self, weight: Option<ParamId>, cols: u32) -> Operand {
        if let Some(weight) = weight {
            return self.vector(&self.weights[weight.0]);
        }
        self.constant_row("zeros", cols, 0.0)
    }

    /// Heads must start on 16 bytes to be read as rows of their own.
    fn foldable(&mut self, x: Operand, cols: u32) -> Operand {
        if cols == x.cols || cols.is_multiple_of(8) { x } else { self.cast(x, DType::F32) }
    }

    /// With `saved`, it also saves `x` there, as bf16.
    pub fn norm(&mut self, [x, y]: [Operand; 2], (weight, cols): Weight, norm: Norm, saved: Option<Operand>) {
        let weight = self.norm_weight(weight, cols);
        if weight.cols < x.cols {
            saved.into_iter().for_each(|saved| self.save(x, saved));
            let x = self.foldable(x, weight.cols).folded_to(weight.cols);
            return self.by_way_of_f32(y, |emitter, y| {
                emitter.push(Op::RmsNorm { x, weight, y: y.folded_to(weight.cols), saved: None, norm });
            });
        }
        let on_device = saved.map(|saved| self.device_side_of(saved));
        self.push(Op::RmsNorm { x, weight, y, saved: on_device, norm });
        if let Some((from, to)) = on_device.zip(saved).filter(|(from, to)| from != to) {
            self.copy(from, to, false);
        }
    }

    pub fn norm_backward(&mut self, [x, dy, dx]: [Operand; 3], (param, cols): Weight, norm: Norm, accumulate: bool) {
        let weight = self.norm_weight(param, cols);
        let x = self.foldable(x, weight.cols);
        let [x, dy, dx] = [x, dy, dx].map(|operand| operand.folded_to(weight.cols));
        // One value a folded row, and each row takes four floats' room.
        let inverse_rms = self.scratch("inverse rms".to_owned(), x.rows, 4 * x.fold).folded_to(4).columns(0, 1);
        self.push(Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate });
        if let Some(param) = param.filter(|&param| self.graph.param(param).trained) {
            let d_weight = self.vector(&self.gradients[param.0]);
            self.push(Op::RmsNormWeightBackward { x, dy, inverse_rms, d_weight });
        }
    }
}
