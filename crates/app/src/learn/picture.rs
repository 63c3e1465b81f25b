//! Paints a lesson's picture: its two panels side by side, or on a phone one under the other.

use eframe::egui::{Align2, FontId, Pos2, Rect, Role, Sense, Shape, Stroke, Ui, Vec2, WidgetInfo, vec2};

use crate::lessons::pictures::{Area, Mark, Panel, SIZE};
use crate::theme::palette;

const TITLE_HEIGHT: f32 = 30.0;
const MOST_SCALE: f32 = 1.1;
const GAP: f32 = 10.0;

pub fn show(ui: &mut Ui, panels: &[Panel; 2]) {
    let across = if ui.available_width() > 2.0 * SIZE[0] + 40.0 { 2 } else { 1 };
    let width = (ui.available_width() + GAP) / across as f32 - GAP;
    let scale = ((width - 12.0) / SIZE[0]).min(MOST_SCALE);
    for row in panels.chunks(across) {
        ui.horizontal(|ui| {
            ui.spacing_mut().item_spacing.x = GAP;
            for panel in row {
                let (area, response) =
                    ui.allocate_exact_size(vec2(width, TITLE_HEIGHT + scale * SIZE[1] + 4.0), Sense::hover());
                response.widget_info(|| WidgetInfo::labeled(Role::Image, true, format!("Picture: {}", panel.title)));
                paint(ui, panel, area, scale);
            }
        });
    }
}

fn paint(ui: &Ui, panel: &Panel, whole: Rect, scale: f32) {
    let (palette, painter) = (palette(ui), ui.painter_at(whole));
    painter.rect_filled(whole, 6, palette.well);
    let title_at = whole.center_top() + vec2(0.0, TITLE_HEIGHT / 2.0);
    painter.text(title_at, Align2::CENTER_CENTER, panel.title, FontId::proportional(14.0), palette.ink);
    let corner = whole.center_top() + vec2(-scale * SIZE[0] / 2.0, TITLE_HEIGHT);
    let point = |at: [f32; 2]| corner + scale * Vec2::from(at);
    let rect = |[left, top, width, height]: Area| Rect::from_min_size(point([left, top]), scale * vec2(width, height));
    let text = |at: Pos2, text: &str, ink| {
        _ = painter.text(at, Align2::CENTER_CENTER, text, FontId::proportional(12.0 * scale), ink)
    };
    let line = Stroke::new(1.2, palette.muted);
    let dashes =
        |corners: &[Pos2]| painter.extend(Shape::dashed_line(&[corners, &corners[..1]].concat(), line, 4.0, 3.0));
    let outline = |it: Rect| dashes(&[it.left_top(), it.right_top(), it.right_bottom(), it.left_bottom()]);
    for mark in panel.marks {
        match *mark {
            Mark::Solid(area, group, label) => {
                painter.rect_filled(rect(area), 3, group.colour());
                text(rect(area).center(), label, group.ink());
            }
            Mark::Gone(area, label) => {
                outline(rect(area));
                text(rect(area).center(), label, palette.muted);
            }
            Mark::Row([left, top, width, height], cells, ref held, group) => {
                let stride = (width + 4.0) / f32::from(cells);
                for index in 0..cells {
                    let cell = rect([left + stride * f32::from(index), top, stride - 4.0, height]);
                    if held.contains(&index) { _ = painter.rect_filled(cell, 3, group.colour()) } else { outline(cell) }
                }
            }
            Mark::Triangle(area) => {
                dashes(&[rect(area).left_top(), rect(area).right_bottom(), rect(area).left_bottom()])
            }
            Mark::Text(at, label) => text(point(at), label, palette.muted),
            Mark::Arrow(from, to) => {
                let (from, to) = (point(from), point(to));
                let back = 6.0 * (from - to).normalized();
                painter.line_segment([from, to], line);
                painter.line(vec![to + back + back.rot90() * 0.6, to, to + back - back.rot90() * 0.6], line);
            }
        }
    }
}
