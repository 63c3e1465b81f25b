//! What planning does differently for a robot policy.

use willfit_graph::{Graph, Param};
use willfit_models::{ACTIONS, PATCHES, Policy, PolicyShape};
use willfit_plan::Workload;

use super::{PartReport, Problem};
use crate::Settings;

impl Problem {
    /// The model's policy, with room for the longest text and with the parts that the settings train.
    pub fn policy(&self, settings: &Settings) -> Option<Policy> {
        let mut policy = self.model.policy.clone()?;
        let longest = self.lengths.iter().chain(&self.eval_lengths).flat_map(|lengths| &lengths.rows).max();
        policy.text_tokens = longest.copied().or(settings.max_length).unwrap_or(policy.text_tokens);
        (policy.train_vision, policy.expert_only) = (settings.train_vision, settings.expert_only);
        Some(policy)
    }

    /// Images make the rows nearly alike, so all are taken to be the longest.
    pub(super) fn policy_workload(&self, shape: &PolicyShape, batch: u32) -> Workload {
        let row = shape.text_lane().row_tokens;
        let trained = match &self.lengths {
            Some(lengths) => lengths.trained_tokens as f64 / lengths.rows.len() as f64,
            None => shape.text_tokens.into(),
        };
        let uniform = Workload::uniform(row, batch);
        Workload { mean_keys: row.into(), trained_share: trained / f64::from(row), ..uniform }
    }
}

/// What the host holds of one row, once it is in a micro-batch.
pub(super) fn row_host_bytes(shape: &PolicyShape) -> u64 {
    let pixels = 3 * u64::from(shape.images) * u64::from(shape.image_size).pow(2);
    let per_action = shape.time_cols + shape.state_dim + 4 * shape.action_dim;
    4 * pixels + 4 * u64::from(shape.action_tokens()) * u64::from(per_action)
}

/// Empty for a language model.
pub(super) fn parts(graph: &Graph) -> Vec<PartReport> {
    let part_of = |param: &Param| match param.lane {
        PATCHES => "vision tower",
        ACTIONS if param.name.contains("gemma_expert") => "action expert",
        ACTIONS => "action projections",
        _ => "backbone",
    };
    let parts = ["vision tower", "backbone", "action expert", "action projections"].map(|name| PartReport {
        name,
        parameters: graph.count_parameters(|param| part_of(param) == name && param.is_base()),
        trainable_parameters: graph.count_parameters(|param| part_of(param) == name && param.trained),
    });
    parts.into_iter().filter(|part| graph.lanes.len() > 1 && part.parameters > 0).collect()
}
