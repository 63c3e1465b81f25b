//! The pieces that every view is built from.

use eframe::egui::style::{ScrollAnimation, ScrollStyle};
use eframe::egui::{
    Align, Button, CentralPanel, Color32, EventFilter, Frame, Id, Key, Label, Layout, Margin, Panel, ProgressBar, Rect,
    Response, RichText, Role, ScrollArea, Sense, StrokeKind, TextStyle, Ui, UiBuilder, WidgetInfo, vec2,
};
use willfit_worker::Sample;

use crate::theme::palette;

pub const GAP: f32 = 10.0;

/// Too narrow for controls beside the content.
pub fn is_narrow(ui: &Ui) -> bool {
    ui.ctx().content_rect().width() < 820.0
}

pub fn sidebar(ui: &mut Ui, name: &str, add: impl FnOnce(&mut Ui)) {
    let panel = Panel::left(name).resizable(false).exact_size(312.0).frame(Frame::NONE.fill(palette(ui).card));
    panel.show(ui, |ui| scrolled(ui, (name, "sidebar"), 14, add));
}

pub fn page(ui: &mut Ui, name: &str, add: impl FnOnce(&mut Ui)) {
    let frame = Frame::NONE.fill(palette(ui).page);
    CentralPanel::no_frame().frame(frame).show(ui, |ui| scrolled(ui, (name, "page"), GAP as i8, add));
}

fn scrolled(ui: &mut Ui, salt: (&str, &str), margin: i8, add: impl FnOnce(&mut Ui)) {
    ScrollArea::vertical().id_salt(salt).auto_shrink(false).show(ui, |ui| {
        Frame::NONE.inner_margin(margin).show(ui, add);
        // What the keyboard reaches must come into sight.
        let focused = ui.memory(|memory| memory.focused()).and_then(|id| ui.ctx().read_response(id));
        if let Some(focused) = focused.filter(|it| it.gained_focus() && ui.min_rect().contains(it.rect.center())) {
            ui.scroll_to_rect(focused.rect.expand(GAP), None);
        }
    });
}

pub fn card<R>(ui: &mut Ui, add: impl FnOnce(&mut Ui) -> R) -> R {
    let palette = palette(ui);
    let frame = Frame::NONE.fill(palette.card).stroke((1.0, palette.line)).corner_radius(10);
    let shown = frame.inner_margin(Margin::symmetric(14, 10)).show(ui, |ui| {
        ui.take_available_width();
        ui.with_layout(Layout::top_down(Align::Min), add).inner
    });
    ui.add_space(GAP - ui.spacing().item_spacing.y);
    shown.inner
}

/// For controls that must keep their state and the focus while the cards above them come and go.
pub fn anchored(ui: &mut Ui, name: &str, add: impl FnOnce(&mut Ui)) {
    ui.scope_builder(UiBuilder::new().scope_id(Id::unique(name)), add);
}

/// Side by side where there is room, else one under the other. `add` is called with 0 and then 1.
pub fn pair(ui: &mut Ui, mut add: impl FnMut(&mut Ui, usize)) {
    let mut part = |ui: &mut Ui, side| {
        ui.push_id(side, |ui| ui.with_layout(Layout::top_down(Align::Min), |ui| add(ui, side)));
    };
    if ui.available_width() < 700.0 {
        (0..2).for_each(|side| part(ui, side));
    } else {
        ui.columns(2, |columns| columns.iter_mut().enumerate().for_each(|(side, ui)| part(ui, side)));
    }
}

/// A title on the left, and controls from the right.
pub fn header(ui: &mut Ui, title: impl Into<RichText>, controls: impl FnOnce(&mut Ui)) {
    ui.horizontal(|ui| {
        ui.heading(title);
        ui.with_layout(Layout::right_to_left(Align::Center), controls);
    });
}

pub fn section(ui: &mut Ui, title: &str) {
    ui.add_space(4.0);
    ui.label(RichText::new(title.to_uppercase()).size(11.5).extra_letter_spacing(1.0).color(palette(ui).accent));
}

pub fn note(ui: &mut Ui, text: impl Into<String>) {
    ui.add(Label::new(RichText::new(text).small().weak()).wrap());
}

pub fn waiting(ui: &mut Ui, text: &str) {
    ui.horizontal(|ui| (ui.spinner(), ui.weak(text)));
}

pub fn progress(ui: &mut Ui, name: &str, share: f64) {
    ui.add(ProgressBar::new(share as f32).desired_height(6.0).fill(palette(ui).accent)).accessible_name(name);
}

/// The one thing to press next.
pub fn primary(ui: &mut Ui, text: &str) -> Response {
    let palette = palette(ui);
    let response = ui.add(Button::new(RichText::new(text).color(palette.on_accent)).fill(palette.accent));
    if response.has_focus() {
        ui.painter().rect_stroke(response.rect.expand(1.0), 6, (2.0, palette.ink), StrokeKind::Outside);
    }
    response
}

pub fn alert(ui: &mut Ui, text: &str) {
    let bad = palette(ui).bad;
    Frame::NONE.fill(bad.gamma_multiply(0.1)).stroke((1.0, bad)).corner_radius(6).inner_margin(8).show(ui, |ui| {
        ui.take_available_width();
        ui.add(Label::new(text).wrap());
    });
}

pub fn well(ui: &mut Ui, add: impl FnOnce(&mut Ui)) {
    Frame::NONE.fill(palette(ui).well).corner_radius(6).inner_margin(8).show(ui, |ui| {
        ui.take_available_width();
        add(ui);
    });
}

/// An entry of a legend. It wraps as one piece.
pub fn key(ui: &mut Ui, colour: Color32, text: &str) -> Response {
    let galley = ui.painter().layout_no_wrap(text.to_owned(), crate::theme::small_font(), palette(ui).ink);
    let (rect, response) = ui.allocate_exact_size(galley.size() + vec2(18.0, 0.0), Sense::hover());
    let swatch = Rect::from_center_size(rect.left_center() + vec2(5.0, 0.0), vec2(10.0, 10.0));
    ui.painter().rect_filled(swatch, 2, colour);
    ui.painter().galley(rect.min + vec2(15.0, 0.0), galley, colour);
    response.widget_info(|| WidgetInfo::labeled(Role::Label, true, text));
    response
}

pub fn legend(ui: &mut Ui, add: impl FnOnce(&mut Ui)) {
    ui.scope(|ui| {
        (ui.spacing_mut().interact_size.y, ui.spacing_mut().item_spacing.y) = (14.0, 3.0);
        ui.horizontal_wrapped(add);
    });
}

/// Copies `text()` when pressed, and says so for a moment.
pub fn copy_button(ui: &mut Ui, label: &str, text: impl FnOnce() -> String) {
    let (id, now) = (ui.make_persistent_id(label), ui.input(|input| input.time));
    let copied = ui.data(|data| data.get_temp::<f64>(id)).is_some_and(|then| now - then < 1.5);
    if copied {
        ui.ctx().request_repaint_after_secs(0.5);
    }
    if ui.button(if copied { "Copied" } else { label }).clicked() {
        ui.ctx().copy_text(text());
        ui.data_mut(|data| data.insert_temp(id, now));
    }
}

/// Named figures, in a row or two.
pub fn tiles(ui: &mut Ui, figures: &[(&str, Option<String>)]) {
    let across = if ui.available_width() > 640.0 { 6 } else { 3 };
    for row in figures.chunks(across) {
        ui.columns(across, |columns| {
            for (ui, (name, value)) in columns.iter_mut().zip(row) {
                ui.spacing_mut().item_spacing.y = 0.0;
                ui.add(Label::new(RichText::new(*name).small().weak()).truncate());
                let size = if across == 6 { 20.0 } else { 17.0 };
                ui.add(Label::new(RichText::new(value.as_deref().unwrap_or("–")).size(size)).truncate());
            }
        });
    }
}

/// Lines that do not wrap, in a well that opens at `first_line`. With the focus, the arrow and page keys scroll it.
pub fn listing(ui: &mut Ui, name: &str, text: &str, first_line: usize, height: f32) {
    let (id, line_height) = (ui.make_persistent_id(name), ui.text_style_height(&TextStyle::Monospace));
    well(ui, |ui| {
        let mut area = ScrollArea::both().id_salt(name).max_height(height).min_scrolled_height(height);
        if !ui.data_mut(|data| std::mem::replace(data.get_temp_mut_or_default(id), true)) {
            area = area.vertical_scroll_offset(first_line as f32 * line_height.round());
        }
        keyboard_scrolled(ui, name, area, Label::new(RichText::new(text).monospace()).extend());
    });
}

/// A text that the keyboard can reach and scroll.
pub fn keyboard_scrolled(ui: &mut Ui, name: &str, area: ScrollArea, text: Label) {
    let id = ui.make_persistent_id((name, "focus"));
    ui.spacing_mut().scroll = ScrollStyle::solid();
    let shown = area.auto_shrink([false, true]).show(ui, |ui| {
        ui.add(text);
        if ui.memory(|memory| memory.has_focus(id)) {
            let arrows = EventFilter { horizontal_arrows: true, vertical_arrows: true, ..Default::default() };
            ui.memory_mut(|memory| memory.set_focus_lock_filter(id, arrows));
            let presses = |back, on| ui.input(|input| input.num_presses(back) as f32 - input.num_presses(on) as f32);
            let lines = presses(Key::ArrowUp, Key::ArrowDown) + 8.0 * presses(Key::PageUp, Key::PageDown);
            let by = 18.0 * vec2(presses(Key::ArrowLeft, Key::ArrowRight), lines);
            ui.scroll_with_delta_animation(by, ScrollAnimation::none());
        }
    });
    let response = ui.interact(shown.inner_rect, id, Sense::click());
    if response.clicked() {
        response.request_focus();
    }
    response.widget_info(|| WidgetInfo::labeled(Role::ScrollView, true, name));
    if response.has_focus() {
        ui.painter().rect_stroke(shown.inner_rect.expand(4.0), 4, (2.0, palette(ui).accent), StrokeKind::Inside);
    }
}

/// As many cards side by side as have this width, in as many rows as it takes.
pub fn gallery(ui: &mut Ui, items: usize, least_width: f32, mut add: impl FnMut(&mut Ui, usize)) {
    let across = ((ui.available_width() / least_width) as usize).max(1);
    for first in (0..items).step_by(across) {
        ui.columns(across, |columns| {
            for (ui, index) in columns.iter_mut().zip(first..items) {
                ui.push_id(index, |ui| card(ui, |ui| add(ui, index)));
            }
        });
    }
}

/// A wrong one is struck through, so that right and wrong differ in more than colour.
pub fn marked_answer(ui: &Ui, sample: &Sample) -> RichText {
    match (sample.is_right(), RichText::new(sample.answer.trim())) {
        (Some(true), text) => text.color(palette(ui).good),
        (Some(false), text) => text.weak().strikethrough(),
        (None, text) => text,
    }
}

/// A word on a plate, which is lit or not.
pub fn chip(ui: &mut Ui, text: &str, is_lit: bool) {
    let palette = palette(ui);
    let (fill, ink) = if is_lit { (palette.accent, palette.on_accent) } else { (palette.well, palette.muted) };
    let galley = ui.painter().layout_no_wrap(text.to_owned(), crate::theme::small_font(), ink);
    let (rect, response) = ui.allocate_exact_size(galley.size() + vec2(16.0, 6.0), Sense::hover());
    ui.painter().rect(rect, 10, fill, (1.0, if is_lit { fill } else { palette.line }), StrokeKind::Inside);
    ui.painter().galley(rect.min + vec2(8.0, 3.0), galley, ink);
    response.widget_info(|| WidgetInfo::labeled(Role::Label, true, text));
}
