//! The numbers that change from step to step.

use std::f64::consts::PI;

use willfit_ops::Scalars;

use super::{Schedule, Settings};

/// One cycle, with PyTorch's defaults: the peak over the first rate, the first over the last, and the first beta at
/// the ends and at the peak.
const CYCLE_RISE: f64 = 25.0;
const CYCLE_FALL: f64 = 1e4;
const CYCLE_BETAS: [f64; 2] = [0.95, 0.85];

#[doc(hidden)]
impl Settings {
    /// All that a step, counted from 1, takes from the settings, and its exact learning rate. `loss_scale` is left 0.
    pub fn scalars(&self, step: u32, steps: u32) -> (Scalars, f64) {
        let (lr, usual) = (self.learning_rate(step, steps), Scalars::default());
        let beta1 = match self.schedule.unwrap_or_default() {
            Schedule::OneCycle => between(CYCLE_BETAS[0], CYCLE_BETAS[1], self.cycle(step, steps).1),
            _ => self.beta1.unwrap_or(usual.betas[0]),
        };
        let scalars = Scalars {
            learning_rate: lr as f32,
            weight_decay: self.weight_decay.unwrap_or_default() as f32,
            clip: self.clip() as f32,
            betas: [beta1, self.beta2.unwrap_or(usual.betas[1])],
            epsilon: self.epsilon.map_or(usual.epsilon, |epsilon| epsilon as f32),
            step,
            ..usual
        };
        (scalars, lr)
    }

    /// For a step counted from 1. By default, neither the first step nor the last is wasted on a rate of zero.
    pub fn learning_rate(&self, step: u32, steps: u32) -> f64 {
        let (peak, warmup, schedule) = (self.lr(), self.warmup(steps), self.schedule.unwrap_or_default());
        if schedule == Schedule::OneCycle {
            let (is_rising, height) = self.cycle(step, steps);
            let start = self.start_lr.unwrap_or(peak / CYCLE_RISE);
            return between(if is_rising { start } else { self.final_lr.unwrap_or(start / CYCLE_FALL) }, peak, height);
        }
        if step <= warmup {
            return match self.start_lr {
                Some(start) => between(start, peak, f64::from(step - 1) / f64::from(warmup)),
                None => peak * f64::from(step) / f64::from(warmup),
            };
        }
        let progress = f64::from(step - 1 - warmup) / f64::from(steps - warmup);
        let height = match schedule {
            Schedule::Constant => 1.0,
            Schedule::Linear => 1.0 - progress,
            Schedule::Cosine | Schedule::OneCycle => half_cosine(progress),
        };
        between(self.final_lr.unwrap_or_default(), peak, height)
    }

    pub fn warmup(&self, steps: u32) -> u32 {
        let of_share = self.warmup_share.map(|share| (share * f64::from(steps)).round() as u32);
        self.warmup.or(of_share).unwrap_or((steps / 20).min(100))
    }

    /// One cycle may peak between two steps, so its share is not rounded to a number of them.
    pub(super) fn cycle_share(&self) -> Option<f64> {
        self.warmup_share.filter(|_| self.schedule == Some(Schedule::OneCycle))
    }

    /// Whether one cycle is still rising, and its height from 0 to 1.
    fn cycle(&self, step: u32, steps: u32) -> (bool, f64) {
        let top = self.cycle_share().map_or(f64::from(self.warmup(steps)), |share| share * f64::from(steps));
        let (step, steps) = (f64::from(step), f64::from(steps));
        if step < top {
            (true, 1.0 - half_cosine((step - 1.0) / (top - 1.0)))
        } else {
            (false, half_cosine((step - top) / (steps - top).max(f64::MIN_POSITIVE)))
        }
    }
}

/// From 1 down to 0.
fn half_cosine(progress: f64) -> f64 {
    0.5 + 0.5 * (PI * progress).cos()
}

fn between(low: f64, high: f64, height: f64) -> f64 {
    low + (high - low) * height
}
