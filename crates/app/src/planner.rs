//! Asks the real planner, remembers its answers, and spreads the less urgent questions over frames.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use eframe::egui::Context;
use web_time::{Duration, Instant};
use willfit_graph::{Limits, Tuning};
use willfit_models::{Model, built_ins};
use willfit_train::internal::{Hardware, Problem, Textbook};
use willfit_train::{Offload, PlanReport, Settings, Size, Task};
use willfit_worker::Backend;

use crate::map::Layout;

const REMEMBERED: usize = 160;
const FRAME_SHARE: Duration = Duration::from_millis(8);
/// The imagined card's computer. Being fixed, it lets a shared link give everyone the same plan.
const HOST_BYTES: u64 = 64 << 30;
const MOST_STEP_TOKENS: f64 = (1 << 26) as f64;
const MOST_PIECES: f64 = 20_000.0;

pub struct Habit {
    pub word: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    pub switch: fn(&mut Textbook) -> &mut bool,
}

pub const HABITS: [Habit; 4] = [
    Habit {
        word: "logits",
        label: "Whole logits",
        help: "Score every position against the whole vocabulary at once, not a tile at a time.",
        switch: |textbook| &mut textbook.whole_logits,
    },
    Habit {
        word: "scores",
        label: "Whole attention scores",
        help: "Store every query's score for every key.",
        switch: |textbook| &mut textbook.whole_scores,
    },
    Habit {
        word: "keep",
        label: "No recomputation",
        help: "Keep every activation that the backward pass needs.",
        switch: |textbook| &mut textbook.no_recomputation,
    },
    Habit {
        word: "batch",
        label: "No accumulation",
        help: "Send the whole batch through the model at once.",
        switch: |textbook| &mut textbook.no_accumulation,
    },
];

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub settings: Settings,
    pub textbook: Textbook,
}

impl Question {
    pub fn is_textbook(&self) -> bool {
        self.textbook != Textbook::default()
    }

    pub fn with_flags(&self, flags: &str) -> Self {
        Self { settings: crate::fields::with_flags(&self.settings, flags), ..*self }
    }

    /// With the levers of `report` pinned and no budget. Auto-fit would spend whatever a change saves; this shows it.
    pub fn held_at(&self, report: &PlanReport) -> Self {
        let (mut settings, levers) = (self.settings.clone(), &report.levers);
        (settings.memory, settings.host_memory) = (Some(Size(1 << 60)), Some(Size(1 << 60)));
        settings.recompute = Some(levers.recompute);
        settings.pin_offload.clone_from(&levers.offload);
        settings.offload = if levers.offload.is_empty() { vec![Offload::None] } else { levers.offload.clone() };
        settings.micro_batch_tokens = (!self.textbook.no_accumulation).then_some(levers.micro_batch_tokens);
        settings.block_tokens = (!self.is_textbook()).then_some(levers.block_tokens);
        Self { settings, ..*self }
    }
}

pub struct Planned {
    pub question: Question,
    pub report: PlanReport,
    /// Device and host share their memory, so offloading gains nothing.
    pub unified: bool,
    plan: willfit_plan::Plan,
    layout: OnceCell<Rc<Layout>>,
}

impl Planned {
    pub fn layout(&self) -> &Rc<Layout> {
        self.layout.get_or_init(|| Rc::new(Layout::new(&self.plan)))
    }
}

pub type Answer = Result<Rc<Planned>, String>;

pub struct Planner {
    /// By built-in name, hub id or path.
    models: HashMap<String, Model>,
    /// The most recently used last.
    answers: VecDeque<(Question, Answer)>,
    spent: Duration,
    /// This computer's device, for settings that name neither a card nor a budget.
    own: Option<Backend>,
}

impl Planner {
    pub fn new() -> Self {
        let mut models = HashMap::new();
        for size in built_ins() {
            let model = Model::from_config(&size.config).expect("built-in configs are valid");
            models.extend([(size.name.to_owned(), model.clone()), (size.hub_id.to_owned(), model)]);
        }
        Self { models, answers: VecDeque::new(), spent: Duration::ZERO, own: None }
    }

    pub fn knows(&self, name: &str) -> bool {
        self.models.contains_key(name)
    }

    pub fn learn(&mut self, name: String, config: &serde_json::Value) -> Result<(), String> {
        let model = Model::from_config(config).map_err(|error| format!("{name}: {error}."))?;
        self.models.insert(name, model);
        self.answers.clear();
        Ok(())
    }

    pub fn meet(&mut self, own: Backend) {
        self.own = Some(own);
        self.answers.clear();
    }

    pub fn begin_frame(&mut self) {
        self.spent = Duration::ZERO;
    }

    pub fn now(&mut self, question: &Question) -> Answer {
        let known = self.answers.iter().rposition(|(asked, _)| asked == question);
        let entry = known.and_then(|index| self.answers.remove(index)).unwrap_or_else(|| {
            let start = Instant::now();
            let answer = self.solve(question);
            self.spent += start.elapsed();
            (question.clone(), answer)
        });
        let answer = entry.1.clone();
        self.answers.push_back(entry);
        if self.answers.len() > REMEMBERED {
            self.answers.pop_front();
        }
        answer
    }

    /// `None` when this frame has planned enough. Another follows.
    pub fn soon(&mut self, ctx: &Context, question: &Question) -> Option<Answer> {
        if self.spent < FRAME_SHARE || self.answers.iter().any(|(asked, _)| asked == question) {
            return Some(self.now(question));
        }
        ctx.request_repaint();
        None
    }

    fn solve(&self, question: &Question) -> Answer {
        let settings = &question.settings;
        let model = settings.model.as_ref().and_then(|name| self.models.get(name)).ok_or("Choose a model.")?;

        let mut hardware = Hardware::imagined(settings).map_err(|error| error.to_string())?;
        ensure_drawable(settings, model, hardware.limits)?;
        if !hardware.unified && hardware.limits != Limits::WEBGPU {
            hardware.host_free_bytes = Some(HOST_BYTES);
        }
        if let Some(own) = self.own.as_ref().filter(|_| settings.gpu.is_none() && settings.memory.is_none()) {
            (hardware.name, hardware.free_bytes) = (own.name.clone(), own.free_bytes);
            hardware.unified = matches!(own.backend.as_str(), "cpu" | "metal");
        }
        let unified = hardware.unified;
        let problem = Problem {
            task: Task::Plan,
            model: model.clone(),
            stored: HashMap::new(),
            lengths: None,
            eval_lengths: None,
            sample_tokens: 0,
            hardware,
        };
        let solution = problem.solve_as(settings, question.textbook).map_err(|error| error.to_string())?;
        let (report, plan) = (solution.report, solution.choice.plan);
        Ok(Rc::new(Planned { question: question.clone(), report, unified, plan, layout: OnceCell::new() }))
    }
}

/// Planning happens between frames, so a plan of very many pieces, which any link can ask for, would hang the window.
fn ensure_drawable(settings: &Settings, model: &Model, limits: Limits) -> Result<(), String> {
    let graph = model.graph(&Tuning::Nothing).map_err(|error| error.to_string())?;
    let row_tokens = f64::from(settings.max_length.max(settings.micro_batch_tokens).unwrap_or(2048));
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
