use eframe::egui::{Event, Modifiers, PointerButton};
use egui_kittest::kittest::{NodeT, Queryable};
use willfit_train::Size;

use crate::{DESKTOP, User};

const JOB: &str = "plan?model=llama-3.2-1b&gpu=rtx-3070&host_memory=32GiB";

#[test]
fn each_smaller_plan_is_slower_and_ends_at_the_least_that_the_library_knows() {
    let mut user = User::open(JOB, DESKTOP);
    user.wait_for("Smaller plan");
    let mut plans = vec![user.library_plan()];
    while !user.0.get_by_label("Smaller plan").accesskit_node().is_disabled() {
        user.press("Smaller plan");
        let (plan, last) = (user.library_plan(), &plans[plans.len() - 1]);
        // Auto-fit's own plan spares the host, so it may lie above the curve.
        let is_slower = plans.len() == 1 || plan.estimated_step_seconds >= last.estimated_step_seconds;
        assert!(plan.device_bytes < last.device_bytes && is_slower, "{:?} after {:?}", plan.levers, last.levers);
        assert!(user.sees(&format!("{} of ", Size(plan.device_bytes))));
        assert!(user.text("This plan: ").ends_with(&format!("{} of RAM.", Size(plan.host_bytes))));
        plans.push(plan);
    }
    let (least, smallest) = (plans[0].least_memory.as_ref().unwrap().device_bytes, plans[plans.len() - 1].device_bytes);
    assert!(plans.len() > 8 && smallest >= least && smallest < least / 100 * 104, "{smallest} for {least}");
    user.press("Let willfit choose");
    assert_eq!(user.library_plan().levers, plans[0].levers);
}

#[test]
fn a_point_names_its_levers_and_its_ram_and_a_press_takes_it() {
    let mut user = User::open(JOB, DESKTOP);
    user.wait_for("Smaller plan");
    let area = user.0.get_by_label("Step time by device memory").rect();
    let pos = area.lerp_inside([0.06, 0.1]);
    user.0.hover_at(pos);
    user.wait_for(" on the device and ");
    let told = user.text(" on the device and ");
    let button =
        |pressed| Event::PointerButton { pos, button: PointerButton::Primary, pressed, modifiers: Modifiers::NONE };
    user.0.input_mut().events.extend([button(true), button(false)]);
    user.settle();
    let plan = user.library_plan();
    let figures = format!("{} on the device and {} of RAM", Size(plan.device_bytes), Size(plan.host_bytes));
    assert!(
        told.starts_with(&figures) && told.contains("recomputes ") && told.contains("offloads activations"),
        "{told}"
    );
}
