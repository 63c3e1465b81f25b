//! A robot policy's rows, and how they become a micro-batch.

use std::collections::BTreeMap;
use std::ops::Range;

use willfit_ops::{DType, Random, Token};

use crate::{Feed, Lane};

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

    /// Of one row.
    pub fn tokens(&self, lane: Lane) -> u32 {
        match lane {
            Lane::Text => self.images * self.patches() + self.text_tokens,
            Lane::Patches => self.images * self.patches(),
            Lane::Actions => self.action_tokens(),
        }
    }

    /// How many rows fit in room for this many of the decoder's tokens.
    pub fn rows_in(&self, tokens: u32) -> u32 {
        (tokens / self.tokens(Lane::Text)).max(1)
    }

    /// Sines, then cosines.
    fn time_embedding(&self, time: f32) -> Vec<f32> {
        let (half, [shortest, longest]) = (self.time_cols / 2, self.periods);
        let period = |index| shortest * (longest / shortest).powf(f64::from(index) / f64::from(half.max(2) - 1));
        let angles = (0..half).map(|index| std::f64::consts::TAU * f64::from(time) / period(index));
        angles.clone().map(f64::sin).chain(angles.map(f64::cos)).map(|value| value as f32).collect()
    }
}

/// What a policy is fed besides its text, with a row for each token of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    PatchTokens,
    Pixels,
    ActionTokens,
    /// The action tokens again, each with the interval of the text that it sees.
    TextSeen,
    DropoutKeys,
    State,
    NoisyActions,
    Time,
    IsState,
    IsAction,
    /// What the expert should give.
    Velocity,
    LossWeight,
}

impl Signal {
    pub fn lane(self) -> Lane {
        if matches!(self, Self::PatchTokens | Self::Pixels) { Lane::Patches } else { Lane::Actions }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::PatchTokens | Self::ActionTokens => "tokens",
            Self::Pixels => "pixels",
            Self::TextSeen => "masks over the text",
            Self::DropoutKeys => "dropout keys",
            Self::State => "state",
            Self::NoisyActions => "noisy actions",
            Self::Time => "time",
            Self::IsState => "state marks",
            Self::IsAction => "action marks",
            Self::Velocity => "target velocity",
            Self::LossWeight => "loss weights",
        }
    }

    pub(crate) fn dtype(self) -> DType {
        let words = matches!(self, Self::PatchTokens | Self::ActionTokens | Self::TextSeen | Self::DropoutKeys);
        if words { DType::U32 } else { DType::F32 }
    }
}

/// Image tokens that lie together both among the patches and in the text.
#[derive(Clone, Copy, Debug)]
pub struct ImageRun {
    pub first_patch: u32,
    pub first_token: u32,
    pub count: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PolicyFeed {
    pub patches: Feed,
    pub actions: Feed,
    text_seen: Feed,
    images: Vec<ImageRun>,
    /// Rows with their padding.
    values: BTreeMap<Signal, Vec<f32>>,
}

impl PolicyFeed {
    fn push(&mut self, signal: Signal, row: &[f32]) {
        let values = self.values.entry(signal).or_default();
        values.extend(row);
        values.resize(values.len().next_multiple_of(4), 0.0);
    }

    /// Patch by patch along the image's rows; within a patch, as a convolution's weight lies.
    fn push_image(&mut self, shape: &PolicyShape, image: &[f32]) {
        let (size, side, count) = (shape.image_size as usize, shape.patch_size as usize, shape.patches());
        self.patches.push_tokens(&Vec::from_iter(0..count), 0, count, Random::new(0));
        for patch in 0..count as usize {
            let corner = patch / (size / side) * side * size + patch % (size / side) * side;
            let lines = (0..3 * side).map(|line| corner + line / side * size * size + line % side * size);
            self.push(Signal::Pixels, &lines.flat_map(|start| &image[start..][..side]).copied().collect::<Vec<_>>());
        }
    }

    /// The state sees the text and itself; the actions see all of that and each other.
    fn push_actions(&mut self, shape: &PolicyShape, row: &PolicyRow, text: Range<u32>, noise: Random) {
        let (count, dim) = (shape.action_tokens(), shape.action_dim as usize);
        let first = self.actions.push_tokens(&vec![0; count as usize], text.len() as u32, count, noise);
        let sees_text = Token { first_key: text.start, end_key: text.end, ..Token::default() };
        self.text_seen.tokens.extend(std::iter::repeat_n(sees_text, count as usize));
        let (time, nothing) = (shape.time_embedding(row.time), vec![0.0; dim]);
        let steps = row.actions.chunks(dim).zip(row.noise.chunks(dim)).map(|(action, noise)| (action, noise, 1.0));
        let state = shape.state_token.then_some((&nothing[..], &nothing[..], 0.0));
        if state.is_some() {
            self.actions.tokens[first as usize].end_key = first + 1;
        }
        for (action, noise, is_action) in state.into_iter().chain(steps) {
            let mixed = |of_noise: f32, of_action: f32| -> Vec<f32> {
                noise.iter().zip(action).map(|(noise, action)| of_noise * noise + of_action * action).collect()
            };
            self.push(Signal::NoisyActions, &mixed(row.time, 1.0 - row.time));
            self.push(Signal::Velocity, &mixed(1.0, -1.0));
            self.push(Signal::Time, &time);
            self.push(Signal::State, &row.state);
            self.push(Signal::IsState, &[1.0 - is_action]);
            self.push(Signal::IsAction, &[is_action]);
            self.push(Signal::LossWeight, &[is_action / row.actions.len() as f32]);
        }
    }
}

impl Feed {
    /// Appends a row whose weights in the loss sum to 1.
    pub fn push_policy_row(&mut self, shape: &PolicyShape, row: &PolicyRow, noise: Random) {
        let (prompt, answer) = row.ids.split_at(row.prompt_tokens);
        // Nothing is learnt from feeding the last token of an answer.
        let first = self.push_observation(shape, row, answer.split_last().map_or(&[], |(_, rest)| rest), noise);
        let last_of_prompt = first + row.images.len() as u32 * shape.patches() + prompt.len() as u32 - 1;
        let weight = 1.0 / answer.len() as f32;
        self.trained.extend((last_of_prompt..).zip(answer).map(|(token, &id)| (token, id, weight)));
        if shape.action_tokens() > 0 {
            let text = first..self.end();
            self.policy.get_or_insert_default().push_actions(shape, row, text, noise.named("actions"));
        }
    }

    /// A row's images and prompt, to be cached for sampling.
    pub fn observing(shape: &PolicyShape, row: &PolicyRow) -> Self {
        let mut feed = Self::default();
        feed.push_observation(shape, row, &[], Random::new(0));
        feed.asking_for_next()
    }

    /// Only the expert's tokens, after the `cached` ones of [`Self::observing`].
    pub fn denoising(shape: &PolicyShape, row: &PolicyRow, cached: u32) -> Self {
        let mut policy = Box::<PolicyFeed>::default();
        policy.push_actions(shape, row, 0..cached, Random::new(0));
        Self { start: cached, policy: Some(policy), ..Self::default() }
    }

    fn push_observation(&mut self, shape: &PolicyShape, row: &PolicyRow, answer: &[u32], noise: Random) -> u32 {
        let count = row.images.len() as u32 * shape.patches();
        let ids = [&vec![IMAGE_ID; count as usize], &row.ids[..row.prompt_tokens], answer].concat();
        let first_token = self.push_tokens(&ids, 0, count + row.prompt_tokens as u32, noise);
        let policy = self.policy.get_or_insert_default();
        policy.images.push(ImageRun { first_patch: policy.patches.end(), first_token, count });
        row.images.iter().for_each(|image| policy.push_image(shape, image));
        first_token
    }

    /// All the rows of a signal, with their padding.
    pub fn signal(&self, signal: Signal) -> &[u8] {
        let Some(policy) = &self.policy else { return &[] };
        match signal {
            Signal::PatchTokens => bytemuck::cast_slice(&policy.patches.tokens),
            Signal::ActionTokens => bytemuck::cast_slice(&policy.actions.tokens),
            Signal::TextSeen => bytemuck::cast_slice(&policy.text_seen.tokens),
            Signal::DropoutKeys => bytemuck::cast_slice(&policy.actions.noise),
            _ => policy.values.get(&signal).map_or(&[], |values| bytemuck::cast_slice(values)),
        }
    }

    /// The span of the text that any of these action tokens sees.
    pub fn text_seen_by(&self, fed: Range<u32>) -> Range<u32> {
        self.policy.as_ref().map_or(0..0, |policy| policy.text_seen.keys_seen_by(fed, None))
    }

    /// Cut wherever a block of either lane ends.
    pub fn image_runs(&self, block_tokens: u32) -> Vec<ImageRun> {
        let mut runs = Vec::new();
        for mut rest in self.policy.iter().flat_map(|policy| policy.images.iter().copied()) {
            while rest.count > 0 {
                let ImageRun { first_patch, first_token, count } = rest;
                let taken = count.min(block_tokens - (first_patch % block_tokens).max(first_token % block_tokens));
                runs.push(ImageRun { count: taken, ..rest });
                rest = ImageRun {
                    first_patch: first_patch + taken,
                    first_token: first_token + taken,
                    count: count - taken,
                };
            }
        }
        runs
    }
}
