//! Rows of a fixed length, filled with samples.
//!
//! Samples never attend to each other, so a packed row is simply its pieces, each trained as a row of its own. All
//! that packing decides is which tokens make a step.

use std::cell::RefCell;
use std::ops::Range;

use willfit_ops::Random;

use crate::order::permute;
use crate::{Dataset, Result, Row, RowSize};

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

/// A sample, and which of its tokens are fed.
type Piece = (usize, Range<u32>);

impl Dataset {
    pub fn pack(&mut self, length: u32, packing: Packing) -> Result<()> {
        let mut packs = Packs { length, packing, rows: Vec::new(), next: RefCell::default() };
        let mut cursor = Cursor::default();
        while !packs.is_stream() && cursor.samples < self.sizes.len() as u64 {
            let start = cursor;
            let pieces = packs.fill(self, 0..self.sizes.len(), &mut cursor)?;
            let tokens = pieces.iter().map(|(_, fed)| fed.len() as u32).sum();
            packs.rows.extend((tokens > 0).then_some((start, tokens)));
        }
        self.packs = Some(packs);
        Ok(())
    }

    /// The rows that a batch counts: samples, or packed rows. Of a stream, those of one pass, or one step if more.
    pub fn row_count(&self) -> usize {
        match &self.packs {
            None => self.sizes.len(),
            Some(packs @ Packs { packing: Packing::Stream { batch, .. }, .. }) => {
                (packs.tokens_of_pass(self).div_ceil(packs.length.into()) as usize).max(*batch)
            }
            Some(packs) => packs.rows.len(),
        }
    }

    /// The tokens of each of those rows.
    pub fn row_lengths(&self) -> Vec<u32> {
        match &self.packs {
            None => self.sizes.iter().map(|size| size.tokens).collect(),
            Some(packs) if packs.is_stream() => vec![packs.length; self.row_count()],
            Some(packs) => packs.rows.iter().map(|(_, tokens)| *tokens).collect(),
        }
    }

    /// In all those rows. For a stream it is an estimate.
    pub fn trained_tokens(&self) -> u64 {
        let trained: u64 = self.sizes.iter().map(|size| u64::from(size.trained_tokens)).sum();
        let Some(packs) = self.packs.as_ref().filter(|packs| packs.is_stream()) else { return trained };
        (trained as f64 / packs.tokens_of_pass(self) as f64 * self.row_count() as f64 * f64::from(packs.length)) as u64
    }

    /// What is in some of those rows. A stream has a row for any index.
    pub fn pieces(&self, indices: impl IntoIterator<Item = usize>) -> Result<Vec<Row>> {
        let Some(packs) = &self.packs else { return indices.into_iter().map(|index| self.row(index)).collect() };
        let pieces = indices.into_iter().map(|index| packs.pieces(self, index)).collect::<Result<Vec<_>>>()?;
        pieces.into_iter().flatten().map(|piece| self.piece(piece)).collect()
    }

    fn piece(&self, (sample, fed): Piece) -> Result<Row> {
        let mut row = self.part(sample, fed.start..self.sizes[sample].tokens.min(fed.end + 1))?;
        row.input_ids.truncate(fed.len());
        Ok(row)
    }

    fn source(&self, index: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.source_ends[before]);
        start..self.source_ends.get(index).copied().unwrap_or(self.sizes.len())
    }
}

impl Packs {
    pub(crate) fn held_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<(Cursor, u32)>()
    }

    fn is_stream(&self) -> bool {
        matches!(self.packing, Packing::Stream { .. })
    }

    fn room_for(&self, size: &RowSize) -> u32 {
        size.tokens - u32::from(self.is_stream())
    }

    fn tokens_of_pass(&self, data: &Dataset) -> u64 {
        data.sizes.iter().map(|size| u64::from(self.room_for(size))).sum()
    }

    fn pieces(&self, data: &Dataset, index: usize) -> Result<Vec<Piece>> {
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
    fn fill(&self, data: &Dataset, source: Range<usize>, cursor: &mut Cursor) -> Result<Vec<Piece>> {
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
