//! Rows of a fixed length, filled with samples.
//!
//! Samples never attend to each other, so a packed row is simply its pieces, each trained as a row of its own. All
//! that packing decides is which tokens make a step.

use std::cell::RefCell;
use std::ops::Range;

use willfit_ops::Random;

use crate::order::permute;
use crate::samples::{Piece, Samples};
use crate::{Result, RowSize};

pub enum Packing {
    /// Whole samples in the order of their files. None may be longer than a row.
    Whole,
    /// The same, but a sample that does not fit goes on in the next row.
    Split,
    /// Each source repeats without end, and each row takes the next tokens of one source, drawn by weight. A sample's
    /// last token is a label only, and takes no room.
    Stream { weights: Vec<f64>, seed: u64, shuffle: bool, batch: usize },
}

pub(crate) struct Packs {
    length: u32,
    packing: Packing,
    /// Where each row starts, and its tokens. Empty for a stream.
    rows: Vec<(Cursor, u32)>,
    /// A stream's next row, and where each source stands. Steps come in order, so this is seldom wound back.
    next: RefCell<(usize, Vec<Cursor>)>,
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Samples finished, over all passes.
    samples: u64,
    token: u32,
}

impl Packs {
    pub fn new(data: Samples, length: u32, packing: Packing) -> Result<Self> {
        let mut packs = Self { length, packing, rows: Vec::new(), next: RefCell::default() };
        let mut cursor = Cursor::default();
        while !packs.is_stream() && cursor.samples < data.sizes.len() as u64 {
            let start = cursor;
            let pieces = packs.fill(data, 0..data.sizes.len(), &mut cursor)?;
            let tokens = pieces.iter().map(|(_, fed)| fed.len() as u32).sum();
            packs.rows.extend((tokens > 0).then_some((start, tokens)));
        }
        Ok(packs)
    }

    pub fn row_count(&self, data: Samples) -> usize {
        match self.packing {
            Packing::Stream { batch, .. } => {
                (self.tokens_of_pass(data).div_ceil(self.length.into()) as usize).max(batch)
            }
            Packing::Whole | Packing::Split => self.rows.len(),
        }
    }

    pub fn row_lengths(&self, data: Samples) -> Vec<u32> {
        if self.is_stream() {
            return vec![self.length; self.row_count(data)];
        }
        self.rows.iter().map(|(_, tokens)| *tokens).collect()
    }

    /// In all the packed rows, given how many the samples hold.
    pub fn trained_tokens(&self, data: Samples, in_samples: u64) -> u64 {
        if !self.is_stream() {
            return in_samples;
        }
        let trained_share = in_samples as f64 / self.tokens_of_pass(data) as f64;
        (trained_share * self.row_count(data) as f64 * f64::from(self.length)) as u64
    }

    pub fn held_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<(Cursor, u32)>()
    }

    fn is_stream(&self) -> bool {
        matches!(self.packing, Packing::Stream { .. })
    }

    fn room_for(&self, size: &RowSize) -> u32 {
        size.tokens - u32::from(self.is_stream())
    }

    fn tokens_of_pass(&self, data: Samples) -> u64 {
        data.sizes.iter().map(|size| u64::from(self.room_for(size))).sum()
    }

    pub fn pieces(&self, data: Samples, index: usize) -> Result<Vec<Piece>> {
        let Packing::Stream { weights, seed, .. } = &self.packing else {
            let mut start = self.rows[index].0;
            return self.fill(data, 0..data.sizes.len(), &mut start);
        };
        let (next, cursors) = &mut *self.next.borrow_mut();
        if index < *next || cursors.is_empty() {
            (*next, *cursors) = (0, vec![Cursor::default(); weights.len().max(1)]);
        }
        let (random, mut pieces) = (Random::new(*seed).named("sources"), Vec::new());
        while *next <= index {
            let source = drawn(weights, random.unit(*next as u64).into());
            let mut cursor = cursors[source];
            pieces = self.fill(data, data.source(source), &mut cursor)?;
            (cursors[source], *next) = (cursor, *next + 1);
        }
        Ok(pieces)
    }

    /// One row. A piece with nothing to train is passed over, and takes no room.
    fn fill(&self, data: Samples, source: Range<usize>, cursor: &mut Cursor) -> Result<Vec<Piece>> {
        let (mut pieces, mut room, count) = (Vec::new(), self.length, source.len() as u64);
        while room > 0 && (self.is_stream() || cursor.samples < count) {
            let (pass, place) = (cursor.samples / count, (cursor.samples % count) as usize);
            let sample = source.start
                + match self.packing {
                    Packing::Stream { seed, shuffle: true, .. } => {
                        permute(place, source.len(), Random::new(seed).named("order").fork(pass))
                    }
                    _ => place,
                };
            let whole = self.room_for(&data.sizes[sample]);
            if matches!(self.packing, Packing::Whole) && whole > room && !pieces.is_empty() {
                break;
            }
            let fed = cursor.token..whole.min(cursor.token.saturating_add(room));
            *cursor = match fed.end == whole {
                true => Cursor { samples: cursor.samples + 1, token: 0 },
                false => Cursor { token: fed.end, ..*cursor },
            };
            if fed == (0..whole) || data.piece((sample, fed.clone()))?.trained_tokens() > 0 {
                room -= fed.len() as u32;
                pieces.push((sample, fed));
            }
        }
        Ok(pieces)
    }
}

/// The source that a number from 0 to 1 stands for.
fn drawn(weights: &[f64], unit: f64) -> usize {
    let mut left = unit * weights.iter().sum::<f64>();
    let passed = weights.iter().take_while(|&weight| {
        left -= weight;
        left >= 0.0
    });
    passed.count().min(weights.len().saturating_sub(1))
}
