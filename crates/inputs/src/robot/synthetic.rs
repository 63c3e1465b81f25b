//! Rows that no robot recorded. They have no statistics, so their own units stand for the robot's.

use willfit_job::{Result, Settings};
use willfit_models::{Model, Policy, PolicyKind, PolicyRow};
use willfit_ops::Random;
use willfit_weights::source::Joints;
use xxhash_rust::xxh3::xxh3_64;

use super::row::{add_noise, row_bytes};
use crate::row_set::{RANDOM_STEPS, RowSet};

pub struct Synthetic {
    rows: Rows,
    action_dim: usize,
}

enum Rows {
    Given(Vec<PolicyRow>),
    /// Made when they are asked for, each as long as it may be.
    Random {
        count: usize,
        policy: Policy,
        vocabulary: u32,
        tokens: u32,
        seed: Random,
    },
}

impl Synthetic {
    pub fn given(rows: Vec<PolicyRow>, policy: &Policy) -> Self {
        Self { action_dim: policy.action_dim as usize, rows: Rows::Given(rows) }
    }

    pub fn random(model: &Model, settings: &Settings, tokens: u32) -> Option<Self> {
        let (policy, vocabulary) = (model.policy.clone()?, model.vocabulary);
        let count = settings.batch() as usize * settings.steps.unwrap_or(u32::MAX).min(RANDOM_STEPS) as usize;
        let seed = Random::new(settings.seed.unwrap_or_default()).named("rows");
        let action_dim = policy.action_dim as usize;
        Some(Self { action_dim, rows: Rows::Random { count, policy, vocabulary, tokens, seed } })
    }

    pub fn rows(&self, _: RowSet, indices: &[usize], draw: Random, _augment: bool) -> Result<Vec<PolicyRow>> {
        Ok(indices.iter().map(|&index| self.row(index, draw)).collect())
    }

    fn row(&self, index: usize, draw: Random) -> PolicyRow {
        let (policy, vocabulary, tokens, seed) = match &self.rows {
            Rows::Given(rows) => return rows[index].clone(),
            Rows::Random { policy, vocabulary, tokens, seed, .. } => {
                (policy, *vocabulary, *tokens, seed.fork(index as u64))
            }
        };
        let values = |seed: Random, count: u32| (0..count).map(|at| seed.signed(at.into())).collect();
        let (ids, pixels) = (seed.named("ids"), 3 * policy.tower.image_size.pow(2));
        let mut row = PolicyRow {
            images: (0..policy.cameras).map(|camera| values(seed.fork(camera.into()), pixels)).collect(),
            ids: (0..tokens).map(|at| ids.below(at.into(), vocabulary.into()) as u32).collect(),
            prompt_tokens: (tokens - random_postfix(policy, tokens)) as usize,
            state: values(seed.named("state"), policy.state_dim),
            actions: values(seed.named("actions"), policy.horizon * policy.action_dim),
            ..PolicyRow::default()
        };
        add_noise(&mut row, draw.fork(index as u64));
        row
    }

    pub fn prefetch(&self, _: RowSet, _: &[usize]) {}

    pub fn row_count(&self, set: RowSet) -> usize {
        match &self.rows {
            Rows::Given(rows) => rows.len(),
            Rows::Random { count, .. } => *count * usize::from(set == RowSet::Data),
        }
    }

    pub fn tokens(&self, set: RowSet) -> (Vec<u32>, u64) {
        let count = self.row_count(set);
        match &self.rows {
            Rows::Given(rows) => {
                (rows.iter().map(|row| row.ids.len() as u32).collect(), rows.iter().map(postfix).map(u64::from).sum())
            }
            Rows::Random { policy, tokens, .. } => {
                (vec![*tokens; count], count as u64 * u64::from(random_postfix(policy, *tokens)))
            }
        }
    }

    pub fn fingerprint(&self, set: RowSet) -> u64 {
        match &self.rows {
            Rows::Given(rows) => xxh3_64(format!("{rows:?}").as_bytes()),
            Rows::Random { tokens, seed, .. } => seed.fork((*tokens).into()).bits(self.row_count(set) as u64),
        }
    }

    pub fn source_hashes(&self) -> Option<(u64, Vec<u64>)> {
        None
    }

    pub fn joints(&self) -> Option<Joints> {
        None
    }

    pub fn in_robot_units(&self, _: &PolicyRow, actions: &[f32]) -> Vec<Vec<f32>> {
        actions.chunks(self.action_dim).map(<[f32]>::to_vec).collect()
    }

    pub fn mean_action(&self) -> Vec<f32> {
        let rows = (0..self.row_count(RowSet::Data)).map(|index| self.row(index, Random::new(0)));
        let actions: Vec<_> = rows.flat_map(|row| row.actions).collect();
        let steps = (actions.len() / self.action_dim).max(1) as f32;
        (0..self.action_dim)
            .map(|joint| actions.iter().skip(joint).step_by(self.action_dim).sum::<f32>() / steps)
            .collect()
    }

    pub fn decode_actions(&self, _: &[u32]) -> Option<Vec<f32>> {
        None
    }

    pub fn prompt(&self, _: RowSet, _: usize) -> Option<&str> {
        None
    }

    pub fn statistics_json(&self) -> Option<String> {
        None
    }

    pub fn host_bytes(&self, batch: u64) -> u64 {
        match &self.rows {
            Rows::Given(_) => 0,
            Rows::Random { policy, tokens, .. } => batch * row_bytes(policy, *tokens),
        }
    }
}

fn postfix(row: &PolicyRow) -> u32 {
    row.ids.len().saturating_sub(row.prompt_tokens) as u32
}

fn random_postfix(policy: &Policy, tokens: u32) -> u32 {
    if policy.kind == PolicyKind::Fast { tokens / 2 } else { 0 }
}
