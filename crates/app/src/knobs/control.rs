//! A table of knobs, where each one stands, and their controls.

use eframe::egui::{Button, Ui, vec2};

use crate::form::{ladder, magnitude, row};

/// Past this many values, a knob is a slider.
const MOST_BUTTONS: usize = 5;

#[derive(PartialEq)]
pub struct Knob {
    pub key: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    /// Words and their labels.
    pub values: &'static [(&'static str, &'static str)],
    pub first: &'static str,
}

pub const fn knob(
    key: &'static str,
    label: &'static str,
    first: &'static str,
    help: &'static str,
    values: &'static [(&'static str, &'static str)],
) -> Knob {
    Knob { key, label, help, values, first }
}

#[derive(Clone, PartialEq)]
pub struct Knobs {
    table: &'static [Knob],
    /// For each knob, an index into its values.
    chosen: Vec<usize>,
}

impl Knob {
    fn index_of(&self, word: &str) -> Option<usize> {
        self.values.iter().position(|value| value.0 == word)
    }
}

impl Knobs {
    pub fn new(table: &'static [Knob]) -> Self {
        Self { table, chosen: table.iter().map(|knob| knob.index_of(knob.first).expect("it is a value")).collect() }
    }

    /// Each knob, with its word and that word's label.
    pub fn all(&self) -> impl Iterator<Item = (&'static Knob, &'static str, &'static str)> {
        self.table.iter().zip(&self.chosen).map(|(knob, &index)| (knob, knob.values[index].0, knob.values[index].1))
    }

    pub fn get(&self, key: &str) -> &'static str {
        self.all().find(|it| it.0.key == key).expect("there is such a knob").1
    }

    pub fn set(&mut self, key: &str, word: &str) -> Result<(), String> {
        let at = self.table.iter().position(|knob| knob.key == key).ok_or("there is no such knob")?;
        let words = || Vec::from_iter(self.table[at].values.iter().map(|value| value.0)).join(", ");
        self.chosen[at] = self.table[at].index_of(word).ok_or_else(|| format!("it must be one of {}", words()))?;
        Ok(())
    }

    /// Shows the knobs with these keys.
    pub fn show(&mut self, ui: &mut Ui, keys: &[&str]) {
        for (knob, chosen) in self.table.iter().zip(&mut self.chosen).filter(|(knob, _)| keys.contains(&knob.key)) {
            let control = if knob.values.len() > MOST_BUTTONS { slider } else { buttons };
            ui.push_id(knob.key, |ui| row(ui, knob.label, knob.help, |ui| control(ui, knob, chosen)));
        }
    }
}

fn buttons(ui: &mut Ui, knob: &Knob, chosen: &mut usize) {
    (ui.spacing_mut().item_spacing.x, ui.spacing_mut().button_padding.x) = (3.0, 0.0);
    let width = ((ui.available_width() + 3.0) / knob.values.len() as f32 - 3.0).floor();
    for (index, (_, label)) in knob.values.iter().enumerate() {
        let button =
            ui.add_sized(vec2(width, ui.spacing().interact_size.y), Button::new(*label).selected(index == *chosen));
        if button.accessible_name(format!("{}: {label}", knob.label)).clicked() {
            *chosen = index;
        }
    }
}

fn slider(ui: &mut Ui, knob: &Knob, chosen: &mut usize) {
    let (rungs, (word, label)) = (Vec::from_iter(knob.values.iter().map(|value| value.0)), knob.values[*chosen]);
    let moved = ladder(ui, &format!("{} slider", knob.label), &rungs, magnitude(word).unwrap_or(0.0));
    *chosen = moved.and_then(|word| knob.index_of(&word)).unwrap_or(*chosen);
    ui.label(label);
}
