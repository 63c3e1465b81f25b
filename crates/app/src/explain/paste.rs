//! A box for pasted text, which may be far too long to lay out.

use eframe::egui::{Event, ScrollArea, TextEdit, TextStyle, Ui, vec2};
use willfit_train::Size;

use crate::widgets::{header, note, well};

const MOST_SHOWN_BYTES: usize = 64 << 10;
const HEIGHT: f32 = 104.0;

#[derive(Default)]
pub struct PasteBox {
    pub text: String,
}

impl PasteBox {
    /// Returns whether the text changed. With `takes_strays`, so does a paste while nothing has the focus.
    pub fn show(&mut self, ui: &mut Ui, name: &str, hint: &str, takes_strays: bool) -> bool {
        let (id, focused) = (ui.make_persistent_id(name), ui.memory(|memory| memory.focused()));
        let is_ours = |event: &mut Event| match event {
            Event::Paste(text) if focused == Some(id) => text.len() > MOST_SHOWN_BYTES,
            Event::Paste(_) => takes_strays && !ui.ctx().text_edit_focused(),
            _ => false,
        };
        let mut events = ui.input_mut(|input| std::mem::take(&mut input.events));
        let pasted = events.extract_if(.., is_ours).last();
        ui.input_mut(|input| input.events = events);
        let mut changed = pasted.is_some();
        if let Some(Event::Paste(text)) = pasted {
            self.text = text;
        }
        if self.text.len() > MOST_SHOWN_BYTES {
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
        area.stick_to_bottom(takes_strays).show(ui, |ui| ui.add(edit).accessible_name(name).changed()).inner || changed
    }
}
