//! What a run will cost before it starts: its download, its memory and its time.

use eframe::egui::Ui;
use willfit_models::built_in;
use willfit_train::internal::{Lengths, is_hub_id};
use willfit_train::{PlanReport, Settings, Size};

use crate::background::{Brief, Pending, Price};
use crate::question::Question;
use crate::widgets::tiles;
use crate::words::duration;
use crate::workspace::Workspace;

#[derive(Default)]
pub struct Forecast {
    /// The settings, and whether the rows' lengths were known.
    asked: Option<(Settings, bool)>,
    pending: Option<Pending<PlanReport>>,
    report: Option<PlanReport>,
}

impl Forecast {
    pub fn is_awaited(&self) -> bool {
        self.pending.is_some()
    }

    /// Until the data has been read, there are no `lengths` and so no time. Returns remarks, which go below the buttons
    /// so that those do not move when the forecast comes.
    pub fn show(&mut self, ui: &mut Ui, workspace: &Workspace, lengths: Option<Lengths>) -> Vec<String> {
        let settings = &workspace.place.question.settings;
        let Some(name) = &settings.model else { return Vec::new() };
        let Some((model, config)) = workspace.planner.model(name).zip(workspace.planner.config(name)) else {
            return Vec::new();
        };
        if let Some(report) = self.pending.as_mut().and_then(Pending::take) {
            (self.report, self.pending) = (report.ok(), None);
        }
        let wanted = Some((settings.clone(), lengths.is_some()));
        if self.pending.is_none() && self.asked != wanted && workspace.backend.is_some() {
            let (question, own) = (Question::new(settings.clone()), workspace.backend.clone());
            let brief = Brief { question, config: config.clone(), own, lengths: lengths.clone() };
            (self.asked, self.pending) = (wanted.clone(), Some(Pending::start(ui.ctx(), Price(brief))));
        }
        let report = self.report.as_ref().filter(|_| self.asked == wanted && self.pending.is_none());
        let is_on_hub = built_in(name).is_some() || is_hub_id(name) && !std::path::Path::new(name).exists();
        let download = report.map(|report| match is_on_hub && !settings.random_weights {
            true => Size(report.parameters * model.stored_as.code_bytes(1)).to_string(),
            false => "nothing".to_owned(),
        });
        let budget = report.filter(|_| settings.device.is_none()).map(|report| Size(report.budget_bytes));
        // These are for the usual device, and for rows that are known.
        let report = report.filter(|_| settings.device.is_none() && lengths.is_some());
        let seconds = report.and_then(|report| Some(f64::from(report.steps?) * report.estimated_step_seconds));
        let memory = report.map(|report| Size(report.device_bytes).to_string());
        tiles(ui, &[("Download, once", download), ("Memory, about", memory), ("Time, roughly", seconds.map(duration))]);
        let over = if report.is_some_and(|report| !report.fits) { " The run is over it." } else { "" };
        let budget = budget.map(|budget| format!("The budget here is {budget}.{}{over}", limit(workspace)));
        let is_unread = lengths.is_none() && !settings.data.is_empty();
        let unread = is_unread.then(|| "For its memory and its time, press “Show the rows”.".to_owned());
        budget.into_iter().chain(unread).collect()
    }
}

/// How far a page's budget can be raised.
fn limit(workspace: &Workspace) -> &'static str {
    match &workspace.backend {
        Some(backend) if cfg!(target_arch = "wasm32") && backend.backend == "cpu" => {
            " On the CPU, a page has 4 GiB in all."
        }
        _ if cfg!(target_arch = "wasm32") => {
            " A browser does not say what is free, so raise “Budget” if your card has more."
        }
        _ => "",
    }
}
