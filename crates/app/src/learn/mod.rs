//! The Learn view: guess, then see what the planner says.

mod lessons;

use std::rc::Rc;

use eframe::egui::{Align, Button, Layout, RichText, Ui, vec2};
pub use lessons::LESSONS;
use lessons::{Lesson, Quiz};
use willfit_train::Size;

use crate::form::Form;
use crate::link::View;
use crate::map::{MapView, Scene};
use crate::plan::bar::{bar, roles};
use crate::planner::Planned;
use crate::roles::Group;
use crate::theme::palette;
use crate::widgets::{alert, card, is_narrow, key, note, page, primary, section, sidebar, waiting};
use crate::words::duration;
use crate::workspace::Workspace;

#[derive(Default)]
pub struct LearnView {
    guesses: [Option<usize>; LESSONS.len()],
    /// For each lesson, the case whose map is shown.
    cases: [usize; LESSONS.len()],
    map: MapView,
}

impl LearnView {
    pub fn show(&mut self, ui: &mut Ui, workspace: &mut Workspace) {
        let narrow = is_narrow(ui);
        if !narrow {
            sidebar(ui, "learn", |ui| self.contents(ui, &mut workspace.place.lesson));
        }
        let index = workspace.place.lesson;
        let lesson = &LESSONS[index];
        page(ui, lesson.slug, |ui| {
            if narrow {
                card(ui, |ui| numbers(ui, &mut workspace.place.lesson));
            }
            let plans: Vec<_> =
                lesson.cases.iter().map(|case| workspace.planner.plan(&lesson.question(case))).collect();
            let plans = match plans.into_iter().collect::<Option<Result<Vec<_>, _>>>() {
                Some(Ok(plans)) => plans,
                Some(Err(cause)) => return alert(ui, &cause),
                None => return card(ui, |ui| (introduce(ui, index), waiting(ui, "Planning the cases")).0),
            };
            let quiz = (lesson.quiz)(&plans.iter().map(|planned| &planned.report).collect::<Vec<_>>());
            card(ui, |ui| ask(ui, index, &quiz, &mut self.guesses[index]));
            if self.guesses[index].is_none() {
                return;
            }
            card(ui, |ui| compare(ui, lesson, &plans, &mut self.cases[index]));
            let shown = &plans[self.cases[index]];
            card(ui, |ui| self.map.show(ui, Scene::new(&shown.layout, shown.report.budget_bytes, 320.0)));
            ui.horizontal(|ui| {
                if index + 1 < LESSONS.len() && primary(ui, "Next lesson").clicked() {
                    workspace.place.lesson += 1;
                }
                if ui.button("Open this case in Plan").clicked() {
                    (workspace.place.question, workspace.form) = (shown.question.clone(), Form::default());
                    workspace.place.view = View::Plan;
                }
            });
        });
    }

    fn contents(&self, ui: &mut Ui, current: &mut usize) {
        section(ui, "Lessons");
        for (index, lesson) in LESSONS.iter().enumerate() {
            let title = RichText::new(format!("{}   {}", index + 1, lesson.title)).size(15.0);
            let done = RichText::new(if self.guesses[index].is_some() { "done" } else { "" }).small().weak();
            let entry = Button::selectable(index == *current, title).right_text(done);
            if ui.add(entry.min_size(vec2(ui.available_width(), 30.0))).clicked() {
                *current = index;
            }
        }
        ui.add_space(8.0);
        note(ui, "Guess first, then look. Every figure here comes from the planner that runs real fine-tunes.");
        section(ui, "The colours");
        for group in Group::ALL {
            key(ui, group.colour(), group.label());
            ui.add_space(-4.0);
            note(ui, group.meaning());
        }
    }
}

fn numbers(ui: &mut Ui, current: &mut usize) {
    ui.columns(LESSONS.len(), |columns| {
        for (index, ui) in columns.iter_mut().enumerate() {
            let button = Button::new((index + 1).to_string()).selected(index == *current);
            if ui.add_sized([ui.available_width(), 32.0], button).accessible_name(LESSONS[index].title).clicked() {
                *current = index;
            }
        }
    });
}

fn introduce(ui: &mut Ui, index: usize) {
    let lesson = &LESSONS[index];
    ui.set_max_width(ui.available_width().min(820.0));
    section(ui, &format!("Lesson {} of {}", index + 1, LESSONS.len()));
    ui.label(RichText::new(lesson.title).size(26.0));
    ui.label(RichText::new(lesson.story).size(15.0).line_height(Some(21.0)).weak());
    ui.add_space(4.0);
}

fn ask(ui: &mut Ui, index: usize, quiz: &Quiz, guess: &mut Option<usize>) {
    let palette = palette(ui);
    introduce(ui, index);
    ui.label(RichText::new(&quiz.question).size(17.0));
    ui.horizontal_wrapped(|ui| {
        ui.spacing_mut().interact_size.y = 34.0;
        for (option, &label) in quiz.options.iter().enumerate() {
            let mut button = Button::new(RichText::new(label).size(15.0)).selected(*guess == Some(option));
            if guess.is_some() && option == quiz.right {
                button = button.stroke((2.0, palette.good));
            }
            if ui.add(button.min_size(vec2(110.0, 34.0))).clicked() {
                guess.get_or_insert(option);
            }
        }
    });
    let Some(guess) = *guess else { return };
    let (word, colour) = if guess == quiz.right { ("Right", palette.good) } else { ("Not quite", palette.bad) };
    ui.add_space(4.0);
    ui.label(RichText::new(format!("{word}: {}.", quiz.options[quiz.right].to_lowercase())).size(17.0).color(colour));
    ui.label(RichText::new(&quiz.explanation).size(15.0).line_height(Some(21.0)));
}

/// The cases' bars, on one scale.
fn compare(ui: &mut Ui, lesson: &Lesson, plans: &[Rc<Planned>], shown: &mut usize) {
    let first = &plans[0].report;
    let full_bytes = plans.iter().map(|planned| planned.report.device_bytes).fold(first.budget_bytes, u64::max);
    for (index, (case, planned)) in lesson.cases.iter().zip(plans).enumerate() {
        let (report, wide) = (&planned.report, ui.available_width() > 600.0);
        ui.horizontal(|ui| {
            let start = ui.cursor().left();
            ui.radio_value(shown, index, case.label);
            if wide {
                ui.add_space((start + 220.0 - ui.cursor().left()).max(0.0));
                ui.allocate_ui(vec2(ui.available_width() - 170.0, 26.0), |ui| bar(ui, report, full_bytes));
            }
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                if wide {
                    note(ui, format!("{} a step", duration(report.estimated_step_seconds)));
                }
                ui.label(Size(report.device_bytes).to_string());
            });
        });
        if !wide {
            bar(ui, report, full_bytes);
        }
    }
    roles(ui, &plans[*shown].report);
    let budget = format!("The upright line is the budget of an {}, {}.", first.device, Size(first.budget_bytes));
    note(ui, format!("{budget} Times are rough estimates. Choose a case to see its map."));
}
