//! A box for pasted text, which may be far too long to lay out.

use eframe::egui::{Event, Id, ScrollArea, TextEdit, TextStyle, Ui, vec2};
use willfit_train::Size;

use crate::widgets::{header, note, well};

const MOST_SHOWN_BYTES: usize = 64 << 10;
const HEIGHT: f32 = 104.0;

#[derive(Default)]
pub struct PasteBox {
    pub text: String,
    /// The text is a dropped file's, unchanged, so the user still has it.
    is_file: bool,
}

/// Whether this is a paste while no field has the focus.
pub fn is_stray(ui: &Ui, event: &Event) -> bool {
    matches!(event, Event::Paste(_)) && !ui.ctx().text_edit_focused()
}

impl PasteBox {
    /// A file takes another file's place, but goes after what was typed or pasted.
    pub fn take_file(&mut self, text: &str) {
        if self.is_file {
            self.text.clear();
        }
        self.is_file = self.text.is_empty();
        self.append(text);
    }

    fn append(&mut self, text: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += text;
    }

    /// Returns whether the text changed. With `takes_strays`, a paste while no field has the focus goes at its end.
    pub fn show(&mut self, ui: &mut Ui, name: &str, hint: &str, takes_strays: bool) -> bool {
        let id = ui.make_persistent_id(name);
        let has_focus = ui.memory(|memory| memory.has_focus(id));
        let is_ours = |event: &mut Event| match event {
            Event::Paste(text) if has_focus => text.len() > MOST_SHOWN_BYTES,
            _ => takes_strays && is_stray(ui, event),
        };
        let mut events = ui.input_mut(|input| std::mem::take(&mut input.events));
        let pasted: Vec<_> = events.extract_if(.., is_ours).collect();
        // The editor never lays out a long paste. It gets a short one, which replaces whatever is selected.
        events.extend((has_focus && !pasted.is_empty()).then(|| Event::Paste("\n".to_owned())));
        ui.input_mut(|input| input.events = events);
        let changed = self.edit(ui, id, name, hint, takes_strays) || !pasted.is_empty();
        for event in pasted {
            if let Event::Paste(text) = event {
                self.append(&text);
            }
        }
        self.is_file &= !changed;
        changed
    }

    fn edit(&mut self, ui: &mut Ui, id: Id, name: &str, hint: &str, shows_end: bool) -> bool {
        if self.text.len() > MOST_SHOWN_BYTES {
            let mut changed = false;
            well(ui, |ui| {
                ui.set_min_height(HEIGHT - 16.0);
                header(ui, format!("{name}: {}", Size(self.text.len() as u64)), |ui| {
                    if ui.button("Clear").accessible_name(format!("Clear the {}", name.to_lowercase())).clicked() {
                        (self.text, changed) = (String::new(), true);
                    }
                });
                note(ui, "It is too long to show. All of it is read.");
            });
            return changed;
        }
        let edit = TextEdit::multiline(&mut self.text).id(id).font(TextStyle::Monospace).hint_text(hint);
        let edit = edit.margin(vec2(6.0, 4.0)).desired_width(f32::INFINITY).min_size(vec2(0.0, HEIGHT));
        let area = ScrollArea::vertical().id_salt(name).max_height(HEIGHT).min_scrolled_height(HEIGHT);
        area.stick_to_bottom(shows_end).show(ui, |ui| ui.add(edit).accessible_name(name).changed()).inner
    }
}
