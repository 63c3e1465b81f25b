//! RMS norm: `y = r * x * w`, with `r = 1 / sqrt(mean(x²) + epsilon)` and `w = weight + weight_offset`.

use std::iter::zip;

use willfit_ops::Norm;

use crate::math::{dot, sum};
use crate::threads::{for_columns, for_rows};
use crate::view::{View, ViewMut};

#[inline(always)]
fn inverse_rms(x: &[f32], norm: Norm) -> f32 {
    1.0 / (dot(x, x) / x.len() as f32 + norm.epsilon).sqrt()
}

/// Takes each row's mean away, after which the RMS norm is a layer norm.
pub fn center(x: View, y: ViewMut, accumulate: bool) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            let mean = sum([x.row(i)], |[x]| x) / x.cols() as f32;
            for (y, x) in zip(y, x.row(i)) {
                *y = x - mean + if accumulate { *y } else { 0.0 };
            }
        },
    );
}

pub fn forward(x: View, weight: &[f32], y: ViewMut, norm: Norm) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            let r = inverse_rms(x.row(i), norm);
            for (y, (x, weight)) in zip(y, zip(x.row(i), weight)) {
                *y = x * r * (weight + norm.weight_offset);
            }
        },
    );
}

/// `dx = r * (dy * w - x * r² * mean(dy * w * x))`. The outputs are `dx` and `r`.
pub fn backward(x: View, weight: &[f32], dy: View, outputs: [ViewMut; 2], norm: Norm, accumulate: bool) {
    for_rows(
        outputs,
        #[inline(always)]
        |i, [dx, saved_r]| {
            let (x, dy, offset) = (x.row(i), dy.row(i), norm.weight_offset);
            let r = inverse_rms(x, norm);
            saved_r[0] = r;
            let through_r = r * r * sum([dy, weight, x], |[dy, weight, x]| dy * (weight + offset) * x) / x.len() as f32;
            for ((dx, dy), (x, weight)) in zip(zip(dx, dy), zip(x, weight)) {
                *dx = r * (dy * (weight + offset) - x * through_r) + if accumulate { *dx } else { 0.0 };
            }
        },
    );
}

pub fn weight_backward(x: View, dy: View, inverse_rms: View, d_weight: &mut [f32]) {
    for_columns(
        x.rows(),
        d_weight,
        #[inline(always)]
        |i, cols, d_weight| {
            let r = inverse_rms.row(i)[0];
            for (d_weight, (x, dy)) in zip(d_weight, zip(&x.row(i)[cols.clone()], &dy.row(i)[cols])) {
                *d_weight += dy * x * r;
            }
        },
    );
}
