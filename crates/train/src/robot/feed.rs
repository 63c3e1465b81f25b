//! A policy's rows into micro-batches.

use willfit_graph::Feed;
use willfit_models::PolicyShape;
use willfit_ops::Random;

use super::RobotData;
use crate::inputs::RowSet;
use crate::{Error, Result, Run};

impl Run {
    pub(super) fn robot(&self) -> Result<(&RobotData, PolicyShape)> {
        let found = self.inputs.robot.as_ref().zip(self.shape);
        found.ok_or_else(|| Error::bad_input("--model", "it is no robot policy", "Choose pi0, pi0.5 or pi0-FAST"))
    }

    /// For the step with this number or, without one, for validation, whose noise is the same every time.
    pub(super) fn draw(&self, step: Option<u32>) -> Random {
        Random::new(self.inputs.settings.seed.unwrap_or_default()).named("robot").fork(step.unwrap_or(0).into())
    }

    /// The rows are all about as long, so each micro-batch takes the same number. `next` is decoded meanwhile.
    pub(crate) fn policy_feeds(&self, set: RowSet, [now, next]: [&[usize]; 2], step: Option<u32>) -> Result<Vec<Feed>> {
        let ((data, shape), draw) = (self.robot()?, self.draw(step));
        let rows = data.rows(set, now, draw, step.is_some())?;
        data.prefetch(set, next);
        let together = shape.text_lane().rows_in(self.machine.plan.levers.micro_batch_tokens) as usize;
        let mut feeds = vec![Feed::default(); rows.len().div_ceil(together)];
        for (place, (row, &index)) in rows.into_iter().zip(now).enumerate() {
            shape.push_row(&mut feeds[place / together], &row, draw.named("dropout").fork(index as u64));
        }
        Ok(feeds)
    }
}
