//! A step's time against the device's memory, from the fastest plan to the smallest.

use eframe::egui::{Button, CursorIcon, Role, Sense, Ui, WidgetInfo};
use egui_plot::{Line, LineStyle, MarkerShape, PlotPoint, Points, VLine};
use willfit_train::Size;
use willfit_train::internal::Tradeoff;

use super::mend;
use crate::chart::{GIB, chart};
use crate::planner::{Planned, Planner};
use crate::question::{Question, UNLIMITED};
use crate::theme::palette;
use crate::widgets::{key, legend, note, primary, waiting};
use crate::words::{duration, levers, time_change};

const HEIGHT: f32 = 250.0;
/// How near to a point a finger or the pointer must be.
const REACH: f32 = 40.0;

/// Returns the question with the levers that the user takes.
pub fn show(ui: &mut Ui, planner: &mut Planner, planned: &Planned) -> Option<Question> {
    ui.heading("Time against memory");
    // The curve is the same for any budget and any pins, so it stays while the user moves along it.
    let (own, mut free) = (Question::new(planned.question.settings.clone()), planned.question.freed());
    let freed = free.clone();
    free.settings.memory = free.settings.memory.map(|_| UNLIMITED);
    let points = match planner.tradeoffs(&free) {
        Some(Ok(points)) if !points.is_empty() => points,
        other => {
            ui.set_min_height(HEIGHT + 80.0);
            match other {
                None => waiting(ui, "Planning each mix of levers"),
                Some(Err(cause)) => mend::failed(ui, planner, &cause),
                Some(Ok(_)) => note(ui, "No mix of exact levers stays within the RAM."),
            }
            return None;
        }
    };
    let report = &planned.report;
    let mut taken = plot(ui, &points, planned);
    legend(ui, |ui| {
        key(ui, palette(ui).good, "Within the budget");
        key(ui, palette(ui).muted, "Over it");
        key(ui, palette(ui).ink, "This plan");
        key(ui, palette(ui).bad, &format!("Budget {}", Size(report.budget_bytes)));
        note(
            ui,
            format!(
                "Up: a step's time. Across: device memory. Each point gives the same result, within {} of RAM. Press one to take it.",
                Size(report.host_budget_bytes)
            ),
        );
    });
    ui.horizontal_wrapped(|ui| {
        let moves = [
            ("Smaller plan", points.iter().find(|point| point.device_bytes < report.device_bytes)),
            ("Faster plan", points.iter().rfind(|point| point.step_seconds < report.estimated_step_seconds)),
        ];
        for (label, point) in moves {
            let button = ui.add_enabled(point.is_some(), Button::new(label));
            if button.on_hover_text(point.map(|point| describe(point, &points[0])).unwrap_or_default()).clicked() {
                taken = point;
            }
        }
        if freed != own && primary(ui, "Let willfit choose").clicked() {
            return Some(freed);
        }
        note(ui, format!("This plan: {}; {} of RAM.", levers(&report.levers).join("; "), Size(report.host_bytes)));
        taken.map(|point| own.pinned_to(&point.levers))
    })
    .inner
}

fn describe(point: &Tradeoff, fastest: &Tradeoff) -> String {
    let (device, host, step) = (Size(point.device_bytes), Size(point.host_bytes), duration(point.step_seconds));
    let (change, levers) = (time_change(point.step_seconds / fastest.step_seconds), levers(&point.levers).join("\n"));
    format!("{device} on the device and {host} of RAM\nRoughly {step} a step ({change})\n{levers}")
}

/// Both axes double from mark to mark, or the smallest plans would squash all the others.
fn plot<'a>(ui: &mut Ui, points: &'a [Tradeoff], planned: &Planned) -> Option<&'a Tradeoff> {
    let (report, palette) = (&planned.report, palette(ui));
    let across = |bytes: u64| (bytes as f64 / GIB).log2();
    let place = |point: &Tradeoff| [across(point.device_bytes), point.step_seconds.log2()];
    let (here, budget) =
        ([across(report.device_bytes), report.estimated_step_seconds.log2()], across(report.budget_bytes));
    let all = Vec::from_iter(points.iter().map(place).chain([here]));
    let least = all.iter().map(|point| point[0]).fold(budget, f64::min) - 0.25;
    let most = all.iter().map(|point| point[0]).fold(budget.min(least + 8.0), f64::max) + 0.25;
    let bottom = all.iter().map(|point| point[1]).fold(f64::MAX, f64::min).floor() - 0.2;
    let top = all.iter().map(|point| point[1]).fold(bottom + 1.2, f64::max) + 0.25;
    let stride = ((most - least) * 70.0 / f64::from(ui.available_width())).ceil();
    let shown = chart(ui, "tradeoff", HEIGHT)
        .show_x(false)
        .show_y(false)
        .x_grid_spacer(move |input| crate::chart::marks(input, stride))
        .x_axis_formatter(|mark, _| {
            Size((mark.value.exp2() * GIB) as u64).to_string().replace(".00 ", " ").replace(".0 ", " ")
        })
        .y_grid_spacer(move |input| crate::chart::marks(input, ((top - bottom) / 7.0).ceil()))
        .y_axis_formatter(|mark, _| format!("{} s", mark.value.exp2() as f32))
        .show(ui, |plot| {
            plot.set_plot_bounds_x(least..=most);
            plot.set_plot_bounds_y(bottom..=top);
            plot.vline(VLine::new("Budget", budget).color(palette.bad).style(LineStyle::dashed_loose()));
            plot.line(Line::new("Plans", Vec::from_iter(points.iter().map(place))).color(palette.muted).width(1.5));
            for (fits, colour) in [(true, palette.good), (false, palette.muted)] {
                let own = points.iter().filter(|point| (point.device_bytes <= report.budget_bytes) == fits);
                plot.points(Points::new("Plans", Vec::from_iter(own.map(place))).radius(4.5).color(colour));
            }
            plot.points(
                Points::new("This plan", vec![here]).shape(MarkerShape::Diamond).radius(7.5).color(palette.ink),
            );
        });
    let area = shown.response.accessible_name("Axes of time and memory").rect;
    let response = ui.interact(area, ui.make_persistent_id("points"), Sense::CLICK);
    response.widget_info(|| WidgetInfo::labeled(Role::Image, true, "Step time by device memory"));
    let pointer = response.hover_pos().or(response.interact_pointer_pos())?;
    let on_screen = |point: &Tradeoff| shown.transform.position_from_point(&PlotPoint::from(place(point)));
    let distance = |point: &Tradeoff| on_screen(point).distance(pointer);
    let nearest = points.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).filter(|it| distance(it) < REACH)?;
    ui.painter().circle_stroke(on_screen(nearest), 8.0, (2.0, palette.accent));
    let response = response.on_hover_cursor(CursorIcon::PointingHand);
    response.on_hover_text_at_pointer(describe(nearest, &points[0])).clicked().then_some(nearest)
}
