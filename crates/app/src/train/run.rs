//! The cards of a run that has been launched.

use eframe::egui::{RichText, Ui};
use willfit_worker::{Command, DEMO_MODEL, Ending, State, Update, Worker};

use super::actions::ActionsCard;
use super::export::ExportRow;
use super::progress;
use super::record::Record;
use super::result::ResultCards;
use crate::background::Drawing;
use crate::link::View;
use crate::map::{MapView, Scene};
use crate::plan::bar::roles;
use crate::sight::Sight;
use crate::theme::palette;
use crate::widgets::{alert, anchored, card, header, is_narrow, note, pair, primary, section, waiting};
use crate::workspace::Workspace;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    Demo,
    Own,
    /// As `Own`, from the run folder's last checkpoint.
    Resume,
    /// The run that the browser's storage holds.
    Kept,
}

#[derive(Default)]
pub struct RunView {
    launched: Option<Launch>,
    /// As the settings named it at the launch.
    model: Option<String>,
    sight: Sight,
    record: Record,
    /// The demo's first run, once its second has begun.
    earlier: Option<Record>,
    result: ResultCards,
    export: ExportRow,
    /// The name and the text of the small file that goes with a downloaded GGUF model.
    companion: Option<(String, String)>,
    actions: ActionsCard,
    map: MapView,
    shows_norm: bool,
}

impl RunView {
    /// If not, an error has no run to be shown beside.
    pub fn is_launched(&self) -> bool {
        self.launched.is_some()
    }

    pub fn is_demo(&self) -> bool {
        self.launched == Some(Launch::Demo)
    }

    /// It is loading, or has its model.
    pub fn is_own_and_alive(&self) -> bool {
        self.is_launched() && !self.is_demo() && (self.record.is_going() || self.record.has_model())
    }

    pub fn has_unsaved_work(&self) -> bool {
        let is_own = self.is_launched() && !self.is_demo();
        is_own && (self.record.is_going() || self.record.is_unsaved()) || self.export.is_going()
    }

    /// For the other views to show.
    pub fn summary(&self) -> Option<String> {
        let (done, planned) = (self.record.steps_done(), self.record.steps_planned());
        self.launched.map(|_| format!("{}: step {done} of {planned}", self.state_word()))
    }

    /// Forgets the last run. Its export, if one is being written, goes on.
    pub fn begin(&mut self, launch: Launch, model: Option<String>) {
        (self.launched, self.model) = (Some(launch), model);
        self.sight.ask();
        (self.earlier, self.companion) = (None, None);
        self.actions = ActionsCard::default();
        if !self.export.is_going() {
            self.export = ExportRow::Idle;
        }
        self.record.hear(Update::State(State::Loading));
    }

    /// A run that failed before its first step has only its error to show, and that is about its own model.
    pub fn forget_failure_unless_of(&mut self, model: Option<&str>) {
        if self.record.state == State::Failed && self.record.steps.is_empty() && self.model.as_deref() != model {
            self.launched = None;
        }
    }

    pub fn leave_demo(&mut self, worker: &Worker) {
        if self.is_demo() {
            self.launched = None;
            worker.send(Command::Stop);
        }
    }

    pub fn hear(&mut self, update: Update) {
        match update {
            Update::State(State::Loading) if self.record.stage.is_some() && self.is_demo() => {
                self.earlier = Some(std::mem::take(&mut self.record));
                self.record.hear(update);
            }
            Update::Predicted { step, prediction } => self.actions.hear(step, *prediction),
            Update::Companion { name, text } => self.companion = Some((name, text)),
            Update::Replaced(cause) if self.export.is_going() => self.export = ExportRow::Done(Vec::new(), Err(cause)),
            Update::Exporting(share) => self.export = ExportRow::Going(share),
            Update::Exported { remarks, outcome } => self.export = ExportRow::Done(remarks, outcome),
            update => {
                if matches!(update, Update::Error(_)) {
                    self.actions.give_up();
                }
                self.record.hear(update);
            }
        }
    }

    fn state_word(&self) -> &'static str {
        match self.record.state {
            State::Loading => "Loading",
            State::Training => "Training",
            State::Paused => "Paused",
            State::Done if self.record.ending() == Some(Ending::Finished) => "Finished",
            State::Done if self.record.ending() == Some(Ending::Failed) => "Stopped by an error",
            State::Done | State::Idle => "Stopped",
            State::Failed => "Failed",
        }
    }

    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let status = ui.scope(|ui| card(ui, |ui| self.status(ui, workspace))).response.rect;
        self.sight.bring(ui, status);
        if self.record.has_model() || !self.record.steps.is_empty() {
            progress::learning(ui, &self.record, &mut self.shows_norm);
        }
        if self.record.has_model() && self.record.is_policy() {
            card(ui, |ui| self.actions.show(ui, &self.record, &workspace.worker));
        }
        // The map is what to watch during a run, and the result what to use after it.
        let going = self.record.is_going();
        if going {
            self.memory(ui);
        }
        if self.record.has_model() {
            anchored(ui, "result", |ui| self.requests(ui, workspace));
        }
        if !going {
            self.memory(ui);
        }
        if let Some(earlier @ Record { stage: Some((title, text)), .. }) = &self.earlier {
            section(ui, "Before this");
            ui.heading(title);
            ui.weak(text);
            ui.push_id("earlier", |ui| progress::learning(ui, earlier, &mut self.shows_norm));
        }
    }

    fn memory(&mut self, ui: &mut Ui) {
        let Some(plan) = &mut self.record.plan else { return };
        let at = self.record.at.filter(|_| self.record.state == State::Training);
        card(ui, |ui| match plan.map(ui.ctx()) {
            None => waiting(ui, "Laying out the map"),
            Some(Err(cause)) => alert(ui, cause),
            Some(Ok(Drawing { report, layout, .. })) => {
                let running = at.and_then(|(time, layer)| layout.find(time, layer));
                self.map.show(ui, Scene { running, ..Scene::new(layout, report.budget_bytes, 240.0) });
                roles(ui, &report.by_role);
            }
        });
    }

    fn requests(&mut self, ui: &mut Ui, Workspace { worker, .. }: &Workspace) {
        self.record.error.iter().for_each(|error| alert(ui, error));
        let is_policy = self.record.is_policy();
        let mut show = |ui: &mut Ui, side| {
            card(ui, |ui| {
                if side == 0 {
                    return self.result.ask(ui, &mut self.record, worker);
                }
                self.result.save(ui, &mut self.record, worker);
                // The demo's adapter does not name a path to its base model, so there is nothing to merge with.
                if self.is_demo() {
                    if !self.record.is_full() {
                        note(ui, format!("Its base model is saved with it, in the folder {DEMO_MODEL}."));
                    }
                } else {
                    self.export.show(ui, &self.record, self.result.name(), worker);
                    if let Some((name, text)) = &self.companion
                        && ui.button("Download its Modelfile, for Ollama").clicked()
                    {
                        crate::files::save(ui.ctx(), name, text.clone());
                    }
                }
            });
        };
        if is_policy { show(ui, 1) } else { pair(ui, show) }
    }

    fn status(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let (record, palette, is_demo) = (&self.record, palette(ui), self.is_demo());
        let mut leaves_for = None;
        let colour = match record.state {
            State::Failed => palette.bad,
            State::Done if record.ending() == Some(Ending::Failed) => palette.bad,
            State::Done if record.ending() == Some(Ending::Finished) => palette.good,
            _ => palette.ink,
        };
        // Two long buttons need a line of their own on a phone.
        let word = RichText::new(self.state_word()).size(26.0).color(colour);
        let is_crowded = is_demo && !record.is_going() && is_narrow(ui);
        if is_crowded {
            ui.label(word.clone());
        }
        header(ui, if is_crowded { RichText::default() } else { word }, |ui| {
            if is_demo && !record.is_going() {
                let offers = [(primary(ui, "Turn the knobs"), View::Play), (ui.button("Train your own"), View::Train)];
                leaves_for = offers.into_iter().find(|offer| offer.0.clicked()).map(|offer| offer.1);
            }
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
            ui.label(RichText::new(title).size(16.0));
            ui.weak(text);
        }
        // With a model loaded, an error is that of asking or saving, and is shown there.
        record.error.iter().filter(|_| !record.has_model()).for_each(|error| alert(ui, error));
        if record.is_going() || !record.steps.is_empty() {
            progress::meter(ui, record);
            progress::figures(ui, record);
        }
        for (warns, text) in &record.remarks {
            if *warns {
                ui.colored_label(palette.bad, text);
            } else if !is_demo {
                note(ui, text);
            }
        }
        if let Some(view) = leaves_for {
            self.leave_demo(&workspace.worker);
            workspace.place.go_to(view);
        }
    }
}
