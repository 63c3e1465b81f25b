//! The run that the browser's storage holds from an earlier visit, or from before a failure.

use eframe::egui::{RichText, Ui};
use willfit_worker::{Command, KeptRun, Worker};

use crate::widgets::{note, primary};
use crate::words::count;

#[derive(Default)]
pub struct KeptCard {
    pub run: Option<Box<KeptRun>>,
    /// Delete has been pressed, and waits for a second word.
    is_doomed: bool,
}

impl KeptCard {
    /// Returns whether the user wants to go on with it.
    pub fn show(&mut self, ui: &mut Ui, worker: &Worker) -> bool {
        let Some(KeptRun { settings, steps_done, steps_planned, is_finished }) = self.run.as_deref() else {
            return false;
        };
        ui.label(RichText::new("A run is kept in this browser").size(22.0));
        let (model, data) = (settings.model.as_deref().unwrap_or_default(), settings.data.join(", "));
        ui.label(format!("{model:.120} on {data:.120}, at step {} of {}.", count(*steps_done), count(*steps_planned)));
        let verb = if *is_finished { "Open it" } else { "Go on with it" };
        let shown = ui.horizontal_wrapped(|ui| {
            let resumes = primary(ui, verb).clicked();
            if !self.is_doomed {
                self.is_doomed = ui.button("Delete…").clicked();
            } else if ui.button("Delete it for good").clicked() {
                worker.send(Command::DeleteKept);
                self.is_doomed = false;
            } else if ui.button("Keep it").clicked() {
                self.is_doomed = false;
            }
            resumes
        });
        note(ui, "A new run takes its place.");
        shown.inner
    }
}
