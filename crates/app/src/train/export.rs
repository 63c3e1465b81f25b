//! The forms that other tools take. The desktop writes each beside the saved result, and a page downloads it.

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

    /// `name` is that of a browser's download.
    pub fn show(&mut self, ui: &mut Ui, record: &Record, name: &str, worker: &Worker) {
        let in_browser = cfg!(target_arch = "wasm32");
        let saved = record.saved.as_ref().map(|saved| saved.0.as_str());
        let Some(source) = (if in_browser { Some(name).filter(|name| !name.is_empty()) } else { saved }) else {
            return;
        };
        if !in_browser && record.is_unsaved() {
            return note(ui, "To export these weights, save them first.");
        }
        let offered = match () {
            () if record.is_policy() => &FORMATS[2..],
            () if record.is_full() => &FORMATS[..1],
            () if in_browser => &FORMATS[..2],
            () => &FORMATS,
        };
        ui.horizontal_wrapped(|ui| {
            ui.weak("Export as");
            for &(label, format, ending) in offered {
                let out = format!("{}{ending}", source.trim_end_matches(['/', '\\']));
                if ui.add_enabled(!self.is_going(), Button::new(label)).on_hover_text(&out).clicked() {
                    *self = Self::Going(0.0);
                    worker.send(match in_browser {
                        true => Command::DownloadGguf { format, name: out },
                        false => Command::Export { source: source.to_owned(), format, out },
                    });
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
