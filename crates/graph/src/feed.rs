//! One micro-batch: rows packed into a flat run of tokens.

use std::ops::Range;

use willfit_ops::{NoiseKey, Random, Target, Token};

use crate::Lane;
use crate::policy::PolicyFeed;

#[derive(Clone, Debug, Default)]
pub struct Feed {
    /// The tokens before this one were fed earlier, and their keys and values are cached.
    pub start: u32,
    pub tokens: Vec<Token>,
    /// For each token of a whole row.
    pub noise: Vec<NoiseKey>,
    /// Each trained position, ascending, with the id that should follow it and its weight in the loss.
    pub(crate) trained: Vec<(u32, u32, f32)>,
    pub(crate) policy: Option<Box<PolicyFeed>>,
}

impl Feed {
    /// Appends a row, causal within itself. `labels` are unshifted, and negative where nothing is trained.
    pub fn push_row(&mut self, ids: &[u32], labels: &[i32], noise: Random) {
        let following = (self.push_tokens(ids, 0, 0, noise)..).zip(labels.iter().skip(1));
        self.trained.extend(following.filter_map(|(token, &label)| Some((token, u32::try_from(label).ok()?, 1.0))));
    }

    /// The first `two_way` of the tokens all see each other, and the rest are causal. Returns the first one's index.
    pub(crate) fn push_tokens(&mut self, ids: &[u32], first_position: u32, two_way: u32, noise: Random) -> u32 {
        let keys = (0..ids.len() as u64).map(|index| noise.bits(index));
        self.noise.extend(keys.map(|bits| [bits as u32, (bits >> 32) as u32, 0, 0]));
        let first_key = self.end();
        let token = |(index, &id): (u32, _)| Token {
            id,
            position: first_position + index,
            first_key,
            end_key: first_key + two_way.max(index + 1),
        };
        self.tokens.extend((0..).zip(ids).map(token));
        first_key
    }

    /// More of a row whose first `start` tokens are cached. Only the last one goes through the head.
    pub fn continuing(start: u32, ids: &[u32]) -> Self {
        let token = |(position, &id)| Token { id, position, first_key: 0, end_key: position + 1 };
        let tokens = (start..).zip(ids).map(token).collect();
        Self { start, tokens, ..Self::default() }.asking_for_next()
    }

    /// Sends the last token, and no other, through the head.
    pub(crate) fn asking_for_next(self) -> Self {
        Self { trained: vec![(self.end() - 1, 0, 1.0)], ..self }
    }

    /// This feed is the text lane, and holds the others.
    pub fn lane(&self, lane: Lane) -> &Self {
        static EMPTY: Feed =
            Feed { start: 0, tokens: Vec::new(), noise: Vec::new(), trained: Vec::new(), policy: None };
        match (lane, &self.policy) {
            (Lane::Text, _) => self,
            (Lane::Patches, Some(policy)) => &policy.patches,
            (Lane::Actions, Some(policy)) => &policy.actions,
            (_, None) => &EMPTY,
        }
    }

    pub fn end(&self) -> u32 {
        self.start + self.tokens.len() as u32
    }

    pub fn blocks(&self, block_tokens: u32) -> Range<u32> {
        if self.tokens.is_empty() { 0..0 } else { self.start / block_tokens..self.end().div_ceil(block_tokens) }
    }

    /// The tokens of a block that this feed brings.
    pub fn fed(&self, block: u32, block_tokens: u32) -> Range<u32> {
        self.start.max(block * block_tokens)..self.end().min((block + 1) * block_tokens)
    }

    pub fn tokens_in(&self, fed: Range<u32>) -> &[Token] {
        &self.tokens[(fed.start - self.start) as usize..(fed.end - self.start) as usize]
    }

    pub fn targets_in(&self, fed: Range<u32>) -> impl ExactSizeIterator<Item = Target> {
        let index = |bound| self.trained.partition_point(|&(token, ..)| token < bound);
        let trained = &self.trained[index(fed.start)..index(fed.end)];
        trained.iter().map(move |&(token, id, weight)| Target { row: token - fed.start, id, weight, padding: 0 })
    }

    /// The span of the keys that any of these queries sees.
    pub fn keys_seen_by(&self, fed: Range<u32>, window: Option<u32>) -> Range<u32> {
        let queries = fed.clone().zip(self.tokens_in(fed));
        let seen = queries.map(|(index, token)| {
            token.first_key.max((index + 1).saturating_sub(window.unwrap_or(u32::MAX)))..token.end_key
        });
        seen.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default()
    }
}
