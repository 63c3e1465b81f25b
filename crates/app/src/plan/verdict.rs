//! Whether a plan fits, and if not, what would.

use eframe::egui::{RichText, Ui};
use willfit_train::internal::pace;
use willfit_train::{PlanReport, RanksReport, Recompute, Size};

use super::bar::{bar, roles};
use crate::planner::Planned;
use crate::question::Question;
use crate::theme::palette;
use crate::widgets::{header, note, section, tiles};
use crate::words::{count, duration, parameters};

pub fn show(ui: &mut Ui, planned: &Planned, full_bytes: u64, controls: impl FnOnce(&mut Ui)) {
    let (report, palette) = (&planned.report, palette(ui));
    let (word, colour) = if report.fits { ("It fits", palette.good) } else { ("It does not fit", palette.bad) };
    let wide = ui.available_width() > 700.0;
    let figures = figures(report);
    ui.horizontal(|ui| {
        ui.label(RichText::new(word).size(26.0).color(colour));
        if wide {
            header(ui, RichText::new(&figures).size(16.0), controls);
        } else {
            header(ui, "", controls);
        }
    });
    if !wide {
        ui.label(figures);
    }
    bar(ui, report, full_bytes);
    roles(ui, &report.by_role);
    note(ui, summary(planned));
    if planned.is_policy() {
        note(ui, parts(report));
    }
    report.ranks.iter().for_each(|ranks| sharing(ui, report, ranks));
}

fn sharing(ui: &mut Ui, report: &PlanReport, ranks: &RanksReport) {
    section(ui, "Each rank");
    tiles(
        ui,
        &[
            ("On its card", Some(Size(report.device_bytes).to_string())),
            ("On its host", Some(Size(report.host_bytes).to_string())),
            ("Share of state", Some(Size(ranks.shard_bytes).to_string())),
            ("Rows a step", Some(count(ranks.rows))),
            ("Sends a step", Some(Size(ranks.traffic_bytes).to_string())),
            ("Waits a step", Some(duration(ranks.waiting_seconds))),
        ],
    );
    let gigabits = ranks.link_bytes_per_second * 8e-9;
    note(ui, format!("The bar and the map are one rank's. The wait assumes a link of {gigabits:.0} Gbit/s."));
}

fn parts(report: &PlanReport) -> String {
    let parts = report.parts.iter().map(|part| match part.trainable_parameters {
        0 => format!("{} ({}) frozen", part.name, parameters(part.parameters)),
        all if all == part.parameters => format!("{} ({}) in full", part.name, parameters(all)),
        some => format!("{} ({}) by an adapter of {}", part.name, parameters(part.parameters), parameters(some)),
    });
    format!("What trains: {}.", parts.collect::<Vec<_>>().join("; "))
}

/// In the place of [`show`] while the next plan is being made.
pub fn outdated(ui: &mut Ui, planned: &Planned, full_bytes: u64) {
    ui.horizontal(|ui| {
        ui.label(RichText::new("Planning").size(26.0));
        ui.spinner();
    });
    ui.disable();
    bar(ui, &planned.report, full_bytes);
    roles(ui, &planned.report.by_role);
    note(ui, summary(planned));
}

fn figures(report: &PlanReport) -> String {
    let each = report.ranks.as_ref().map(|ranks| format!("each of {} × ", ranks.count)).unwrap_or_default();
    let used = format!("{} of {} on {each}{}", Size(report.device_bytes), Size(report.budget_bytes), report.device);
    match (report.shortfall_bytes, report.host_shortfall_bytes) {
        (0, 0) => {
            let (step, tokens) = (duration(report.estimated_step_seconds), pace(report.estimated_tokens_per_second));
            format!("{used}, at roughly {step} a step ({tokens} tokens/s)")
        }
        (0, host) => format!("{used}, but {} over the host's {}", Size(host), Size(report.host_budget_bytes)),
        (device, 0) => format!("{used}: {} over", Size(device)),
        (device, host) => format!("{used}: {} over, and {} on the host", Size(device), Size(host)),
    }
}

fn summary(planned: &Planned) -> String {
    let (report, levers) = (&planned.report, &planned.report.levers);
    let recomputes = match levers.recompute {
        Recompute::None => "nothing".to_owned(),
        Recompute::Layers => "every layer".to_owned(),
        Recompute::Nested => "every layer twice".to_owned(),
        some => format!("{some} of the layers"),
    };
    let offloads = match levers.offload.iter().map(ToString::to_string).collect::<Vec<_>>() {
        list if list.is_empty() => "nothing".to_owned(),
        list => format!("{} ({} on the host)", list.join(", "), Size(report.host_bytes)),
    };
    format!(
        "{}{}: {} parameters, {} trained. {} × {} tokens a step, {} at once. Recomputes {recomputes}; offloads {offloads}.",
        if planned.question.is_textbook() { "A textbook trainer on " } else { "" },
        planned.question.settings.model.as_deref().unwrap_or_default(),
        parameters(report.parameters),
        parameters(report.trainable_parameters),
        count(report.batch),
        count(report.longest_row),
        count(levers.micro_batch_tokens),
    )
}

/// Returns the change that the user takes.
pub fn ways_out(ui: &mut Ui, planned: &Planned) -> Option<Question> {
    let (question, mut taken) = (&planned.question, None);
    section(ui, "What would fit");
    if question.is_textbook() {
        let own = Question { textbook: Default::default(), ..question.clone() };
        return ui.button("Turn the textbook switches off").clicked().then_some(own);
    }
    if planned.report.suggestions.is_empty() {
        ui.label("No change of settings is enough. Give it more memory, or choose a smaller model.");
    }
    for suggestion in &planned.report.suggestions {
        ui.horizontal_wrapped(|ui| {
            if ui.button(RichText::new(&suggestion.flags).monospace()).clicked() {
                taken = Some(question.with_flags(&suggestion.flags));
            }
            let kind = if suggestion.lossy { "Lossy" } else { "Exact" };
            let (size, step) = (Size(suggestion.device_bytes), duration(suggestion.estimated_step_seconds));
            note(ui, format!("{kind}: {}. {size} on the device, at roughly {step} a step.", suggestion.effect));
        });
    }
    taken
}
