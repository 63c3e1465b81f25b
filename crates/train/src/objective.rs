//! What a run minimises.
//!
//! The device computes only `Σ weight * loss` over a batch's tokens, and the gradient of that. An objective that is no
//! such sum, as a pairwise loss is not, has its rows scored first. It then sets each token's weight so that the sum has
//! the objective's gradient.

use std::ops::Range;

use willfit_formats::BoxFuture;
use willfit_graph::{Feed, Rank};
use willfit_inputs::{Inputs, RowSet};
use willfit_job::Result;
use willfit_job::planning::{Scoring, VALIDATION_TOKENS};

use crate::evaluation::Evaluation;
use crate::sampler::Sampler;

pub trait Objective {
    fn needs(&self) -> Needs;

    /// One rank's share of some rows, as micro-batches.
    fn batch(&self, inputs: &Inputs, request: &BatchRequest) -> Result<Batch>;

    /// The loss of one group of rows. It is asked for only if the objective needs scores.
    fn weigh(&self, _set: RowSet, group: &[RowScores]) -> GroupLoss {
        let loss = -group.iter().flat_map(|row| row.log_probs).copied().map(f64::from).sum::<f64>();
        GroupLoss { loss, weights: group.iter().map(|row| vec![1.0; row.log_probs.len()]).collect() }
    }

    /// The runs of a set's rows that validation holds in memory together.
    fn validation_chunks(&self, inputs: &Inputs, set: RowSet, ranks: u32) -> Vec<Range<usize>> {
        let (lengths, group_rows) = (inputs.lengths(set).unwrap_or_default().rows, self.needs().group_rows);
        let groups = Vec::from_iter(lengths.chunks(group_rows).map(|group| group.iter().sum()));
        chunks_of(&groups, ranks).map(|chunk| chunk.start * group_rows..chunk.end * group_rows).collect()
    }

    /// Adds its own figures to an evaluation of `set` that has only the mean loss.
    fn evaluate<'a>(
        &'a self,
        _inputs: &'a Inputs,
        _set: RowSet,
        _sampler: Sampler<'a>,
        evaluation: Evaluation,
    ) -> BoxFuture<'a, Result<Evaluation>> {
        Box::pin(async move { Ok(evaluation) })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// This many consecutive rows of the data form a group, which stays within one step and on one rank.
    pub group_rows: usize,
    /// Scores are taken without dropout.
    pub scoring: Scoring,
    /// Whether the next step's batch may be made before this step's update. It may not if the model writes the rows.
    pub prefetch: bool,
    /// Whether the plan has room for that batch beside the rows of a validation.
    pub prefetch_in_validation: bool,
}

impl Default for Needs {
    fn default() -> Self {
        Self { group_rows: 1, scoring: Scoring::None, prefetch: true, prefetch_in_validation: true }
    }
}

pub struct BatchRequest<'a> {
    pub set: RowSet,
    /// Of all ranks, group by group.
    pub rows: &'a [usize],
    /// These will be asked for next.
    pub next_rows: &'a [usize],
    /// `None` in validation.
    pub step: Option<u32>,
    pub rank: Option<Rank>,
    /// The room in one micro-batch.
    pub micro_batch_tokens: u32,
}

#[derive(Default)]
pub struct Batch {
    pub feeds: Vec<Feed>,
    /// What the summed loss of all ranks is divided by.
    pub loss_terms: f64,
    /// For scoring: this rank's rows in the order asked for.
    pub rows: Vec<PackedRow>,
}

#[derive(Clone, Default)]
pub struct PackedRow {
    /// In its set.
    pub index: usize,
    pub feed: usize,
    /// Among that feed's.
    pub targets: Range<usize>,
}

/// The log-probability of each of a row's trained tokens.
pub struct RowScores<'a> {
    /// The row's index in its set, by which an objective can find a label or a reward.
    pub row: usize,
    pub log_probs: &'a [f32],
    /// With the adapter off. Empty unless the objective needs them.
    pub base_log_probs: &'a [f32],
}

pub struct GroupLoss {
    pub loss: f64,
    /// For each row and trained token, the derivative of `loss` by minus that token's log-probability.
    pub weights: Vec<Vec<f32>>,
}

/// Validation packs at most this many groups at a time, so that its feeds stay small.
const VALIDATION_GROUPS: usize = 256;

/// The runs of groups that are packed together. However long the groups are, a run has one for each rank.
fn chunks_of(lengths: &[u32], ranks: u32) -> impl Iterator<Item = Range<usize>> {
    let (mut first, most_tokens) = (0, u64::from(ranks) * u64::from(VALIDATION_TOKENS));
    std::iter::from_fn(move || {
        let mut tokens = 0;
        let fitting = lengths[first..].iter().take(VALIDATION_GROUPS).take_while(|&&length| {
            tokens += u64::from(length);
            tokens <= most_tokens
        });
        let chunk = first..lengths.len().min(first + fitting.count().max(ranks as usize));
        first = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn validation_takes_every_row_once_in_chunks_of_bounded_size() {
        let chunks = |lengths: &[u32], ranks| Vec::from_iter(super::chunks_of(lengths, ranks));
        assert_eq!(chunks(&[7; 600], 1), [0..256, 256..512, 512..600]);
        assert_eq!(chunks(&[70_000, 60_000, 2000, 900_000, 5], 1), [0..2, 2..3, 3..4, 4..5]);
        assert_eq!(chunks(&[900_000; 5], 2), [0..2, 2..4, 4..5]);
    }
}
