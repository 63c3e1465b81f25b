//! The window: its four views, the bar above them, and the questions before work is lost.

use eframe::Storage;
use eframe::egui::{
    Align, Button, Context, Frame, Id, Layout, Margin, Modal, Panel, Rect, RichText, Sense, Theme, Ui, ViewportCommand,
    vec2,
};
use willfit_worker::{Command, FileKind, Update, Worker};

use crate::explain::ExplainView;
use crate::files::Missing;
use crate::form::Form;
use crate::learn::LearnView;
use crate::link::{Place, View};
use crate::plan::PlanView;
use crate::roles::Group;
use crate::theme::{self, palette};
use crate::train::{Launch, TrainView};
use crate::widgets::{is_narrow, primary};
use crate::workspace::Workspace;

pub struct Start {
    pub worker: Worker,
    /// As [`App::follow`] takes it.
    pub link: Option<String>,
}

pub struct App {
    workspace: Workspace,
    plan: PlanView,
    train: TrainView,
    explain: ExplainView,
    learn: LearnView,
    /// What went wrong with a link or a drop.
    fault: Option<String>,
    missing: Missing,
    /// Its config is being read.
    dropped_model: Option<String>,
    /// `None` follows the system's.
    theme: Option<Theme>,
    /// What would lose unsaved work, and waits for the user's word.
    to_confirm: Option<Loss>,
    may_close: bool,
}

#[derive(Clone, Copy)]
enum Loss {
    Close,
    Launch(Launch),
}

impl App {
    pub fn new(cc: &eframe::CreationContext, start: Start) -> Self {
        theme::install(&cc.egui_ctx);
        let mut app = Self {
            workspace: Workspace::new(&cc.egui_ctx, start.worker),
            plan: PlanView::default(),
            train: TrainView::default(),
            explain: ExplainView::default(),
            learn: LearnView::new(cc.storage),
            fault: None,
            missing: Missing::default(),
            dropped_model: None,
            theme: cc.storage.and_then(theme::restore),
            to_confirm: None,
            may_close: false,
        };
        app.theme.into_iter().for_each(|theme| cc.egui_ctx.set_theme(theme));
        app.follow(&start.link.unwrap_or_default());
        app
    }

    /// What goes after the `#` of an address: the view, the lesson and the settings.
    pub fn link(&self) -> String {
        self.workspace.place.link()
    }

    /// Takes a link, or a whole address. `demo` starts the built-in demo; no other link starts or reads anything.
    pub fn follow(&mut self, link: &str) {
        let link = link.split_once('#').map_or(link, |(_, fragment)| fragment);
        self.fault = None;
        if link == "demo" {
            self.workspace.place.go_to(View::Train);
            return self.attempt(Launch::Demo);
        }
        match Place::read(link) {
            Ok(place) => (self.workspace.place, self.workspace.form) = (place, Form::default()),
            Err(cause) => self.fault = Some(format!("The link was not followed: {cause}.")),
        }
        self.missing = Missing::of(&self.workspace.place.question.settings, &self.workspace.worker);
    }

    /// A run is going on, or its result has not been saved. The demo is quickly made again, and does not count.
    pub fn has_unsaved_work(&self) -> bool {
        self.train.run().has_unsaved_work()
    }

    /// The last frame still lacked a plan that it shows.
    pub fn is_planning(&self) -> bool {
        self.workspace.planner.is_awaited() || self.workspace.place.view == View::Explain && self.explain.is_awaited()
    }

    fn attempt(&mut self, launch: Launch) {
        if self.has_unsaved_work() {
            self.to_confirm = Some(Loss::Launch(launch));
        } else {
            self.train.launch(&self.workspace, launch);
        }
    }

    fn hear(&mut self, update: Update) {
        let workspace = &mut self.workspace;
        match update {
            Update::Backend(backend) => {
                workspace.planner.meet(backend.clone());
                workspace.backend = Some(backend);
            }
            Update::Config { model, config } => {
                let learnt = config.and_then(|config| workspace.planner.learn(model.clone(), config));
                // Plan says this in its middle, and the other views do not.
                if self.dropped_model.take_if(|dropped| *dropped == model).is_some()
                    && workspace.place.view != View::Plan
                {
                    self.fault = learnt.clone().err();
                }
                // A late answer must not end the wait for another model.
                if workspace.fetch.as_ref().is_some_and(|fetch| fetch.0 == model) {
                    workspace.fetch = learnt.err().map(|cause| (model, Some(cause)));
                }
            }
            Update::Files { kind, paths } if workspace.place.view == View::Explain => {
                for path in paths {
                    // Of a model's folder, an explanation needs only the config.
                    let is_folder = kind == FileKind::Model && !path.ends_with("config.json");
                    let path = if is_folder { format!("{path}/config.json") } else { path };
                    workspace.worker.send(Command::ReadText { path });
                }
            }
            Update::Text { path, text: Ok(text) } => self.explain.take_file(&path, text),
            Update::Text { text: Err(cause), .. } | Update::NotTaken(cause) => self.fault = Some(cause),
            Update::Files { kind, paths } => self.take_files(kind, paths),
            Update::Plan(plan) => {
                if let Some(model) =
                    workspace.unread_model().filter(|it| plan.snapshot.settings.model.as_ref() == Some(it))
                {
                    workspace.planner.learn(model, plan.snapshot.config.clone()).ok();
                }
                self.train.hear(Update::Plan(plan));
            }
            Update::Error(cause) if !self.train.run().is_launched() => self.fault = Some(cause),
            update => self.train.hear(update),
        }
    }

    fn take_files(&mut self, kind: FileKind, paths: Vec<String>) {
        let (workspace, were_missing) = (&mut self.workspace, self.missing.find(&paths));
        self.fault = None;
        match kind {
            FileKind::Data => {
                workspace.place.go_to(View::Train);
                if !were_missing {
                    workspace.place.question.settings.data = paths;
                }
            }
            _ if were_missing && workspace.place.question.settings.model.as_ref() != paths.first() => {}
            FileKind::Adapter => workspace.place.question.settings.adapter = paths.into_iter().next(),
            FileKind::Model => {
                self.dropped_model = paths.into_iter().next();
                workspace.place.question.settings.model.clone_from(&self.dropped_model);
                self.dropped_model.iter().for_each(|model| workspace.fetch_config(model.clone()));
            }
        }
        if kind == FileKind::Data {
            self.train.leave_demo(workspace);
            if !self.missing.is_needed(&workspace.place.question.settings) {
                self.train.read_data(workspace);
            }
        }
    }

    fn bar(&mut self, ui: &mut Ui) {
        let narrow = is_narrow(ui);
        logo(ui);
        if !narrow {
            ui.label(RichText::new("willfit").size(20.0));
            ui.add_space(if ui.available_width() > 940.0 { 220.0 } else { 8.0 });
        }
        (ui.spacing_mut().item_spacing.x, ui.spacing_mut().button_padding.x) = (2.0, 7.0);
        for (view, name) in
            [(View::Plan, "Plan"), (View::Train, "Train"), (View::Explain, "Explain"), (View::Learn, "Learn")]
        {
            let tab = Button::selectable(self.workspace.place.view == view, RichText::new(name).size(16.0));
            if ui.add_sized([if narrow { 54.0 } else { 84.0 }, 30.0], tab).clicked() {
                self.workspace.place.go_to(view);
            }
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            let (other, name) = if ui.visuals().dark_mode { (Theme::Light, "Light") } else { (Theme::Dark, "Dark") };
            if ui.button(name).on_hover_text("Change the colours").clicked() {
                ui.ctx().set_theme(other);
                self.theme = Some(other);
            }
            if !narrow {
                ui.add_space(12.0);
                let elsewhere = self.train.run().summary().filter(|_| self.workspace.place.view != View::Train);
                ui.weak(elsewhere.unwrap_or("Fine-tuning, with every byte planned".to_owned()));
            }
        });
    }

    fn ask_before_losing(&mut self, ctx: &Context, loss: Loss) {
        let modal = Modal::new(Id::unique("unsaved")).frame(Frame::popup(&ctx.global_style()).inner_margin(18));
        let shown = modal.show(ctx, |ui| {
            ui.set_width(300.0);
            ui.heading("Lose this run?");
            ui.label("It is still training or exporting, or its result has not been saved.");
            ui.add_space(6.0);
            let go_on = if matches!(loss, Loss::Close) { "Close anyway" } else { "Replace it" };
            ui.horizontal(|ui| [primary(ui, "Keep it").clicked(), ui.button(go_on).clicked()]).inner
        });
        let [keep, lose] = shown.inner;
        if keep || lose || shown.should_close() {
            self.to_confirm = None;
        }
        match loss {
            Loss::Close if lose => {
                self.may_close = true;
                ctx.send_viewport_cmd(ViewportCommand::Close);
            }
            Loss::Launch(launch) if lose => self.train.launch(&self.workspace, launch),
            _ => {}
        }
    }
}

impl eframe::App for App {
    /// This runs while the window is hidden, too.
    fn logic(&mut self, ctx: &Context, _: &mut eframe::Frame) {
        let Workspace { worker, picker, .. } = &self.workspace;
        picker.poll(worker).into_iter().chain(worker.poll()).for_each(|update| self.hear(update));
        if ctx.input(|input| input.viewport().close_requested()) && self.has_unsaved_work() && !self.may_close {
            ctx.send_viewport_cmd(ViewportCommand::CancelClose);
            ctx.send_viewport_cmd(ViewportCommand::Minimized(false));
            self.to_confirm = Some(Loss::Close);
        }
    }

    fn save(&mut self, storage: &mut dyn Storage) {
        self.theme.into_iter().for_each(|theme| theme::save(storage, theme));
        self.learn.save(storage);
    }

    fn ui(&mut self, ui: &mut Ui, window: &mut eframe::Frame) {
        let kept = (self.theme, self.learn.guesses());
        self.workspace.place.notice_choice();
        self.workspace.begin_frame();
        let frame = Frame::NONE.fill(palette(ui).card).inner_margin(Margin::symmetric(14, 0));
        Panel::top("bar").exact_size(46.0).frame(frame).show(ui, |ui| ui.horizontal_centered(|ui| self.bar(ui)));
        if let Some(fault) = self.fault.clone() {
            Panel::top("link").frame(frame.inner_margin(8)).show(ui, |ui| {
                crate::widgets::alert(ui, &fault);
                if ui.button("Dismiss").clicked() {
                    self.fault = None;
                }
            });
        }
        let Workspace { place, picker, worker, .. } = &self.workspace;
        if matches!(place.view, View::Plan | View::Train) && self.missing.is_needed(&place.question.settings) {
            Panel::top("missing").frame(frame.inner_margin(8)).show(ui, |ui| self.missing.ask(ui, picker, worker));
        }
        match self.workspace.place.view {
            View::Plan => self.plan.show(ui, &mut self.workspace),
            View::Explain => self.explain.show(ui, &mut self.workspace),
            View::Learn => self.learn.show(ui, &mut self.workspace),
            View::Train => self.train.show(ui, &mut self.workspace).into_iter().for_each(|launch| self.attempt(launch)),
        }
        if ui.input(|input| !input.raw.hovered_files.is_empty()) {
            drop_hint(ui, self.workspace.place.view);
        }
        if let Some(loss) = self.to_confirm {
            self.ask_before_losing(ui.ctx(), loss);
        }
        // At once, since a page may be reloaded at any moment.
        if let Some(storage) = window.storage_mut().filter(|_| kept != (self.theme, self.learn.guesses())) {
            self.save(storage);
        }
    }
}

/// The page has its own.
fn drop_hint(ui: &Ui, view: View) {
    let what = if view == View::Explain { "a log or a config" } else { "data, a model's folder or an adapter's" };
    Modal::new(Id::unique("drop")).show(ui.ctx(), |ui| ui.heading(format!("Drop {what}")));
}

/// Three tensors that fill a square.
fn logo(ui: &mut Ui) {
    let (rect, _) = ui.allocate_exact_size(vec2(22.0, 22.0), Sense::hover());
    let pieces = [([0.0, 13.0], [22.0, 9.0], Group::Frozen), ([0.0, 0.0], [13.0, 11.0], Group::Saved)];
    for (at, size, group) in pieces.into_iter().chain([([15.0, 0.0], [7.0, 11.0], Group::Optimizer)]) {
        ui.painter().rect_filled(Rect::from_min_size(rect.min + at.into(), size.into()), 2, group.colour());
    }
}
