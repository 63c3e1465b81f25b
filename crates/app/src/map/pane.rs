//! Paints one space's tensors: time across, address up.

use std::f64::consts::LOG10_2;
use std::ops::Range;

use eframe::egui::{Align2, Color32, Mesh, Painter, Pos2, Rect, Shape, Stroke, Ui, pos2, vec2};
use willfit_graph::Space;

use super::describe;
use super::layout::{Block, Layout};
use crate::theme::{palette, small_font};

/// Of the ruler above the panes, and of the treemap's heading beside it.
pub const RULER_HEIGHT: f32 = 20.0;
const LABEL_SIZE: [f32; 2] = [64.0, 14.0];

pub struct Pane<'a> {
    pub layout: &'a Layout,
    pub space: Space,
    pub rect: Rect,
    /// The visible shares of the step.
    pub times: Range<f64>,
    /// The visible addresses.
    pub bytes: Range<f64>,
}

impl Pane<'_> {
    pub fn x(&self, moment: usize) -> f32 {
        let share = (self.layout.edges[moment] - self.times.start) / (self.times.end - self.times.start);
        self.rect.left() + self.rect.width() * share.clamp(-1.0, 2.0) as f32
    }

    pub fn y(&self, address: u64) -> f32 {
        let share = (address as f64 - self.bytes.start) / (self.bytes.end - self.bytes.start);
        self.rect.bottom() - self.rect.height() * share.clamp(-1.0, 2.0) as f32
    }

    pub fn area(&self, moments: &Range<usize>, address: &Range<u64>) -> Rect {
        Rect::from_x_y_ranges(self.x(moments.start)..=self.x(moments.end), self.y(address.end)..=self.y(address.start))
    }

    /// The index of the block under a point, or failing that of one within a pixel or two.
    pub fn block_at(&self, point: Pos2) -> Option<usize> {
        let own = self.layout.blocks.iter().enumerate().filter(|(_, block)| block.space == self.space);
        let distances = own.map(|(at, block)| (at, self.area(&block.live, &block.address).distance_sq_to_pos(point)));
        distances.filter(|(_, squared)| *squared < 4.0).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    }

    pub fn paint(&self, ui: &Ui) {
        let (painter, well) = (ui.painter_at(self.rect), palette(ui).well);
        painter.rect_filled(self.rect, 0, well);
        // One mesh without feathering: thousands of separate shapes would cost ten times as much.
        let (mut waiting, mut mesh, mut labelled) = (Mesh::default(), Mesh::default(), Vec::new());
        let pixel = 1.0 / ui.pixels_per_point();
        for block in self.layout.blocks.iter().filter(|block| block.space == self.space) {
            if block.live != block.reserved {
                let faint = well.lerp_to_gamma(block.group.colour(), 0.16);
                waiting.add_colored_rect(self.area(&block.reserved, &block.address), faint);
            }
            let area = self.area(&block.live, &block.address);
            if !area.intersects(self.rect) {
                continue;
            }
            let seam = |side: f32| if side > 7.0 { side - pixel } else { side };
            let size = vec2(seam(area.width()).max(pixel), seam(area.height()));
            mesh.add_colored_rect(Rect::from_min_size(area.min, size), shade(block));
            if !self.layout.tensors[block.tensor].lasts && self.has_room(area) {
                labelled.push((block, area, block.size_bytes(), self.layout.tensors[block.tensor].whole.size_bytes));
            }
        }
        if self.space == Space::Device {
            let area = self.area(&(0..self.layout.moments.len()), &self.layout.staging);
            mesh.add_colored_rect(area, crate::roles::Group::Other.colour());
        }
        painter.extend([Shape::mesh(waiting), Shape::mesh(mesh)]);
        for band in &self.layout.bands {
            let first = &self.layout.blocks[band.first];
            let area = self.area(&first.live, &band.address);
            if first.space == self.space && self.has_room(area) {
                labelled.push((first, area, band.size_bytes, band.whole_bytes));
            }
        }
        for (block, area, size_bytes, whole_bytes) in labelled {
            let text = describe::label(self.layout, block, size_bytes, whole_bytes);
            let area = area.intersect(self.rect);
            let at = area.left_center() + vec2(6.0, 0.0);
            painter.with_clip_rect(area).text(at, Align2::LEFT_CENTER, text, small_font(), block.group.ink());
        }
    }

    fn has_room(&self, area: Rect) -> bool {
        let visible = area.intersect(self.rect);
        visible.width() >= LABEL_SIZE[0] && visible.height() >= LABEL_SIZE[1]
    }

    /// Round addresses, each with its height.
    pub fn axis(&self) -> Vec<(f32, String)> {
        let wanted = (self.bytes.end - self.bytes.start) / f64::from(self.rect.height() / 30.0);
        let step = (wanted as u64).max(1).next_power_of_two();
        let (unit, name) = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
            .into_iter()
            .find(|&(unit, _)| self.bytes.end >= unit as f64)
            .unwrap_or((1_u64, "B"));
        // Halves and quarters are exact, and finer steps are told apart.
        let halvings = unit.ilog2().saturating_sub(step.ilog2());
        let decimals = halvings.min(2).max((f64::from(halvings) * LOG10_2).ceil() as u32) as usize;
        let indices = (self.bytes.start as u64).div_ceil(step)..=self.bytes.end as u64 / step;
        let mark = |index: u64| {
            let y = self.y(index * step).clamp(self.rect.top() + 6.0, self.rect.bottom() - 6.0);
            (y, format!("{:.decimals$} {name}", (index * step) as f64 / unit as f64))
        };
        indices.map(mark).collect()
    }

    /// To the left of the pane.
    pub fn paint_axis(&self, ui: &Ui) {
        for (y, text) in self.axis() {
            ui.painter().text(
                pos2(self.rect.left() - 5.0, y),
                Align2::RIGHT_CENTER,
                text,
                small_font(),
                palette(ui).muted,
            );
        }
    }

    /// A line across the pane at an address. Returns whether it is in sight.
    pub fn paint_level(&self, ui: &Ui, address: u64, colour: Color32) -> bool {
        let y = self.y(address);
        let ends = [pos2(self.rect.left(), y), pos2(self.rect.right(), y)];
        ui.painter_at(self.rect).extend(Shape::dashed_line(&ends, Stroke::new(1.3, colour), 6.0, 4.0));
        self.rect.y_range().contains(y)
    }
}

/// Neighbours of one role differ a little, so that their edges show.
pub fn shade(block: &Block) -> Color32 {
    block.group.colour().lerp_to_gamma(Color32::BLACK, [0.0, 0.12, 0.04, 0.16, 0.08][block.tensor % 5])
}

/// Text on a plate, kept inside the painter's area.
pub fn tag(painter: &Painter, at: Pos2, anchor: Align2, text: String, [ink, plate]: [Color32; 2]) {
    let galley = painter.layout_no_wrap(text, small_font(), ink);
    let rect = anchor.anchor_size(at, galley.size() + vec2(8.0, 2.0));
    let overhang =
        (painter.clip_rect().left() - rect.left()).max(0.0) + (painter.clip_rect().right() - rect.right()).min(0.0);
    let rect = rect.translate(vec2(overhang, 0.0));
    painter.rect_filled(rect, 3, plate);
    painter.galley(rect.min + vec2(4.0, 1.0), galley, ink);
}
