//! The Train view. The worker does the work; this sends it commands and shows what it says.

mod actions;
mod data;
mod export;
mod forecast;
mod kept;
mod progress;
mod record;
mod result;
mod run;

use data::DataCard;
use eframe::egui::{CollapsingHeader, RichText, TextEdit, Ui, vec2};
use forecast::Forecast;
use kept::KeptCard;
pub use run::Launch;
use run::RunView;
use willfit_models::built_in;
use willfit_train::Event;
use willfit_worker::{Command, KeptRun, Update};

use crate::example;
use crate::form::{self, BUDGET, DATA, LENGTH, PARTS, SHAPE, names};
use crate::widgets::{alert, anchored, card, is_narrow, note, page, primary, section, sidebar};
use crate::workspace::Workspace;

const RESUME_HELP: &str = "Go on from the last checkpoint in the run folder.";

#[derive(Default)]
pub struct TrainView {
    run: RunView,
    /// Why the last press of Start sent nothing.
    refusal: Option<String>,
    /// As `--out`; empty for none.
    run_folder: String,
    data: DataCard,
    forecast: Forecast,
    kept: KeptCard,
}

impl TrainView {
    pub fn run(&self) -> &RunView {
        &self.run
    }

    /// The library's messages name flags, which become the names of controls here.
    pub fn hear(&mut self, mut update: Update, is_policy: bool) {
        let messages = match &mut update {
            Update::Error(text) | Update::Event(Event::Note(text) | Event::Warning(text)) => vec![text],
            Update::Preview { preview: Ok(preview), .. } => preview.remarks.iter_mut().collect(),
            Update::Preview { preview: Err(text), .. } => vec![text],
            Update::Exported { remarks, outcome } => remarks.iter_mut().chain(outcome.as_mut().err()).collect(),
            _ => Vec::new(),
        };
        messages.into_iter().for_each(|text| *text = names::reword(text, is_policy).0);
        match update {
            Update::Preview { settings, preview } => self.data.hear(&settings, preview),
            Update::Kept(run) => self.kept.run = run,
            update => self.run.hear(update),
        }
    }

    /// Unless that is the run which is loaded.
    pub fn kept(&self) -> Option<&KeptRun> {
        self.kept.run.as_deref().filter(|_| !self.run.is_own_and_alive())
    }

    pub fn is_awaited(&self) -> bool {
        self.forecast.is_awaited()
    }

    pub fn leave_demo(&mut self, workspace: &Workspace) {
        self.run.leave_demo(&workspace.worker);
    }

    pub fn read_data(&mut self, workspace: &Workspace) {
        self.data.read(workspace);
    }

    pub fn launch(&mut self, workspace: &Workspace, launch: Launch) {
        let mut settings = Box::new(workspace.place.question.settings.clone());
        settings.resume |= launch == Launch::Resume;
        let out = Some(crate::fields::path(&self.run_folder)).filter(|folder| !folder.is_empty());
        workspace.worker.send(match launch {
            Launch::Demo => Command::StartDemo,
            Launch::Kept => Command::ResumeKept,
            Launch::Own | Launch::Resume => Command::Start { settings, out },
        });
        self.refusal = None;
        self.run.begin(launch, workspace.place.question.settings.model.clone());
    }

    /// Returns the run that the user asks for.
    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) -> Option<Launch> {
        let (narrow, mut launch) = (is_narrow(ui), None);
        // The demo has settings of its own, so the form beside it would mislead.
        if self.run.is_demo() {
            page(ui, "demo", |ui| self.run.show(ui, workspace));
            return None;
        }
        self.run.forget_failure_unless_of(workspace.place.question.settings.model.as_deref());
        if !narrow {
            sidebar(ui, "train", |ui| self.controls(ui, workspace));
        }
        // A run has a page of its own, so that it opens at the top.
        let name = if self.run.is_launched() { "run" } else { "train" };
        page(ui, name, |ui| {
            if self.run.is_launched() {
                self.run.show(ui, workspace);
            }
            anchored(ui, "next run", |ui| {
                if self.kept().is_some() && card(ui, |ui| self.kept.show(ui, &workspace.worker)) {
                    launch = Some(Launch::Kept);
                }
                launch = launch.or(card(ui, |ui| self.offer_own(ui, workspace)));
                if narrow {
                    let settings = CollapsingHeader::new("Model, data and settings");
                    card(ui, |ui| settings.show_unindented(ui, |ui| self.controls(ui, workspace)));
                }
                card(ui, |ui| self.data.show(ui, workspace));
                launch = launch.or(card(ui, offer_demo));
            });
        });
        launch
    }

    fn controls(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        workspace.model_fields(ui);
        if let Some(model) = workspace.unread_model() {
            let button = form::row(ui, "", "", |ui| ui.button("Read its config"));
            if button.on_hover_text("A robot policy then gets its own settings.").clicked() {
                workspace.fetch_config(model);
            } else if let Some((_, Some(cause))) = workspace.fetch.as_ref().filter(|fetch| fetch.0 == model) {
                alert(ui, cause);
            }
        }
        let had_example = example::has_data(&workspace.place.question.settings);
        workspace.fields(ui, DATA);
        if had_example && !example::has_data(&workspace.place.question.settings) {
            example::leave(&mut workspace.place.question.settings);
        }
        if cfg!(not(target_arch = "wasm32")) {
            let help = "Keeps the metrics, the checkpoints and the result there, as `willfit train --out` does.";
            form::row(ui, "Run folder", help, |ui| {
                let edit = TextEdit::singleline(&mut self.run_folder).hint_text("for checkpoints (optional)");
                ui.add(edit.margin(vec2(6.0, 4.0)).desired_width(ui.available_width())).accessible_name("Run folder")
            });
        }
        section(ui, "The run");
        workspace.fields(ui, SHAPE);
        workspace.fields(ui, PARTS);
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
        let data = if example::has_data(settings) { "the example data" } else { "your data" };
        ui.label(format!("Trains {model:.120} on {data}{on_device}."));
        let lengths = self.data.lengths(settings).or_else(|| example::has_data(settings).then(example::lengths));
        let forecast = ui.scope(|ui| {
            ui.set_max_width(ui.available_width().min(620.0));
            self.forecast.show(ui, workspace, lengths)
        });
        let (mut launch, size) = (None, settings.model.as_deref().and_then(built_in));
        let is_gated = size.is_some_and(|size| size.is_gated());
        let is_first = settings.model.as_deref() == Some(example::MODEL);
        ui.horizontal_wrapped(|ui| {
            if primary(ui, "Start training").clicked() {
                self.refusal = obstacle(workspace);
                launch = self.refusal.is_none().then_some(Launch::Own);
            }
            if !self.run_folder.trim().is_empty() && ui.button("Resume").on_hover_text(RESUME_HELP).clicked() {
                self.refusal = obstacle(workspace);
                launch = self.refusal.is_none().then_some(Launch::Resume);
            }
            if is_gated && ui.button("Use a small model instead").on_hover_text(example::MODEL).clicked() {
                let settings = &mut workspace.place.question.settings;
                (settings.model, settings.gpu) = (Some(example::MODEL.to_owned()), None);
                if settings.data.is_empty() {
                    example::take_data(settings);
                } else {
                    self.data.read(workspace);
                }
            }
        });
        forecast.inner.into_iter().for_each(|remark| note(ui, remark));
        if is_first {
            note(ui, "This model is small and public, so it trains anywhere. You can choose another.");
        } else if is_gated && cfg!(target_arch = "wasm32") {
            note(ui, "This model is gated, so a page cannot fetch it. Drop its folder here, or use the small one.");
        }
        workspace.backend.iter().flat_map(|backend| &backend.why).for_each(|why| note(ui, why));
        self.refusal = self.refusal.take().and_then(|_| obstacle(workspace));
        self.refusal.iter().for_each(|refusal| alert(ui, refusal));
        launch
    }
}

fn offer_demo(ui: &mut Ui) -> Option<Launch> {
    ui.label(RichText::new("Watch a transformer learn").size(22.0));
    ui.label("A tiny model learns one task from nothing, and then a LoRA adapter teaches it another. No download.");
    primary(ui, "Run the demo").clicked().then_some(Launch::Demo)
}

fn obstacle(workspace: &Workspace) -> Option<String> {
    let settings = &workspace.place.question.settings;
    let cause = match workspace.form.fault() {
        Some(fault) => fault,
        None if settings.gpus > Some(1) => "The app trains on one card. Clear Cards in Plan, or copy the command.",
        None if settings.model.is_none() => "Choose a model first.",
        None if cfg!(target_arch = "wasm32") && workspace.has_policy() => {
            "Robot policies train in the desktop app, or with `willfit train`. This page plans them."
        }
        None if settings.data.is_empty() && !settings.random_weights => "Choose or drop some data first.",
        None => return None,
    };
    Some(cause.to_owned())
}
