//! Tries the weights that are about to be saved. A step's loss is from before its update, so no step has tried them.

use willfit_graph::Phase;

use crate::ranks::Order;
use crate::{Result, Run};

/// A loss is far above another if it passes this multiple of it by [`MARGIN`], which keeps losses near zero quiet.
const FACTOR: f64 = 1.5;
const MARGIN: f64 = 0.1;
/// The relative error of a loss that is summed in f32.
const ROUNDING: f64 = 2e-6;
pub(super) const COLLAPSED: &str = "have grown so large that every token is equally likely";

/// On the rows of the last step.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastLosses {
    /// The step's own, if this process took it.
    pub before: Option<f64>,
    /// The result's, once it has been tried.
    pub result: Option<f64>,
}

impl Run {
    /// The loss of the saved result on the rows of the last step. With `ema` it is the average's. `None` until the
    /// result is saved.
    pub fn result_loss(&self) -> Option<f64> {
        self.last_losses.result
    }

    /// Refuses weights whose loss is not finite, and warns of a result that is far worse than the last step reported.
    pub(crate) async fn check_result(&mut self) -> Result<()> {
        let step = self.steps_done();
        if step == 0 || self.result_loss().is_some() {
            return Ok(());
        }
        let latest = self.loss_of_step(step).await?;
        let result = match self.inputs.settings.ema() {
            Some(_) => self.as_saved(async |run| run.loss_of_step(step).await).await?,
            None => latest,
        };
        if let Some(loss) = [latest, result].into_iter().find(|loss| !loss.is_finite()) {
            let cause = format!("it left weights whose loss is {loss}, so they were not saved");
            return Err(self.diverged(format!("step {step}"), cause));
        }
        if self.has_collapsed(latest) {
            return Err(self.diverged(
                format!("step {step}"),
                format!("it left weights that {COLLAPSED}, so they were not saved"),
            ));
        }
        self.last_losses.result = Some(result);
        let is_far_above = |loss: f64, other: f64| loss > FACTOR * other + MARGIN;
        if let Some(before) = self.last_losses.before.filter(|&before| is_far_above(latest, before)) {
            self.inputs.events.warn(format!(
                "The last step raised the loss on its own rows from {before:.3} to {latest:.3}, so the result may be \
                 ruined. Train again with a lower --lr."
            ));
        }
        if is_far_above(result, latest) {
            self.inputs.events.warn(format!(
                "The result is the moving average, whose loss on the last step's rows is {result:.3}. That step's own \
                 weights have {latest:.3}, and are in without-ema."
            ));
        }
        Ok(())
    }

    /// Whether `loss` is exactly a uniform guess's, and the last step's was not. Activations that overflow in a norm
    /// come out as zeros and not as NaN, and from then on nothing is learnt.
    pub(super) fn has_collapsed(&self, loss: f64) -> bool {
        let Some(before) = self.last_losses.before.filter(|_| self.graph.head().is_some()) else { return false };
        let uniform = f64::from(self.graph.vocabulary()).ln();
        (loss / uniform - 1.0).abs() < ROUNDING && (before - uniform).abs() > MARGIN
    }

    /// With the weights as they are now, which stay so.
    pub(crate) async fn loss_of_step(&mut self, step: u32) -> Result<f64> {
        let ranks = self.machine.ranks.clone();
        ranks.order(Order::Measure { step });
        // The plan has room for only so many steps' rows.
        self.prepared = None;
        let (feeds, scalars, _) = ranks.agree(self.prepare(step))?;
        // Among ranks, the exchanges that the loss starts end in the backward pass.
        let last = if ranks.rank().is_some() { Phase::Backward } else { Phase::Loss };
        self.accumulate(feeds, &scalars, last).await?;
        let sum = self.machine.metrics(self.machine.plan.program.ports.loss).await?.loss_sum;
        // As bits, since JSON has no NaN.
        let sum: f64 = ranks.gather(sum.to_bits()).into_iter().map(|bits| f64::from(f32::from_bits(bits))).sum();
        ranks.order_done();
        Ok(sum * f64::from(scalars.loss_scale))
    }
}
