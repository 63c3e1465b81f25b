//! A policy's pictures are resized as its server will, unless its run began otherwise.

use std::fs;

use serde_json::{Value, json};
use willfit_train::{RunFolder, Settings, Setup, Task};

use crate::Place;
use crate::folders::copy_folder;
use crate::robot::{in_crate, policy, read_json};

/// `policy-version-1` holds the first step of this run, by the release that had no `resize`.
const SETTINGS: &str = r#"
    tokenizer = "tokenizer.model"
    data = ["v2.1"]
    cameras = ["left_wrist"]
    random_weights = true
    device = "cpu"
    batch = 3
    steps = 2
    rank = 1
    targets = ["q_proj"]
    optimizer = "sgd"
    lr = 0.01
    schedule = "constant"
    warmup = 0
"#;
/// Of that release's unbroken run.
const SECOND_LOSS: f64 = 2.844_716_792_644_561_6;

/// A pi0 in LeRobot's layout, whose pictures are smaller than the camera's.
fn place() -> Place {
    let place = policy("pi0");
    let mut config = read_json(place.0.path().join("model/config.json"));
    config["vlm_config"]["vision_config"]["image_size"] = json!(8);
    place.write("model/config.json", &config.to_string());
    place.write("job.toml", SETTINGS);
    copy_folder(&in_crate("tests/rows/policy-version-1"), &place.0.path().join("old"));
    place
}

fn is_released_loss(loss: f64) -> bool {
    (loss / SECOND_LOSS - 1.0).abs() < 1e-5
}

#[test]
fn lerobots_policies_are_not_antialiased_unless_that_is_asked_for_or_their_run_began_so() {
    let place = place();
    for (out, flags, resize) in [
        ("new", "", "bilinear"),
        ("asked", " --resize antialiased", "antialiased"),
        ("old", " --resume", "antialiased"),
    ] {
        let record = place.run(&format!("train job.toml --json --out {out}{flags}")).says(0, &[]).json();
        assert_eq!(record["settings"]["resize"], resize);
        let metrics = fs::read_to_string(place.0.path().join(out).join("metrics.jsonl")).unwrap();
        let loss = metrics.lines().last().unwrap().parse::<Value>().unwrap()["loss"].as_f64().unwrap();
        assert_eq!(is_released_loss(loss), resize == "antialiased", "{out}: {loss}");
    }
    place.run("train job.toml --out old --resume --resize bilinear").says(2, &["--resize was antialiased"]);
}

/// A program of that time does not call `RunFolder::complete`.
#[test]
fn a_program_written_for_the_first_release_resumes_its_run() {
    let place = place();
    let path = |name: &str| place.0.path().join(name).display().to_string();
    let mut settings = Settings::from_toml("job.toml", SETTINGS).unwrap();
    (settings.model, settings.tokenizer) = (Some(path("model")), Some(path("tokenizer.model")));
    (settings.data, settings.resume) = (vec![path("v2.1")], true);
    let step = pollster::block_on(async {
        let mut folder = RunFolder::open(path("old"), &settings)?;
        let mut run = folder.start(Setup::new(settings, Task::Train, drop).await?).await?;
        folder.step(&mut run).await
    });
    let step = step.unwrap().unwrap();
    assert!(step.step == 2 && is_released_loss(step.loss), "{step:?}");
}
