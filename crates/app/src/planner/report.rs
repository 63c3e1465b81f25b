//! The parts of `willfit plan`'s JSON that the app shows. The library documents each field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use willfit_train::{Offload, PlanReport, Recompute};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub fits: bool,
    pub device: String,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub budget_bytes: u64,
    pub host_budget_bytes: u64,
    pub shortfall_bytes: u64,
    pub host_shortfall_bytes: u64,
    pub parameters: u64,
    pub trainable_parameters: u64,
    pub parts: Vec<Part>,
    pub by_role: BTreeMap<String, u64>,
    pub levers: Levers,
    pub lever_effects: Vec<LeverEffect>,
    pub ranks: Option<Ranks>,
    pub batch: u32,
    pub longest_row: u32,
    pub estimated_step_seconds: f64,
    pub estimated_tokens_per_second: f64,
    pub suggestions: Vec<Suggestion>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub parameters: u64,
    pub trainable_parameters: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ranks {
    pub count: u32,
    pub rows: u32,
    pub shard_bytes: u64,
    pub traffic_bytes: u64,
    pub waiting_seconds: f64,
    pub link_bytes_per_second: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Levers {
    pub micro_batch_tokens: u32,
    pub block_tokens: u32,
    pub recompute: Recompute,
    pub offload: Vec<Offload>,
}

#[derive(Serialize, Deserialize)]
pub struct LeverEffect {
    pub flag: String,
    pub saves_bytes: i64,
    pub adds_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Suggestion {
    pub flags: String,
    pub lossy: bool,
    pub effect: String,
    pub device_bytes: u64,
    pub estimated_step_seconds: f64,
}

impl Report {
    pub fn is_policy(&self) -> bool {
        !self.parts.is_empty()
    }
}

impl From<&PlanReport> for Report {
    fn from(report: &PlanReport) -> Self {
        serde_json::from_value(serde_json::json!(report)).expect("the plan's JSON is stable")
    }
}
