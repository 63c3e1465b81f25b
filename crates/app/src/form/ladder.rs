//! A slider over a few values.

use eframe::egui::style::ScrollAnimation;
use eframe::egui::{Id, Slider, Ui, vec2};
use willfit_train::Size;

const NUMBER_WIDTH: f32 = 62.0;
/// How far a finger moves before its direction counts.
const SLOP: f32 = 6.0;

pub fn magnitude(text: &str) -> Option<f64> {
    text.parse().ok().or(text.parse::<Size>().ok().map(|size| size.0 as f64))
}

/// Returns the rung that the user moves to.
pub fn ladder(ui: &mut Ui, name: &str, rungs: &[&str], value: f64) -> Option<String> {
    let last = rungs.len() - 1;
    let mut rung = rungs.iter().position(|rung| magnitude(rung) >= Some(value)).unwrap_or(last);
    ui.spacing_mut().slider_width = ui.available_width() - NUMBER_WIDTH - ui.spacing().item_spacing.x;
    let may_slide = may_slide(ui);
    let slider = Slider::from_get_set(0.0..=last as f64, |moved| {
        rung = moved.filter(|_| may_slide).map_or(rung, |moved| moved.round() as usize);
        rung as f64
    });
    let response = ui.add(slider.integer().show_value(false).smart_aim(false));
    // The slider has taken the drag that would have scrolled the page. Its first move is only the jump to the finger.
    if response.dragged() && !response.drag_started() && !may_slide {
        ui.scroll_with_delta_animation(vec2(0.0, response.drag_delta().y), ScrollAnimation::none());
    }
    response.accessible_name(name).changed().then(|| rungs[rung].to_owned())
}

/// A finger slides only by a tap, or by a drag that starts sideways.
fn may_slide(ui: &Ui) -> bool {
    let (has_fingers, moved, ends_drag) = ui.input(|input| {
        let pointer = &input.pointer;
        (input.has_touch_screen(), pointer.total_drag_delta(), pointer.any_released() && !pointer.any_click())
    });
    let id = Id::unique("the drag started sideways");
    let decided = ui.data(|data| data.get_temp::<Option<bool>>(id)).flatten();
    let is_sideways = moved.and_then(|by| decided.or((by.length() > SLOP).then_some(by.x.abs() > by.y.abs())));
    ui.data_mut(|data| data.insert_temp(id, is_sideways));
    !has_fingers || is_sideways.unwrap_or(moved.is_none() && !ends_drag)
}
