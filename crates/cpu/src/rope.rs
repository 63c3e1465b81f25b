//! Rotary positions. A rotation's gradient is the rotation back, so one kernel serves both ways.

use std::iter::zip;

use willfit_ops::{Rotary, Token};

use crate::math::sin_cos;
use crate::threads::for_rows;
use crate::view::{View, ViewMut};

/// The pairs whose sines and cosines are worked out together, and then used by every head.
const PAIRS: usize = 32;

pub fn rotate(tokens: View, frequencies: &[u32], y: ViewMut, rotary: Rotary, inverse: bool) {
    let half = frequencies.len();
    for_rows(
        [y],
        #[inline(always)]
        |i, [y]| {
            let position = tokens.record::<Token>(i).position;
            let factor = rotary.factor(position);
            let position = if inverse { position.wrapping_neg() } else { position };
            for (first, frequencies) in (0..half).step_by(PAIRS).zip(frequencies.chunks(PAIRS)) {
                let (mut sines, mut cosines) = ([0.0; PAIRS], [0.0; PAIRS]);
                for ((sin, cos), &frequency) in zip(zip(&mut sines, &mut cosines), frequencies) {
                    let turn = sin_cos(position.wrapping_mul(frequency));
                    (*sin, *cos) = (factor * turn.0, factor * turn.1);
                }
                for head in y.chunks_exact_mut(rotary.head_dim as usize) {
                    let (low, high) = head[..2 * half].split_at_mut(half);
                    for ((a, b), (sin, cos)) in zip(zip(&mut low[first..], &mut high[first..]), zip(&sines, &cosines)) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
            }
        },
    );
}
