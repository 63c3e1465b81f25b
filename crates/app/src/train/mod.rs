//! The Train view. The worker does the work; this sends it commands and shows what it says.

mod data;
mod progress;
mod record;
mod result;

use data::DataCard;
use eframe::egui::{CollapsingHeader, Id, RichText, TextEdit, Ui, UiBuilder, vec2};
use record::Record;
use result::ResultCards;
use willfit_train::Settings;
use willfit_worker::{Command, State, Update};

use crate::form::{self, BUDGET, DATA, LENGTH, SHAPE};
use crate::link::Place;
use crate::map::{MapView, Scene};
use crate::plan::bar::roles;
use crate::theme::palette;
use crate::widgets::{alert, card, header, is_narrow, note, page, pair, primary, section, sidebar};
use crate::workspace::Workspace;

const SMALL_MODEL: &str = "smollm2-135m";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    Demo,
    Own,
}

#[derive(Default)]
pub struct TrainView {
    launched: Option<Launch>,
    record: Record,
    /// Why the last press of Start sent nothing.
    refusal: Option<String>,
    /// As `--out`; empty for none.
    run_folder: String,
    data: DataCard,
    result: ResultCards,
    map: MapView,
    shows_norm: bool,
}

impl TrainView {
    pub fn has_unsaved_work(&self) -> bool {
        self.launched == Some(Launch::Own) && (self.record.is_going() || self.record.is_unsaved())
    }

    /// For the other views to show.
    pub fn summary(&self) -> Option<String> {
        let (done, planned) = (self.record.steps_done(), self.record.steps_planned());
        self.launched.map(|_| format!("{}: step {done} of {planned}", self.state_word()))
    }

    pub fn hear(&mut self, update: Update) {
        match update {
            Update::Preview { settings, preview } => self.data.hear(&settings, preview),
            update => self.record.hear(update),
        }
    }

    pub fn read_data(&mut self, workspace: &Workspace) {
        self.data.read(workspace);
    }

    pub fn launch(&mut self, workspace: &Workspace, launch: Launch) {
        let settings = Box::new(workspace.place.question.settings.clone());
        let out = Some(self.run_folder.trim().to_owned()).filter(|folder| !folder.is_empty());
        workspace.worker.send(if launch == Launch::Demo {
            Command::StartDemo
        } else {
            Command::Start { settings, out }
        });
        (self.launched, self.refusal) = (Some(launch), None);
        self.record.hear(Update::State(State::Loading));
    }

    /// Returns the run that the user asks for.
    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) -> Option<Launch> {
        let (narrow, mut launch) = (is_narrow(ui), None);
        if !narrow {
            sidebar(ui, "train", |ui| self.controls(ui, workspace));
        }
        // Each run has a page of its own, so that it opens at the top.
        let name = ["train", "demo", "own run"][self.launched.map_or(0, |launch| launch as usize + 1)];
        page(ui, name, |ui| {
            if self.launched.is_some() {
                self.run(ui, workspace);
            }
            // The cards above come and go, and must not take the focus with them.
            ui.scope_builder(UiBuilder::new().scope_id(Id::unique("next run")), |ui| {
                pair(ui, |ui, side| {
                    let asked = card(ui, |ui| if side == 0 { offer_demo(ui) } else { self.offer_own(ui, workspace) });
                    launch = launch.or(asked);
                });
                if narrow {
                    let settings = CollapsingHeader::new("Model, data and settings");
                    card(ui, |ui| settings.show_unindented(ui, |ui| self.controls(ui, workspace)));
                }
                card(ui, |ui| self.data.show(ui, workspace));
            });
        });
        launch
    }

    fn controls(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        workspace.model_fields(ui);
        workspace.fields(ui, DATA);
        if cfg!(not(target_arch = "wasm32")) {
            let help = "Keeps the metrics, the checkpoints and the result there, as `willfit train --out` does.";
            form::row(ui, "Run folder", help, |ui| {
                let edit = TextEdit::singleline(&mut self.run_folder).hint_text("for checkpoints (optional)");
                ui.add(edit.margin(vec2(6.0, 4.0)).desired_width(ui.available_width()))
            });
        }
        section(ui, "The run");
        workspace.fields(ui, SHAPE);
        workspace.fields(ui, LENGTH);
        section(ui, "Stay within");
        workspace.fields(ui, BUDGET);
        workspace.more_fields(ui);
    }

    fn offer_own(&mut self, ui: &mut Ui, workspace: &mut Workspace) -> Option<Launch> {
        ui.label(RichText::new("Fine-tune a real model").size(22.0));
        let settings = &workspace.place.question.settings;
        let model = settings.model.as_deref().unwrap_or("the model that you choose");
        let device = workspace.backend.as_ref().filter(|_| settings.device.is_none());
        let on_device = device.map(|backend| format!(", on {}", backend.name)).unwrap_or_default();
        ui.label(format!("Trains {model:.120} on your data{on_device}. Weights from the hub are downloaded once."));
        let (mut launch, untouched) = (None, settings.model == Place::default().question.settings.model);
        ui.horizontal_wrapped(|ui| {
            if primary(ui, "Start training").clicked() {
                self.refusal = self.obstacle(workspace);
                launch = self.refusal.is_none().then_some(Launch::Own);
            }
            if untouched && ui.button("Use a small model instead").on_hover_text(SMALL_MODEL).clicked() {
                let settings = &mut workspace.place.question.settings;
                (settings.model, settings.gpu) = (Some(SMALL_MODEL.to_owned()), None);
            }
        });
        workspace.backend.iter().flat_map(|backend| &backend.why).for_each(|why| note(ui, why));
        self.refusal = self.refusal.take().and_then(|_| self.obstacle(workspace));
        self.refusal.iter().for_each(|refusal| alert(ui, refusal));
        launch
    }

    fn obstacle(&self, workspace: &Workspace) -> Option<String> {
        let Settings { model, data, random_weights, resume, save_every, save_minutes, keep_checkpoints, .. } =
            &workspace.place.question.settings;
        let checkpoints = *resume || save_every.or(*keep_checkpoints).is_some() || save_minutes.is_some();
        let cause = match workspace.form.fault() {
            Some(fault) => fault,
            None if model.is_none() => "Choose a model first.",
            None if data.is_empty() && !random_weights => "Choose or drop some data first.",
            None if !checkpoints || !self.run_folder.trim().is_empty() => return None,
            None if cfg!(target_arch = "wasm32") => "A browser keeps no checkpoints. Clear the settings for them.",
            None => "Checkpoints need a place. Give a run folder.",
        };
        Some(cause.to_owned())
    }

    fn state_word(&self) -> &'static str {
        match self.record.state {
            State::Loading => "Loading",
            State::Training => "Training",
            State::Paused => "Paused",
            State::Done if self.record.steps_done() >= self.record.steps_planned() => "Finished",
            State::Done | State::Idle => "Stopped",
            State::Failed => "Failed",
        }
    }

    fn run(&mut self, ui: &mut Ui, workspace: &Workspace) {
        card(ui, |ui| self.status(ui, workspace));
        let record = &mut self.record;
        if record.has_model() || !record.steps.is_empty() {
            pair(ui, |ui, side| {
                card(ui, |ui| match (side, record.samples.is_empty()) {
                    (_, true) => progress::curve(ui, record, &mut (side == 1), false),
                    (0, false) => progress::curve(ui, record, &mut self.shows_norm, true),
                    (_, false) => progress::samples(ui, record),
                });
            });
        }
        if record.has_model() {
            pair(ui, |ui, side| {
                card(ui, |ui| match side {
                    0 => self.result.ask(ui, record, &workspace.worker),
                    _ => self.result.save(ui, record, &workspace.worker),
                });
            });
        }
        if let Some(plan) = &record.plan {
            let running = record.moment.filter(|_| record.state == State::Training);
            card(ui, |ui| {
                self.map.show(ui, Scene { running, ..Scene::new(&plan.layout, plan.report.budget_bytes, 260.0) });
                roles(ui, &plan.report);
            });
        }
    }

    fn status(&mut self, ui: &mut Ui, workspace: &Workspace) {
        let (record, palette) = (&self.record, palette(ui));
        let colour = match record.state {
            State::Failed => palette.bad,
            State::Done => palette.good,
            _ => palette.ink,
        };
        header(ui, RichText::new(self.state_word()).size(26.0).color(colour), |ui| {
            let offers = [
                ("Stop", record.is_going(), Command::Stop),
                ("Pause", record.state == State::Training, Command::Pause),
                ("Go on", record.state == State::Paused, Command::GoOn),
            ];
            for (label, _, command) in offers.into_iter().filter(|offer| offer.1) {
                if ui.button(label).clicked() {
                    workspace.worker.send(command);
                }
            }
        });
        if let Some((title, text)) = &record.stage {
            ui.label(format!("{title}. {text}"));
        }
        record.error.iter().for_each(|error| alert(ui, error));
        if record.is_going() || !record.steps.is_empty() {
            progress::meter(ui, record);
            progress::figures(ui, record);
        }
        let why = workspace.backend.iter().flat_map(|backend| &backend.why);
        why.filter(|_| self.launched == Some(Launch::Demo)).for_each(|why| note(ui, why));
        for (warns, text) in &record.remarks {
            if *warns { drop(ui.colored_label(palette.bad, text)) } else { note(ui, text) }
        }
    }
}

fn offer_demo(ui: &mut Ui) -> Option<Launch> {
    ui.label(RichText::new("Watch a transformer learn").size(22.0));
    ui.label("A tiny model learns one task from nothing, and then a LoRA adapter teaches it another. No download.");
    primary(ui, "Run the demo").clicked().then_some(Launch::Demo)
}
