//! Frames to a policy's rows, and a policy's actions back to the robot's units.

use std::sync::Arc;

use rayon::prelude::*;
use willfit_models::PolicyRow;
use willfit_ops::Random;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::ahead::{self, Ahead};
use crate::augment::{jitter, shift};
use crate::error::Result;
use crate::joints::Joints;
use crate::picture::Picture;
use crate::recordings::Recordings;
use crate::statistics::{Scaling, Spread, Statistics};
use crate::text::Text;

/// Frames that one thread surveys at a time.
const PIECE_FRAMES: usize = 256;

/// How a frame becomes a row.
pub struct Recipe {
    pub text: Text,
    pub joints: Joints,
    pub statistics: Statistics,
    pub scaling: Scaling,
    pub horizon: usize,
    /// What a state and each action are padded to, with zeros.
    pub state_dim: usize,
    pub action_dim: usize,
    pub image_size: usize,
}

pub struct Samples {
    pub recordings: Arc<Recordings>,
    pub recipe: Recipe,
    held_bytes: u64,
    ahead: Ahead,
}

/// What some frames' rows are like, apart from their pictures.
#[derive(Default)]
pub struct Survey {
    /// Of each row's text.
    pub tokens: Vec<u32>,
    /// In FAST's postfixes.
    pub trained_tokens: u64,
    /// The frames whose actions FAST could not write as they are.
    pub clamped: Vec<usize>,
    /// The normalised value farthest from zero, with its frame and a description of its joint.
    pub farthest: (f64, usize, (&'static str, usize)),
    pub fingerprint: u64,
}

impl Samples {
    pub fn new(mut recordings: Recordings, recipe: Recipe) -> Self {
        let held_bytes = recordings.settle() + recordings.decoding_bytes();
        Self { recordings: Arc::new(recordings), recipe, held_bytes, ahead: Ahead::default() }
    }

    /// The pictures in a row.
    fn cameras(&self) -> usize {
        self.recordings.slots.iter().filter(|key| key.is_some() || self.recipe.text.sees_empty_slots()).count()
    }

    /// With no noise or time yet. Each frame's draw, if it has one, augments its pictures.
    pub fn rows(&self, frames: &[usize], draws: &[Option<Random>]) -> Result<Vec<PolicyRow>> {
        let pictures = self.ahead.take(&self.recordings, frames, self.recipe.image_size)?;
        let row = |(&frame, &draw): (&usize, &Option<Random>)| {
            let images = self.images(pictures.get(&frame).map_or(&[], Vec::as_slice), draw);
            Ok(PolicyRow { images, ..self.without_pictures(frame)? })
        };
        frames.par_iter().zip(draws).map(row).collect::<Vec<_>>().into_iter().collect()
    }

    pub fn without_pictures(&self, frame: usize) -> Result<PolicyRow> {
        let (state, chunk) = self.normalised(frame);
        let tokens = self.recipe.text.tokens(self.recordings.prompt(frame), &state, &chunk)?;
        Ok(PolicyRow {
            ids: tokens.ids,
            prompt_tokens: tokens.prompt_tokens,
            state: padded(&state, state.len(), self.recipe.state_dim),
            actions: padded(&chunk, self.recordings.action_width, self.recipe.action_dim),
            ..PolicyRow::default()
        })
    }

    /// Starts decoding the pictures that [`Self::rows`] will be asked for.
    pub fn prefetch(&self, frames: Vec<usize>) {
        self.ahead.start(&self.recordings, frames, self.recipe.image_size);
    }

    /// The most that it holds, besides the rows, if it is asked for `frames` at a time.
    pub fn host_bytes(&self, frames: u64) -> u64 {
        let frame_bytes = (self.cameras() * 3 * self.recipe.image_size.pow(2)) as u64;
        self.held_bytes + (ahead::BATCHES as u64 + 1) * frames * frame_bytes
    }

    /// Tokenises every frame, since the state and FAST's actions make each row's length its own.
    pub fn survey(&self, frames: &[usize]) -> Result<Survey> {
        let (mut all, mut hash) = (Survey::default(), Xxh3::new());
        for piece in frames.par_chunks(PIECE_FRAMES).map(|frames| self.survey_piece(frames)).collect::<Vec<_>>() {
            let piece = piece?;
            all.tokens.extend(piece.tokens);
            all.trained_tokens += piece.trained_tokens;
            all.clamped.extend(piece.clamped);
            all.farthest = if piece.farthest.0 > all.farthest.0 { piece.farthest } else { all.farthest };
            hash.update(&piece.fingerprint.to_le_bytes());
        }
        Ok(Survey { fingerprint: hash.digest(), ..all })
    }

    fn survey_piece(&self, frames: &[usize]) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut hashes = Vec::new();
        for &frame in frames {
            let (state, chunk) = self.normalised(frame);
            let tokens = self.recipe.text.tokens(self.recordings.prompt(frame), &state, &chunk)?;
            let postfix = (tokens.ids.len() - tokens.prompt_tokens) as u32;
            survey.tokens.push(tokens.ids.len() as u32);
            survey.trained_tokens += u64::from(postfix);
            survey.clamped.extend(tokens.is_clamped.then_some(frame));
            hashes.push(xxh3_64(bytemuck::cast_slice(&tokens.ids)));
            for (what, values, width) in
                [("state", &state, state.len()), ("action", &chunk, self.recordings.action_width)]
            {
                for (at, value) in values.iter().enumerate() {
                    if value.abs() > survey.farthest.0 {
                        survey.farthest = (value.abs(), frame, (what, at % width));
                    }
                }
                hashes.push(xxh3_64(bytemuck::cast_slice(&padded(values, width, width))));
            }
        }
        Ok(Survey { fingerprint: xxh3_64(bytemuck::cast_slice(&hashes)), ..survey })
    }

    /// `[horizon][the data's joints]`, from a row's state and normalised actions `[horizon, action_dim]`.
    pub fn in_robot_units(&self, state: &[f32], actions: &[f32]) -> Vec<Vec<f32>> {
        let Recipe { joints, statistics, scaling, action_dim, .. } = &self.recipe;
        let restored = |spread: &Spread, values: &[f32], width: usize| -> Vec<f64> {
            (0..width).zip(values).map(|(joint, &value)| spread.restored(*scaling, joint, value.into())).collect()
        };
        let state = restored(&statistics.state, state, self.recordings.state_width);
        let step = |step: &[f32]| {
            let step = restored(&statistics.actions, step, self.recordings.action_width).into_iter().enumerate();
            step.map(|(joint, value)| joints.restored(joint, value, &state) as f32).collect()
        };
        actions.chunks(*action_dim).map(step).collect()
    }

    /// Over the frames' whole chunks, in the robot's units.
    pub fn mean_action(&self, frames: &[usize]) -> Vec<f32> {
        let (mut sums, horizon) = (vec![0.0; self.recordings.action_width], self.recipe.horizon);
        for step in frames.iter().flat_map(|&frame| self.recordings.chunk(frame, horizon)) {
            sums.iter_mut().zip(step).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        sums.into_iter().map(|sum| (sum / (frames.len() * horizon) as f64) as f32).collect()
    }

    /// The normalised actions `[horizon, action_dim]` in what a FAST policy wrote, if that is a chunk.
    pub fn decode_actions(&self, postfix: &[u32]) -> Option<Vec<f32>> {
        let joints = self.recordings.action_width;
        Some(padded(&self.recipe.text.actions(postfix, joints)?, joints, self.recipe.action_dim))
    }

    fn normalised(&self, frame: usize) -> (Vec<f64>, Vec<f64>) {
        let Recipe { joints, statistics, scaling, horizon, .. } = &self.recipe;
        let (state, chunk) = joints.converted(&self.recordings, frame, *horizon);
        let normalised = |spread: &Spread, values: Vec<f64>, width: usize| {
            (0..width).cycle().zip(values).map(|(joint, value)| spread.normalised(*scaling, joint, value)).collect()
        };
        let Recordings { state_width, action_width, .. } = *self.recordings;
        (normalised(&statistics.state, state, state_width), normalised(&statistics.actions, chunk, action_width))
    }

    fn images(&self, pictures: &[Picture], draw: Option<Random>) -> Vec<Vec<f32>> {
        let (side, mut pictures) = (self.recipe.image_size, pictures.iter());
        let image = |(slot, key): (usize, &Option<String>)| {
            let mut planes = match key {
                Some(_) => pictures.next()?.planes(),
                None => self.recipe.text.sees_empty_slots().then(|| Picture::black(side).planes())?,
            };
            if let Some(draw) = draw.map(|draw| draw.fork(slot as u64)) {
                // Where a wrist camera sees a thing says where the arm is, so only the base camera's view moves.
                if slot == 0 {
                    planes = shift(&planes, side, draw.named("shift"));
                }
                jitter(&mut planes, draw.named("jitter"));
            }
            planes.iter_mut().for_each(|value| *value = *value * 2.0 - 1.0);
            Some(planes)
        };
        self.recordings.slots.iter().enumerate().filter_map(image).collect()
    }
}

/// Rows of `width`, each followed by zeros up to `padded_width`.
fn padded(values: &[f64], width: usize, padded_width: usize) -> Vec<f32> {
    let zeros = || std::iter::repeat_n(0.0, padded_width.saturating_sub(width));
    values.chunks(width).flat_map(|row| row.iter().map(|&value| value as f32).chain(zeros())).collect()
}
