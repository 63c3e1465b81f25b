//! Ops that fill, add, multiply or move rows.

use std::iter::{repeat, zip};

use half::bf16;
use willfit_graph::Target;

use crate::math::add_scaled;
use crate::threads::for_rows;
use crate::view::{View, ViewMut};
use crate::weights::Weights;

pub fn fill(y: ViewMut, value: f32) {
    for_rows([y], |_, [y]| y.fill(value));
}

pub fn copy(x: View, y: ViewMut, accumulate: bool) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| if accumulate { add_scaled(y, 1.0, x.row(i)) } else { y.copy_from_slice(x.row(i)) },
    );
}

pub fn multiply(a: View, b: View, y: ViewMut, offset: f32, accumulate: bool) {
    #[inline(always)]
    fn row<'a>(a: &[f32], b: impl Iterator<Item = &'a f32>, y: &mut [f32], offset: f32, accumulate: bool) {
        for ((y, a), b) in zip(zip(y, a), b) {
            *y = a * (b + offset) + if accumulate { *y } else { 0.0 };
        }
    }
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| match b.row(i) {
            [factor] => row(a.row(i), repeat(factor), y, offset, accumulate),
            factors => row(a.row(i), factors.iter(), y, offset, accumulate),
        },
    );
}

/// `y` comes as whole rows of words, two elements to each.
pub fn narrow(x: View, y: ViewMut) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            for (y, &x) in bytemuck::cast_slice_mut::<f32, bf16>(y).iter_mut().zip(x.row(i)) {
                *y = bf16::from_f32(x);
            }
        },
    );
}

pub fn widen(x: Weights, y: ViewMut) {
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| x.widen(i, 0, y),
    );
}

pub fn gather(targets: View, x: View, y: ViewMut) {
    for_rows([y], |i, [y]| y.copy_from_slice(x.row(targets.record::<Target>(i).row as usize)));
}

pub fn gather_backward(targets: View, dy: View, mut dx: ViewMut) {
    for i in 0..dy.rows() {
        dx.row(targets.record::<Target>(i).row as usize).copy_from_slice(dy.row(i));
    }
}
