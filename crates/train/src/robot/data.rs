//! A policy's rows: recorded on a robot, random, or given by a test.

#[cfg(not(target_arch = "wasm32"))]
mod departures;
#[cfg(not(target_arch = "wasm32"))]
mod doubts;
mod earlier;
#[cfg(not(target_arch = "wasm32"))]
mod recorded;
#[cfg(not(target_arch = "wasm32"))]
mod sources;
mod synthetic;
#[cfg(not(target_arch = "wasm32"))]
mod view;

use std::f32::consts::TAU;

use willfit_models::{Layout, Model, Policy, PolicyKind, PolicyRow};
use willfit_ops::Random;

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use self::departures::RECIPE;
use self::earlier::Earlier;
#[cfg(not(target_arch = "wasm32"))]
use self::recorded::Recorded;
use self::synthetic::Synthetic;
#[cfg(not(target_arch = "wasm32"))]
pub use self::view::{FrameRow, RobotView};
use crate::inputs::{Inputs, RowSet};
use crate::planning::Lengths;
use crate::source::{ModelSource, Origin};
use crate::{Error, Result, Settings, Task};

pub(crate) enum RobotData {
    Synthetic(Synthetic),
    #[cfg(not(target_arch = "wasm32"))]
    Recorded(Box<Recorded>),
}

/// Both kinds have the same methods, and a browser has only one kind.
macro_rules! either {
    ($data:expr, $kind:ident => $call:expr) => {
        match $data {
            RobotData::Synthetic($kind) => $call,
            #[cfg(not(target_arch = "wasm32"))]
            RobotData::Recorded($kind) => $call,
        }
    };
}

impl RobotData {
    /// A row's noise, time and augmentation depend only on `draw` and its index.
    pub fn rows(&self, set: RowSet, indices: &[usize], draw: Random, augment: bool) -> Result<Vec<PolicyRow>> {
        either!(self, data => data.rows(set, indices, draw, augment))
    }

    /// Starts decoding what a later [`Self::rows`] will ask for: at most a batch, and two such are kept.
    pub fn prefetch(&self, set: RowSet, indices: &[usize]) {
        either!(self, data => data.prefetch(set, indices));
    }

    pub fn row_count(&self, set: RowSet) -> usize {
        either!(self, data => data.row_count(set))
    }

    /// Of the rows' text.
    pub fn lengths(&self, set: RowSet) -> Option<Lengths> {
        let (rows, trained_tokens): (Vec<u32>, _) = either!(self, data => data.tokens(set));
        Some(Lengths {
            shortest_useful: *rows.iter().max()?,
            rows,
            trained_tokens,
            shortest_sample: 0,
            robot_bytes: self.host_bytes(0),
            robot_row_bytes: self.host_bytes(1) - self.host_bytes(0),
        })
    }

    pub fn fingerprint(&self, set: RowSet) -> u64 {
        either!(self, data => data.fingerprint(set))
    }

    /// Of recorded pictures' files, and of each set: those of `--data`, and then any of `--eval-data`.
    pub fn source_hashes(&self) -> Option<(u64, Vec<u64>)> {
        either!(self, data => data.source_hashes())
    }

    /// `[horizon][the data's joints]`, from normalised actions `[horizon, action_dim]` for this row.
    pub fn in_robot_units(&self, row: &PolicyRow, actions: &[f32]) -> Vec<Vec<f32>> {
        either!(self, data => data.in_robot_units(row, actions))
    }

    /// Of the data's rows, in the robot's units.
    pub fn mean_action(&self) -> Vec<f32> {
        either!(self, data => data.mean_action())
    }

    /// The normalised actions `[horizon, action_dim]` in what pi0-FAST wrote, if that is a whole chunk.
    pub fn decode_actions(&self, postfix_ids: &[u32]) -> Option<Vec<f32>> {
        either!(self, data => data.decode_actions(postfix_ids))
    }

    /// Gemma's end of text.
    pub fn end_id(&self) -> u32 {
        1
    }

    /// What the row was told to do, if it was recorded.
    pub fn prompt(&self, set: RowSet, index: usize) -> Option<&str> {
        either!(self, data => data.prompt(set, index))
    }

    /// openpi's `norm_stats.json`.
    pub fn statistics_json(&self) -> Option<String> {
        either!(self, data => data.statistics_json())
    }

    /// The most that it holds, with one batch of rows and what is decoded ahead.
    pub fn host_bytes(&self, batch: u32) -> u64 {
        either!(self, data => data.host_bytes(batch.into()))
    }
}

impl Inputs {
    /// Settles the policy's shape and the length limit, and reads its data if the task has any. `given` rows, which
    /// are for tests, are taken as they are, as both the data and the held-out data.
    pub(crate) async fn read_robot(&mut self, task: Task, given: Option<Vec<PolicyRow>>) -> Result<()> {
        if task == Task::Chat {
            let cause = "it is a robot policy, which does not chat";
            return Err(Error::bad_input(&self.source.lasting_name, cause, "Measure it with `willfit eval`"));
        }
        // The released config decides the horizon and the action tokenizer, so the rows must be made for that one.
        let Settings { data, random_weights, .. } = &self.settings;
        if self.source.origin == Origin::BuiltIn && !random_weights && !data.is_empty() && task != Task::Plan {
            self.source = ModelSource::on_hub(&self.source.lasting_name, &*self.storage).await?;
            if self.source.model.policy.is_none() {
                let cause = "its config is not a robot policy's";
                return Err(Error::bad_input(&self.source.lasting_name, cause, "Give a policy's folder or hub id"));
            }
        }
        let earlier = Earlier::find(self, task).await?;
        earlier.iter().for_each(|earlier| earlier.hand_down(&mut self.settings, &self.events));
        if !self.settings.data.is_empty() {
            #[cfg(not(target_arch = "wasm32"))]
            return Recorded::read(self, task, earlier.as_ref()).await;
            #[cfg(target_arch = "wasm32")]
            return Err(Error::bad_input(
                "--data",
                "a browser cannot read robot data, which needs folders and ffmpeg",
                "Leave the data out to plan here, and train with the desktop app or the command",
            ));
        }
        self.settings.shape_policy(&mut self.source.model)?;
        let policy = self.source.model.policy.as_mut().expect("only a policy reads robot data");
        if let Some(rows) = given {
            policy.cameras = rows.iter().map(|row| row.images.len() as u32).max().unwrap_or(policy.cameras);
            self.settings.max_length = rows.iter().map(|row| row.ids.len() as u32).max().max(self.settings.max_length);
            self.robot = Some(RobotData::Synthetic(Synthetic::given(rows, policy)));
            return Ok(());
        }
        let tokens = *self.settings.max_length.get_or_insert(policy.text_tokens);
        if task == Task::Plan {
            return Ok(());
        }
        if !self.settings.random_weights {
            let next_step = "Give a LeRobot data set: a folder, or hf://datasets/OWNER/NAME";
            return Err(Error::bad_input("--data", "no data was named", next_step));
        }
        self.robot = Synthetic::random(&self.source.model, &self.settings, tokens).map(RobotData::Synthetic);
        Ok(())
    }
}

impl Settings {
    /// Writes `--horizon`, `--action-dim` and the pictures in a row into a policy that is fresh from its config.
    pub(crate) fn shape_policy(&self, model: &mut Model) -> Result<()> {
        let Some(policy) = &mut model.policy else { return Ok(()) };
        policy.horizon = self.horizon.unwrap_or(policy.horizon);
        if let Some(action_dim) = self.action_dim {
            // openpi has one size for both.
            if policy.state_dim == policy.action_dim {
                policy.state_dim = action_dim;
            }
            policy.action_dim = action_dim;
        }
        if self.cameras.len() > policy.cameras as usize {
            let cause = format!("it names {} slots, and the model has {}", self.cameras.len(), policy.cameras);
            return Err(Error::bad_input("--cameras", cause, "Name fewer"));
        }
        // openpi's pi0-FAST sees an empty slot as a black picture.
        if !self.cameras.is_empty() && (policy.kind != PolicyKind::Fast || policy.layout == Layout::LeRobot) {
            policy.cameras = self.cameras.iter().filter(|key| !key.trim().eq_ignore_ascii_case("none")).count() as u32;
        }
        if policy.cameras == 0 {
            return Err(Error::bad_input("--cameras", "it names no camera", "Name at least one"));
        }
        Ok(())
    }
}

/// Flow matching's draws: normal noise, and a time from Beta(1.5, 1) that stays clear of zero.
fn add_noise(row: &mut PolicyRow, draw: Random) {
    let noise = draw.named("noise");
    let normal = |at: u64| (-2.0 * (1.0 - noise.unit(2 * at)).ln()).sqrt() * (TAU * noise.unit(2 * at + 1)).cos();
    row.noise = (0..row.actions.len() as u64).map(normal).collect();
    row.time = 0.001 + 0.999 * draw.named("time").unit(0).powf(2.0 / 3.0);
}

/// Of one row with this much text.
fn row_bytes(policy: &Policy, tokens: u32) -> u64 {
    let [cameras, side, horizon, action_dim, state_dim, tokens] =
        [policy.cameras, policy.tower.image_size, policy.horizon, policy.action_dim, policy.state_dim, tokens]
            .map(u64::from);
    4 * (cameras * 3 * side * side + 2 * horizon * action_dim + state_dim + tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_normal_and_time_is_beta() {
        let draw = |index| {
            let mut row = PolicyRow { actions: vec![0.0; 10], ..PolicyRow::default() };
            add_noise(&mut row, Random::new(7).fork(index));
            row
        };
        let rows: Vec<_> = (0..10_000).map(draw).collect();
        let moment =
            |power| rows.iter().flat_map(|row| &row.noise).map(|x| f64::from(*x).powi(power)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.02 && (moment(4) - 3.0).abs() < 0.1);
        // Beta(1.5, 1) has an eighth of its weight below a quarter.
        let early = rows.iter().filter(|row| row.time < 0.25).count();
        assert!((1150..1350).contains(&early), "{early}");
        assert!(rows.iter().all(|row| (0.001..=1.0).contains(&row.time)));
    }
}
