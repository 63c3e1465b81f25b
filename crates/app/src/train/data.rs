//! The first rows of the data, with the trained tokens marked.

use eframe::egui::text::LayoutJob;
use eframe::egui::{Stroke, TextFormat, TextStyle, Ui};
use willfit_train::Settings;
use willfit_train::internal::Lengths;
use willfit_worker::{Command, FileKind, Preview, Span};

use crate::example;
use crate::sight::Sight;
use crate::theme::palette;
use crate::widgets::{alert, header, note, waiting, well};
use crate::words::count;
use crate::workspace::Workspace;

const SHOWN_ROWS: usize = 4;
/// Of a long span. Its ends are where training starts and stops.
const SHOWN_CHARACTERS_AN_END: usize = 300;
/// Enough for an error, or the figures and the start of a row.
const HEIGHT_IN_SIGHT: f32 = 200.0;

#[derive(Default)]
pub struct DataCard {
    /// The settings that it was last read with, and the answer once it has come.
    read: Option<(Settings, Option<Result<Preview, String>>)>,
    sight: Sight,
}

impl DataCard {
    /// Only ever at the user's own request, since it may fetch a tokenizer.
    pub fn read(&mut self, workspace: &Workspace) {
        let settings = workspace.place.question.settings.clone();
        workspace.worker.send(Command::Preview { settings: Box::new(settings.clone()), rows: SHOWN_ROWS });
        self.read = Some((settings, None));
        self.sight.ask();
    }

    pub fn hear(&mut self, settings: &Settings, preview: Result<Preview, String>) {
        let Some((_, answer)) = self.read.as_mut().filter(|(asked, _)| asked == settings) else { return };
        // An earlier try may fail after a later one has worked.
        if answer.is_none() || preview.is_ok() {
            if preview.is_err() {
                self.sight.ask();
            }
            *answer = Some(preview);
        }
    }

    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let shown = ui.scope(|ui| self.contents(ui, workspace)).response.rect;
        self.sight.bring(ui, shown.with_max_y(shown.bottom().min(shown.top() + HEIGHT_IN_SIGHT)));
    }

    /// Of the rows that these settings would train on, if they have been read.
    pub fn lengths(&self, settings: &Settings) -> Option<Lengths> {
        let (_, answer) = self.read.as_ref().filter(|(asked, _)| reads_the_same(asked, settings))?;
        Some(answer.as_ref()?.as_ref().ok()?.lengths.clone())
    }

    fn contents(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let settings = &workspace.place.question.settings;
        header(ui, "Data", |ui| {
            let folder = workspace.has_policy();
            if ui.button(if folder { "Choose a folder…" } else { "Choose files…" }).clicked() {
                workspace.pick(FileKind::Data, folder);
            }
            if !settings.data.is_empty() && ui.button("Show the rows").clicked() {
                self.read(workspace);
            }
        });
        let Some((asked, answer)) = self.read.as_ref().filter(|(asked, _)| reads_the_same(asked, settings)) else {
            let for_policy = workspace.has_policy();
            return invitation(ui, &mut workspace.place.question.settings, for_policy);
        };
        if asked != settings {
            note(ui, "The settings have changed since this was read.");
        }
        match answer {
            None => {
                waiting(ui, "Reading the model's tokenizer, and the rows");
                if ui.button("Cancel").clicked() {
                    self.read = None;
                }
            }
            Some(Err(cause)) => {
                alert(ui, cause);
                if ui.button("Try again").clicked() {
                    self.read(workspace);
                }
            }
            Some(Ok(preview)) if preview.rows.is_empty() => frames(ui, preview),
            Some(Ok(preview)) => rows(ui, preview),
        }
    }
}

/// With other files, neither the rows nor an error say anything.
fn reads_the_same(a: &Settings, b: &Settings) -> bool {
    (&a.data, &a.model, &a.adapter, &a.tokenizer) == (&b.data, &b.model, &b.adapter, &b.tokenizer)
}

fn invitation(ui: &mut Ui, settings: &mut Settings, for_policy: bool) {
    if example::has_data(settings) {
        ui.label("The example is a few dozen model-written chats, in which the assistant answers as a ship's captain.");
    } else if !settings.data.is_empty() {
        return drop(ui.label(settings.data.join("\n")));
    }
    if for_policy {
        return drop(ui.label("Drop a LeRobot data set's folder on this window, or type its hub id under Data."));
    }
    ui.label(
        "For your own, drop files on this window: chats, prompts with answers, or plain text. Nothing is uploaded.",
    );
    well(ui, |ui| {
        note(ui, "A .jsonl file has a row on each line, such as");
        ui.monospace(r#"{"prompt": "Where is the key?", "completion": "Under the mat."}"#);
    });
    if settings.data.is_empty() && ui.button("Use the example data").clicked() {
        example::take_data(settings);
    }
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
        job.append(&shortened(&span.text), 0.0, if span.trained { &trained } else { &context }.clone());
    }
    job
}

fn shortened(text: &str) -> String {
    let length = text.chars().count();
    // A few characters are shorter than saying that they are left out.
    if length <= 3 * SHOWN_CHARACTERS_AN_END {
        return text.to_owned();
    }
    let end: String = text.chars().skip(length - SHOWN_CHARACTERS_AN_END).collect();
    let left_out = count((length - 2 * SHOWN_CHARACTERS_AN_END) as u64);
    format!("{text:.SHOWN_CHARACTERS_AN_END$} [… {left_out} characters …] {end}")
}
