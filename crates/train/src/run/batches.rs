//! Makes a step's batch, and takes a batch through the device.

use willfit_graph::{Feed, Phase, TEXT};
use willfit_inputs::RowSet;
use willfit_job::planning::Scoring;
use willfit_job::{Event, Result};
use willfit_ops::Scalars;
use willfit_runtime::state::clear_gradients;

use super::state::{Prepared, Run};
use crate::objective::{Batch, BatchRequest, PackedRow, RowScores};

/// The phases of a micro-batch, each with the rough share of its time that is over by its end.
const PHASES: [(Phase, f64); 3] = [(Phase::Forward, 0.35), (Phase::Loss, 0.45), (Phase::Backward, 1.0)];

impl Run {
    /// Of the groups of rows.
    pub(super) fn order(&self) -> willfit_data::Order {
        self.inputs.settings.order(self.inputs.row_count(RowSet::Data), self.objective.needs().group_rows)
    }

    pub(crate) fn prepare(&self, step: u32) -> Result<Prepared> {
        let (order, group_rows) = (self.order(), self.objective.needs().group_rows);
        let rows_after = |steps_done: u32| {
            let groups = order.rows_of_step(steps_done as usize).into_iter();
            Vec::from_iter(groups.flat_map(|group| group * group_rows..(group + 1) * group_rows))
        };
        let batch = self.batch(RowSet::Data, &rows_after(step - 1), &rows_after(step), Some(step))?;
        let (scalars, lr) = self.inputs.settings.scalars(step, self.planned_steps().max(step));
        Ok(Prepared { scalars: Scalars { loss_scale: (1.0 / batch.loss_terms) as f32, ..scalars }, batch, lr })
    }

    /// This rank's share of `rows`, for a step or for validation.
    pub(super) fn batch(&self, set: RowSet, rows: &[usize], next_rows: &[usize], step: Option<u32>) -> Result<Batch> {
        let (rank, micro_batch_tokens) = (self.runtime.ranks.rank(), self.runtime.plan.levers.micro_batch_tokens);
        self.objective.batch(&self.inputs, &BatchRequest { set, rows, next_rows, step, rank, micro_batch_tokens })
    }

    /// The tokens that a regression's loss is taken over. They are not the text's, and count as trained.
    pub(super) fn regressed_tokens(&self, feed: &Feed) -> usize {
        Some(self.graph.output_lane()).filter(|&lane| lane != TEXT).map_or(0, |lane| feed.lane(lane).tokens.len())
    }

    /// If the objective needs scores: sets the tokens' weights by them, and gives this rank's summed loss.
    pub(super) async fn weigh(&mut self, set: RowSet, batch: &mut Batch) -> Result<Option<f64>> {
        let needs = self.objective.needs();
        if needs.scoring == Scoring::None {
            return Ok(None);
        }
        let (mut scores, mut base_scores) = (Vec::new(), Vec::new());
        for feed in &batch.feeds {
            self.runtime.feed(feed).await?;
            scores.push(self.score(Phase::Scoring, feed).await?);
            if needs.scoring == Scoring::ModelAndBase {
                base_scores.push(self.score(Phase::BaseScoring, feed).await?);
            }
        }
        let mut sum = 0.0;
        for group in batch.rows.chunks(needs.group_rows) {
            let rows = group.iter().map(|PackedRow { index, feed, targets }| RowScores {
                row: *index,
                log_probs: &scores[*feed][targets.clone()],
                base_log_probs: base_scores.get(*feed).map_or(&[], |all| &all[targets.clone()]),
            });
            let weighed = self.objective.weigh(set, &Vec::from_iter(rows));
            sum += weighed.loss;
            for (PackedRow { feed, targets, .. }, weights) in group.iter().zip(weighed.weights) {
                assert_eq!(weights.len(), targets.len(), "an objective weighs every trained token");
                batch.feeds[*feed].weights_mut(targets.clone()).zip(weights).for_each(|(old, new)| *old = new);
            }
        }
        Ok(Some(sum))
    }

    async fn score(&mut self, phase: Phase, feed: &Feed) -> Result<Vec<f32>> {
        self.runtime.run_stoppable(phase, feed, &Scalars::default()).await?;
        Ok(self.runtime.scores(feed).await?)
    }

    /// Sums the loss and the gradients over these micro-batches, taking each as far as the phase `last`.
    pub(super) async fn accumulate(&mut self, mut feeds: Vec<Feed>, scalars: &Scalars, last: Phase) -> Result<()> {
        let ranks = self.runtime.ranks.clone();
        // Every micro-batch's gradients are exchanged, so a rank with fewer than the others runs empty ones.
        feeds.resize_with(ranks.gather(feeds.len()).into_iter().fold(0, usize::max), Feed::default);
        if std::mem::replace(&mut self.abandoned, true) {
            clear_gradients(&mut self.runtime).await?;
        }
        self.runtime.clear_loss().await?;
        for (index, feed) in feeds.iter().enumerate() {
            ranks.agree(self.runtime.stop.check())?;
            self.runtime.feed(feed).await?;
            for (phase, share) in PHASES {
                match ranks.rank() {
                    None => self.runtime.run_stoppable(phase, feed, scalars).await?,
                    // Ranks can stop only where all have agreed to.
                    Some(_) => self.runtime.run(phase, feed, scalars).await?,
                }
                if last == Phase::Backward {
                    self.inputs.events.send(Event::Working((index as f64 + share) / feeds.len() as f64));
                }
                if phase == last {
                    break;
                }
            }
        }
        Ok(())
    }
}
