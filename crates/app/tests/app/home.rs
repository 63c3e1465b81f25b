use egui_kittest::kittest::{NodeT, Queryable};

use crate::{DESKTOP, User};

const VIEWS: [&str; 9] =
    ["home", "play", "plan", "train", "explain", "learn/bytes", "learn/ignored-lora", "learn/fit-full", "runs"];

#[test]
fn a_first_visit_says_what_this_is_and_offers_three_ways_in() {
    let mut user = User::open("", DESKTOP);
    assert!(user.sees("Fine-tune a transformer on any GPU") && user.sees("Memory map"));
    user.choose("My card", "rtx-3060 · 11.26 GiB");
    user.press("Plan for my card");
    assert!(user.link().starts_with("plan?") && user.sees(" on rtx-3060 "));
    user.press("willfit's first page");
    user.press("Take a lesson");
    assert!(user.link().starts_with("learn/bytes"));
    user.follow("");
    user.press("Run the demo");
    user.wait_for("Turn the knobs");
    user.press("Turn the knobs");
    assert_eq!(user.link(), "play");
}

#[test]
fn every_view_copies_a_link_that_opens_it() {
    let mut user = User::open("", DESKTOP);
    for view in VIEWS.into_iter().chain(["play?version=1&width=64&memory=1MiB", "plan?version=1&model=gemma-2b"]) {
        user.follow(view);
        user.wait_for("Copy link");
        assert_eq!(user.copy("Copy link"), view);
        // The button says "Copied" for a moment.
        user.0.run_steps(8);
    }
}

#[test]
fn nothing_runs_off_the_edge_of_a_phone_or_a_small_laptop() {
    for width in [390.0, 830.0, 1100.0] {
        let mut user = User::open("", [width, 5000.0]);
        for view in VIEWS {
            user.follow(view);
            let mut presses = match view {
                "plan" => vec!["Pin to compare", "Forward pass"],
                "learn/bytes" => vec!["Gradients"],
                "learn/ignored-lora" => vec!["Weights"],
                _ => Vec::new(),
            };
            presses.extend((view == "play").then_some("Train it"));
            for label in presses {
                user.wait_for(label);
                user.press(label);
            }
            let beyond =
                user.0.query_all_by(|node| node.bounding_box().is_some_and(|area| area.x1 > f64::from(width) + 0.5));
            let beyond = Vec::from_iter(beyond.map(|it| (it.accesskit_node().label(), it.accesskit_node().value())));
            assert!(beyond.is_empty(), "{view} at {width}: {beyond:?}");
        }
    }
}
