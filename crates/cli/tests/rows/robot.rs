//! A policy's data through the command.

use std::path::{Path, PathBuf};

use super::*;
use crate::folders::copy_folder;

const FIXTURES: &str = "../robot/tests/fixtures";
const DATA: &str = "data --tokenizer tokenizer.model --data";
const TRAIN: &str = "train --tokenizer tokenizer.model --data v2.1 --device cpu --steps 2 --batch 3";
const ALOHA: &str = "--aloha --delta-mask 6,-1,6,-1";

pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// With the robot fixtures, and a tiny policy of this type as the model.
pub fn policy(kind: &str) -> Place {
    let place = Place(tempfile::tempdir().unwrap());
    copy_folder(&in_crate(FIXTURES), place.0.path());
    let mut config = read_json(in_crate("../../examples/reach/policy/config.json"));
    (config["type"], config["max_state_dim"], config["max_action_dim"]) = (json!(kind), json!(16), json!(16));
    config["vlm_config"]["text_config"]["vocab_size"] = json!(1024);
    place.write("model/config.json", &config.to_string());
    place
}

#[test]
fn the_flags_give_the_servers_tokens() {
    let expected = &read_json(in_crate(FIXTURES).join("rows.json"))[2];
    let ids = |key: &str| expected[key].as_array().unwrap().as_slice();
    let postfix = &ids("fast")[ids("fast").len() - expected["postfix_tokens"].as_u64().unwrap() as usize..];
    for (kind, flags, prompt, postfix) in [
        ("pi0", "", "pi0", &[][..]),
        ("pi05", " --no-state", "pi0", &[]),
        ("pi05", " --norm-stats norm_stats.json", "pi05", &[]),
        ("pi0_fast", " --action-tokenizer fast", "lerobot_prompt", postfix),
    ] {
        let report = policy(kind).run(&format!("{DATA} v3.0 --json {ALOHA}{flags}")).says(0, &[]).json();
        let row = &report["rows"][8];
        assert_eq!(row["input_ids"], json!([ids(prompt), postfix].concat()), "{kind}{flags}");
        assert_eq!(row["labels"], json!([&vec![json!(-100); ids(prompt).len()], postfix].concat()));
    }
}

#[test]
fn a_limit_that_would_cut_a_row_names_the_one_that_is_needed() {
    let (place, words) = (policy("pi0_fast"), format!("{DATA} v2.1 --action-tokenizer fast"));
    let report = place.run(&format!("{words} --json")).says(0, &[]).json();
    let lengths = report["rows"].as_array().unwrap().iter().map(|row| row["input_ids"].as_array().unwrap().len());
    let needed = lengths.max().unwrap();
    place.run(&format!("{words} --max-length {}", needed - 1)).says(2, &[&format!("Give --max-length {needed}")]);
    place.run(&format!("{words} --max-length {needed} --all")).says(0, &["Rows: 21", "action tokens)|", "⟦Action: "]);
}

#[test]
fn whole_episodes_are_held_out_and_left_out_of_the_statistics() {
    let report = policy("pi0").run(&format!("{DATA} v3.0 --json --cameras left_wrist --eval-split 0.3"));
    let report = report.says(0, &["1 of 3 episodes"]).json();
    assert_eq!(report["episodes"], 2);
    let rows = report["rows"].as_array().unwrap();
    assert!([21 - 7, 21 - 5, 21 - 9].contains(&rows.len()));
    assert!(rows.iter().map(|row| row["state"][0].as_f64().unwrap()).sum::<f64>().abs() < 1e-4);
}

#[test]
fn eval_reads_the_data_as_the_run_did() {
    for (kind, flags) in [("pi05", "--horizon 3"), ("pi0_fast", "--action-tokenizer fast")] {
        let (place, common) = (policy(kind), "--data v2.1 --eval-split 0.3 --device cpu --json");
        let own = format!("--tokenizer tokenizer.model --random-weights --seed 3 --cameras none,top {ALOHA} {flags}");
        place.run(&format!("train {common} {own} --method full --steps 2 --batch 3 --out run")).says(0, &[]);
        let trained = read_json(place.0.path().join("run/run.json"))["best"]["eval_loss"].as_f64().unwrap();
        fs::remove_dir_all(place.0.path().join("model")).unwrap();
        copy_folder(&place.0.path().join("run"), &place.0.path().join("model"));
        let evaluated = place.run(&format!("eval {common}")).says(0, &["norm_stats.json"]).json();
        assert!((evaluated["loss"].as_f64().unwrap() / trained - 1.0).abs() < 1e-5, "{evaluated} against {trained}");
    }
}

impl Place {
    /// Two steps of a full fine-tune on the v2.1 set, which then takes the model's place.
    fn become_trained(&self, flags: &str) {
        self.run(&format!("{TRAIN} --method full --random-weights --out run {flags}")).says(0, &[]);
        self.take_as_model("run");
    }

    fn take_as_model(&self, folder: &str) {
        fs::remove_dir_all(self.0.path().join("model")).unwrap();
        fs::rename(self.0.path().join(folder), self.0.path().join("model")).unwrap();
    }

    fn export(&self, words: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_willfit"));
        let output = command.args(words.split(' ')).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }
}

#[test]
fn a_run_and_its_export_are_measured_on_what_was_held_out_or_say_that_they_are_not() {
    const EVAL: &str = "eval --device cpu --json --data v2.1";
    let place = policy("pi0");
    place.become_trained("--cameras left_wrist --eval-split 0.3 --seed 3");
    let trained = read_json(place.0.path().join("model/run.json"))["best"]["eval_loss"].as_f64().unwrap();
    // The folder has its own copy.
    fs::remove_file(place.0.path().join("tokenizer.model")).unwrap();
    for is_export in [false, true] {
        if is_export {
            place.export("export model --format merged --out out").says(0, &[]);
            place.take_as_model("out");
        }
        let evaluated = place.run(&format!("{EVAL} --eval-split 0.3")).says(0, &[]);
        assert!(!evaluated.stderr.contains("warning"), "{}", evaluated.stderr);
        assert!((evaluated.json()["loss"].as_f64().unwrap() / trained - 1.0).abs() < 1e-5);
        for flags in ["", " --eval-split 0.6", " --eval-split 0.3 --seed 0"] {
            place.run(&format!("{EVAL}{flags}")).says(0, &["may have been trained on", "--eval-split 0.3 --seed 3"]);
        }
    }
    copy_folder(&place.0.path().join("v2.1"), &place.0.path().join("moved"));
    place.run("eval --device cpu --data moved").says(0, &["may have been trained on"]);
    place.run("data --data v2.1 --data ./v2.1 --eval-split 0.3").says(2, &["v2.1 twice"]);
}

#[test]
fn data_that_is_read_otherwise_than_in_the_run_is_named_and_gets_its_own_statistics() {
    let place = policy("pi0");
    place.become_trained("--cameras left_wrist --delta-mask 6");
    let base = ["--delta-mask was 6 and is now not given", "keeps those that the model was trained with"];
    place.run("train --data v3.0 --cameras left_wrist --device cpu --steps 1 --batch 1 --out lora").says(0, &base);

    let mean_state = |flags: &str, words: &[&str]| {
        let report = place.run(&format!("data --json --adapter lora {flags}")).says(0, words).json();
        let rows = report["rows"].as_array().unwrap();
        rows.iter().map(|row| row["state"][1].as_f64().unwrap()).sum::<f64>() / rows.len() as f64
    };
    let changed = ["--aloha was not given and is now given", "new ones are computed"];
    assert!(mean_state("--data v3.0 --aloha", &changed).abs() < 1e-4);
    copy_folder(&in_crate("../../examples/reach/held-out"), &place.0.path().join("reach"));
    assert!(mean_state("--data reach --cameras top", &["another number of joints"]).abs() < 1e-4);

    place.write("lora/run.json", "{\"willfit\": ");
    place.run("data --adapter lora --data v3.0").says(2, &["lora/run.json", "cannot be read"]);
    fs::remove_file(place.0.path().join("lora/run.json")).unwrap();
    place.run("data --adapter lora --data v3.0").says(0, &["no run.json", "delta mask"]);
}

#[test]
fn a_run_with_its_own_action_tokenizer_resumes() {
    let (place, flags) =
        (policy("pi0_fast"), "--random-weights --cameras left_wrist --action-tokenizer fast --out run");
    place.run(&format!("{TRAIN} {flags}")).says(0, &[]);
    place.run(&format!("{TRAIN} {flags} --resume")).says(0, &["already finished"]);
}

#[test]
fn a_run_resumes_with_its_statistics_moved_and_its_video_encoded_again() {
    let place = policy("pi0");
    let train = |flags: &str| place.run(&format!("{TRAIN} --random-weights --out run {flags}"));
    train("--norm-stats norm_stats.json").says(0, &[]);
    fs::rename(place.0.path().join("norm_stats.json"), place.0.path().join("moved.json")).unwrap();
    // An empty `free` box, which players pass over.
    let video = place.0.path().join("v2.1/videos/chunk-000/observation.images.top/episode_000001.mp4");
    fs::write(&video, [fs::read(&video).unwrap(), b"\0\0\0\x08free".to_vec()].concat()).unwrap();
    train("--norm-stats moved.json --resume").says(0, &["have other sizes", "already finished"]);
    train("--resume").says(2, &["the statistics", "other rows"]);
}

#[test]
fn a_depth_camera_is_left_out_with_a_note() {
    let place = policy("pi0");
    let mut info = read_json(place.0.path().join("v2.1/meta/info.json"));
    info["features"]["observation.images.wrist_depth"] = json!({"dtype": "image", "shape": [14, 10, 1]});
    place.write("v2.1/meta/info.json", &info.to_string());
    let note = "left_wrist, none. Left out as depth, not colour: observation.images.wrist_depth.";
    place.run(&format!("{DATA} v2.1")).says(0, &[note]);
}

#[test]
fn a_plan_counts_the_decoding_of_videos_that_it_does_not_open() {
    let place = policy("pi0");
    let flags = "--tokenizer tokenizer.model --data v2.1 --device cpu --batch 3 --steps 1 --random-weights";
    place.run(&format!("train {flags} --out run")).says(0, &[]);
    fs::remove_dir_all(place.0.path().join("v2.1/videos")).unwrap();
    let plan = place.run(&format!("plan {flags} --json")).says(0, &[]).json();
    let host_bytes = read_json(place.0.path().join("run/run.json"))["plan"]["host_bytes"].as_u64().unwrap();
    assert_eq!(plan["host_bytes"], host_bytes);
}

#[test]
fn sets_and_statistics_of_other_joints_are_doubted() {
    let place = policy("pi0");
    for (set, names) in [("v2.1", json!({"motors": ["pan", "lift"]})), ("v3.0", json!(["pan", "elbow"]))] {
        let mut info = read_json(place.0.path().join(set).join("meta/info.json"));
        info["features"]["action"]["names"] = names;
        place.write(&format!("{set}/meta/info.json"), &info.to_string());
    }
    place.run(&format!("{DATA} v2.1 v3.0")).says(0, &["Value 1 of the action is \"lift\"", "\"elbow\" in"]);
    for (spare, is_doubted) in [(0.0, false), (0.5, true)] {
        let mean = [vec![0.5; 14], vec![spare; 2]].concat();
        let spread = json!({"mean": mean, "std": vec![1; 16]});
        place.write("wide.json", &json!({"norm_stats": {"state": spread, "actions": spread}}).to_string());
        let outcome = place.run(&format!("{DATA} v2.1 --norm-stats wide.json")).says(0, &[]);
        assert_eq!(outcome.stderr.contains("16 values of the state, and the data has 14"), is_doubted);
    }
}

/// The built-in size has a horizon of 32, and names another action tokenizer.
#[test]
fn a_built_in_size_takes_its_rows_from_the_released_config() {
    let place = policy("pi0_fast");
    let mut config = read_json(place.0.path().join("model/config.json"));
    config["action_tokenizer_name"] = json!("fast");
    place.write("cache/models--lerobot--pi0fast-base/refs/main", "c0");
    place.write("cache/models--lerobot--pi0fast-base/snapshots/c0/config.json", &config.to_string());
    let mut command = Command::new(env!("CARGO_BIN_EXE_willfit"));
    command.args(format!("{DATA} v3.0 --cameras left_wrist --json --model pi0-fast").split(' ')).current_dir(&place.0);
    let output = command.env("HF_HUB_CACHE", "cache").env("HF_HUB_OFFLINE", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json!(report["rows"][0]["actions"].as_array().unwrap().len()), config["chunk_size"]);
}

#[test]
fn what_could_not_be_trained_or_served_as_asked_is_named() {
    let place = policy("pi0");
    place.run("plan --memory 1GiB --train-embeddings").says(2, &["--train-embeddings", "--method full"]);
    place.run(&format!("{DATA} v3.0 --cameras top,top")).says(2, &["twice", "only one slot"]);
    let mut info = read_json(place.0.path().join("v2.1/meta/info.json"));
    info["fps"] = json!(10);
    place.write("v2.1/meta/info.json", &info.to_string());
    place.run(&format!("{DATA} v3.0 --data v2.1 --cameras left_wrist")).says(0, &["30 and 10 frames a second"]);

    let language = Place::new();
    language.write("set/meta/info.json", "{}");
    language.run("data --data set").says(2, &["LeRobot data set", "robot policy"]);
}

/// Only the picture shows the target, and the hand's position explains at most half of the actions' variance.
#[test]
fn the_reaching_example_is_learnt_from_pixels() {
    let out = tempfile::tempdir().unwrap();
    let run = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_willfit"));
        let output = command.args(words.split(' ')).arg(out.path()).current_dir(in_crate("../..")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    run("train examples/reach/train.toml --steps 400 --out");
    let report: Value =
        serde_json::from_slice(&run("eval --json --device cpu --data examples/reach/held-out --model")).unwrap();
    let [error, baseline] = ["action_error", "baseline_action_error"].map(|key| report[key].as_f64().unwrap());
    assert!(error < 0.4 * baseline, "{report}");
}

#[test]
fn what_is_missing_is_named_with_its_cure() {
    let place = policy("pi0");
    let without_ffmpeg = |words: &str| place.run_with(words, &[("HF_HUB_OFFLINE", "1"), ("PATH", "model")]);
    without_ffmpeg(&format!("{DATA} v3.0")).says(2, &["file-000.mp4", "needs ffmpeg", "Install it"]);
    without_ffmpeg(&format!("{DATA} v3.0 --cameras left_wrist")).says(0, &["Rows: 21"]);
    place.run(&format!("{DATA} model")).says(2, &["no meta/info.json"]);
    place.run(&format!("{DATA} v3.0 --action-dim 8")).says(2, &["14 values", "--action-dim"]);
    place.run("data --data v3.0").says(2, &["google/paligemma-3b-pt-224", "paligemma_tokenizer.model"]);
}

#[cfg(unix)]
#[test]
fn an_ffmpeg_without_av1_is_named() {
    use std::os::unix::fs::PermissionsExt;
    let place = policy("pi0");
    place
        .write("bin/ffmpeg", "#!/bin/sh\necho '[av1] No support for hardware accelerated AV1 decoding.' >&2\nexit 1\n");
    fs::set_permissions(place.0.path().join("bin/ffmpeg"), fs::Permissions::from_mode(0o755)).unwrap();
    place.run_with(&format!("{DATA} v3.0"), &[("HF_HUB_OFFLINE", "1"), ("PATH", "bin")]).says(2, &["libdav1d"]);
}

/// A hub whose one data set is the v3.0 fixture.
fn answer(path: &str) -> (u16, usize, Vec<u8>) {
    let path = path.strip_prefix("/datasets/owner/name/resolve/");
    let body = path.and_then(|path| fs::read(in_crate(FIXTURES).join("v3.0").join(path.split_once('/')?.1)).ok());
    body.map_or((404, 0, Vec::new()), |body| (200, body.len(), body))
}

#[test]
fn a_set_comes_from_the_hub_or_from_where_lerobot_records() {
    let (place, endpoint) = (policy("pi05"), hub::serve(answer));
    let variables = [("HF_ENDPOINT", endpoint.as_str()), ("HF_HUB_OFFLINE", "0"), ("NO_PROXY", "127.0.0.1")];
    place.run_with(&format!("{DATA} hf://datasets/owner/name"), &variables).says(0, &["Rows: 21"]);
    place.run(&format!("{DATA} owner/name")).says(0, &["Rows: 21", "datasets--owner--name"]);
    copy_folder(&place.0.path().join("v2.1"), &place.0.path().join("recorded/owner/name"));
    let variables = [("HF_HUB_OFFLINE", "1"), ("HF_LEROBOT_HOME", "recorded")];
    place.run_with(&format!("{DATA} owner/name"), &variables).says(0, &["episode_000000.parquet"]);
}
