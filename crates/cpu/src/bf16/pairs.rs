//! Packs a side of a product into pairs: two neighbouring steps of the sum as bf16 in one word, the even one low.
//!
//! The words are typed f32, so that the crate's views and transposition serve them.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{Zeroable, cast};

use super::units::{Bf16Units, LANES, Vector};
use crate::simd::transpose;
use crate::view::{View, pieces};
use crate::weights::Weights;

/// The values that are widened at once.
const WIDENED: usize = 2048;

/// Which way the steps of the sum run in a side.
#[derive(Clone, Copy, PartialEq)]
pub enum Steps {
    /// Along each row.
    Across,
    Down,
}

/// A part of one side of a product.
#[derive(Clone)]
pub struct Side<'a> {
    pub values: Weights<'a>,
    pub way: Steps,
    /// Each makes a row or a column of the result.
    pub lines: Range<usize>,
    pub steps: Range<usize>,
}

impl Side<'_> {
    pub fn pair_count(&self) -> usize {
        self.steps.len().div_ceil(2)
    }

    /// The rows of [`Self::pack`]'s result, and their stride. That is an odd number of vectors, since rows that lie a
    /// power of two apart push each other out of the cache.
    pub fn packed_shape(&self) -> (usize, usize) {
        let (rows, words) = match self.way {
            Steps::Across => (self.lines.len(), self.pair_count()),
            Steps::Down => (self.pair_count(), self.lines.len()),
        };
        (rows, LANES * (words.div_ceil(LANES) | 1))
    }

    pub fn packed_words(&self) -> usize {
        let (rows, stride) = self.packed_shape();
        rows * stride
    }

    /// The pairs, lying as the values do. Each row is filled up to a whole vector with zeros.
    pub fn pack(&self, units: Bf16Units, to: &mut [f32], stride: usize) {
        let (values, way) = (self.values, self.way);
        let (rows, cols) = if way == Steps::Across { (&self.lines, &self.steps) } else { (&self.steps, &self.lines) };
        let (rows_per_word, cols_per_word) = if way == Steps::Across { (1, 2) } else { (2, 1) };
        units.vectorised(
            #[inline(always)]
            || {
                if let Some(view) = values.view() {
                    return pair_up(units, way, view.part(rows.clone(), cols.clone()), to, stride);
                }
                let mut widened = [0.0; WIDENED];
                let width = cols.len().min(WIDENED / 2);
                for part_rows in pieces(rows.clone(), WIDENED / width / 2 * 2) {
                    for part_cols in pieces(cols.clone(), width) {
                        for (i, row) in part_rows.clone().enumerate() {
                            values.widen(row, part_cols.start, &mut widened[i * width..][..part_cols.len()]);
                        }
                        let top = (part_rows.start - rows.start) / rows_per_word;
                        let to = &mut to[top * stride + (part_cols.start - cols.start) / cols_per_word..];
                        pair_up(units, way, View::new(&widened, part_rows.len(), part_cols.len(), width), to, stride);
                    }
                }
            },
        );
    }

    /// The pairs with their steps running down, whichever way the values lie.
    pub fn pack_down(&self, units: Bf16Units, to: &mut [f32], stride: usize) {
        // What is turned at once.
        const BAND_LINES: usize = 8;
        const BAND_PAIRS: usize = 256;
        if self.way == Steps::Down {
            return self.pack(units, to, stride);
        }
        let mut band = [0.0; BAND_LINES * BAND_PAIRS];
        for lines in pieces(self.lines.clone(), BAND_LINES) {
            for steps in pieces(self.steps.clone(), 2 * BAND_PAIRS) {
                let to = &mut to[(steps.start - self.steps.start) / 2 * stride + lines.start - self.lines.start..];
                let part = Self { lines: lines.clone(), steps, ..*self };
                part.pack(units, &mut band, BAND_PAIRS);
                transpose(View::new(&band, lines.len(), part.pair_count(), BAND_PAIRS), to, stride);
            }
        }
    }
}

#[inline(always)]
fn pair_up(units: Bf16Units, way: Steps, from: View, to: &mut [f32], stride: usize) {
    if way == Steps::Across {
        for row in 0..from.rows() {
            let (whole, rest) = from.row(row).as_chunks::<{ 2 * LANES }>();
            let to = to[row * stride..].as_chunks_mut::<LANES>().0;
            for (to, &values) in zip(&mut *to, whole) {
                *to = cast(units.neighbours(cast(values)));
            }
            if !rest.is_empty() {
                to[whole.len()] = cast(units.neighbours(cast(padded::<{ 2 * LANES }>(rest))));
            }
        }
        return;
    }
    for row in 0..from.rows().div_ceil(2) {
        let to = to[row * stride..].as_chunks_mut::<LANES>().0;
        let (even, even_rest) = from.row(2 * row).as_chunks::<LANES>();
        let mut odd_rest: &[f32] = &[];
        if 2 * row + 1 < from.rows() {
            let odd;
            (odd, odd_rest) = from.row(2 * row + 1).as_chunks::<LANES>();
            for (to, (&even, &odd)) in zip(&mut *to, zip(even, odd)) {
                *to = cast(units.interleaved(cast(even), cast(odd)));
            }
        } else {
            for (to, &even) in zip(&mut *to, even) {
                *to = cast(units.interleaved(cast(even), Vector::zeroed()));
            }
        }
        if !even_rest.is_empty() {
            to[even.len()] = cast(units.interleaved(cast(padded::<LANES>(even_rest)), cast(padded::<LANES>(odd_rest))));
        }
    }
}

fn padded<const N: usize>(values: &[f32]) -> [f32; N] {
    let mut padded = [0.0; N];
    padded[..values.len()].copy_from_slice(values);
    padded
}
