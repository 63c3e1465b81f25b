//! Ops that fill, add, multiply or move rows.

use std::iter::{repeat, zip};
use std::sync::atomic::{AtomicU32, Ordering};

use willfit_ops::Target;

use crate::math::add_scaled;
use crate::threads::{TASK_ELEMENTS, for_each, for_rows};
use crate::view::{View, ViewMut, pieces};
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

/// As bits, so that NaN is the largest.
pub fn peak(x: Weights, peak: &mut f32) {
    let bits = AtomicU32::new(peak.to_bits());
    for_each(pieces(0..x.rows, TASK_ELEMENTS.div_ceil(x.cols)), |rows| {
        let mut values = vec![0.0; x.cols];
        for row in rows {
            x.widen(row, 0, &mut values);
            bits.fetch_max(values.iter().fold(0, |bits, value| value.abs().to_bits().max(bits)), Ordering::Relaxed);
        }
    });
    *peak = f32::from_bits(bits.into_inner());
}

pub fn gather(targets: View, x: View, y: ViewMut) {
    for_rows([y], |i, [y]| y.copy_from_slice(x.row(targets.record::<Target>(i).row as usize)));
}

pub fn gather_backward(targets: View, dy: View, mut dx: ViewMut) {
    for i in 0..dy.rows() {
        dx.row(targets.record::<Target>(i).row as usize).copy_from_slice(dy.row(i));
    }
}
