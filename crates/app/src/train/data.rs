//! The first rows of the data, with the trained tokens marked.

use eframe::egui::text::LayoutJob;
use eframe::egui::{Stroke, TextFormat, TextStyle, Ui};
use willfit_train::Settings;
use willfit_worker::{Command, FileKind, Preview, Span};

use crate::theme::palette;
use crate::widgets::{alert, header, note, well};
use crate::words::count;
use crate::workspace::Workspace;

const SHOWN_ROWS: usize = 4;
const SHOWN_CHARACTERS_A_SPAN: usize = 600;

#[derive(Default)]
pub struct DataCard {
    /// The settings that it was last read with, and the answer once it has come.
    read: Option<(Settings, Option<Result<Preview, String>>)>,
}

impl DataCard {
    /// Only ever at the user's own request, since it may fetch a tokenizer.
    pub fn read(&mut self, workspace: &Workspace) {
        let settings = workspace.place.question.settings.clone();
        workspace.worker.send(Command::Preview { settings: Box::new(settings.clone()), rows: SHOWN_ROWS });
        self.read = Some((settings, None));
    }

    pub fn hear(&mut self, settings: &Settings, preview: Result<Preview, String>) {
        if let Some((_, answer)) = self.read.as_mut().filter(|(asked, _)| asked == settings) {
            *answer = Some(preview);
        }
    }

    pub fn show(&mut self, ui: &mut Ui, workspace: &Workspace) {
        let settings = &workspace.place.question.settings;
        header(ui, "Your data", |ui| {
            let folder = workspace.has_policy();
            if ui.button(if folder { "Choose a folder…" } else { "Choose files…" }).clicked() {
                workspace.pick(FileKind::Data, folder);
            }
            if !settings.data.is_empty() && ui.button("Show the rows").clicked() {
                self.read(workspace);
            }
        });
        let Some((asked, answer)) = self.read.as_ref().filter(|(asked, _)| asked.data == settings.data) else {
            return invitation(ui, &settings.data, workspace.has_policy());
        };
        if asked != settings {
            note(ui, "The settings have changed since this was read.");
        }
        match answer {
            None => drop(ui.spinner()),
            Some(Err(cause)) => alert(ui, cause),
            Some(Ok(preview)) if preview.rows.is_empty() => frames(ui, preview),
            Some(Ok(preview)) => rows(ui, preview),
        }
    }
}

fn invitation(ui: &mut Ui, data: &[String], for_policy: bool) {
    if !data.is_empty() {
        return drop(ui.label(data.join("\n")));
    }
    if for_policy {
        return drop(ui.label("Drop a LeRobot data set's folder on this window, or type its hub id under Data."));
    }
    ui.label("Drop files anywhere on this window: chats, prompts with answers, or plain text. Nothing is uploaded.");
    well(ui, |ui| {
        note(ui, "A .jsonl file has a row on each line, such as");
        ui.monospace(r#"{"prompt": "Where is the key?", "completion": "Under the mat."}"#);
    });
}

/// A policy's rows are made as they are needed, so they show once it trains.
fn frames(ui: &mut Ui, preview: &Preview) {
    let lengths = &preview.lengths.rows;
    let longest = count(lengths.iter().copied().max().unwrap_or(0));
    ui.label(format!(
        "{} frames, each the start of a row with up to {longest} tokens of text.",
        count(lengths.len() as u64)
    ));
    preview.remarks.iter().for_each(|remark| note(ui, remark));
}

fn rows(ui: &mut Ui, preview: &Preview) {
    let lengths = &preview.lengths.rows;
    ui.label(format!(
        "{} rows of up to {} tokens; {} cut, {} dropped. The {} underlined tokens are trained, and the rest are context.",
        count(lengths.len() as u64),
        count(lengths.iter().copied().max().unwrap_or(0)),
        count(preview.cut as u64),
        count(preview.dropped as u64),
        count(preview.lengths.trained_tokens),
    ));
    preview.remarks.iter().for_each(|remark| note(ui, remark));
    preview.rows.iter().for_each(|spans| well(ui, |ui| drop(ui.label(marked(ui, spans)))));
}

fn marked(ui: &Ui, spans: &[Span]) -> LayoutJob {
    let (mut job, palette) = (LayoutJob::default(), palette(ui));
    let context = TextFormat::simple(TextStyle::Monospace.resolve(ui.style()), palette.muted);
    let underline = Stroke::new(1.0, palette.accent);
    let trained = TextFormat { color: palette.ink, background: palette.tint, underline, ..context.clone() };
    for span in spans {
        let mut text = format!("{:.SHOWN_CHARACTERS_A_SPAN$}", span.text);
        if text.len() < span.text.len() {
            text += " …";
        }
        job.append(&text, 0.0, if span.trained { &trained } else { &context }.clone());
    }
    job
}
