//! A lesson from a failure that someone reported: read the log, guess where the memory went, and see the estimate.

use eframe::egui::{Label, RichText, ScrollArea, Ui};
use willfit_explain::Incident;
use willfit_train::Size;

use crate::background::Theirs;
use crate::lessons::Quiz;
use crate::roles::Group;
use crate::widgets::{note, pair, well};

pub const STORY: &str = "Another trainer ran out of memory on this job. Its message names the last request, which is \
                         seldom what filled the card. The log is model-written, after a failure that was reported.";

const OPTIONS: [(&str, &[Group]); 4] = [
    ("Weights", &[Group::Frozen, Group::Trained]),
    ("Gradients and optimizer state", &[Group::Gradients, Group::Optimizer]),
    ("Activations", &[Group::Saved, Group::Working]),
    ("Logits", &[Group::Logits]),
];

pub fn evidence(ui: &mut Ui, incident: &Incident) {
    let show = |ui: &mut Ui, name: &str, text: &str, from_the_end: bool| {
        note(ui, name);
        well(ui, |ui| {
            let area = ScrollArea::vertical().id_salt(name).max_height(170.0).min_scrolled_height(170.0);
            let text = Label::new(RichText::new(text.trim_end()).monospace()).wrap();
            area.auto_shrink([false, true]).stick_to_bottom(from_the_end).show(ui, |ui| ui.add(text));
        });
    };
    match incident.config {
        None => show(ui, "The log", incident.log, true),
        Some(config) => pair(ui, |ui, side| match side {
            0 => show(ui, "The config", config, false),
            _ => show(ui, "The log", incident.log, true),
        }),
    }
}

pub fn quiz(theirs: &Theirs) -> Quiz {
    let groups = Group::sum(&theirs.by_role);
    let sizes = OPTIONS.map(|(label, own)| (label, own.iter().filter_map(|group| groups.get(group)).sum::<u64>()));
    let listed =
        sizes.iter().filter(|it| it.1 > 0).map(|(label, bytes)| format!("{} {}", label.to_lowercase(), Size(*bytes)));
    let question = format!("The job is {}. What would take the most memory at its peak?", theirs.job);
    let explanation =
        format!("By the estimate it needs {}: {}.", Size(theirs.peak_bytes), listed.collect::<Vec<_>>().join(", "));
    Quiz::highest(question, &sizes.map(|(label, bytes)| (label, bytes as f64)), explanation)
}
