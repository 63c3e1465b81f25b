//! The held-out loss, the best one so far, and the sample answers.

use std::ops::Range;

use willfit_graph::Phase;
use willfit_inputs::RowSet;
use willfit_job::{Error, Event, Result, Sample, Task};
use willfit_ops::Scalars;
use willfit_runtime::ranks::Order;
use willfit_runtime::state::swap_average;

use super::answer::{Message, Sampling};
use super::state::Run;
use crate::evaluation::{Best, Evaluation};

impl Run {
    /// The loss over the data or, in a training run, over the held-out data. With `ema` it is the average's.
    pub async fn evaluate(&mut self) -> Result<Evaluation> {
        let set = if self.task == Task::Evaluate { RowSet::Data } else { RowSet::HeldOut };
        if self.inputs.row_count(set) == 0 {
            return Err(Error::bad_input("--eval-data", "the run has no held-out rows", "Give some in its settings"));
        }
        self.as_saved(async |run| {
            let (loss, tokens) = run.mean_loss(set).await?;
            let objective = run.objective.clone();
            let (inputs, sampler) = run.sampler();
            let evaluation = Evaluation { loss, perplexity: f64::NAN, tokens, actions: None };
            objective.evaluate(inputs, set, sampler, evaluation).await
        })
        .await
    }

    /// Does `work` with the weights that [`Run::save`] would give. The moving average changes places with the
    /// trained weights for that time, so it needs no room of its own.
    pub(super) async fn as_saved<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.steps_done() == 0 || self.inputs.settings.ema().is_none() {
            return work(self).await;
        }
        swap_average(&self.graph, &mut self.runtime).await?;
        let result = work(self).await;
        swap_average(&self.graph, &mut self.runtime).await?;
        result
    }

    /// Gives the held-out loss, if there are such rows. Nothing is counted until nothing can stop it any more.
    pub(super) async fn validate(&mut self) -> Result<Option<f64>> {
        let holds_out = self.inputs.row_count(RowSet::HeldOut) > 0;
        let loss = match holds_out {
            true => Some(self.as_saved(async |run| run.mean_loss(RowSet::HeldOut).await).await?.0),
            false => None,
        };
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
            samples.push(Sample::new(step, prompt, answer.text, answer.finished));
        }
        samples.iter().for_each(|sample| self.inputs.events.send(Event::Sample(sample.clone())));
        self.progress.samples.retain(|sample| sample.step == 0);
        self.progress.samples.extend(samples);
        Ok(())
    }

    /// With the number of trained tokens.
    pub(crate) async fn mean_loss(&mut self, set: RowSet) -> Result<(f64, u64)> {
        let ranks = self.runtime.ranks.clone();
        ranks.order(Order::Validate);
        let (sum, terms, tokens) = ranks.agree(self.own_loss(set).await)?;
        let (loss, tokens) = (ranks.sum(sum) / terms, ranks.gather(tokens).into_iter().sum());
        ranks.order_done();
        if !loss.is_finite() {
            return Err(Error::not_finite(self.steps_done(), "evaluation", format!("the loss is {loss}")));
        }
        Ok((loss, tokens))
    }

    /// The sum over this rank's rows, what the sum over all rows is divided by, and this rank's trained tokens.
    async fn own_loss(&mut self, set: RowSet) -> Result<(f64, f64, u64)> {
        let (count, mut sum, mut terms, mut tokens) = (self.inputs.row_count(set), 0.0, 0.0, 0);
        self.prepared.take_if(|_| !self.objective.needs().prefetch_in_validation);
        let ranks = self.runtime.ranks.rank().map_or(1, |rank| rank.count);
        for Range { start: first, end } in self.objective.validation_chunks(&self.inputs, set, ranks) {
            let [rows, next_rows] = [first..end, end..count.min(2 * end - first)].map(Vec::from_iter);
            let mut batch = self.batch(set, &rows, &next_rows, None)?;
            let scored_sum = self.weigh(set, &mut batch).await?;
            sum += scored_sum.unwrap_or(0.0);
            terms += batch.loss_terms;
            for (index, feed) in batch.feeds.iter().enumerate() {
                if scored_sum.is_none() {
                    self.runtime.clear_loss().await?;
                    self.runtime.feed(feed).await?;
                    self.runtime.run_stoppable(Phase::Validation, feed, &Scalars::default()).await?;
                    sum += self.runtime.loss_sum().await?;
                }
                tokens += (feed.target_count() + self.regressed_tokens(feed)) as u64;
                let done = first as f64 + ((index + 1) * rows.len()) as f64 / batch.feeds.len() as f64;
                self.inputs.events.send(Event::Working(done / count as f64));
            }
        }
        Ok((sum, terms, tokens))
    }
}
