//! Once the result is in a folder, the forms that other tools take. Each is written beside it.

use eframe::egui::{Button, Ui};
use willfit_worker::{Command, ExportAs, Worker};

use super::record::Record;
use crate::theme::palette;
use crate::widgets::{alert, note, progress};

const FORMATS: [(&str, ExportAs, &str); 3] = [
    ("GGUF", ExportAs::Gguf, ".gguf"),
    ("GGUF adapter", ExportAs::GgufAdapter, "-adapter.gguf"),
    ("Merged model", ExportAs::Merged, "-merged"),
];

#[derive(Default)]
pub enum ExportRow {
    #[default]
    Idle,
    /// With the share that is written.
    Going(f64),
    /// As [`willfit_worker::Update::Exported`].
    Done(Vec<String>, Result<String, String>),
}

impl ExportRow {
    pub fn is_going(&self) -> bool {
        matches!(self, Self::Going(_))
    }

    pub fn show(&mut self, ui: &mut Ui, record: &Record, worker: &Worker) {
        let Some((source, _)) = record.saved.as_ref().filter(|_| cfg!(not(target_arch = "wasm32"))) else { return };
        let offered = match () {
            () if record.is_policy() => &FORMATS[2..],
            () if record.is_full() => &FORMATS[..1],
            () => &FORMATS,
        };
        ui.horizontal_wrapped(|ui| {
            ui.weak("Export as");
            for &(label, format, ending) in offered {
                let out = format!("{}{ending}", source.trim_end_matches(['/', '\\']));
                if ui.add_enabled(!self.is_going(), Button::new(label)).on_hover_text(&out).clicked() {
                    *self = Self::Going(0.0);
                    worker.send(Command::Export { source: source.clone(), format, out });
                }
            }
        });
        match self {
            Self::Idle => {}
            Self::Going(share) => {
                progress(ui, "Progress of the export", *share);
                note(ui, format!("Exporting: {:.0}%", 100.0 * *share));
            }
            Self::Done(remarks, outcome) => {
                remarks.iter().for_each(|remark| note(ui, remark));
                match outcome {
                    Ok(text) => drop(ui.colored_label(palette(ui).good, text.as_str())),
                    Err(cause) => alert(ui, cause),
                }
            }
        }
    }
}
