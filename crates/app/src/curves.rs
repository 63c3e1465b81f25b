//! The losses of several runs on one chart.

use eframe::egui::{Color32, Ui};
use egui_plot::{GridMark, HoverPosition, Line, Plot, Points};
use willfit_train::StepMetrics;

use crate::chart::chart;
use crate::theme::rgb;

/// More points than a plot has pixels would only cost time.
const MOST_POINTS: usize = 1000;

pub struct Curve<'a> {
    pub name: String,
    pub colour: Color32,
    pub steps: &'a [StepMetrics],
}

/// For the run of this number. They are Okabe and Ito's, less those that are faint on one theme or the other.
pub fn colour(index: usize) -> Color32 {
    rgb([0x3D9BD9, 0xE69F00, 0x009E73, 0xCC79A7, 0xD55E00, 0x8A929E][index % 6])
}

/// An empty chart of something against the step.
pub fn by_step<'a>(ui: &Ui, name: &str, height: f32, steps_planned: u32) -> Plot<'a> {
    let plain = |mark: GridMark, _: &_| (mark.value as f32 + 0.0).to_string();
    let plot = chart(ui, name, height).x_axis_formatter(plain).y_axis_formatter(plain);
    plot.include_x(0).include_x(steps_planned).include_y(0).label_formatter(|hover| match hover {
        HoverPosition::NearDataPoint { plot_name, position, .. } => {
            Some(format!("{plot_name} {:.4}\nat step {:.0}", position.y, position.x))
        }
        HoverPosition::Elsewhere { .. } => None,
    })
}

/// In a long run, each point is the mean of several steps.
pub fn points(steps: &[StepMetrics], value: fn(&StepMetrics) -> f64) -> Vec<[f64; 2]> {
    let mean = |steps: &[StepMetrics]| {
        [f64::from(steps[steps.len() - 1].step), steps.iter().map(value).sum::<f64>() / steps.len() as f64]
    };
    steps.chunks(steps.len() / MOST_POINTS + 1).map(mean).filter(|point| point[1].is_finite()).collect()
}

pub fn held_out(steps: &[StepMetrics]) -> Vec<[f64; 2]> {
    let validated = steps.iter().filter_map(|step| Some([f64::from(step.step), step.eval_loss?]));
    validated.filter(|point| point[1].is_finite()).collect()
}

/// Earlier curves are thicker, so that they still show under a later one that is the same.
pub fn losses(ui: &mut Ui, height: f32, steps_planned: u32, curves: &[Curve]) {
    let shown = by_step(ui, "losses", height, steps_planned).show(ui, |plot| {
        for (index, curve) in curves.iter().enumerate() {
            let later = curves[index + 1..].iter().filter(|other| lies_on(other.steps, curve.steps)).count();
            let line = Line::new(&curve.name, points(curve.steps, |step| step.loss));
            plot.line(line.color(curve.colour).width(1.6 + 2.6 * later.min(3) as f32));
            let validated = Points::new(format!("{}, held out", curve.name), held_out(curve.steps));
            plot.points(validated.radius(4.0).color(curve.colour));
        }
    });
    shown.response.accessible_name("Loss by step, for each run");
}

fn lies_on(a: &[StepMetrics], b: &[StepMetrics]) -> bool {
    !a.is_empty() && a.iter().zip(b).all(|(a, b)| (a.loss - b.loss).abs() < 0.01)
}
