//! One optimizer step.

use web_time::Instant;
use willfit_graph::{Feed, Phase};
use willfit_inputs::RowSet;
use willfit_job::planning::Scoring;
use willfit_job::{Error, Result, StepMetrics};
use willfit_runtime::ranks::Order;

use super::result::COLLAPSED;
use super::state::{LastLosses, Prepared, Run};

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
        let (started, ranks, steps_done) = (Instant::now(), self.runtime.ranks.clone(), self.steps_done());
        ranks.order(Order::Step { steps_done, warmup: self.inputs.settings.warmup });
        let prepared = self.prepared.take().filter(|prepared| prepared.scalars.step == steps_done + 1);
        let Prepared { mut batch, scalars, lr } =
            ranks.agree(prepared.map_or_else(|| self.prepare(steps_done + 1), Ok))?;
        let own_tokens = batch.feeds.iter().map(|feed| (feed.text.tokens.len() + self.regressed_tokens(feed)) as u64);
        let tokens = ranks.gather(own_tokens.sum::<u64>()).into_iter().sum();
        let needs = self.objective.needs();
        let scored_sum = match needs.scoring {
            Scoring::None => None,
            _ => ranks.agree(self.weigh(RowSet::Data, &mut batch).await)?.map(|own| ranks.sum(own)),
        };
        self.accumulate(batch.feeds, &scalars, Phase::Backward).await?;
        // The one phase that changes the weights is never cut short.
        self.runtime.run(Phase::Update, &Feed::default(), &scalars).await?;
        self.abandoned = false;
        // A fault in the next step's rows comes up again when it is that step's turn.
        let prefetches = needs.prefetch && scalars.step < self.planned_steps();
        self.prepared = prefetches.then(|| self.prepare(scalars.step + 1).ok()).flatten();
        // A step that is scored first does not begin with its forward pass.
        let next = self.prepared.as_ref().filter(|_| scored_sum.is_none());
        let next = next.and_then(|next| Some((next.batch.feeds.first()?, &next.scalars)));
        let metrics = self.runtime.update_metrics(next).await?;
        ranks.order_done();
        let loss = scored_sum.unwrap_or(metrics.loss_sum.into()) * f64::from(scalars.loss_scale);
        let grad_norm = f64::from(metrics.grad_norm);
        if metrics.skip != 0.0 {
            let cause = format!(
                "the loss is {loss} and the gradient's norm {grad_norm}, so the weights were left as they were"
            );
            return Err(Error::not_finite(self.steps_done(), format!("step {}", scalars.step), cause));
        }
        if grad_norm == 0.0 && self.has_collapsed(loss) {
            return Err(Error::not_finite(
                self.steps_done(),
                format!("step {}", scalars.step),
                format!("the weights {COLLAPSED}"),
            ));
        }
        self.progress.steps_done = scalars.step;
        self.last_losses = LastLosses { before: Some(loss), result: None };
        let seconds = started.elapsed().as_secs_f64();
        Ok(StepMetrics::new(scalars.step, [loss, grad_norm, lr, seconds], tokens))
    }

    fn validates_now(&self) -> bool {
        let every = self.inputs.settings.eval_every.map_or(self.order().steps_per_epoch(), |steps| steps as usize);
        (self.steps_done() as usize).is_multiple_of(every) || self.steps_done() == self.planned_steps()
    }
}
