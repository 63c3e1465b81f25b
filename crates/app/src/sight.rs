//! Scrolls to the answer to what the user has just done, which may lie anywhere on a long page.

use eframe::egui::style::ScrollAnimation;
use eframe::egui::{Rect, Ui};

/// Room for a card's frame and the page's margin.
const MARGIN: f32 = 24.0;

#[derive(Default)]
pub struct Sight {
    is_asked: bool,
}

impl Sight {
    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    /// Once for each time that it is asked, so that the user can scroll away.
    pub fn bring(&mut self, ui: &Ui, rect: Rect) {
        if std::mem::take(&mut self.is_asked) {
            ui.scroll_to_rect_animation(rect.expand(MARGIN), None, ScrollAnimation::none());
        }
    }
}
