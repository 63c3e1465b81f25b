//! The end of a lesson: a tiny model really trains each way, and the losses are held against each other.

use eframe::egui::{Label, RichText, Ui};
use willfit_train::Size;
use willfit_worker::{Recipe, TinyTask};

use crate::curves::{self, Curve, colour};
use crate::fields::with_flags;
use crate::lessons::Lesson;
use crate::plan::bar::bar_of;
use crate::theme::palette;
use crate::trials::{ROUNDING, Trial, TrialId, final_loss, largest_gap, step_seconds};
use crate::widgets::{alert, header, key, note, pair, primary, waiting};
use crate::words::step_time;
use crate::workspace::Workspace;

const STEPS: u32 = 60;
/// Gentler than the playground's, under which rounding soon grows until it shows.
const RATE: f64 = 0.003;
/// Enough for recomputing twice to differ from recomputing once.
const LAYERS: u32 = 4;

/// `trials` is empty until the proof is run.
pub fn show(ui: &mut Ui, workspace: &mut Workspace, lesson: &Lesson, ids: &mut Vec<TrialId>) {
    if lesson.proof.is_empty() {
        return note(ui, "This lesson has no proof to run here, since each card needs a process of its own.");
    }
    let Workspace { trials, worker, .. } = workspace;
    let is_going = ids.iter().any(|&id| !trials.get(id).has_ended);
    header(ui, "The proof", |ui| {
        if !is_going && primary(ui, if ids.is_empty() { "Run it each way" } else { "Run it again" }).clicked() {
            ids.drain(..).for_each(|id| trials.remove(worker, id));
            ids.extend(lesson.proof.iter().map(|(_, flags)| trials.start(worker, recipe(flags))));
        }
    });
    note(
        ui,
        "The playground's tiny model trains on this computer's processor, from the same start and on the same rows.",
    );
    let runs = Vec::from_iter(ids.iter().map(|&id| trials.get(id)));
    let Some(first) = runs.first() else { return };
    let full_bytes = runs.iter().filter_map(|run| Some(run.plan.as_ref()?.device_bytes)).max().unwrap_or(0);
    pair(ui, |ui, side| {
        let labelled = lesson.proof.iter().map(|case| case.0).zip(&runs).enumerate();
        if side == 0 {
            let curves = labelled.map(|(index, (label, run))| Curve {
                name: label.into(),
                colour: colour(index),
                steps: &run.steps,
            });
            return curves::losses(ui, 220.0, STEPS, &Vec::from_iter(curves));
        }
        for (index, (label, run)) in labelled {
            key(ui, colour(index), label);
            outcome(ui, run, (index > 0).then_some(first), full_bytes);
        }
    });
}

fn recipe(flags: &str) -> Recipe {
    let mut recipe = Recipe { layers: LAYERS, ..Recipe::new(TinyTask::Numbers) };
    recipe.settings = with_flags(&recipe.settings, &format!("--steps {STEPS} --lr {RATE} {flags}"));
    recipe
}

fn outcome(ui: &mut Ui, run: &Trial, against: Option<&Trial>, full_bytes: u64) {
    if let Some(cause) = &run.error {
        return alert(ui, cause);
    }
    let (Some(plan), Some(loss), Some(seconds), true) =
        (&run.plan, final_loss(&run.steps), step_seconds(&run.steps), run.has_ended)
    else {
        let is_on_base = run.plan.is_none() && !run.base_steps.is_empty();
        return waiting(ui, if is_on_base { "Its base model is learning" } else { "Training" });
    };
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.y = 0.0;
        bar_of(ui, &plan.by_role, None, full_bytes);
        let figures =
            format!("{}, {} a step, and a final loss of {loss:.4}.", Size(plan.device_bytes), step_time(seconds));
        ui.horizontal_wrapped(|ui| {
            note(ui, figures);
            let Some(first) = against else { return };
            let (text, ink) = match largest_gap(&first.steps, &run.steps) {
                0.0 => ("The same losses, to the last digit.".to_owned(), palette(ui).good),
                gap @ ..ROUNDING => {
                    (format!("The same losses but for rounding: {gap:.0e} apart at most."), palette(ui).good)
                }
                gap => (format!("Other losses: up to {gap:.4} apart."), palette(ui).bad),
            };
            ui.add(Label::new(RichText::new(text).small().color(ink)));
        });
    });
}
