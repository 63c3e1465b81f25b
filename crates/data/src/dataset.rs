//! Tokenised rows, and what happened to them on the way.

use serde::Serialize;
use willfit_graph::Random;

use crate::Place;

/// The label of a position that is not trained.
pub const UNTRAINED: i32 = -100;

/// Tokens and their labels, as in transformers: equal lengths, labels not shifted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    pub input_ids: Vec<u32>,
    /// [`UNTRAINED`] where nothing is trained, and always at position 0, which nothing predicts.
    pub labels: Vec<i32>,
}

impl Row {
    pub(crate) fn new(input_ids: Vec<u32>, mut labels: Vec<i32>) -> Self {
        if let Some(first) = labels.first_mut() {
            *first = UNTRAINED;
        }
        Self { input_ids, labels }
    }

    pub(crate) fn all_trained(input_ids: Vec<u32>) -> Self {
        let labels = input_ids.iter().map(|id| id.cast_signed()).collect();
        Self::new(input_ids, labels)
    }

    pub fn trained_tokens(&self) -> usize {
        self.labels.iter().skip(1).filter(|&&label| label != UNTRAINED).count()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Dataset {
    pub rows: Vec<Row>,
    /// Rows that are kept, but lost their end to the length limit.
    pub cut: Vec<Place>,
    /// Rows left out because they have nothing to train within the length limit.
    pub dropped: Vec<Place>,
    /// Chat rows whose system message was put into the first user turn, because the template has no place for it.
    pub system_merged: Vec<Place>,
    /// The smallest length limit that cuts nothing. Plain text is split instead, so only its pieces count.
    pub longest_before_cut: usize,
}

impl Dataset {
    /// Full-length rows of random tokens, all trained.
    pub fn random(rows: usize, length: u32, vocabulary: u32, seed: u64) -> Self {
        let random = Random::new(seed).named("rows");
        let row = |index| {
            let random = random.fork(index as u64);
            Row::all_trained((0..length).map(|at| random.below(at.into(), vocabulary.into()) as u32).collect())
        };
        Self { rows: (0..rows).map(row).collect(), longest_before_cut: length as usize, ..Self::default() }
    }
}
