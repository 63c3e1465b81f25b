//! The product of packed rows with one packed panel.

use std::iter::zip;

use bytemuck::{Zeroable, cast, cast_slice};

use super::pairs::Steps;
use super::units::{Bf16Units, LANES, Vector};
use crate::linear::PANEL_COLS;
use crate::view::ViewMut;

/// The left side's pairs.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub words: &'a [f32],
    pub stride: usize,
    pub way: Steps,
}

impl Packed<'_> {
    /// The words from one line to the next, and from one pair to the next.
    fn strides(self) -> (usize, usize) {
        if self.way == Steps::Across { (self.stride, 1) } else { (1, self.stride) }
    }

    pub fn starting_at(self, line: usize, pair: usize) -> Self {
        let (line_stride, pair_stride) = self.strides();
        Self { words: &self.words[line * line_stride + pair * pair_stride..], ..self }
    }
}

/// `c = scale * a·b`, or `+=`, on this thread. `b`'s columns past `c`'s may hold anything.
pub fn product(units: Bf16Units, a: Packed, b: &[[f32; PANEL_COLS]], c: ViewMut, scale: f32, accumulate: bool) {
    if c.cols() <= LANES {
        in_strips::<8, 1>(units, a, b, c, scale, accumulate);
    } else {
        in_strips::<6, 4>(units, a, b, c, scale, accumulate);
    }
}

/// Keeps the sums of `ROWS` rows of `VECTORS` vectors in registers, of which there are 32.
#[expect(unsafe_code)]
fn in_strips<const ROWS: usize, const VECTORS: usize>(
    units: Bf16Units,
    a: Packed,
    b: &[[f32; PANEL_COLS]],
    mut c: ViewMut,
    scale: f32,
    accumulate: bool,
) {
    let ((line_stride, pair_stride), last_row) = (a.strides(), c.rows() - 1);
    let last_word = last_row.strict_mul(line_stride).strict_add(b.len().strict_sub(1).strict_mul(pair_stride));
    assert!(last_word < a.words.len());
    units.vectorised(
        #[inline(always)]
        move || {
            for top in (0..=last_row).step_by(ROWS) {
                // Past the last row, that one is repeated and not stored.
                let mut starts = [0; ROWS];
                for (row, start) in zip(top.., &mut starts) {
                    *start = row.min(last_row) * line_stride;
                }
                let mut sums = [[Vector::zeroed(); VECTORS]; ROWS];
                for (pair, b) in b.iter().enumerate() {
                    for (sums, start) in zip(&mut sums, starts) {
                        // SAFETY: this is at most `last_word`. With a check here, the indices spill out of registers.
                        let a = unsafe { *a.words.get_unchecked(start + pair * pair_stride) };
                        for (sum, &b) in zip(sums, b.as_chunks::<LANES>().0) {
                            *sum = units.add_products(*sum, a, cast(b));
                        }
                    }
                }
                store(sums, &mut c, top, scale, accumulate);
            }
        },
    );
}

#[inline(always)]
fn store<const ROWS: usize, const VECTORS: usize>(
    sums: [[Vector; VECTORS]; ROWS],
    c: &mut ViewMut,
    top: usize,
    scale: f32,
    accumulate: bool,
) {
    #[inline(always)]
    fn row(c: &mut [f32], sums: &[f32], scale: f32, accumulate: bool) {
        for (c, sum) in zip(c, sums) {
            *c = scale * sum + if accumulate { *c } else { 0.0 };
        }
    }
    for (i, sums) in zip(top..c.rows(), &sums) {
        // A whole row has a known length, so its loop is unrolled.
        match c.row(i) {
            c if c.len() == VECTORS * LANES => row(&mut c[..VECTORS * LANES], cast_slice(sums), scale, accumulate),
            c => row(c, cast_slice(sums), scale, accumulate),
        }
    }
}
