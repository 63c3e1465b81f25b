//! A dataset's rows as they were read, before any packing.

use std::ops::Range;
use std::rc::Rc;

use willfit_ops::Random;

use crate::store::Store;
use crate::{Error, Result, Row, RowSize};

#[derive(Clone, Default)]
pub(crate) enum Tokens {
    #[default]
    None,
    Stored(Rc<Store>),
    /// Made when asked for, so that no size of batch takes memory before it has been planned.
    Random {
        random: Random,
        vocabulary: u32,
    },
}

/// A sample, and which of its tokens are fed.
pub(crate) type Piece = (usize, Range<u32>);

#[derive(Clone, Copy)]
pub(crate) struct Samples<'a> {
    pub sizes: &'a [RowSize],
    pub tokens: &'a Tokens,
    pub source_ends: &'a [usize],
}

impl Samples<'_> {
    pub fn part(&self, index: usize, part: Range<u32>) -> Result<Row> {
        let size = &self.sizes[index];
        match self.tokens {
            Tokens::Stored(store) => store.part(size, part).map_err(Error::Scratch),
            Tokens::Random { random, vocabulary } => {
                let random = random.fork(size.offset);
                Ok(Row::all_trained(part.map(|at| random.below(at.into(), (*vocabulary).into()) as u32).collect()))
            }
            Tokens::None => unreachable!("an empty dataset has no sizes"),
        }
    }

    pub fn piece(&self, (sample, fed): Piece) -> Result<Row> {
        let mut row = self.part(sample, fed.start..self.sizes[sample].tokens.min(fed.end + 1))?;
        row.input_ids.truncate(fed.len());
        Ok(row)
    }

    pub fn source(&self, index: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.source_ends[before]);
        start..self.source_ends.get(index).copied().unwrap_or(self.sizes.len())
    }
}
