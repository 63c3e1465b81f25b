//! A robot policy's rows, and how they become a micro-batch.

use std::ops::Range;

use willfit_graph::{Feed, Input, Lane, LaneId, TokenRun};
use willfit_ops::{Random, Token};

/// What the vision tower reads. Its output goes among the text.
pub const PATCHES: LaneId = LaneId(1);
/// What the action expert reads. These also attend to their row's text.
pub const ACTIONS: LaneId = LaneId(2);

pub(super) const PIXELS: Input = Input { lane: PATCHES, name: "pixels" };
pub(super) const STATE: Input = Input { lane: ACTIONS, name: "state" };
pub(super) const NOISY_ACTIONS: Input = Input { lane: ACTIONS, name: "noisy actions" };
pub(super) const TIME: Input = Input { lane: ACTIONS, name: "time" };
pub(super) const IS_STATE: Input = Input { lane: ACTIONS, name: "state marks" };
pub(super) const IS_ACTION: Input = Input { lane: ACTIONS, name: "action marks" };
/// What flow matching wants the expert to give.
pub(super) const VELOCITY: Input = Input { lane: ACTIONS, name: "target velocity" };
pub(super) const LOSS_WEIGHT: Input = Input { lane: ACTIONS, name: "loss weights" };

/// An id that no table holds, so that the embedding leaves the token's row to the tower.
const IMAGE_ID: u32 = u32::MAX;

/// One observation, with the actions that followed it.
#[derive(Clone, Debug, Default)]
pub struct PolicyRow {
    /// The cameras that the model sees, each `[3, size, size]` in -1 to 1. A masked camera is absent.
    pub images: Vec<Vec<f32>>,
    pub ids: Vec<u32>,
    /// The ids before this attend both ways. The rest are causal, and trained.
    pub prompt_tokens: usize,
    pub state: Vec<f32>,
    /// `[horizon, action_dim]`.
    pub actions: Vec<f32>,
    /// Like `actions`.
    pub noise: Vec<f32>,
    /// The share of noise in what the expert is shown.
    pub time: f32,
}

/// The largest row that a policy takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PolicyShape {
    pub images: u32,
    pub image_size: u32,
    pub patch_size: u32,
    pub text_tokens: u32,
    pub horizon: u32,
    pub action_dim: u32,
    pub state_dim: u32,
    /// Whether the expert has a token for the state, before those of the actions.
    pub state_token: bool,
    /// Of the time's embedding; 0 for a policy with no expert.
    pub time_cols: u32,
    /// The shortest and the longest in the time's embedding.
    pub periods: [f64; 2],
}

impl PolicyShape {
    /// Of one image.
    pub fn patches(&self) -> u32 {
        (self.image_size / self.patch_size).pow(2)
    }

    pub fn action_tokens(&self) -> u32 {
        if self.time_cols == 0 { 0 } else { self.horizon + u32::from(self.state_token) }
    }

    /// The backbone's lane, which has the images' tokens among the text.
    pub fn text_lane(&self) -> Lane {
        Lane { row_tokens: self.images * self.patches() + self.text_tokens, ..Lane::PLAIN_TEXT }
    }

    pub(super) fn lanes(&self) -> [Lane; 3] {
        let patches = self.images * self.patches();
        [
            self.text_lane(),
            Lane { name: "Patches", prefix: "vision ", row_tokens: patches, sequences: self.images },
            Lane { name: "Actions", prefix: "expert ", row_tokens: self.action_tokens(), sequences: 1 },
        ]
    }

    /// Sines, then cosines.
    fn time_embedding(&self, time: f32) -> Vec<f32> {
        let (half, [shortest, longest]) = (self.time_cols / 2, self.periods);
        let period = |index| shortest * (longest / shortest).powf(f64::from(index) / f64::from(half.max(2) - 1));
        let angles = (0..half).map(|index| std::f64::consts::TAU * f64::from(time) / period(index));
        angles.clone().map(f64::sin).chain(angles.map(f64::cos)).map(|value| value as f32).collect()
    }

    /// Appends a row whose weights in the loss sum to 1.
    pub fn push_row(&self, feed: &mut Feed, row: &PolicyRow, noise: Random) {
        let (prompt, answer) = row.ids.split_at(row.prompt_tokens);
        // Nothing is learnt from feeding the last token of an answer.
        let first = self.push_observation(feed, row, answer.split_last().map_or(&[], |(_, rest)| rest), noise);
        let last_of_prompt = first + row.images.len() as u32 * self.patches() + prompt.len() as u32 - 1;
        for (token, &id) in (last_of_prompt..).zip(answer) {
            feed.push_target(token, id, 1.0 / answer.len() as f32);
        }
        if self.action_tokens() > 0 {
            self.push_actions(feed, row, first..feed.text.end(), noise.named("actions"));
        }
    }

    /// A row's images and prompt, to be cached for sampling.
    pub fn observing(&self, row: &PolicyRow) -> Feed {
        let mut feed = Feed::default();
        self.push_observation(&mut feed, row, &[], Random::new(0));
        feed.asking_for_next()
    }

    /// Only the expert's tokens, after the `cached` ones of [`Self::observing`].
    pub fn denoising(&self, row: &PolicyRow, cached: u32) -> Feed {
        let mut feed = Feed::default();
        feed.text.start = cached;
        self.push_actions(&mut feed, row, 0..cached, Random::new(0));
        feed
    }

    fn push_observation(&self, feed: &mut Feed, row: &PolicyRow, answer: &[u32], noise: Random) -> u32 {
        let count = row.images.len() as u32 * self.patches();
        let ids = [&vec![IMAGE_ID; count as usize], &row.ids[..row.prompt_tokens], answer].concat();
        let first_place = feed.text.push(&ids, 0, count + row.prompt_tokens as u32, noise);
        let patches = feed.lane_mut(PATCHES);
        patches.runs.push(TokenRun { first: patches.end(), first_place, count });
        row.images.iter().for_each(|image| self.push_image(feed, image));
        first_place
    }

    /// Patch by patch along the image's rows; within a patch, as a convolution's weight lies.
    fn push_image(&self, feed: &mut Feed, image: &[f32]) {
        let (size, side, count) = (self.image_size as usize, self.patch_size as usize, self.patches());
        feed.lane_mut(PATCHES).push(&Vec::from_iter(0..count), 0, count, Random::new(0));
        for patch in 0..count as usize {
            let corner = patch / (size / side) * side * size + patch % (size / side) * side;
            let lines = (0..3 * side).map(|line| corner + line / side * size * size + line % side * size);
            feed.push_input(PIXELS, &Vec::from_iter(lines.flat_map(|start| &image[start..][..side]).copied()));
        }
    }

    /// The state sees the text and itself; the actions see all of that and each other.
    fn push_actions(&self, feed: &mut Feed, row: &PolicyRow, text: Range<u32>, noise: Random) {
        let (count, dim, lane) = (self.action_tokens(), self.action_dim as usize, feed.lane_mut(ACTIONS));
        let first = lane.push(&vec![0; count as usize], text.len() as u32, count, noise);
        let sees_text = Token { first_key: text.start, end_key: text.end, ..Token::default() };
        lane.other_keys.extend(std::iter::repeat_n(sees_text, count as usize));
        if self.state_token {
            lane.tokens[first as usize].end_key = first + 1;
        }
        let (time, nothing) = (self.time_embedding(row.time), vec![0.0; dim]);
        let steps = row.actions.chunks(dim).zip(row.noise.chunks(dim)).map(|(action, noise)| (action, noise, 1.0));
        let state = self.state_token.then_some((&nothing[..], &nothing[..], 0.0));
        for (action, noise, is_action) in state.into_iter().chain(steps) {
            let mixed = |of_noise: f32, of_action: f32| -> Vec<f32> {
                noise.iter().zip(action).map(|(noise, action)| of_noise * noise + of_action * action).collect()
            };
            feed.push_input(NOISY_ACTIONS, &mixed(row.time, 1.0 - row.time));
            feed.push_input(VELOCITY, &mixed(1.0, -1.0));
            feed.push_input(TIME, &time);
            feed.push_input(STATE, &row.state);
            feed.push_input(IS_STATE, &[1.0 - is_action]);
            feed.push_input(IS_ACTION, &[is_action]);
            feed.push_input(LOSS_WEIGHT, &[is_action / row.actions.len() as f32]);
        }
    }
}
