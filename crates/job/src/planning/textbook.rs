//! What an ordinary trainer would allocate, through the same graph and planner. These plans never run.

use willfit_graph::{Levers, Offload, Recompute};
use willfit_ops::Limits;
use willfit_plan::Request;

use super::{PlanReport, Problem, Solution, too_large};
use crate::{Result, Settings};

/// CUDA has no limit on one tensor's size.
const UNLIMITED: Limits = Limits { binding_bytes: 1 << 60, buffer_bytes: 1 << 60 };

/// Each switch gives up one of willfit's savings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Textbook {
    pub whole_logits: bool,
    pub whole_scores: bool,
    pub no_recomputation: bool,
    pub no_accumulation: bool,
}

impl Problem {
    /// The plan of [`Self::solve`] with these habits forced on it. With any of them, a whole micro-batch goes through
    /// each layer at once, and only a pinned offload stays.
    pub fn solve_as(&self, settings: &Settings, textbook: Textbook) -> Result<Solution> {
        if textbook == Textbook::default() {
            return self.solve(settings);
        }
        let settings = &self.resolved(settings)?;
        let mut graph = self.graph(settings)?;
        let mut request = self.request(settings, &graph)?;
        request.pins.may_offload = Offload::NONE;
        let (own, workload) = (request.fit().map_err(too_large)?.plan.levers, request.workload);
        let whole_step = workload.largest_step_tokens.min(1 << 30) as u32;
        let tokens =
            if textbook.no_accumulation { whole_step.max(own.micro_batch_tokens) } else { own.micro_batch_tokens };
        let levers = Levers {
            micro_batch_tokens: tokens,
            block_tokens: tokens,
            tile_tokens: if textbook.whole_logits { tokens } else { own.tile_tokens },
            recompute: if textbook.no_recomputation { Recompute::Layers(0) } else { own.recompute },
            ..own
        };
        if textbook.whole_scores {
            graph = graph.with_whole_scores(workload.longest_row);
        }
        let request = Request { limits: UNLIMITED, ..self.request(settings, &graph)? };
        let choice = request.with(levers).map_err(too_large)?;
        let report = PlanReport::new(self, settings, &request, &choice);
        Ok(Solution { graph, choice, report })
    }
}
