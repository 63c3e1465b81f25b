//! The calls into the real planner. They take from milliseconds to seconds, so they run in the background.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_graph::Tuning;
use willfit_models::Model;
use willfit_ops::Limits;
use willfit_train::internal::{Hardware, Lengths, Problem, Solution, Tradeoff};
use willfit_train::snapshot::Snapshot;
use willfit_train::{PlanReport, Settings};
use willfit_worker::Backend;

use super::job::Job;
use super::ways::{Way, ways};
use crate::anatomy::Anatomy;
use crate::map::Layout;
use crate::question::Question;

/// The imagined card's computer. Being fixed, it lets a shared link give everyone the same plan.
pub const HOST_BYTES: u64 = 64 << 30;
const MOST_STEP_TOKENS: f64 = (1 << 26) as f64;
const MOST_PIECES: f64 = 20_000.0;

/// A question, with all that its answer depends on.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub question: Question,
    pub config: Value,
    /// This computer's device, for settings that name neither a card nor a budget.
    pub own: Option<Backend>,
    /// Without them, every row is as long as it may be.
    pub lengths: Option<Lengths>,
}

#[derive(Serialize, Deserialize)]
pub struct Drawing {
    pub report: PlanReport,
    pub layout: Layout,
    /// A textbook trainer's plan never runs, and so has none.
    pub anatomy: Option<Anatomy>,
    /// Device and host share their memory, so offloading gains nothing.
    pub unified: bool,
    /// The longest row that the model knows.
    pub context_tokens: Option<u32>,
    /// What would fit, if this does not.
    pub ways: Vec<Way>,
}

/// A plan's figures alone.
#[derive(Serialize, Deserialize)]
pub struct Price(pub Brief);

/// A plan with its map.
#[derive(Serialize, Deserialize)]
pub struct Draw(pub Brief);

/// The plans from the fastest to the smallest.
#[derive(Serialize, Deserialize)]
pub struct Trade(pub Brief);

/// The very plan that a run follows.
#[derive(Serialize, Deserialize)]
pub struct DrawRun(pub Snapshot);

impl Job for Price {
    const NAME: &str = "price";
    type Output = PlanReport;

    fn run(self) -> Result<PlanReport, String> {
        Ok(self.0.solve()?.1.report)
    }
}

impl Job for Trade {
    const NAME: &str = "trade";
    type Output = Vec<Tradeoff>;

    fn run(self) -> Result<Vec<Tradeoff>, String> {
        let (problem, question) = self.0.problem()?;
        problem.tradeoffs(&question.settings).map_err(|error| error.to_string())
    }
}

impl Job for Draw {
    const NAME: &str = "draw";
    type Output = Drawing;

    fn run(self) -> Result<Drawing, String> {
        let question = self.0.question.clone();
        let (problem, solution) = self.0.solve()?;
        let anatomy = (!question.is_textbook()).then(|| Anatomy::new(&solution.graph, &solution.choice.plan.program));
        Ok(Drawing { ways: ways(&problem, &question, &solution.report), anatomy, ..Drawing::new(&problem, &solution) })
    }
}

impl Job for DrawRun {
    const NAME: &str = "draw run";
    type Output = Drawing;

    fn run(self) -> Result<Drawing, String> {
        let drawn = self.0.problem().and_then(|problem| Ok(Drawing::new(&problem, &self.0.solve()?)));
        drawn.map_err(|error| error.to_string())
    }
}

impl Drawing {
    fn new(problem: &Problem, solution: &Solution) -> Self {
        let layout = Layout::new(&solution.choice.plan);
        let (unified, context_tokens) = (problem.hardware.unified, problem.model.max_positions);
        Self { report: solution.report.clone(), layout, anatomy: None, unified, context_tokens, ways: Vec::new() }
    }
}

impl Brief {
    fn solve(self) -> Result<(Problem, Solution), String> {
        let (problem, Question { settings, textbook }) = self.problem()?;
        let solution = problem.solve_as(&settings, textbook).map_err(|error| error.to_string())?;
        Ok((problem, solution))
    }

    fn problem(self) -> Result<(Problem, Question), String> {
        let Question { mut settings, textbook } = self.question;
        let model = Model::from_config(&self.config).map_err(|error| error.to_string())?;
        let mut hardware = Hardware::imagined(&settings).map_err(|error| error.to_string())?;
        if !hardware.unified && hardware.limits != Limits::WEBGPU {
            hardware.host_free_bytes = Some(HOST_BYTES);
        }
        if let Some(own) = self.own {
            hardware = own.hardware;
            settings.precision = settings.precision.or(own.precision);
        }
        let mut problem = Problem::of_sizes(model, &settings, hardware).map_err(|error| error.to_string())?;
        problem.lengths = self.lengths;
        ensure_drawable(&settings, &problem.model, problem.hardware.limits)?;
        Ok((problem, Question { settings, textbook }))
    }
}

/// Any link can ask for a plan of very many pieces, which would keep a core busy for minutes and could not be drawn.
fn ensure_drawable(settings: &Settings, model: &Model, limits: Limits) -> Result<(), String> {
    let graph = model.graph(&Tuning::Nothing).map_err(|error| error.to_string())?;
    let row_tokens = f64::from(settings.max_length.max(settings.micro_batch_tokens).unwrap_or(2048));
    let actions = f64::from(settings.horizon.unwrap_or(0)) * f64::from(settings.action_dim.unwrap_or(0) / 1024 + 1);
    let row_tokens = row_tokens + actions;
    let step_tokens = row_tokens * f64::from(settings.batch.unwrap_or(1));
    // Not a memory formula, only its order of magnitude: sixteen bytes a parameter, sixteen f32 activations a layer.
    let activations = row_tokens * f64::from(graph.layers()) * f64::from(graph.width());
    let bytes = 16.0 * graph.count_parameters(|_| true) as f64 + 64.0 * activations;
    let binding_bytes = settings.buffer_limit.map_or(u64::MAX, |limit| limit.0).min(limits.binding_bytes);
    if step_tokens > MOST_STEP_TOKENS || bytes / binding_bytes as f64 > MOST_PIECES {
        let next_step =
            "Lower the row length or the batch, raise any buffer limit, or use `willfit plan` in a terminal";
        return Err(format!("This plan is too large to draw. {next_step}."));
    }
    Ok(())
}
