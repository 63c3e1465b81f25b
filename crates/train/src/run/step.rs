//! One optimizer step.

use web_time::Instant;
use willfit_data::Order;
use willfit_graph::{Feed, Lane, Metrics, Phase, Random, Scalars};

use crate::inputs::RowSet;
use crate::machine::Machine;
use crate::pack::pack;
use crate::weights::clear_gradients;
use crate::{Error, Event, Result, Run, StepMetrics};

/// A step's micro-batches, its scalars, and its exact learning rate.
pub(crate) type Prepared = (Vec<Feed>, Scalars, f64);

pub(super) struct Batch {
    pub feeds: Vec<Feed>,
    /// What the summed loss is divided by.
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

    async fn train(&mut self) -> Result<StepMetrics> {
        let started = Instant::now();
        let (feeds, scalars, lr) =
            match self.prepared.take().filter(|(_, scalars, _)| scalars.step == self.steps_done() + 1) {
                Some(prepared) => prepared,
                None => self.next_step()?,
            };
        let tokens = feeds.iter().map(|feed| (feed.tokens.len() + feed.lane(Lane::Actions).tokens.len()) as u64).sum();
        self.cached.clear();
        if std::mem::replace(&mut self.abandoned, true) {
            clear_gradients(&mut self.machine).await?;
        }
        self.machine.clear_loss().await?;
        let phases = [Phase::Forward, Phase::Loss, Phase::Backward];
        for (index, feed) in feeds.iter().enumerate() {
            self.machine.feed(feed).await?;
            for (phase, share) in phases.into_iter().zip([0.35, 0.45, 1.0]) {
                self.replay(phase, feed, &scalars).await?;
                self.inputs.events.send(Event::Working((index as f64 + share) / feeds.len() as f64));
            }
        }
        drop(feeds);
        // The one phase that changes the weights is never cut short.
        self.machine.run(Phase::Update, &Feed::default(), &scalars).await?;
        self.abandoned = false;
        // A fault in the next step's rows comes up again when it is that step's turn.
        let goes_on = scalars.step < self.planned_steps();
        self.prepared = goes_on.then(|| self.prepare(scalars.step + 1).ok()).flatten();
        let next = self.prepared.as_ref().map(|(feeds, scalars, _)| (&feeds[0], scalars));
        let metrics = self.machine.update_metrics(next).await?;
        let (loss, grad_norm) =
            (f64::from(metrics.loss_sum) * f64::from(scalars.loss_scale), f64::from(metrics.grad_norm));
        if metrics.skip != 0.0 {
            let cause = format!(
                "the loss is {loss} and the gradient's norm {grad_norm}, so the weights were left as they were"
            );
            return Err(self.diverged(format!("step {}", scalars.step), cause));
        }
        self.progress.steps_done = scalars.step;
        let seconds = started.elapsed().as_secs_f64();
        Ok(StepMetrics { step: scalars.step, loss, grad_norm, lr, tokens, seconds, eval_loss: None })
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

    fn prepare(&self, step: u32) -> Result<Prepared> {
        let order = self.order();
        let [now, next] = [step - 1, step].map(|done| order.rows_of_step(done as usize));
        let Batch { feeds, loss_terms } = self.batch(RowSet::Data, [&now, &next], Some(step))?;
        let (scalars, lr) = self.inputs.settings.scalars(step, self.planned_steps().max(step));
        Ok((feeds, Scalars { loss_scale: (1.0 / loss_terms) as f32, ..scalars }, lr))
    }

    /// The first of these sets of rows, for a step or for validation. The second is what will be asked for next.
    pub(super) fn batch(&self, set: RowSet, indices: [&[usize]; 2], step: Option<u32>) -> Result<Batch> {
        if self.graph.policy.is_some() {
            return Ok(Batch { feeds: self.policy_feeds(set, indices, step)?, loss_terms: indices[0].len() as f64 });
        }
        let rows = self.inputs.rows(set, indices[0].iter().copied())?;
        let noise = Random::new(self.inputs.settings.seed.unwrap_or_default()).named("dropout");
        let feeds = pack(&rows, self.machine.plan.levers.micro_batch_tokens, noise.fork(step.unwrap_or(0).into()));
        Ok(Batch { feeds, loss_terms: rows.iter().map(|row| row.trained_tokens() as f64).sum() })
    }

    fn order(&self) -> Order {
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
