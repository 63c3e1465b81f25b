//! The plan of the run that the knobs would start. The worker makes it from the very rows that the run would have.

use eframe::egui::{Context, RichText, Ui};
use willfit_train::snapshot::Snapshot;
use willfit_train::{PlanReport, Recompute, Size};
use willfit_worker::{Command, Recipe, Worker};

use crate::background::{DrawRun, Drawing, Pending};
use crate::form::names;
use crate::plan::bar::{bar, roles};
use crate::theme::palette;
use crate::widgets::{alert, chip, note, waiting};
use crate::words::{count, recomputed};

#[derive(Default)]
pub struct Preview {
    /// One at a time, so that a slider does not pile them up.
    asked: Option<Recipe>,
    drawing: Option<Pending<Drawing>>,
    /// It stays in sight until the next is ready.
    answer: Option<(Recipe, Result<Drawing, String>)>,
}

impl Preview {
    pub fn ask(&mut self, worker: &Worker, recipe: &Recipe) {
        if let Some(drawn) = self.drawing.as_mut().and_then(Pending::take) {
            (self.answer, self.drawing) = (self.asked.take().map(|asked| (asked, drawn)), None);
        }
        if self.asked.is_none() && self.answer_to(recipe).is_none() && recipe.check().is_ok() {
            worker.send(Command::PlanRecipe { recipe: Box::new(recipe.clone()) });
            self.asked = Some(recipe.clone());
        }
    }

    pub fn hear(&mut self, ctx: &Context, plan: Result<Box<Snapshot>, String>) {
        match plan {
            Ok(snapshot) => self.drawing = Some(Pending::start(ctx, DrawRun(*snapshot))),
            Err(cause) => self.answer = self.asked.take().map(|asked| (asked, Err(cause))),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.asked.is_some()
    }

    fn answer_to(&self, recipe: &Recipe) -> Option<&Result<Drawing, String>> {
        self.answer.as_ref().filter(|answer| answer.0 == *recipe).map(|answer| &answer.1)
    }

    pub fn latest(&self) -> Option<&Drawing> {
        self.answer.as_ref()?.1.as_ref().ok()
    }

    /// A run need not wait for its preview.
    pub fn allows(&self, recipe: &Recipe) -> bool {
        let is_refused = self.answer_to(recipe).is_some_and(|answer| matches!(answer, Ok(it) if !it.report.fits));
        recipe.check().is_ok() && !is_refused
    }

    pub fn show(&self, ui: &mut Ui, recipe: &Recipe) {
        ui.set_min_height(128.0);
        match (recipe.check(), &self.answer) {
            (Err(error), _) => alert(ui, &error.to_string()),
            (_, None) => waiting(ui, "Planning"),
            (_, Some((_, Err(cause)))) => alert(ui, &names::reword(cause, false).0),
            (_, Some((_, Ok(drawing)))) => verdict(ui, &drawing.report),
        }
    }
}

fn verdict(ui: &mut Ui, report: &PlanReport) {
    let (used, budget, palette) = (Size(report.device_bytes), Size(report.budget_bytes), palette(ui));
    let (all, trained) = (count(report.parameters), count(report.trainable_parameters));
    ui.horizontal_wrapped(|ui| {
        ui.label(match report.fits {
            true => RichText::new(format!("It fits: {used} of {budget}.")).color(palette.good),
            false => RichText::new(format!("It does not fit: the smallest plan takes {used} of {budget}."))
                .color(palette.bad),
        });
        ui.weak(format!("{all} parameters, {trained} trained."));
    });
    // A budget far above the plan would squash it flat.
    let full_bytes = report.budget_bytes.clamp(report.device_bytes, 2 * report.device_bytes);
    bar(ui, report, full_bytes);
    if full_bytes < report.budget_bytes {
        note(ui, format!("The bar ends at {}, short of the budget.", Size(full_bytes)));
    }
    roles(ui, &report.by_role);
    ui.spacing_mut().interact_size.y = 20.0;
    ui.horizontal_wrapped(|ui| {
        ui.label(RichText::new("Levers").small().weak());
        levers(report).into_iter().for_each(|(label, is_pulled)| chip(ui, &label, is_pulled));
    });
}

/// Each exact lever in words, and whether it is in use.
pub fn levers(report: &PlanReport) -> Vec<(String, bool)> {
    let levers = &report.levers;
    let lever =
        |is_pulled: bool, idle: &str, pulled: String| (if is_pulled { pulled } else { idle.to_owned() }, is_pulled);
    let rows = levers.micro_batch_tokens / report.longest_row;
    let is_split = report.lever_effects.iter().any(|effect| effect.flag.starts_with("--micro-batch-tokens"));
    let offloaded = Vec::from_iter(levers.offload.iter().map(ToString::to_string)).join(", ");
    vec![
        lever(is_split, "Accumulation", format!("{rows} of {} rows at once", report.batch)),
        lever(
            levers.recompute != Recompute::None,
            "Recomputation",
            format!("Recomputes {}", recomputed(levers.recompute)),
        ),
        lever(!offloaded.is_empty(), "Offloading", format!("Offloads {offloaded}")),
    ]
}
