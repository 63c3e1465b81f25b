//! One micro-batch: rows packed into a flat run of tokens.

use std::ops::Range;

use crate::{NoiseKey, Random, Target, Token};

#[derive(Clone, Debug, Default)]
pub struct Feed {
    /// The tokens before this one were fed earlier, and their keys and values are cached.
    pub start: u32,
    pub tokens: Vec<Token>,
    /// For each token of a whole row.
    pub noise: Vec<NoiseKey>,
    /// Each trained position, ascending, with the id that should follow it.
    trained: Vec<(u32, u32)>,
}

impl Feed {
    /// Appends a row, causal within itself. `labels` are unshifted, and negative where nothing is trained.
    pub fn push_row(&mut self, ids: &[u32], labels: &[i32], noise: Random) {
        let keys = (0..ids.len() as u64).map(|position| noise.bits(position));
        self.noise.extend(keys.map(|bits| [bits as u32, (bits >> 32) as u32, 0, 0]));
        let first_key = self.end();
        let token = |(position, &id)| Token { id, position, first_key, end_key: first_key + position + 1 };
        self.tokens.extend((0..).zip(ids).map(token));
        let following = (first_key..).zip(labels.iter().skip(1));
        self.trained.extend(following.filter_map(|(token, &label)| Some((token, u32::try_from(label).ok()?))));
    }

    /// More of a row whose first `start` tokens are cached. Only the last one goes through the head.
    pub fn continuing(start: u32, ids: &[u32]) -> Self {
        let token = |(position, &id)| Token { id, position, first_key: 0, end_key: position + 1 };
        let tokens = (start..).zip(ids).map(token).collect();
        Self { start, tokens, noise: Vec::new(), trained: vec![(start + ids.len() as u32 - 1, 0)] }
    }

    pub fn end(&self) -> u32 {
        self.start + self.tokens.len() as u32
    }

    pub fn blocks(&self, block_tokens: u32) -> Range<u32> {
        self.start / block_tokens..self.end().div_ceil(block_tokens)
    }

    /// The tokens of a block that this feed brings.
    pub fn fed(&self, block: u32, block_tokens: u32) -> Range<u32> {
        self.start.max(block * block_tokens)..self.end().min((block + 1) * block_tokens)
    }

    pub fn tokens_in(&self, fed: Range<u32>) -> &[Token] {
        &self.tokens[(fed.start - self.start) as usize..(fed.end - self.start) as usize]
    }

    pub fn targets_in(&self, fed: Range<u32>) -> impl ExactSizeIterator<Item = Target> {
        let index = |bound| self.trained.partition_point(|&(token, _)| token < bound);
        let trained = &self.trained[index(fed.start)..index(fed.end)];
        trained.iter().map(move |&(token, id)| Target { row: token - fed.start, id, weight: 1.0, padding: 0 })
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
