//! What stands in a plan's way, and the buttons that remove it.

use eframe::egui::{RichText, Ui};
use willfit_train::{Settings, Size};

use crate::fields;
use crate::form::{Field, Form, names};
use crate::planner::{Planned, Planner};
use crate::question::Question;
use crate::widgets::{alert, note, section};
use crate::words::duration;

/// In the verdict's place, since the plan is not for what the form shows.
pub fn mistyped(ui: &mut Ui, form: &mut Form, fault: &str) {
    ui.label(RichText::new("No verdict").size(26.0));
    alert(ui, fault);
    if ui.button("Undo the typing").clicked() {
        form.discard_drafts();
    }
}

/// Why the planner refuses these settings.
pub fn refused(ui: &mut Ui, planner: &mut Planner, settings: &mut Settings, cause: &str, is_policy: bool) {
    let (text, controls) = names::reword(cause, is_policy);
    if controls.is_empty() {
        return failed(ui, planner, cause);
    }
    alert(ui, &text);
    resets(ui, settings, controls.into_iter().filter(|field| field.key != "model"));
}

/// For a failure that no setting is to blame for.
pub fn failed(ui: &mut Ui, planner: &mut Planner, cause: &str) {
    alert(ui, cause);
    if ui.button("Try again").clicked() {
        planner.retry();
    }
}

/// A button for each of these controls that is set.
pub fn resets(ui: &mut Ui, settings: &mut Settings, controls: impl Iterator<Item = &'static Field>) {
    let given = settings.given();
    let mut set = controls.filter(|field| given.contains_key(field.key)).peekable();
    if set.peek().is_none() {
        return;
    }
    ui.horizontal_wrapped(|ui| {
        for field in set {
            if ui.button(format!("Reset {}", field.label)).on_hover_text(field.help).clicked() {
                fields::reset(settings, field.key);
            }
        }
    });
}

/// For a plan that is over its budget, or whose budget is over its card. Returns the change that the user takes.
pub fn ways_out(ui: &mut Ui, planned: &Planned) -> Option<Question> {
    if planned.exceeded_card().is_some() {
        let mut within = planned.question.clone();
        within.settings.memory = None;
        return ui.button("Use the card's own budget").clicked().then_some(within);
    }
    if planned.report.fits {
        return None;
    }
    section(ui, "What would fit");
    if planned.ways.is_empty() {
        ui.label(
            "Neither quantising, nor a smaller adapter, nor fewer or shorter rows is enough. Give it more memory, or \
             choose a smaller model.",
        );
    }
    let mut taken = None;
    for way in &planned.ways {
        ui.horizontal_wrapped(|ui| {
            if ui.button(change(planned, &way.question)).clicked() {
                taken = Some(way.question.clone());
            }
            let effect = way.loss.as_ref().map_or("Exact: the same result".to_owned(), |loss| format!("Lossy: {loss}"));
            let (device, host, step) = (Size(way.device_bytes), Size(way.host_bytes), duration(way.step_seconds));
            note(ui, format!("{effect}. {device} on the device and {host} of RAM, at roughly {step} a step."));
        });
    }
    taken
}

fn change(planned: &Planned, to: &Question) -> String {
    let from = Question::new(planned.question.settings.clone());
    let switches = planned.question.is_textbook().then(|| "Turn the textbook switches off".to_owned());
    Vec::from_iter(switches.into_iter().chain(names::differences(to, &from, planned.is_policy()))).join("; ")
}
