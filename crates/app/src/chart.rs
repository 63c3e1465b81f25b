//! The look that all plots share.

use eframe::egui::{Sense, Ui};
use egui_plot::{GridInput, GridMark, Plot};

use crate::theme::palette;

pub const GIB: f64 = (1 << 30) as f64;

/// It stays put, so that the wheel and a finger scroll the page.
pub fn chart<'a>(ui: &Ui, name: &str, height: f32) -> Plot<'a> {
    let plot = Plot::new(name).height(height).show_background(false).show_crosshair(false).sense(Sense::hover());
    let plot = plot.allow_zoom(false).allow_drag(false).allow_scroll(false).allow_boxed_zoom(false);
    let plot = plot.allow_axis_zoom_drag(false).grid_color(palette(ui).line).y_axis_min_width(36.0);
    plot.x_grid_spacer(round_marks).y_grid_spacer(round_marks)
}

fn round_marks(input: GridInput) -> Vec<GridMark> {
    let wanted = (input.bounds.1 - input.bounds.0) / 6.0;
    let decade = 10_f64.powf(wanted.log10().floor());
    marks(
        input,
        [1.0, 2.0, 5.0, 10.0].map(|digit| digit * decade).into_iter().find(|&step| step >= wanted).unwrap_or(1.0),
    )
}

pub fn marks(GridInput { bounds: (low, high), .. }: GridInput, step: f64) -> Vec<GridMark> {
    let values = (0..32).map(|index| ((low / step).ceil() + f64::from(index)) * step);
    // The plot fades marks by the step that they claim, and these are all to be read.
    values.take_while(|&value| value <= high).map(|value| GridMark { value, step_size: 4.0 * step }).collect()
}
