//! A run's figures, curves and samples, as they come.

use eframe::egui::{Label, Ui};
use egui_plot::{Line, Points};
use willfit_train::{Size, StepMetrics};
use willfit_worker::State;

use super::record::Record;
use crate::curves::{by_step, held_out, points};
use crate::roles::Group;
use crate::theme::palette;
use crate::widgets::{card, header, key, marked_answer, note, pair, progress, tiles, well};
use crate::words::{count, duration};

const PLOT_HEIGHT: f32 = 170.0;

pub fn meter(ui: &mut Ui, record: &Record) {
    let (text, share) = match (&record.loading, record.state) {
        (Some((text, share)), State::Loading) => (text.clone(), *share),
        (None, State::Loading) => ("Reading the data, and planning".to_owned(), 0.0),
        _ => {
            let (done, planned) = (record.steps_done(), record.steps_planned());
            let device = record.plan.as_ref().map_or("", |plan| &plan.info.device);
            let share = (f64::from(done) + record.share) / f64::from(planned.max(1));
            let kept = record.checkpoint.filter(|_| cfg!(target_arch = "wasm32"));
            let kept = kept.map(|step| format!(". Step {} is kept in this browser.", count(step))).unwrap_or_default();
            (format!("Step {} of {}, on {device}{kept}", count(done), count(planned)), share)
        }
    };
    progress(ui, "Progress", share);
    note(ui, text);
}

pub fn figures(ui: &mut Ui, record: &Record) {
    let (last, pace) = (record.steps.last(), record.pace());
    let measured = last.map(|_| record.measured_bytes.map_or("not reported".to_owned(), |it| Size(it).to_string()));
    let figures = [
        ("Loss", last.map(|step| format!("{:.3}", step.loss))),
        ("Gradient norm", last.map(|step| format!("{:.3}", step.grad_norm))),
        ("Tokens a second", pace.map(|pace| count(pace.0 as u64))),
        ("Time left", pace.filter(|_| record.is_going()).map(|pace| duration(pace.1))),
        ("Memory planned", record.plan.as_ref().map(|plan| Size(plan.info.planned_bytes).to_string())),
        ("Memory measured", measured),
    ];
    tiles(ui, &figures);
}

/// The loss beside the samples or, if there are none, beside the gradient norm.
pub fn learning(ui: &mut Ui, record: &Record, shows_norm: &mut bool) {
    pair(ui, |ui, side| {
        card(ui, |ui| match (side, record.samples.is_empty()) {
            (_, true) => curve(ui, record, &mut (side == 1), false),
            (0, false) => curve(ui, record, shows_norm, true),
            (_, false) => samples(ui, record),
        });
    });
}

/// `norm` says which of the two curves is shown; with `choose`, the user may change it.
fn curve(ui: &mut Ui, record: &Record, norm: &mut bool, choose: bool) {
    let name = if *norm { "Gradient norm" } else { "Loss" };
    let validated = if *norm { Vec::new() } else { held_out(&record.steps) };
    let value = if *norm { |step: &StepMetrics| step.grad_norm } else { |step: &StepMetrics| step.loss };
    header(ui, name, |ui| {
        if choose && ui.button(if *norm { "Show the loss" } else { "Show the gradient norm" }).clicked() {
            *norm = !*norm;
        }
        if !validated.is_empty() {
            key(ui, Group::Saved.colour(), "Held out");
        }
    });
    let points = points(&record.steps, value);
    let latest = Points::new(name, Vec::from_iter(points.last().copied())).radius(3.5).color(palette(ui).accent);
    let line = Line::new(name, points);
    let (line, steps) = (line.color(palette(ui).accent).width(2.0), record.steps_planned());
    let shown = by_step(ui, name, PLOT_HEIGHT, steps).show(ui, |plot| {
        plot.line(line);
        plot.points(latest);
        plot.points(Points::new("Held-out loss", validated).radius(4.0).color(Group::Saved.colour()));
    });
    shown.response.accessible_name(format!("{name} by step"));
}

/// The first answers beside the latest.
fn samples(ui: &mut Ui, record: &Record) {
    let (Some((first_step, first)), Some((step, latest))) = (record.samples.first(), record.samples.last()) else {
        return;
    };
    let marked = latest.iter().all(|sample| sample.expected.is_some());
    header(ui, "Samples", |ui| {
        if marked {
            ui.weak(format!(
                "{} of {} right",
                latest.iter().filter(|it| it.is_right() == Some(true)).count(),
                latest.len()
            ));
        }
    });
    ui.set_min_height(PLOT_HEIGHT);
    ui.spacing_mut().interact_size.y = 16.0;
    for (before, now) in first.iter().zip(latest) {
        well(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 1.0;
            if !marked {
                ui.label(&now.prompt);
            }
            for (step, sample) in [(first_step, before), (step, now)].into_iter().take(record.samples.len()) {
                let answer = marked_answer(ui, sample);
                ui.horizontal_top(|ui| {
                    let start = ui.cursor().left();
                    ui.weak(if marked { format!("{}, step {step}", sample.prompt) } else { format!("Step {step}") });
                    ui.add_space((start + if marked { 92.0 } else { 68.0 } - ui.cursor().left()).max(0.0));
                    ui.add(if marked { Label::new(answer).truncate() } else { Label::new(answer).wrap() });
                });
            }
        });
    }
}
