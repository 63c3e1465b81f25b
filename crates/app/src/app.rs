//! The window: its views, the bar above them, and the questions before work is lost.

use eframe::Storage;
use eframe::egui::{Context, Frame, Id, Margin, Modal, Panel, Ui, ViewportCommand};
use willfit_worker::{Command, FileKind, Update, Worker};

use crate::bar::Bar;
use crate::example;
use crate::explain::ExplainView;
use crate::files::Missing;
use crate::form::Form;
use crate::home::HomeView;
use crate::learn::LearnView;
use crate::link::View;
use crate::plan::{Pin, PlanView};
use crate::play::PlayView;
use crate::question::Question;
use crate::runs::RunsView;
use crate::theme::{self, palette};
use crate::train::{Launch, TrainView};
use crate::widgets::primary;
use crate::workspace::Workspace;

pub struct Start {
    pub worker: Worker,
    /// As [`App::follow`] takes it.
    pub link: Option<String>,
}

pub struct App {
    workspace: Workspace,
    bar: Bar,
    home: HomeView,
    play: PlayView,
    plan: PlanView,
    train: TrainView,
    explain: ExplainView,
    learn: LearnView,
    runs: RunsView,
    /// What went wrong with a link or a drop.
    fault: Option<String>,
    missing: Missing,
    /// Its config is being read.
    dropped_model: Option<String>,
    /// The page was reloaded in the middle of a run, which goes on as soon as the engine has found it.
    resumes: bool,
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
        let address = cfg_select! {
            target_arch = "wasm32" => format!("{}#", cc.integration_info.web_info.location.url.split('#').next().unwrap_or_default()),
            _ => String::new(),
        };
        let mut app = Self {
            resumes: start.worker.was_training(),
            workspace: Workspace::new(&cc.egui_ctx, start.worker),
            bar: Bar { address, theme: cc.storage.and_then(theme::restore) },
            home: HomeView::default(),
            play: PlayView::default(),
            runs: RunsView::default(),
            plan: PlanView::default(),
            train: TrainView::default(),
            explain: ExplainView::default(),
            learn: LearnView::new(cc.storage),
            fault: None,
            missing: Missing::default(),
            dropped_model: None,
            to_confirm: None,
            may_close: false,
        };
        app.plan.pin = cc.storage.and_then(|storage| Pin::restore(storage, &mut app.workspace.planner));
        app.bar.theme.into_iter().for_each(|theme| cc.egui_ctx.set_theme(theme));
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
        match self.workspace.place.follow(link) {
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
        self.workspace.planner.is_awaited()
            || match self.workspace.place.view {
                View::Explain => self.explain.is_awaited(),
                View::Play => self.play.preview.is_awaited(),
                View::Train => self.train.is_awaited(),
                _ => false,
            }
    }

    fn attempt(&mut self, launch: Launch) {
        if let Some(kept) = self.train.kept().filter(|_| launch == Launch::Kept) {
            self.missing = Missing::of(&kept.settings, &self.workspace.worker);
            self.workspace.open(View::Train, Question::new(kept.settings.clone()));
            if self.missing.is_needed(&kept.settings) {
                return;
            }
        }
        if self.has_unsaved_work() || launch == Launch::Own && self.train.kept().is_some() {
            self.to_confirm = Some(Loss::Launch(launch));
        } else {
            self.train.launch(&self.workspace, launch);
        }
    }

    fn hear(&mut self, ctx: &Context, update: Update) {
        let workspace = &mut self.workspace;
        let is_policy = workspace.has_policy();
        match update {
            Update::Backend(backend) => {
                workspace.planner.meet(*backend.clone());
                workspace.backend = Some(*backend);
            }
            Update::Kept(_) => {
                self.train.hear(update, is_policy);
                if std::mem::take(&mut self.resumes) && self.train.kept().is_some() {
                    self.attempt(Launch::Kept);
                }
            }
            Update::Played { id, news } => workspace.trials.hear(id, news),
            Update::RecipePlan { plan } => self.play.preview.hear(ctx, plan),
            Update::Replaced(ref cause) => {
                workspace.trials.give_up(cause);
                self.play.preview.hear(ctx, Err(cause.clone()));
                self.train.hear(update, is_policy);
            }
            Update::PastRuns(runs) => self.runs.hear(runs),
            Update::Files { paths, .. } if workspace.place.view == View::Runs => self.runs.open(workspace, paths),
            Update::Files { kind: FileKind::Data, paths }
                if workspace.place.view == View::Play && is_one_text(&paths) =>
            {
                paths.into_iter().for_each(|path| workspace.worker.send(Command::ReadText { path }));
            }
            Update::Text { text: Ok(text), path } if workspace.place.view == View::Play => {
                self.fault =
                    self.play.take_text(&mut workspace.place.knobs, text).err().map(|it| format!("{path}: {it}"));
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
                self.train.hear(Update::Plan(plan), is_policy);
            }
            Update::Error(cause) if !self.train.run().is_launched() => self.fault = Some(cause),
            update => self.train.hear(update, is_policy),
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
                    example::leave(&mut workspace.place.question.settings);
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

    /// All that outlasts a reload.
    fn kept(&self) -> impl PartialEq + use<> {
        (self.bar.theme, self.learn.progress(), self.plan.pin.clone())
    }

    fn ask_before_losing(&mut self, ctx: &Context, loss: Loss) {
        let modal = Modal::new(Id::unique("unsaved")).frame(Frame::popup(&ctx.global_style()).inner_margin(18));
        let shown = modal.show(ctx, |ui| {
            ui.set_width(300.0);
            ui.heading("Lose this run?");
            ui.label(match self.has_unsaved_work() {
                true => "It is still training or exporting, or its result has not been saved.",
                false => "This browser keeps only one run, and the new one would take its place.",
            });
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
        picker.poll(worker).into_iter().chain(worker.poll()).for_each(|update| self.hear(ctx, update));
        if ctx.input(|input| input.viewport().close_requested()) && self.has_unsaved_work() && !self.may_close {
            ctx.send_viewport_cmd(ViewportCommand::CancelClose);
            ctx.send_viewport_cmd(ViewportCommand::Minimized(false));
            self.to_confirm = Some(Loss::Close);
        }
    }

    fn save(&mut self, storage: &mut dyn Storage) {
        self.bar.theme.into_iter().for_each(|theme| theme::save(storage, theme));
        Pin::save(self.plan.pin.as_ref(), storage);
        self.learn.save(storage);
    }

    fn ui(&mut self, ui: &mut Ui, window: &mut eframe::Frame) {
        let kept = self.kept();
        self.workspace.place.notice_choice();
        self.workspace.begin_frame();
        let frame = Frame::NONE.fill(palette(ui).card).inner_margin(Margin::symmetric(14, 0));
        let news = self.train.run().summary().filter(|_| self.workspace.place.view != View::Train);
        let bar = Panel::top("bar").exact_size(Bar::height(ui)).frame(frame);
        bar.show(ui, |ui| self.bar.show(ui, &mut self.workspace.place, news));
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
            View::Home => {
                if self.home.show(ui, &mut self.workspace) {
                    self.follow("demo");
                }
            }
            View::Play => self.play.show(ui, &mut self.workspace),
            View::Runs => self.runs.show(ui, &mut self.workspace),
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
        if let Some(storage) = window.storage_mut().filter(|_| kept != self.kept()) {
            self.save(storage);
        }
    }
}

/// Any other data is for a real run.
fn is_one_text(paths: &[String]) -> bool {
    matches!(paths, [path] if [".txt", ".md"].iter().any(|ending| path.to_lowercase().ends_with(ending)))
}

/// The page has its own.
fn drop_hint(ui: &Ui, view: View) {
    let what = match view {
        View::Explain => "a log or a config",
        View::Play => "a text file",
        View::Runs => "a run's folder",
        _ => "data, a model's folder or an adapter's",
    };
    Modal::new(Id::unique("drop")).show(ui.ctx(), |ui| ui.heading(format!("Drop {what}")));
}
