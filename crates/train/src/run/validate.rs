//! The held-out loss, the best one so far, and the sample answers.

use std::ops::Range;

use serde::Serialize;
use willfit_graph::Phase;
use willfit_models::ACTIONS;
use willfit_ops::Scalars;

use crate::inputs::RowSet;
use crate::pack::validation_groups;
use crate::ranks::Order;
use crate::weights::swap_average;
use crate::{ActionError, Error, Event, Message, Result, Run, Sample, Sampling, Task};

/// The JSON of `willfit eval`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean over the trained tokens or, for a robot policy, over the rows.
    pub loss: f64,
    /// `exp(loss)`. For pi0 and pi0.5, whose loss is a squared error, it is NaN, and null in JSON.
    pub perplexity: f64,
    /// The trained ones.
    pub tokens: u64,
    /// For a robot policy.
    #[serde(flatten)]
    pub actions: Option<ActionError>,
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
        self.as_saved(async |run| {
            let (loss, tokens) = run.mean_loss(set).await?;
            let actions = if run.shape.is_some() { Some(run.action_error(set).await?) } else { None };
            let perplexity = if run.graph.head().is_some() { loss.exp() } else { f64::NAN };
            Ok(Evaluation { loss, perplexity, tokens, actions })
        })
        .await
    }

    /// Does `work` with the weights that [`Run::save`] would give. The moving average changes places with the
    /// trained weights for that time, so it needs no room of its own.
    pub(super) async fn as_saved<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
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
            samples.push(Sample { step, prompt, answer: answer.text, finished: answer.finished });
        }
        samples.iter().for_each(|sample| self.inputs.events.send(Event::Sample(sample.clone())));
        self.progress.samples.retain(|sample| sample.step == 0);
        self.progress.samples.extend(samples);
        Ok(())
    }

    /// With the number of trained tokens.
    pub(crate) async fn mean_loss(&mut self, set: RowSet) -> Result<(f64, u64)> {
        let ranks = self.machine.ranks.clone();
        ranks.order(Order::Validate);
        let (sum, terms, tokens) = ranks.agree(self.own_loss(set).await)?;
        // As bits, since JSON has no NaN.
        let shares = ranks.gather((sum.to_bits(), tokens));
        ranks.order_done();
        let loss = shares.iter().map(|&(bits, _)| f64::from_bits(bits)).sum::<f64>() / terms;
        if !loss.is_finite() {
            return Err(self.diverged("evaluation", format!("the loss is {loss}")));
        }
        Ok((loss, shares.iter().map(|(_, tokens)| tokens).sum()))
    }

    /// The sum over this rank's rows, what the sum over all rows is divided by, and this rank's trained tokens.
    async fn own_loss(&mut self, set: RowSet) -> Result<(f64, f64, u64)> {
        let (count, mut sum, mut terms, mut tokens) = (self.inputs.row_count(set), 0.0, 0.0, 0);
        // A prepared step of a policy holds as many images as the plan allows.
        self.prepared.take_if(|_| self.shape.is_some());
        for Range { start: first, end } in self.groups(set) {
            let [now, next] = [first..end, end..count.min(2 * end - first)].map(Vec::from_iter);
            let batch = self.batch(set, [&now, &next], None)?;
            terms += batch.loss_terms;
            for (index, feed) in batch.feeds.iter().enumerate() {
                self.machine.clear_loss().await?;
                self.machine.feed(feed).await?;
                self.replay(Phase::Validation, feed, &Scalars::default()).await?;
                sum += f64::from(self.machine.metrics(self.machine.plan.program.ports.loss).await?.loss_sum);
                tokens += (feed.targets_in(0..feed.text.end()).len() + feed.lane(ACTIONS).tokens.len()) as u64;
                let done = first as f64 + ((index + 1) * now.len()) as f64 / batch.feeds.len() as f64;
                self.inputs.events.send(Event::Working(done / count as f64));
            }
        }
        Ok((sum, terms, tokens))
    }

    /// The runs of rows that are in memory together.
    fn groups(&self, set: RowSet) -> Vec<Range<usize>> {
        if self.shape.is_some() {
            let (count, batch) = (self.inputs.row_count(set), self.plan.batch as usize);
            return (0..count).step_by(batch).map(|first| first..count.min(first + batch)).collect();
        }
        let lengths = self.inputs.lengths(set).unwrap_or_default().rows;
        validation_groups(&lengths, self.machine.ranks.rank().map_or(1, |rank| rank.count)).collect()
    }
}
