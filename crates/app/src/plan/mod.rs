//! The Plan view: will it fit, and where does every byte go?

pub mod bar;
mod curve;
mod levers;
pub mod mend;
mod pin;
mod tradeoff;
pub mod verdict;

use std::rc::Rc;

use eframe::egui::{CollapsingHeader, Label, RichText, Ui};
pub use pin::Pin;

use crate::form::{BUDGET, CARDS, PARTS, SHAPE, names};
use crate::layer::{LayerView, Walk};
use crate::map::{MapView, Scene};
use crate::planner::{Answer, Planned};
use crate::question::HABITS;
use crate::theme::palette;
use crate::widgets::{alert, anchored, card, is_narrow, note, page, pair, primary, section, sidebar, waiting};
use crate::workspace::Workspace;

/// What the rest takes of the window's height, with a glimpse of the cards below so that they are found.
const AROUND_MAP: f32 = 345.0;

/// A plan that comes sooner replaces the last one without a flicker.
const PATIENCE_SECONDS: f64 = 0.3;

#[derive(Default)]
pub struct PlanView {
    /// It stays in sight until the next is ready.
    latest: Option<Answer>,
    /// Since when the next has been awaited.
    asked_at: Option<f64>,
    map: MapView,
    layer: LayerView,
    pub pin: Option<Pin>,
    /// The pin's plan, once it is made.
    pinned: Option<Rc<Planned>>,
    pinned_map: MapView,
}

impl PlanView {
    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let narrow = is_narrow(ui);
        if !narrow {
            sidebar(ui, "plan", |ui| controls(ui, workspace));
        }
        page(ui, "plan", |ui| {
            let planned = self.planned(ui, workspace);
            self.pinned = self.pin.as_ref().and_then(|pin| workspace.planner.plan(&pin.question)?.ok());
            let (is_late, fault) = (self.is_late(ui), workspace.form.fault().cloned());
            if let Some(fault) = &fault {
                card(ui, |ui| mend::mistyped(ui, &mut workspace.form, fault));
            } else if let Some(planned) = &planned {
                self.verdicts(ui, workspace, planned, is_late);
            }
            if narrow {
                let settings = CollapsingHeader::new("Model, card and settings");
                anchored(ui, "plan controls", |ui| {
                    card(ui, |ui| drop(settings.show_unindented(ui, |ui| controls(ui, workspace))))
                });
            }
            let Some(planned) = planned else { return };
            if is_late || fault.is_some() {
                ui.disable();
            }
            self.maps(ui, &planned);
            card(ui, |ui| match &planned.anatomy {
                Some(anatomy) => self.layer.show(ui, Walk { layout: &planned.layout, anatomy }, &mut self.map),
                None => {
                    note(ui, "A textbook trainer's plan never runs. Turn its switches off to step through a layer.")
                }
            });
            if let Some(question) = card(ui, |ui| tradeoff::show(ui, &mut workspace.planner, &planned)) {
                workspace.place.question = question;
            }
            pair(ui, |ui, side| {
                card(ui, |ui| {
                    // Rows arrive over several frames, and the page must not jump meanwhile.
                    ui.set_min_height(400.0);
                    if side == 1 {
                        curve::show(ui, &mut workspace.planner, &planned);
                    } else if let Some(question) = levers::show(ui, &mut workspace.planner, &planned) {
                        workspace.place.question = question;
                    }
                });
            });
        });
    }

    /// The latest plan, or else a card that says what is in its way.
    fn planned(&mut self, ui: &mut Ui, workspace: &mut Workspace) -> Option<Rc<Planned>> {
        if let Some(model) = workspace.unread_model() {
            (self.latest, self.asked_at) = (None, None);
            card(ui, |ui| unknown_model(ui, workspace, model));
            return None;
        }
        match workspace.planner.plan(&workspace.place.question) {
            Some(answer) => (self.latest, self.asked_at) = (Some(answer), None),
            None => _ = self.asked_at.get_or_insert(ui.input(|input| input.time)),
        }
        match self.latest.clone() {
            Some(Ok(planned)) => return Some(planned),
            Some(Err(cause)) if !self.is_late(ui) => {
                let is_policy = workspace.has_policy();
                let Workspace { planner, place, .. } = workspace;
                card(ui, |ui| mend::refused(ui, planner, &mut place.question.settings, &cause, is_policy));
            }
            _ => card(ui, |ui| waiting(ui, "Planning")),
        }
        None
    }

    fn is_late(&self, ui: &Ui) -> bool {
        let Some(asked_at) = self.asked_at else { return false };
        ui.ctx().request_repaint_after_secs(PATIENCE_SECONDS as f32);
        ui.input(|input| input.time) > asked_at + PATIENCE_SECONDS
    }

    fn verdicts(&mut self, ui: &mut Ui, workspace: &mut Workspace, planned: &Rc<Planned>, is_late: bool) {
        let extent = |planned: &Rc<Planned>| planned.report.device_bytes.max(planned.report.budget_bytes);
        let pinned = self.pinned.clone();
        let full_bytes = pinned.iter().map(extent).fold(extent(planned), u64::max);
        let mut show = |ui: &mut Ui, side| {
            card(ui, |ui| {
                if let Some(pinned) = &pinned {
                    ui.label(title(ui, [pinned, planned], side));
                }
                match &pinned {
                    Some(pinned) if side == 0 => verdict::show(ui, pinned, full_bytes, |ui| {
                        if ui.button("Unpin").clicked() {
                            (self.pin, self.pinned) = (None, None);
                        }
                    }),
                    _ if is_late => verdict::outdated(ui, planned, full_bytes),
                    _ => {
                        verdict::show(ui, planned, full_bytes, |ui| {
                            if ui.button("Pin to compare").clicked() {
                                self.pin = Pin::new(&planned.question, &workspace.planner);
                            }
                        });
                        if let Some(question) = mend::ways_out(ui, planned) {
                            workspace.place.question = question;
                        }
                    }
                }
            });
        };
        if pinned.is_some() { pair(ui, show) } else { show(ui, 1) }
    }

    fn maps(&mut self, ui: &mut Ui, planned: &Planned) {
        let height =
            if is_narrow(ui) { 340.0 } else { (ui.ctx().content_rect().height() - AROUND_MAP).clamp(300.0, 640.0) };
        self.map.suit(&planned.layout);
        let walk = planned.anatomy.as_ref().map(|anatomy| Walk { layout: &planned.layout, anatomy });
        let step = walk.map(|walk| walk.step(self.map.cursor())).filter(|step| step.spot.is_some());
        let operands = Vec::from_iter(step.iter().flat_map(|step| &step.operands).map(|operand| operand.tensor));
        let own = Scene { operands: &operands, ..Scene::new(&planned.layout, planned.report.budget_bytes, height) };
        let Some(pinned) = &self.pinned else { return card(ui, |ui| self.map.show(ui, own)) };
        let scenes = [Scene::new(&pinned.layout, pinned.report.budget_bytes, height), own];
        let top_bytes = scenes[0].top_bytes.max(own.top_bytes);
        pair(ui, |ui, side| {
            let map = if side == 0 { &mut self.pinned_map } else { &mut self.map };
            card(ui, |ui| {
                // On one line, so that the two maps stay level.
                ui.add(Label::new(title(ui, [pinned, planned], side)).truncate());
                map.show(
                    ui,
                    Scene { top_bytes, height: height - 40.0, beside: Some(scenes[1 - side].layout), ..scenes[side] },
                )
            });
        });
    }
}

/// Names the pinned plan or the current one by what it has that the other has not.
fn title(ui: &Ui, plans: [&Planned; 2], side: usize) -> RichText {
    let (own, other) = (plans[side], plans[1 - side]);
    let differences = names::differences(&own.question, &other.question, own.is_policy()).join("; ");
    let differences = if differences.is_empty() { "the same settings" } else { &differences };
    RichText::new(format!("{} · {differences:.200}", ["Pinned", "Now"][side])).color(palette(ui).accent)
}

fn controls(ui: &mut Ui, workspace: &mut Workspace) {
    workspace.model_fields(ui);
    workspace.fields(ui, BUDGET);
    workspace.fields(ui, CARDS);
    section(ui, "The run");
    workspace.fields(ui, SHAPE);
    workspace.fields(ui, PARTS);
    section(ui, "Textbook switches");
    note(ui, "See what an ordinary trainer would allocate.");
    ui.scope(|ui| {
        ui.spacing_mut().interact_size.y = 20.0;
        for habit in HABITS {
            ui.checkbox((habit.switch)(&mut workspace.place.question.textbook), habit.label).on_hover_text(habit.help);
        }
    });
    workspace.more_fields(ui);
}

pub fn unknown_model(ui: &mut Ui, workspace: &mut Workspace, model: String) {
    ui.heading(format!("{model:.80}"));
    ui.label(
        "To plan this model, willfit needs its config.json, from the hub or from its folder. No weights are read.",
    );
    match &workspace.fetch {
        Some((asked, None)) if *asked == model => return waiting(ui, "Reading"),
        Some((asked, Some(cause))) if *asked == model => alert(ui, cause),
        _ => {}
    }
    if primary(ui, "Read its config").clicked() {
        workspace.fetch_config(model);
    }
}
