//! What can be done with the trained model: ask it, and save it.

use eframe::egui::{Button, Key, TextEdit, Ui, vec2};
use willfit_worker::{Command, Weights, Worker};

use super::record::{Answers, Record};
use crate::theme::palette;
use crate::widgets::{note, primary, well};

const IN_BROWSER: bool = cfg!(target_arch = "wasm32");

pub struct ResultCards {
    prompt: String,
    folder: String,
}

impl Default for ResultCards {
    fn default() -> Self {
        // A window has no obvious working folder, so the whole path is shown.
        let folder = std::env::current_dir().unwrap_or_default().join("willfit-result").display().to_string();
        Self { prompt: String::new(), folder }
    }
}

impl ResultCards {
    /// A browser's downloads are called by it.
    pub fn name(&self) -> &str {
        self.folder.trim()
    }

    pub fn ask(&mut self, ui: &mut Ui, record: &mut Record, worker: &Worker) {
        ui.heading("Ask the model");
        if record.plan.as_ref().is_some_and(|plan| !plan.info.can_ask) {
            return note(ui, "This run cannot answer: it has no tokenizer, or its budget left no room for an answer.");
        }
        let example = record.samples.last().and_then(|(_, samples)| samples.first());
        let hint = example.map_or("Type a prompt".to_owned(), |sample| format!("Such as {}", sample.prompt));
        let ready = record.answers.as_ref().is_none_or(|answers| answers.finished);
        if entry(ui, "Prompt", &mut self.prompt, hint, "Ask", ready) {
            (record.answers, record.error) = (Some(Answers::default()), None);
            worker.send(Command::Ask { prompt: self.prompt.clone() });
        }
        let Some(answers) = &record.answers else {
            let how = if record.is_full() { "as it is now" } else { "with and without the adapter" };
            return note(ui, format!("It answers {how}."));
        };
        let sides = match record.is_full() {
            true => vec![("The trained model", &answers.trained)],
            false => vec![("Without the adapter", &answers.base), ("With the adapter", &answers.trained)],
        };
        ui.columns(sides.len(), |columns| {
            for (ui, (title, text)) in columns.iter_mut().zip(sides) {
                ui.vertical(|ui| {
                    note(ui, title);
                    well(ui, |ui| {
                        drop(if text.is_empty() && !answers.finished { ui.spinner() } else { ui.label(text) })
                    });
                });
            }
        });
    }

    pub fn save(&mut self, ui: &mut Ui, record: &mut Record, worker: &Worker) {
        ui.heading(if record.is_full() { "Save the model" } else { "Save the adapter" });
        choose_weights(ui, record, worker);
        let (name, verb) =
            if IN_BROWSER { ("Name of the download", "Download") } else { ("Folder to save in", "Save") };
        if entry(ui, name, &mut self.folder, name.to_owned(), verb, true) {
            record.error = None;
            worker.send(Command::Save { folder: crate::fields::path(&self.folder) });
        }
        if let Some((name, step)) = &record.offered {
            ui.label(format!(
                "Step {step} went to the browser as {name}. A page cannot see whether a download arrives."
            ));
            if ui.button("I have the file").clicked() {
                record.saved = record.offered.take();
            }
            return;
        }
        match &record.saved {
            Some((place, step)) => drop(ui.colored_label(palette(ui).good, format!("Saved step {step} in {place}"))),
            None if record.is_policy() => note(ui, "With its statistics. Once saved, it can be exported for serving."),
            None if record.is_full() => note(ui, "As a model folder that transformers loads."),
            None => note(ui, "As a PEFT adapter, which transformers and willfit load."),
        }
    }
}

/// A run that has ended may have better weights than its last.
fn choose_weights(ui: &mut Ui, record: &Record, worker: &Worker) {
    let Some(Weights { step: loaded, held, best, .. }) = &record.weights else { return };
    let last = held.last().copied().unwrap_or(*loaded);
    let is_good = if last < record.steps_done() { "last good" } else { "last" };
    let Some(best) = best.filter(|&best| best != last) else {
        let best = if best.is_some() { ", and the best on the held-out rows" } else { "" };
        return note(ui, format!("The weights are those of step {loaded}, the {is_good}{best}."));
    };
    if !held.contains(&best) {
        let folder = if held.is_empty() && record.saved.is_some() { " The run's folder has it in best." } else { "" };
        return note(
            ui,
            format!("The weights are those of step {loaded}. Step {best} was better on the held-out rows.{folder}"),
        );
    }
    ui.horizontal_wrapped(|ui| {
        for (step, word) in [(last, is_good), (best, "best")] {
            if ui.add(Button::new(format!("Step {step}, the {word}")).selected(step == *loaded)).clicked() {
                worker.send(Command::Rewind { step });
            }
        }
    });
}

/// A text and its button. Returns whether it was sent, by the button or by Enter.
fn entry(ui: &mut Ui, name: &str, text: &mut String, hint: String, verb: &str, ready: bool) -> bool {
    let shown = ui.horizontal(|ui| {
        let font = eframe::egui::TextStyle::Button.resolve(ui.style());
        let label = ui.painter().layout_no_wrap(verb.to_owned(), font, ui.visuals().text_color());
        let button = label.size().x.ceil() + 2.0 * ui.spacing().button_padding.x + ui.spacing().item_spacing.x;
        // The field's own margins, and the button's border.
        let width = ui.available_width() - button - 16.0;
        let edit = TextEdit::singleline(text).hint_text(hint).margin(vec2(6.0, 4.0)).desired_width(width);
        let entered =
            ui.add(edit).accessible_name(name).lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
        let ready = ready && !text.trim().is_empty();
        ui.add_enabled_ui(ready, |ui| primary(ui, verb)).inner.clicked() || ready && entered
    });
    shown.inner
}
