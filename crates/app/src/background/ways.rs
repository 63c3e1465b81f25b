//! The questions near one that does not fit, whose plans do. Each has been planned.

use serde::{Deserialize, Serialize};
use willfit_train::internal::Problem;
use willfit_train::{PlanReport, Suggestion};

use crate::question::Question;

/// With the figures of its plan.
#[derive(Serialize, Deserialize)]
pub struct Way {
    pub question: Question,
    /// What it gives up in the result, if anything.
    pub loss: Option<String>,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub step_seconds: f64,
}

/// The library suggests nothing for a textbook trainer, and never a freed lever together with a lossy change. So
/// where it has no suggestion, the switches are turned off and then the levers freed, and it is asked again.
pub fn ways(problem: &Problem, question: &Question, report: &PlanReport) -> Vec<Way> {
    if report.fits {
        return Vec::new();
    }
    if !report.suggestions.is_empty() {
        return report.suggestions.iter().map(|suggestion| suggested(question, suggestion)).collect();
    }
    let freer = if question.is_textbook() { Question::new(question.settings.clone()) } else { question.freed() };
    let solution = (freer != *question).then(|| problem.solve(&freer.settings).ok()).flatten();
    match solution.map(|solution| solution.report) {
        Some(PlanReport { fits: true, device_bytes, host_bytes, estimated_step_seconds: step_seconds, .. }) => {
            vec![Way { question: freer, loss: None, device_bytes, host_bytes, step_seconds }]
        }
        Some(report) => ways(problem, &freer, &report),
        None => Vec::new(),
    }
}

fn suggested(question: &Question, suggestion: &Suggestion) -> Way {
    Way {
        question: question.with_flags(&suggestion.flags),
        loss: suggestion.lossy.then(|| suggestion.effect.clone()),
        device_bytes: suggestion.device_bytes,
        host_bytes: suggestion.host_bytes,
        step_seconds: suggestion.estimated_step_seconds,
    }
}
