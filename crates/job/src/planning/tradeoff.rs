//! What a job's exact levers can trade: a step's time against the device's memory.

use serde::{Deserialize, Serialize};

use super::estimate::Estimator;
use super::{LeverReport, Problem};
use crate::{Result, Settings};

/// A plan that no other beats in both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tradeoff {
    pub levers: LeverReport,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub step_seconds: f64,
}

impl Problem {
    /// From the fastest plan to the smallest, of those within the host's budget. Pinned levers stay as they are.
    pub fn tradeoffs(&self, settings: &Settings) -> Result<Vec<Tradeoff>> {
        let settings = &self.resolved(settings)?;
        let graph = self.graph(settings)?;
        let request = self.request(settings, &graph)?;
        let estimate = Estimator::new(self, settings, &request);
        let points = request.frontier().into_iter().map(|choice| Tradeoff {
            levers: LeverReport::new(choice.plan.levers, graph.layers()),
            device_bytes: choice.plan.device_bytes(),
            host_bytes: choice.host_bytes,
            step_seconds: estimate.cost(&choice).seconds(),
        });
        Ok(points.collect())
    }
}
