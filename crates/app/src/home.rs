//! A first visit: what this is, and three ways in.

use eframe::egui::{Align, Layout, RichText, Ui};

use crate::form::card_menu;
use crate::link::{Place, View};
use crate::map::{MapView, Scene};
use crate::plan::bar::roles;
use crate::plan::verdict;
use crate::widgets::{card, gallery, is_narrow, note, page, primary, waiting};
use crate::workspace::Workspace;

const WIDTH: f32 = 1100.0;
const LINE: &str = "Fine-tune a transformer on any GPU, and know before you start that it will fit.";

#[derive(Default)]
pub struct HomeView {
    /// Empty for this computer.
    card: Option<String>,
    map: MapView,
}

impl HomeView {
    /// Returns whether the user asks for the demo.
    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) -> bool {
        let mut wants_demo = false;
        page(ui, "home", |ui| {
            let width = ui.available_width().min(WIDTH);
            ui.horizontal(|ui| {
                ui.add_space((ui.available_width() - width) / 2.0);
                ui.allocate_ui_with_layout([width, 0.0].into(), Layout::top_down(Align::Min), |ui| {
                    ui.add_space(10.0);
                    ui.label(RichText::new(LINE).size(if is_narrow(ui) { 22.0 } else { 28.0 }));
                    ui.add_space(10.0);
                    gallery(ui, 3, width / if width > 760.0 { 3.5 } else { 1.0 }, |ui, index| match index {
                        0 => wants_demo = play(ui, workspace),
                        1 => self.plan(ui, workspace),
                        _ => learn(ui, workspace),
                    });
                    card(ui, |ui| self.sample(ui, workspace));
                });
            });
        });
        wants_demo
    }

    fn plan(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        introduce(
            ui,
            "Will it fit my card?",
            "Choose a card and a model, and see every byte of the run. Nothing is downloaded.",
        );
        ui.horizontal(|ui| {
            if primary(ui, "Plan for my card").clicked() {
                workspace.place.go_to(View::Plan);
                if let Some(card) = &self.card {
                    workspace.place.question.settings.gpu = Some(card.clone()).filter(|card| !card.is_empty());
                }
            }
            let shown = self.card.as_ref().or(workspace.place.question.settings.gpu.as_ref());
            let shown = shown.cloned().unwrap_or_default();
            self.card = ui.name_inputs("My card", |ui| card_menu(ui, &shown)).or(self.card.take());
        });
    }

    /// So that a visitor sees at once what a plan is.
    fn sample(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let question = Place::default().question.with_flags("--max-length 8192");
        let Some(Ok(planned)) = workspace.planner.plan(&question) else { return waiting(ui, "Planning an example") };
        let (model, (word, colour)) = (question.settings.model.unwrap_or_default(), verdict::word(ui, &planned));
        ui.horizontal_wrapped(|ui| {
            ui.label(format!("For example, LoRA on {model}."));
            ui.colored_label(colour, format!("{word}:"));
            ui.label(format!("{}.", verdict::figures(&planned)));
        });
        self.map.show(ui, Scene::new(&planned.layout, planned.report.budget_bytes, 250.0));
        roles(ui, &planned.report.by_role);
        note(ui, "Each rectangle is a tensor, at the address and for the time that a real run would hold it.");
    }
}

fn introduce(ui: &mut Ui, title: &str, text: &str) {
    ui.label(RichText::new(title).size(20.0));
    ui.scope(|ui| {
        ui.set_min_height(36.0);
        ui.weak(text);
    });
}

fn play(ui: &mut Ui, workspace: &mut Workspace) -> bool {
    introduce(
        ui,
        "Watch a model learn",
        "A tiny transformer trains right here, in seconds. Then turn its knobs yourself.",
    );
    let shown = ui.horizontal_wrapped(|ui| {
        let wants_demo = primary(ui, "Run the demo").clicked();
        if ui.button("Open the playground").clicked() {
            workspace.place.go_to(View::Play);
        }
        wants_demo
    });
    shown.inner
}

fn learn(ui: &mut Ui, workspace: &mut Workspace) {
    introduce(ui, "Where does memory go?", "Short lessons with pictures, a guess to make, and proofs that really run.");
    if primary(ui, "Take a lesson").clicked() {
        workspace.place.go_to(View::Learn);
    }
}
