use eframe::egui::{ViewportCommand, ViewportEvent, ViewportId};
use egui_kittest::kittest::Queryable;
use willfit_train::{Settings, Setup, Task};

use crate::{DESKTOP, PHONE, User, fixture};

/// Tries to close the window, and says whether the app objected.
fn objects_to_closing(user: &mut User) -> bool {
    user.0.input_mut().viewports.entry(ViewportId::ROOT).or_default().events.push(ViewportEvent::Close);
    user.0.step();
    let objects = user.0.output().viewport_output[&ViewportId::ROOT].commands.contains(&ViewportCommand::CancelClose);
    user.0.run_steps(4);
    objects
}

fn loss(mut settings: Settings, adapter: Option<String>) -> f64 {
    (settings.adapter, settings.steps, settings.lr) = (adapter, None, None);
    pollster::block_on(async {
        let mut run = Setup::new(settings, Task::Evaluate, drop).await?.start().await?;
        run.evaluate().await
    })
    .unwrap()
    .loss
}

#[test]
fn from_choosing_a_model_to_a_saved_adapter() {
    let (mut user, folder) = (User::open("plan?device=cpu", DESKTOP), tempfile::tempdir().unwrap());
    user.fill("Other model", &fixture("llama/model"));
    user.press("Read its config");
    user.wait_for("Memory map");
    user.press("Train");
    user.press("Start training");
    assert!(user.sees("Choose or drop some data first"));
    user.fill("Data", &fixture("llama/rows.jsonl"));
    user.press("Show the rows");
    user.wait_for("9 rows of up to");
    user.fill("Learning rate", "0.01");
    user.fill("Steps", "twelve");
    user.press("Start training");
    assert!(user.sees("Steps: it must be a whole number") && !user.0.state().has_unsaved_work());
    user.fill("Steps", "12");
    user.press("Start training");
    user.wait_for("Finished");
    assert!(user.sees("Step 12 of 12") && user.0.state().has_unsaved_work());
    assert!(objects_to_closing(&mut user));
    user.press("Keep it");

    let adapter = folder.path().join("adapter").display().to_string();
    user.fill("Folder to save in", &adapter);
    user.press("Save");
    user.wait_for("Saved step 12");
    user.press("Save");
    user.wait_for("never overwritten");
    let settings = Settings::from_toml("copied", &user.copy("As TOML")).unwrap();
    assert!(loss(settings.clone(), Some(adapter)) < loss(settings, None) - 0.1);
    assert!(!objects_to_closing(&mut user));
}

#[test]
fn a_run_pauses_and_stops_and_a_link_cannot_replace_it() {
    let (model, data) = (fixture("llama/model"), fixture("llama/rows.jsonl"));
    let mut user = User::open(&format!("train?model={model}&data={data}&device=cpu&steps=1000000"), PHONE);
    user.press("Start training");
    user.wait_for("Pause");
    user.press("Pause");
    user.wait_for("Paused");
    user.follow("demo");
    user.press("Keep it");
    assert!(user.sees("of 1,000,000"));
    user.press("Go on");
    user.wait_for("Training");
    user.press("Stop");
    user.wait_for("Stopped");
    assert!(user.sees("Save the adapter"));
}

#[test]
fn a_failure_is_told_in_words() {
    let mut user =
        User::open(&format!("train?model={}&data=missing.jsonl&device=cpu", fixture("llama/model")), DESKTOP);
    user.press("Start training");
    user.wait_for("Failed");
    assert!(user.sees("missing.jsonl: ") && !user.0.state().has_unsaved_work());
}

#[test]
fn the_demo_starts_from_its_link_and_answers_both_ways() {
    let mut user = User::open("demo", DESKTOP);
    user.wait_for("Finished");
    user.fill("Prompt", "124");
    user.press("Ask");
    user.wait_for("Without the adapter");
    assert!(user.sees("(1 of 2)") && user.sees("(2 of 2)") && user.sees("With the adapter"));
}

#[test]
fn a_stopped_run_resumes_from_its_folder_and_is_exported() {
    let (model, data, folder) = (fixture("llama/model"), fixture("llama/rows.jsonl"), tempfile::tempdir().unwrap());
    let mut user = User::open(&format!("train?model={model}&data={data}&device=cpu&steps=400&batch=1"), DESKTOP);
    let run = folder.path().join("run");
    user.fill("Run folder", &run.display().to_string());
    user.press("Start training");
    user.wait_for("not reported");
    // A fast machine may have finished already, and then there is nothing left to resume.
    user.0.query_by_label("Stop").inspect(|stop| stop.click_accesskit());
    user.wait_for("Saved step");
    user.press("Resume");
    user.wait_for("Saved step 400");
    assert_eq!(std::fs::read_to_string(run.join("metrics.jsonl")).unwrap().lines().count(), 400);
    user.press("Merged model");
    user.wait_for("Wrote ");
    assert!(folder.path().join("run-merged/config.json").exists());
}

#[test]
fn a_policy_trains_and_shows_its_frames_and_actions() {
    let reach = format!("{}/../../examples/reach", env!("CARGO_MANIFEST_DIR"));
    let query =
        format!("model={reach}/policy&data={reach}/data&random_weights=true&method=full&batch=2&steps=3&device=cpu");
    let mut user = User::open(&format!("train?{query}"), DESKTOP);
    user.press("Read its config");
    user.wait_for("Robot and cameras");
    user.press("Show the rows");
    user.wait_for("frames, each");
    user.press("Start training");
    user.wait_for("Predicted after 3 steps");
    assert!(user.sees("Camera 1") && user.sees("Joint 2: predicted and recorded") && !user.sees("Ask the model"));
}
