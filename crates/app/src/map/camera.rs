//! Which part of the map is in sight.

use std::ops::Range;

use eframe::egui::{EventFilter, Key, Rect, Response, Ui, Vec2, vec2};

const MOST_ZOOM: f64 = 4096.0;
const KEY_STEP_POINTS: f32 = 40.0;

/// Shares of the whole map: time, then address.
#[derive(Clone, PartialEq)]
pub struct Camera(pub [Range<f64>; 2]);

impl Default for Camera {
    fn default() -> Self {
        Self([0.0..1.0, 0.0..1.0])
    }
}

impl Camera {
    pub fn is_zoomed(&self) -> bool {
        *self != Self::default()
    }

    /// The point `about`, in shares of the whole map, stays where it is.
    pub fn zoom(&mut self, factors: Vec2, about: [f64; 2]) {
        for (axis, range) in self.0.iter_mut().enumerate() {
            let (old, about) = (range.end - range.start, about[axis].clamp(range.start, range.end));
            let span = (old / f64::from(factors[axis])).clamp(1.0 / MOST_ZOOM, 1.0);
            *range = within(about - (about - range.start) * span / old, span);
        }
    }

    /// Moves, if need be, so that a time is in sight.
    pub fn reveal(&mut self, time: f64) {
        let span = self.0[0].end - self.0[0].start;
        if !self.0[0].contains(&time) {
            self.0[0] = within(time - span / 2.0, span);
        }
    }

    /// What is under a point of the pane.
    pub fn under(&self, pane: Rect, point: eframe::egui::Pos2) -> [f64; 2] {
        let shares = [(point.x - pane.left()) / pane.width(), (pane.bottom() - point.y) / pane.height()];
        [0, 1].map(|axis| self.0[axis].start + f64::from(shares[axis]) * (self.0[axis].end - self.0[axis].start))
    }

    /// Pinching or Ctrl with the wheel zooms. Dragging and the arrow keys pan.
    pub fn steer(&mut self, ui: &Ui, response: &Response, pane: Rect) {
        let mut pull = response.drag_delta();
        if response.has_focus() && self.is_zoomed() {
            let arrows = EventFilter { horizontal_arrows: true, vertical_arrows: true, ..Default::default() };
            ui.memory_mut(|memory| memory.set_focus_lock_filter(response.id, arrows));
            let presses = |key| ui.input(|input| input.num_presses(key)) as f32 * KEY_STEP_POINTS;
            pull += vec2(
                presses(Key::ArrowLeft) - presses(Key::ArrowRight),
                presses(Key::ArrowUp) - presses(Key::ArrowDown),
            );
        }
        if pull != Vec2::ZERO {
            for (range, shift) in self.0.iter_mut().zip([-pull.x / pane.width(), pull.y / pane.height()]) {
                let span = range.end - range.start;
                *range = within(range.start + f64::from(shift) * span, span);
            }
        }
        let factors = ui.input(|input| input.zoom_delta_2d());
        // The first finger begins to scroll the page, and then nothing else counts as hovered.
        let pinch = ui.input(|input| input.multi_touch()).map(|touch| touch.center_pos).filter(|&at| pane.contains(at));
        if pinch.is_some() && !response.dragged() {
            ui.ctx().stop_dragging();
        }
        if let Some(pointer) = pinch.or(response.hover_pos()).filter(|_| factors != Vec2::splat(1.0)) {
            self.zoom(factors, self.under(pane, pointer));
        }
    }
}

fn within(start: f64, span: f64) -> Range<f64> {
    let start = start.clamp(0.0, (1.0 - span).max(0.0));
    start..start + span
}
