//! One optimizer step.

use web_time::Instant;
use willfit_graph::{Feed, Phase};
use willfit_models::ACTIONS;
use willfit_ops::{Metrics, Random, Scalars};

use super::result::{COLLAPSED, LastLosses};
use crate::inputs::RowSet;
use crate::machine::Machine;
use crate::pack::pack;
use crate::ranks::Order;
use crate::weights::clear_gradients;
use crate::{Error, Event, Result, Run, StepMetrics};

/// A step's micro-batches, its scalars, and its exact learning rate.
pub(crate) type Prepared = (Vec<Feed>, Scalars, f64);

pub(super) struct Batch {
    pub feeds: Vec<Feed>,
    /// What the summed loss of all ranks is divided by.
    pub loss_terms: f64,
}

impl Run {
    /// Takes the next optimizer step, and validates and samples if that is due. `None` once the run is finished.
    ///
    /// After an error of the kind [`Stopped`](crate::ErrorKind::Stopped), the next call gives what this one would have.
    pub async fn step(&mut self) -> Result<Option<StepMetrics>> {
        if self.is_finished() {
            return Ok(None);
        }
        if self.steps_done() == 0 && self.progress.samples.is_empty() {
            self.sample().await?;
        }
        let mut step = match self.progress.unreported.clone() {
            Some(step) => step,
            None => self.train().await?,
        };
        self.progress.unreported = Some(step.clone());
        if self.validates_now() {
            step.eval_loss = self.validate().await?;
        }
        self.progress.unreported = None;
        Ok(Some(step))
    }

    pub(crate) async fn train(&mut self) -> Result<StepMetrics> {
        let (started, ranks, steps_done) = (Instant::now(), self.machine.ranks.clone(), self.steps_done());
        ranks.order(Order::Step { steps_done, warmup: self.inputs.settings.warmup });
        let prepared = self.prepared.take().filter(|(_, scalars, _)| scalars.step == steps_done + 1);
        let (feeds, scalars, lr) = ranks.agree(prepared.map_or_else(|| self.next_step(), Ok))?;
        let tokens: u64 =
            feeds.iter().map(|feed| (feed.text.tokens.len() + feed.lane(ACTIONS).tokens.len()) as u64).sum();
        let tokens = ranks.gather(tokens).into_iter().sum();
        self.accumulate(feeds, &scalars, Phase::Backward).await?;
        // The one phase that changes the weights is never cut short.
        self.machine.run(Phase::Update, &Feed::default(), &scalars).await?;
        self.abandoned = false;
        // A fault in the next step's rows comes up again when it is that step's turn.
        let goes_on = scalars.step < self.planned_steps();
        self.prepared = goes_on.then(|| self.prepare(scalars.step + 1).ok()).flatten();
        let next = self.prepared.as_ref().and_then(|(feeds, scalars, _)| Some((feeds.first()?, scalars)));
        let metrics = self.machine.update_metrics(next).await?;
        ranks.order_done();
        let (loss, grad_norm) =
            (f64::from(metrics.loss_sum) * f64::from(scalars.loss_scale), f64::from(metrics.grad_norm));
        if metrics.skip != 0.0 {
            let cause = format!(
                "the loss is {loss} and the gradient's norm {grad_norm}, so the weights were left as they were"
            );
            return Err(self.diverged(format!("step {}", scalars.step), cause));
        }
        if grad_norm == 0.0 && self.has_collapsed(loss) {
            return Err(self.diverged(format!("step {}", scalars.step), format!("the weights {COLLAPSED}")));
        }
        self.progress.steps_done = scalars.step;
        self.last_losses = LastLosses { before: Some(loss), result: None };
        let seconds = started.elapsed().as_secs_f64();
        Ok(StepMetrics { step: scalars.step, loss, grad_norm, lr, tokens, seconds, eval_loss: None })
    }

    /// Sums the loss and the gradients over these micro-batches, taking each as far as the phase `last`.
    pub(super) async fn accumulate(&mut self, mut feeds: Vec<Feed>, scalars: &Scalars, last: Phase) -> Result<()> {
        let ranks = self.machine.ranks.clone();
        // Every micro-batch's gradients are exchanged, so a rank with fewer than the others runs empty ones.
        feeds.resize_with(ranks.gather(feeds.len()).into_iter().fold(0, usize::max), Feed::default);
        self.cached.clear();
        if std::mem::replace(&mut self.abandoned, true) {
            clear_gradients(&mut self.machine).await?;
        }
        self.machine.clear_loss().await?;
        for (index, feed) in feeds.iter().enumerate() {
            ranks.agree(self.stop.check())?;
            self.machine.feed(feed).await?;
            for (phase, share) in [(Phase::Forward, 0.35), (Phase::Loss, 0.45), (Phase::Backward, 1.0)] {
                match ranks.rank() {
                    None => self.replay(phase, feed, scalars).await?,
                    // Ranks can stop only where all have agreed to.
                    Some(_) => self.machine.run(phase, feed, scalars).await?,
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

    /// For a number that is not finite.
    pub(crate) fn diverged(&self, place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
        match self.steps_done() {
            0 => Error::failed(place, cause, "Check that the model's files are sound"),
            _ => Error::diverged(place, cause),
        }
    }

    pub(crate) fn next_step(&self) -> Result<Prepared> {
        self.prepare(self.steps_done() + 1)
    }

    pub(super) fn prepare(&self, step: u32) -> Result<Prepared> {
        let order = self.order();
        let [now, next] = [step - 1, step].map(|done| order.rows_of_step(done as usize));
        let Batch { feeds, loss_terms } = self.batch(RowSet::Data, [&now, &next], Some(step))?;
        let (scalars, lr) = self.inputs.settings.scalars(step, self.planned_steps().max(step));
        Ok((feeds, Scalars { loss_scale: (1.0 / loss_terms) as f32, ..scalars }, lr))
    }

    /// This rank's share of the first set of rows, for a step or for validation. The second will be asked for next.
    pub(super) fn batch(&self, set: RowSet, indices: [&[usize]; 2], step: Option<u32>) -> Result<Batch> {
        let rank = self.machine.ranks.rank();
        if self.shape.is_some() {
            // These rows are all about as long, and dear to decode, so ranks take them in turn.
            let (first, stride) = rank.map_or((0, 1), |rank| (rank.index as usize, rank.count as usize));
            let [now, next] = indices.map(|all| Vec::from_iter(all.iter().copied().skip(first).step_by(stride)));
            return Ok(Batch {
                feeds: self.policy_feeds(set, [&now, &next], step)?,
                loss_terms: indices[0].len() as f64,
            });
        }
        let rows = self.inputs.rows(set, indices[0].iter().copied())?;
        let noise = Random::new(self.inputs.settings.seed.unwrap_or_default()).named("dropout");
        let feeds =
            pack(&rows, rank, self.machine.plan.levers.micro_batch_tokens, noise.fork(step.unwrap_or(0).into()));
        Ok(Batch { feeds, loss_terms: rows.iter().map(|row| row.trained_tokens() as f64).sum() })
    }

    fn order(&self) -> willfit_data::Order {
        self.inputs.settings.order(self.inputs.row_count(RowSet::Data))
    }

    fn validates_now(&self) -> bool {
        let every = self.inputs.settings.eval_every.map_or(self.order().steps_per_epoch(), |steps| steps as usize);
        (self.steps_done() as usize).is_multiple_of(every) || self.steps_done() == self.planned_steps()
    }
}

impl Machine {
    pub(crate) async fn clear_loss(&mut self) -> Result<()> {
        Ok(self.write(self.plan.program.ports.loss, 0, 0, bytemuck::bytes_of(&Metrics::default())).await?)
    }
}
