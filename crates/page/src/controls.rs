//! Tells the browser tests what each frame shows, and where.

use eframe::egui::{Context, FullOutput, Plugin, Shape};
use serde_json::json;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// Takes a JSON list. The tests define it before the page loads.
    #[wasm_bindgen(js_name = willfitControls)]
    fn tell(controls: &str);
}

struct Publisher;

pub fn publish(ctx: &Context) {
    ctx.enable_accesskit();
    ctx.add_plugin(Publisher);
}

impl Plugin for Publisher {
    fn debug_name(&self) -> &'static str {
        "controls"
    }

    fn output_hook(&mut self, _: &Context, output: &mut FullOutput) {
        let Some(tree) = &output.platform_output.accesskit_update else { return };
        let label_of = |id| tree.nodes.iter().find(|(own, _)| *own == id)?.1.value();
        let controls = tree.nodes.iter().filter_map(|(_, node)| {
            let (area, role) = (node.bounds().filter(|area| area.x1.is_finite())?, format!("{:?}", node.role()));
            let label = node.label().or_else(|| label_of(*node.labelled_by().first()?));
            let area = [area.x0, area.y0, area.x1, area.y1];
            Some(json!({"role": role, "label": label, "value": node.value(), "area": area}))
        });
        // The labels of maps and charts are no widgets.
        let painted = output.shapes.iter().filter_map(|clipped| {
            let Shape::Text(text) = &clipped.shape else { return None };
            let area = text.visual_bounding_rect();
            Some(json!({"role": "Painted", "label": null, "value": text.galley.text(), "area": [area.min.x, area.min.y, area.max.x, area.max.y]}))
        });
        tell(&json!(Vec::from_iter(controls.chain(painted))).to_string());
    }
}
