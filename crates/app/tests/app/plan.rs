use eframe::egui::{Event, Key, Modifiers, PointerButton, Role, TouchDeviceId, TouchId, TouchPhase, vec2};
use egui_kittest::kittest::{NodeT, Queryable};
use willfit_train::{Settings, Setup, Size, Task};

use crate::{DESKTOP, PHONE, User, fixture};

const SMALL: &str = "plan?model=llama-3.2-1b&gpu=rtx-3070&host_memory=32GiB";

impl User {
    /// They are priced two at a time, in the order in which they are listed.
    fn wait_for_levers(&mut self) {
        self.wait_for("Use Rank 8");
        self.wait_for("Use Rows of 1,024 tokens");
    }
}

#[test]
fn frames_go_on_while_a_plan_is_made() {
    let mut user = User::open(SMALL, DESKTOP);
    user.0.state_mut().follow(&format!("{SMALL}&max_length=65536&offload=none&recompute=none"));
    user.0.step();
    assert!(user.0.state().is_planning() && user.sees("It fits"), "the frame that asks cannot have the answer");
    user.settle();
    assert!(user.sees("It does not fit") && user.sees("65,536 tokens"));
}

#[test]
fn the_verdict_follows_the_controls_and_agrees_with_the_library() {
    let mut user = User::open(SMALL, DESKTOP);
    assert!(user.sees("It fits"));
    user.fill("Row length", "4096");
    user.press("NF4");
    let settings = Settings::from_toml("copied", &user.copy("As TOML")).unwrap();
    assert_eq!((settings.max_length, settings.quantize), (Some(4096), Some(willfit_train::Quantize::Nf4)));
    let setup = pollster::block_on(Setup::new(settings, Task::Plan, drop)).unwrap();
    assert!(user.sees(&format!("{} of {}", Size(setup.plan().device_bytes), Size(setup.plan().budget_bytes))));

    user.press("Pin to compare");
    user.press("Full");
    user.fill("Budget", "4GiB");
    assert!(user.sees("It does not fit") && user.sees("It fits"));
    user.press("Unpin");
    assert!(!user.sees("It fits"));
    user.press("--method lora");
    assert!(user.sees("It fits") && user.link().contains("method=lora"));
}

#[test]
fn textbook_switches_and_levers_change_the_plan() {
    let mut user = User::open(SMALL, DESKTOP);
    user.press("Whole attention scores");
    user.press("No recomputation");
    assert!(user.sees("It does not fit") && user.link().ends_with("textbook=scores&textbook=keep"));
    user.press("Turn the textbook switches off");
    user.wait_for_levers();
    user.press("Use 4-bit base (QLoRA)");
    assert!(user.link().contains("quantize=nf4"));
}

#[test]
fn a_link_restores_everything_and_the_command_is_quoted() {
    let link = "train?version=1&model=my+model%27s+%24%28x%29&data=a%26b.jsonl%0Ac.csv&targets=q_proj%0Av_proj&dora=true\
                &lr=0.0001&memory=6GiB&textbook=logits";
    let mut user = User::open(&format!("https://example.org/willfit/#{link}"), DESKTOP);
    assert_eq!(user.link(), link);
    let words = "willfit|train|--model|my model's $(x)|--data|a&b.jsonl|--data|c.csv|--targets|q_proj,v_proj|--dora|--lr\
                 |0.0001|--memory|6GiB|--out|run";
    assert_eq!(shlex::split(&user.copy("As a command")).unwrap().join("|"), words);
}

#[test]
fn a_value_that_starts_with_a_dash_stays_a_value_in_the_command() {
    let mut user = User::open("train?model=smollm2-135m&data=-rows.jsonl&sample=--help+me", DESKTOP);
    let words = shlex::split(&user.copy("As a command")).unwrap();
    assert!(
        ["--data=-rows.jsonl", "--sample=--help me"].iter().all(|word| words.contains(&(*word).into())),
        "{words:?}"
    );
}

#[test]
fn a_bad_link_changes_nothing_and_says_why() {
    let mut user = User::open(SMALL, DESKTOP);
    let before = user.link();
    for (link, cause) in [
        ("plan?rank=-1", "whole number"),
        ("plan?lr=NaN", "must be a number"),
        ("plan?out=x", "no such setting"),
        ("plan?version=2", "newer willfit"),
        ("learn/nothing", "no known lesson"),
        ("demo?model=a/b", "no view"),
    ] {
        user.follow(link);
        assert!(user.sees(cause) && user.link() == before, "{link}");
    }
    for (query, cause) in [
        ("buffer_limit=4KiB", "too large to draw"),
        ("max_length=16000000", "too large to draw"),
        ("gpu=browser&max_length=1000000", "too large to draw"),
        ("rank=0", "out of range"),
        ("gpu=rtx-409", "not a known card"),
    ] {
        user.follow(&format!("plan?model=llama-3.1-70b&{query}"));
        assert!(user.sees(cause), "{query}");
    }
}

#[test]
fn a_link_reads_and_starts_nothing_until_the_user_asks() {
    let query = format!("model={}&data={}", fixture("llama/model"), fixture("llama/rows.jsonl"));
    let mut user = User::open(&format!("train?{query}"), DESKTOP);
    // The worker answers in order, so by its answer to a later request it would have answered any earlier one.
    user.follow(&format!("plan?{query}"));
    user.follow("plan?model=no-such-model");
    user.press("Read its config");
    user.wait_for("no such folder");
    user.follow(&format!("train?{query}"));
    assert!(!user.sees("underlined") && !user.sees("Memory planned") && !user.0.state().has_unsaved_work());
    user.follow(&format!("plan?{query}&gpu=t4"));
    user.press("Read its config");
    user.wait_for("It fits");
}

#[test]
fn the_keyboard_reaches_every_control() {
    for (link, size) in [(SMALL, DESKTOP), ("train", DESKTOP), ("learn", PHONE), ("explain", PHONE)] {
        let mut user = User::open(link, size);
        if link == SMALL {
            user.wait_for_levers();
        }
        let roles =
            [Role::Button, Role::CheckBox, Role::ComboBox, Role::Slider, Role::TextInput, Role::MultilineTextInput];
        let controls = roles.into_iter().flat_map(|role| user.0.query_all_by_role(role).collect::<Vec<_>>());
        let nodes = controls.map(|control| control.accesskit_node()).filter(|node| !node.is_disabled());
        let mut unreached: Vec<_> = nodes.map(|node| (node.id(), node.label())).collect();
        assert!(unreached.len() > 5);
        for _ in 0..unreached.len() + 12 {
            user.0.key_press(Key::Tab);
            user.0.step();
            let focused: Vec<_> =
                user.0.query_all_by(|node| node.is_focused()).map(|it| it.accesskit_node().id()).collect();
            unreached.retain(|(id, _)| !focused.contains(id));
        }
        assert!(unreached.is_empty(), "{link}: {unreached:?}");
    }
}

#[test]
fn the_map_names_the_tensor_under_the_pointer() {
    let mut user = User::open(SMALL, DESKTOP);
    let map = user.0.get_by_label("Tensors by time and address").rect();
    user.0.hover_at(map.lerp_inside([0.5, 0.9]));
    user.wait_for("Made when the run starts");
    assert!(user.sees("model.layers.") && user.sees("bf16"));
}

#[test]
fn a_pinch_zooms_the_map_though_its_first_finger_scrolls_the_page() {
    let mut user = User::open(SMALL, [390.0, 844.0]);
    let middle = user.0.get_by_label("Tensors by time and address").rect().center();
    for step in 0..5_u8 {
        let [first, second] = [-1.0, 1.0].map(|side| middle + side * f32::from(step + 1) * vec2(12.0, 12.0));
        let phase = if step == 0 { TouchPhase::Start } else { TouchPhase::Move };
        let touch = |id, pos| Event::Touch { device_id: TouchDeviceId(0), id: TouchId(id), phase, pos, force: None };
        let button = PointerButton::Primary;
        let press = Event::PointerButton { pos: first, button, pressed: true, modifiers: Modifiers::NONE };
        let pointer = if step == 0 { press } else { Event::PointerMoved(first) };
        user.0.input_mut().events.extend([touch(0, first), touch(1, second), pointer]);
        user.0.step();
    }
    assert!(!user.0.get_by_label("Fit").accesskit_node().is_disabled());
}

#[test]
fn the_form_shows_what_the_model_takes() {
    let mut user = User::open("train?model=llama-3.2-1b", DESKTOP);
    user.press("Reading the data");
    assert!(user.sees("Skip bad rows") && !user.sees("Robot and cameras") && !user.sees("Train the vision tower"));
    user.follow("train?model=pi0-fast");
    assert!(!user.sees("Skip bad rows") && !user.sees("Train only the action expert"));
    user.press("Robot and cameras");
    user.fill("Deltas", "6, -1");
    user.fill("Cameras", "top,none");
    let settings = Settings::from_toml("copied", &user.copy("As TOML")).unwrap();
    assert_eq!((settings.delta_mask, settings.cameras.len()), (vec![6, -1], 2));
    user.follow("plan?model=llama-3.2-1b&train_vision=true");
    assert!(user.sees("it is for robot policies") && user.sees("Train the vision tower"));
}

#[test]
fn each_policy_is_planned_with_its_stacks_marked() {
    let mut user = User::open("train", DESKTOP);
    for (model, has_expert) in [("pi0", true), ("pi0-fast", false), ("pi0.5", true)] {
        user.follow(&format!("plan?model={model}&gpu=rtx-4090&quantize=bf16"));
        assert!(
            user.sees("It fits") && user.sees("vision tower (414.8 million) frozen") && user.sees("32 × "),
            "{model}"
        );
        assert_eq!(user.sees("action expert ("), has_expert);
        assert!(user.paints("Tower") && user.paints("Backbone") && user.sees("Peak against batch"));
        assert_eq!(user.paints("Expert"), has_expert);
    }
    user.press("Train the vision tower");
    assert!(user.sees("vision tower (414.8 million) in full"));
}

#[test]
fn several_cards_show_one_ranks_memory_and_traffic() {
    let mut user = User::open("plan?model=llama-3.2-1b&gpu=rtx-4090&method=full&batch=8&host_memory=64GiB", DESKTOP);
    assert!(!user.sees("Sends a step"));
    user.fill("Cards", "4");
    let settings = Settings::from_toml("copied", &user.copy("As TOML")).unwrap();
    let setup = pollster::block_on(Setup::new(settings, Task::Plan, drop)).unwrap();
    let traffic = Size(setup.plan().ranks.as_ref().unwrap().traffic_bytes).to_string();
    assert!(user.sees("each of 4 × rtx-4090") && user.sees("Sends a step") && user.sees(&traffic));
    assert!(user.copy("As a command").starts_with("mpirun -n 4 willfit train "));
    user.press("Train");
    user.press("Start training");
    assert!(user.sees("The app trains on one card"));
}
