//! The held-out loss, the best one so far, and the sample answers.

use serde::Serialize;
use willfit_graph::{Phase, Random, Scalars};

use crate::inputs::RowSet;
use crate::pack::pack;
use crate::weights::swap_average;
use crate::{Error, Event, Message, Result, Run, Sample, Sampling, Task};

/// Validation packs this many rows at a time, so that its feeds stay small.
const VALIDATION_ROWS: usize = 256;

/// The JSON of `willfit eval`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean over the trained tokens.
    pub loss: f64,
    /// `exp(loss)`.
    pub perplexity: f64,
    /// The trained ones.
    pub tokens: u64,
}

/// The validation with the lowest loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Best {
    /// The step that it followed.
    pub step: u32,
    /// Over the held-out rows.
    pub eval_loss: f64,
}

impl Run {
    /// The loss over the data or, in a training run, over the held-out data. With `ema` it is the average's.
    pub async fn evaluate(&mut self) -> Result<Evaluation> {
        let set = if self.task == Task::Evaluate { RowSet::Data } else { RowSet::HeldOut };
        if self.inputs.row_count(set) == 0 {
            return Err(Error::bad_input("--eval-data", "the run has no held-out rows", "Give some in its settings"));
        }
        let (sum, tokens) = self.as_saved(async |run| run.summed_loss(set).await).await?;
        let loss = sum / tokens as f64;
        if !loss.is_finite() {
            return Err(self.diverged("evaluation", format!("the loss is {loss}")));
        }
        Ok(Evaluation { loss, perplexity: loss.exp(), tokens })
    }

    /// Does `work` with the weights that [`Run::save`] would give. The moving average changes places with the
    /// trained weights for that time, so it needs no room of its own.
    async fn as_saved<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.steps_done() == 0 || self.inputs.settings.ema().is_none() {
            return work(self).await;
        }
        self.cached.clear();
        swap_average(&self.graph, &mut self.machine).await?;
        let result = work(self).await;
        self.cached.clear();
        swap_average(&self.graph, &mut self.machine).await?;
        result
    }

    /// Gives the held-out loss, if there are such rows. Nothing is counted until nothing can stop it any more.
    pub(super) async fn validate(&mut self) -> Result<Option<f64>> {
        let holds_out = self.inputs.row_count(RowSet::HeldOut) > 0;
        let loss = if holds_out { Some(self.evaluate().await?.loss) } else { None };
        self.sample().await?;
        let progress = &mut self.progress;
        match loss {
            Some(eval_loss) if progress.best.is_none_or(|best| eval_loss < best.eval_loss) => {
                progress.best = Some(Best { step: progress.steps_done, eval_loss });
                progress.validations_since_best = 0;
            }
            Some(_) => progress.validations_since_best += 1,
            None => {}
        }
        Ok(loss)
    }

    pub(super) async fn sample(&mut self) -> Result<()> {
        let (step, mut samples) = (self.steps_done(), Vec::new());
        for prompt in self.inputs.settings.sample.clone() {
            let messages = [Message::user(&prompt)];
            let answer = self.as_saved(async |run| run.answer(&messages, Sampling::default(), |_| ()).await).await?;
            samples.push(Sample { step, prompt, answer: answer.text, finished: answer.finished });
        }
        samples.iter().for_each(|sample| self.inputs.events.send(Event::Sample(sample.clone())));
        self.progress.samples.retain(|sample| sample.step == 0);
        self.progress.samples.extend(samples);
        Ok(())
    }

    /// With the number of trained tokens.
    async fn summed_loss(&mut self, set: RowSet) -> Result<(f64, u64)> {
        let (count, mut sum, mut tokens) = (self.inputs.row_count(set), 0.0, 0);
        for first in (0..count).step_by(VALIDATION_ROWS) {
            let rows = self.inputs.rows(set, first..count.min(first + VALIDATION_ROWS))?;
            tokens += rows.iter().map(|row| row.trained_tokens() as u64).sum::<u64>();
            let feeds = pack(&rows, self.machine.plan.levers.micro_batch_tokens, Random::new(0));
            for (index, feed) in feeds.iter().enumerate() {
                self.machine.clear_loss().await?;
                self.machine.feed(feed).await?;
                self.replay(Phase::Validation, feed, &Scalars::default()).await?;
                sum += f64::from(self.machine.metrics(self.machine.plan.program.ports.loss).await?.loss_sum);
                let done = first as f64 + ((index + 1) * rows.len()) as f64 / feeds.len() as f64;
                self.inputs.events.send(Event::Working(done / count as f64));
            }
        }
        Ok((sum, tokens))
    }
}
