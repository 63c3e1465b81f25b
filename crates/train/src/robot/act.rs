//! A policy's sampled actions, and how far they are from the recorded ones.

use serde::Serialize;
use willfit_graph::Feed;
use willfit_models::{ACTIONS, PolicyRow};

use crate::inputs::RowSet;
use crate::{Event, Result, Run};

/// Sampling a row costs at least as much as its loss, so no more than this many are taken, evenly spaced.
const SAMPLED_ROWS: usize = 256;

/// How far sampled actions are from the recorded ones: the root mean square, in the data's own units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ActionError {
    /// The policy's.
    pub action_error: f64,
    /// That of always giving the mean action, which a policy that has learnt anything beats.
    pub baseline_action_error: f64,
    /// How many rows were sampled.
    pub sampled_rows: usize,
    /// Those for which pi0-FAST wrote tokens that are no chunk of actions. They count as the mean action.
    pub undecodable_rows: usize,
}

/// One row as the policy saw it, and its answer. Actions are `[horizon][joints]`, in the data's own units.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct Prediction {
    pub image_size: u32,
    /// RGB, pixel by pixel.
    pub images: Vec<Vec<u8>>,
    pub prompt: String,
    pub recorded: Vec<Vec<f32>>,
    /// Empty if pi0-FAST wrote tokens that are no chunk of actions.
    pub predicted: Vec<Vec<f32>>,
}

impl Run {
    /// The normalised `[horizon, action_dim]` that the policy makes of a row's noise; see [`Prediction::predicted`].
    #[doc(hidden)]
    pub async fn act(&mut self, row: &PolicyRow) -> Result<Vec<f32>> {
        let (_, shape) = self.robot()?;
        if shape.action_tokens() == 0 {
            let ids = self.act_ids(row, usize::MAX).await?;
            return Ok(self.robot()?.0.decode_actions(&ids).unwrap_or_default());
        }
        let observed = shape.observing(row);
        self.sample_from(&observed).await?;
        let steps = self.inputs.source.model.policy.as_ref().map_or(1, |policy| policy.denoising_steps);
        let (dim, padded) = (shape.action_dim as usize, shape.action_dim.next_multiple_of(4) as usize);
        let mut noisy = PolicyRow { noise: row.noise.clone(), state: row.state.clone(), ..PolicyRow::default() };
        for step in 0..steps {
            // With the same values on both sides, the mixture of noise and actions is those values.
            (noisy.actions, noisy.time) = (noisy.noise.clone(), 1.0 - step as f32 / steps as f32);
            let feed = shape.denoising(&noisy, observed.text.end());
            self.sample_from(&feed).await?;
            let velocity = self.velocity(&feed, padded).await?;
            let of_actions = velocity.chunks(padded).skip(usize::from(shape.state_token));
            for (action, velocity) in noisy.noise.chunks_mut(dim).zip(of_actions) {
                action.iter_mut().zip(velocity).for_each(|(value, velocity)| *value -= velocity / steps as f32);
            }
        }
        match noisy.noise.iter().all(|value| value.is_finite()) {
            true => Ok(noisy.noise),
            false => Err(self.diverged("sampling", "the actions are not finite")),
        }
    }

    /// The likeliest tokens after a row's prompt, up to and with the end token, if `most` and the plan have room.
    #[doc(hidden)]
    pub async fn act_ids(&mut self, row: &PolicyRow, most: usize) -> Result<Vec<u32>> {
        let (end_id, shape) = self.robot().map(|(data, shape)| (data.end_id(), shape))?;
        let (mut feed, mut ids) = (shape.observing(row), Vec::new());
        loop {
            let id = crate::sample::draw(&self.logits_after(&feed).await?, 0.0, 0.0);
            ids.push(id);
            if id == end_id || ids.len() >= most || feed.text.end() >= shape.text_lane().row_tokens {
                return Ok(ids);
            }
            feed = Feed::continuing(feed.text.end(), &[id]);
        }
    }

    /// For a held-out row or, with none, a trained one. `index` wraps around.
    #[doc(hidden)]
    pub async fn predict(&mut self, index: usize) -> Result<Prediction> {
        let set = if self.inputs.row_count(RowSet::HeldOut) > 0 { RowSet::HeldOut } else { RowSet::Data };
        self.predict_in(set, index % self.inputs.row_count(set).max(1)).await
    }

    async fn predict_in(&mut self, set: RowSet, index: usize) -> Result<Prediction> {
        let row = self.robot()?.0.rows(set, &[index], self.draw(None), false)?.remove(0);
        let sampled = self.act(&row).await?;
        let (data, shape) = self.robot()?;
        let interleaved = |image: &Vec<f32>| {
            let pixels = image.len() / 3;
            (0..image.len()).map(|at| ((image[at % 3 * pixels + at / 3] + 1.0) * 127.5).round() as u8).collect()
        };
        Ok(Prediction {
            image_size: shape.image_size,
            images: row.images.iter().map(interleaved).collect(),
            prompt: data.prompt(set, index).unwrap_or_default().to_owned(),
            recorded: data.in_robot_units(&row, &row.actions),
            predicted: if sampled.is_empty() { Vec::new() } else { data.in_robot_units(&row, &sampled) },
        })
    }

    pub(crate) async fn action_error(&mut self, set: RowSet) -> Result<ActionError> {
        let (count, mean) = (self.inputs.row_count(set), self.robot()?.0.mean_action());
        let sampled_rows = count.min(SAMPLED_ROWS);
        let (mut squares, mut values, mut undecodable_rows) = ([0.0; 2], 0, 0);
        for turn in 0..sampled_rows {
            let Prediction { recorded, predicted, .. } = self.predict_in(set, turn * count / sampled_rows).await?;
            undecodable_rows += usize::from(predicted.is_empty());
            for (step, recorded) in recorded.iter().enumerate() {
                for (sum, guess) in squares.iter_mut().zip([predicted.get(step).unwrap_or(&mean), &mean]) {
                    *sum += recorded.iter().zip(guess).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
                }
                values += recorded.len();
            }
            self.inputs.events.send(Event::Working((turn + 1) as f64 / sampled_rows as f64));
        }
        let [action_error, baseline_action_error] = squares.map(|sum| (sum / values as f64).sqrt());
        Ok(ActionError { action_error, baseline_action_error, sampled_rows, undecodable_rows })
    }

    async fn velocity(&mut self, feed: &Feed, padded_cols: usize) -> Result<Vec<f32>> {
        let (program, actions) = (&self.machine.plan.program, feed.lane(ACTIONS));
        let (tensor, block_tokens) =
            (program.ports.prediction.expect("an expert's plan samples"), program.block_tokens);
        let mut values = vec![0f32; actions.tokens.len() * padded_cols];
        for (block, into) in (0..).zip(values.chunks_mut(block_tokens as usize * padded_cols)) {
            self.machine.read(tensor, 0, block * block_tokens, bytemuck::cast_slice_mut(into)).await?;
        }
        Ok(values)
    }
}
