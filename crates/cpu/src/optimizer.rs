//! Gradient clipping and the updates.

use std::iter::zip;

use willfit_ops::{Metrics, QUANT_BLOCK, Scalars};

use crate::copy::fill;
use crate::math::{dot, larger, nearest_byte, reduce};
use crate::simd::vectorised;
use crate::threads::{TASK_ELEMENTS, for_each, for_rows};
use crate::view::{View, ViewMut, pieces};

const BLOCK: usize = QUANT_BLOCK as usize;

/// Each partial sum takes a run of rows.
pub fn sum_squares(x: View, partials: &mut [f32]) {
    let task_rows = x.rows().div_ceil(partials.len()).max(TASK_ELEMENTS / x.cols());
    for_each(zip(pieces(0..x.rows(), task_rows), partials), |(rows, partial)| {
        vectorised(
            #[inline(always)]
            || {
                let mut sum = 0.0;
                for i in rows {
                    sum += f64::from(dot(x.row(i), x.row(i)));
                }
                *partial += sum as f32;
            },
        );
    });
}

pub fn clip(partials: &[f32], metrics: &mut Metrics, clip: f32) {
    metrics.grad_norm = (partials.iter().copied().map(f64::from).sum::<f64>() as f32).sqrt();
    metrics.clip_factor = if clip > 0.0 { (clip / (metrics.grad_norm + 1e-6)).min(1.0) } else { 1.0 };
    metrics.skip = if metrics.loss_sum.is_finite() && metrics.grad_norm.is_finite() { 0.0 } else { 1.0 };
}

/// What one step of AdamW does to every element.
#[derive(Clone, Copy)]
struct Adam {
    clip_factor: f32,
    /// What the decay leaves of a weight.
    kept: f32,
    /// The learning rate, with the correction of `m`'s bias.
    step_size: f32,
    /// The correction of `sqrt(v)`'s bias.
    root_correction: f32,
    betas: [f64; 2],
    epsilon: f32,
}

impl Adam {
    fn new(metrics: &Metrics, scalars: &Scalars) -> Self {
        let bias = |beta: f64| 1.0 - beta.powf(scalars.step.into());
        Self {
            clip_factor: metrics.clip_factor,
            kept: 1.0 - scalars.learning_rate * scalars.weight_decay,
            step_size: (f64::from(scalars.learning_rate) / bias(scalars.betas[0])) as f32,
            root_correction: bias(scalars.betas[1]).sqrt().recip() as f32,
            betas: scalars.betas,
            epsilon: scalars.epsilon,
        }
    }

    #[inline(always)]
    fn update(self, weight: &mut [f32], grad: &mut [f32], m: &mut [f32], v: &mut [f32]) {
        let [beta1, beta2] = self.betas;
        for ((weight, grad), (m, v)) in zip(zip(weight, grad), zip(m, v)) {
            let g = std::mem::take(grad) * self.clip_factor;
            *m = beta1 as f32 * *m + (1.0 - beta1) as f32 * g;
            *v = beta2 as f32 * *v + (1.0 - beta2) as f32 * g * g;
            *weight = *weight * self.kept - self.step_size * *m / (v.sqrt() * self.root_correction + self.epsilon);
        }
    }
}

pub fn adamw(metrics: &Metrics, [weight, grad, m, v]: [ViewMut; 4], scalars: &Scalars) {
    if metrics.skip != 0.0 {
        return fill(grad, 0.0);
    }
    let adam = Adam::new(metrics, scalars);
    for_rows(
        [weight, grad, m, v],
        #[inline(always)]
        |_, [weight, grad, m, v]| adam.update(weight, grad, m, v),
    );
}

/// `m` and `v` come as whole rows of words: the codes, then the scales. Each block is widened, updated and rounded.
pub fn adamw8(metrics: &Metrics, [weight, grad, m, v]: [ViewMut; 4], scalars: &Scalars) {
    if metrics.skip != 0.0 {
        return fill(grad, 0.0);
    }
    let adam = Adam::new(metrics, scalars);
    for_rows(
        [weight, grad, m, v],
        #[inline(always)]
        |_, [weight, grad, m, v]| {
            let code_words = weight.len().next_multiple_of(BLOCK) / 4;
            let ((m_codes, m_scales), (v_codes, v_scales)) = (m.split_at_mut(code_words), v.split_at_mut(code_words));
            for (block, (weight, grad)) in zip(weight.chunks_mut(BLOCK), grad.chunks_mut(BLOCK)).enumerate() {
                let m_codes: &mut [i8] = &mut bytemuck::cast_slice_mut(m_codes)[block * BLOCK..][..weight.len()];
                let v_codes: &mut [u8] = &mut bytemuck::cast_slice_mut(v_codes)[block * BLOCK..][..weight.len()];
                let (mut m, mut v) = ([0.0; BLOCK], [0.0; BLOCK]);
                widen_m(m_codes, m_scales[block], &mut m);
                widen_v(v_codes, v_scales[block], &mut v);
                adam.update(weight, grad, &mut m, &mut v);
                m_scales[block] = round_m(&m, m_codes);
                v_scales[block] = round_v(&v, v_codes);
            }
        },
    );
}

#[inline(always)]
fn widen_m(codes: &[i8], scale: f32, m: &mut [f32]) {
    for (m, &code) in zip(m, codes) {
        let c = f32::from(code) / 127.0;
        *m = scale * c * c.abs();
    }
}

/// Writes the codes and returns the scale.
#[inline(always)]
fn round_m(m: &[f32], codes: &mut [i8]) -> f32 {
    let scale = reduce([m], 0.0, |[m]| m.abs(), larger);
    for (code, &m) in zip(codes, m) {
        *code = if m == 0.0 { 0 } else { nearest_byte((127.0 * (m.abs() / scale).sqrt()).copysign(m)) as i8 };
    }
    scale
}

#[inline(always)]
fn widen_v(codes: &[u8], scale: f32, v: &mut [f32]) {
    for (v, &code) in zip(v, codes) {
        let c = f32::from(code) / 255.0;
        *v = scale * (c * c) * (c * c);
    }
}

/// As [`round_m`]. A `v` that fell to 0 beside an `m` that did not would make the next step huge.
#[inline(always)]
fn round_v(v: &[f32], codes: &mut [u8]) -> f32 {
    let scale = reduce([v], 0.0, |[v]| v, larger);
    for (code, &v) in zip(codes, v) {
        *code = if v == 0.0 { 0 } else { nearest_byte(255.0 * (v / scale).sqrt().sqrt()).max(1) };
    }
    scale
}

pub fn sgd(metrics: &Metrics, weight: ViewMut, grad: ViewMut, scalars: &Scalars) {
    if metrics.skip != 0.0 {
        return fill(grad, 0.0);
    }
    let (clip_factor, Scalars { learning_rate, weight_decay, .. }) = (metrics.clip_factor, *scalars);
    for_rows([weight, grad], |_, [weight, grad]| {
        for (weight, grad) in zip(weight, grad) {
            *weight -= learning_rate * (std::mem::take(grad) * clip_factor + weight_decay * *weight);
        }
    });
}

pub fn ema(metrics: &Metrics, weight: View, average: ViewMut, decay: f32) {
    if metrics.skip != 0.0 {
        return;
    }
    for_rows([average], |i, [average]| {
        for (average, weight) in zip(average, weight.row(i)) {
            *average += (1.0 - decay) * (weight - *average);
        }
    });
}
