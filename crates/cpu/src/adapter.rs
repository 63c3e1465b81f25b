//! What an adapter's variants add: dropout on its input, and DoRA's magnitudes.

use std::iter::zip;

use willfit_ops::{Dropout, SMALLEST_NORM};

use crate::math::sum;
use crate::threads::{for_columns, for_each, for_rows};
use crate::view::{View, ViewMut};
use crate::weights::Weights;

const ROWS_PER_TASK: usize = 16;

/// Its own backward pass, too.
pub fn dropout(noise: View, x: View, y: ViewMut, dropout: Dropout, accumulate: bool) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            let key = *noise.record(i);
            for (col, (y, x)) in (0..).zip(zip(y, x.row(i))) {
                *y = x * dropout.factor(key, col) + if accumulate { *y } else { 0.0 };
            }
        },
    );
}

pub fn row_norms(weight: Weights, delta: View, norms: &mut [f32]) {
    for_each(norms.chunks_mut(ROWS_PER_TASK).enumerate(), |(task, norms)| {
        let mut row = vec![0.0; delta.cols()];
        for (i, norm) in (task * ROWS_PER_TASK..).zip(norms) {
            weight.widen(i, 0, &mut row);
            *norm = sum([&row, delta.row(i)], |[w, d]| (w + d) * (w + d)).sqrt().max(SMALLEST_NORM);
        }
    });
}

/// With `dy` for `x`, its own backward pass.
pub fn rescale(x: View, magnitude: &[f32], norms: &[f32], y: ViewMut) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            for ((y, x), (magnitude, norm)) in zip(zip(y, x.row(i)), zip(magnitude, norms)) {
                *y = x * (magnitude / norm);
            }
        },
    );
}

pub fn magnitude_backward(x: View, dy: View, norms: &[f32], d_magnitude: &mut [f32]) {
    for_columns(
        x.rows(),
        d_magnitude,
        #[inline(always)]
        |i, cols, d_magnitude| {
            let products = zip(&x.row(i)[cols.clone()], &dy.row(i)[cols.clone()]).map(|(x, dy)| x * dy);
            zip(d_magnitude, zip(products, &norms[cols])).for_each(|(sum, (product, norm))| *sum += product / norm);
        },
    );
}
