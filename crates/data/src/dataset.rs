//! Tokenised rows, and what happened to them on the way.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;
use willfit_ops::Random;
use xxhash_rust::xxh3::Xxh3;

use crate::order::permute;
use crate::packs::Packs;
use crate::store::Store;
use crate::{Error, Place, Result};

/// The label of a position that is not trained.
pub const UNTRAINED: i32 = -100;

/// Tokens and their labels, as in transformers: equal lengths, labels not shifted. A piece of a packed row has one label
/// more if its sample goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    pub input_ids: Vec<u32>,
    /// [`UNTRAINED`] where nothing is trained, and always at position 0, which nothing predicts.
    pub labels: Vec<i32>,
}

impl Row {
    pub(crate) fn new(input_ids: Vec<u32>, mut labels: Vec<i32>) -> Self {
        if let Some(first) = labels.first_mut() {
            *first = UNTRAINED;
        }
        Self { input_ids, labels }
    }

    pub(crate) fn all_trained(input_ids: Vec<u32>) -> Self {
        let labels = input_ids.iter().map(|id| id.cast_signed()).collect();
        Self::new(input_ids, labels)
    }

    pub fn trained_tokens(&self) -> usize {
        self.labels.iter().skip(1).filter(|&&label| label != UNTRAINED).count()
    }
}

/// What is known of a row without fetching its tokens.
#[derive(Clone, Copy, Debug)]
pub struct RowSize {
    pub tokens: u32,
    pub trained_tokens: u32,
    /// The position of the first trained token.
    pub first_trained: u32,
    pub(crate) has_labels: bool,
    /// In the store, in bytes. For a random row, its number.
    pub(crate) offset: u64,
}

/// How many rows something happened to, and the first of them.
#[derive(Clone, Debug)]
pub struct Tally<T = Place> {
    pub count: usize,
    pub first: Vec<T>,
}

impl<T> Tally<T> {
    const NAMED: usize = 10;

    pub(crate) fn add(&mut self, name: impl FnOnce() -> T) {
        self.count += 1;
        if self.first.len() < Self::NAMED {
            self.first.push(name());
        }
    }
}

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self { count: 0, first: Vec::new() }
    }
}

#[derive(Default)]
pub struct Dataset {
    pub(crate) sizes: Vec<RowSize>,
    pub(crate) tokens: Tokens,
    /// Where each source's rows end. Empty if all are of one.
    pub(crate) source_ends: Vec<usize>,
    pub(crate) packs: Option<Packs>,
    /// Rows that are kept, but lost their end to the length limit.
    pub cut: Tally,
    /// Rows left out because they have nothing to train within the length limit.
    pub dropped: Tally,
    /// Rows left out because a field beside the chosen columns calls their answer bad, or says not to train them.
    pub excluded: Tally,
    /// Whether some `label` is a class above 1, so that a 0 is likely a class too.
    pub has_third_class: bool,
    /// Bad rows left out at the user's request.
    pub skipped: Tally<Error>,
    /// Chat rows whose system message was put into the first user turn, because the template has no place for it.
    pub system_merged: Tally,
    /// Chat rows with a trained answer whose reasoning the template leaves out.
    pub reasoning_dropped: Tally,
    /// Chat rows with tools, of which the model's format trains only the last answer.
    pub answers_untrained: Tally,
    /// Chat rows whose last answer does not follow the generation prompt, as it will in use.
    pub prompt_differs: Tally,
    /// Chat rows whose tool calls got the ids that the format needs.
    pub ids_made_up: Tally,
    /// Texts that have been through a chat template, and are trained whole.
    pub chats_as_text: Tally,
    /// Some of the keys of messages and of their parts that mean nothing to willfit.
    pub unknown_keys: BTreeSet<String>,
    /// An upper bound on what reading held at once, beside the tokenizer and the stored tokens.
    pub reading_bytes: u64,
    /// Some of the filled fields that are no part of what is trained.
    pub unused_fields: BTreeSet<String>,
    /// The smallest length limit that cuts nothing. Plain text is split instead, so only its pieces count.
    pub longest_before_cut: usize,
}

#[derive(Clone, Default)]
pub(crate) enum Tokens {
    #[default]
    None,
    Stored(Rc<Store>),
    /// Made when asked for, so that no size of batch takes memory before it has been planned.
    Random {
        random: Random,
        vocabulary: u32,
    },
}

impl Dataset {
    /// Full-length rows of random tokens, all trained.
    pub fn random(rows: usize, length: u32, vocabulary: u32, seed: u64) -> Self {
        let trained_tokens = length.saturating_sub(1);
        let size = |offset| RowSize { tokens: length, trained_tokens, first_trained: 1, has_labels: false, offset };
        Self {
            sizes: (0..rows as u64).map(size).collect(),
            tokens: Tokens::Random { random: Random::new(seed).named("rows"), vocabulary },
            longest_before_cut: length as usize,
            ..Self::default()
        }
    }

    /// One for each row, in the order of their files.
    pub fn sizes(&self) -> &[RowSize] {
        &self.sizes
    }

    /// What it takes in memory. Two sets that were split from one each count half of their tokens.
    pub fn held_bytes(&self) -> u64 {
        let token_bytes = match &self.tokens {
            Tokens::Stored(store) => store.held_bytes().div_ceil(Rc::strong_count(store)),
            Tokens::None | Tokens::Random { .. } => 0,
        };
        let pack_bytes = self.packs.as_ref().map_or(0, Packs::held_bytes);
        (token_bytes + pack_bytes + self.sizes.capacity() * size_of::<RowSize>()) as u64
    }

    /// # Panics
    /// If there is no such row.
    pub fn row(&self, index: usize) -> Result<Row> {
        self.part(index, 0..self.sizes[index].tokens)
    }

    pub(crate) fn part(&self, index: usize, part: Range<u32>) -> Result<Row> {
        let size = &self.sizes[index];
        match &self.tokens {
            Tokens::Stored(store) => store.part(size, part).map_err(Error::Scratch),
            Tokens::Random { random, vocabulary } => {
                let random = random.fork(size.offset);
                Ok(Row::all_trained(part.map(|at| random.below(at.into(), (*vocabulary).into()) as u32).collect()))
            }
            Tokens::None => unreachable!("an empty dataset has no sizes"),
        }
    }

    /// Changes when any token or label does, or their order.
    pub fn fingerprint(&self) -> u64 {
        let source = match &self.tokens {
            Tokens::None => 0,
            Tokens::Stored(store) => store.hash(),
            Tokens::Random { random, vocabulary } => random.bits((*vocabulary).into()),
        };
        let mut hasher = Xxh3::with_seed(source);
        for size in &self.sizes {
            hasher.update(&size.offset.to_le_bytes());
            hasher.update(&size.tokens.to_le_bytes());
        }
        hasher.digest()
    }

    /// Keeps only these rows.
    pub fn keep(&mut self, rows: Range<usize>) {
        self.sizes = self.sizes[rows].to_vec();
    }

    /// Takes out about this share of the rows, chosen by `seed`, and leaves at least one on each side.
    /// `None` if there are not two.
    pub fn split_off(&mut self, share: f64, seed: u64) -> Option<Self> {
        let rows = Some(self.sizes.len()).filter(|&rows| rows >= 2)?;
        let taken = ((share * rows as f64).round() as usize).clamp(1, rows - 1);
        let random = Random::new(seed).named("split");
        let mut is_taken = vec![false; rows];
        (0..taken).for_each(|index| is_taken[permute(index, rows, random)] = true);
        let mut is_taken = is_taken.into_iter();
        let sizes = self.sizes.extract_if(.., |_| is_taken.next() == Some(true)).collect();
        Some(Self { sizes, tokens: self.tokens.clone(), ..Self::default() })
    }
}
