//! What `--resume` and `--out` refuse, and that a refusal changes nothing.

use std::fs;

use crate::rig::{Ended, ROWS, Rig, copy_folder, repository, rows};

#[test]
fn changed_settings_data_and_weights_are_refused_by_name() {
    let rig = Rig::new("steps = 6\nsave_every = 2\neval_data = '@/held-out.jsonl'");
    rig.die_after("out", "", 3);
    let kept = || ["run.json", "metrics.jsonl"].map(|name| rig.read(&format!("out/{name}")));
    let before = kept();

    fs::write(rig.path("other.jsonl"), rows(1..ROWS + 1)).unwrap();
    for name in ["other-weights", "other-config", "moved"] {
        copy_folder(&rig.path("model"), &rig.path(name));
    }
    let file = rig.list("model").into_iter().find(|name| name.ends_with(".safetensors")).unwrap();
    let mut weights = rig.read(&format!("model/{file}"));
    *weights.last_mut().unwrap() ^= 1;
    fs::write(rig.path("other-weights").join(file), weights).unwrap();
    let mut config = rig.json("model/config.json");
    config["rms_norm_eps"] = 0.001.into();
    fs::write(rig.path("other-config/config.json"), config.to_string()).unwrap();

    let changes = [
        ("--clip 0.5 --seed 1", "--clip was 1.0 and is now 0.5; --seed was 0 and is now 1"),
        ("--batch 3", "--batch was 4"),
        ("--no-shuffle", "--no-shuffle was not given and is now given"),
        ("--ema 0.5", "--ema was 0.0"),
        ("--quantize int8", "--quantize was none"),
        ("--targets q_proj", "--targets was all-linear"),
        ("--warmup 3", "--warmup was 0"),
        ("--data other.jsonl", "--data, or the tokenizer, gives other rows"),
        ("--eval-data other.jsonl", "--eval-data gives other"),
        ("--model other-config", "another config.json"),
        ("--model other-weights", "--model gives other weights"),
    ];
    for (flags, words) in changes {
        rig.train(&format!("--out out --resume {flags}"), 2).says(words);
    }
    rig.train("--out out", 2).says("Add --resume");
    assert!(kept() == before);

    // The same things under other names, and the defaults written out.
    fs::rename(rig.path("rows.jsonl"), rig.path("moved.jsonl")).unwrap();
    rig.train("--out out --resume --model moved --data moved.jsonl --rank 16 --ema 0 --save-minutes 5", 0);
    assert_eq!(rig.steps_logged("out"), 6);
}

#[test]
fn what_another_run_or_program_left_is_not_overwritten() {
    let rig = Rig::new("steps = 2");
    copy_folder(&repository("tests/fixtures/llama/adapter"), &rig.path("peft"));
    rig.train("--out peft --resume", 2).says("already holds adapter_config.json");
    fs::write(rig.path("peft/run.json"), "{}").unwrap();
    rig.train("--out peft --resume", 2).says("already holds run.json");
    assert_eq!(rig.list("peft").len(), 3);

    rig.train("--out done", 0);
    fs::remove_dir_all(rig.path("done/checkpoints")).unwrap();
    rig.train("--out done --resume", 2).says("it holds a result");
}

#[test]
fn a_run_that_the_disk_cannot_hold_does_not_start() {
    let rig = Rig::new("steps = 2000000000\nsave_every = 1\nkeep_checkpoints = 2000000000");
    rig.train("--out out", 2).says("the disk has").says("lower --keep-checkpoints");
    assert!(!rig.path("out").exists());
}

#[test]
fn the_hub_token_is_in_no_file() {
    let (rig, token) = (Rig::new("steps = 1"), "hf_notARealToken");
    let ended = Ended::of(rig.command("train settings.toml --out out").env("HF_TOKEN", token).spawn().unwrap());
    assert_eq!(ended.status, Some(0));
    let files = ["run.json", "adapter_config.json", "checkpoints/step-00000001.checkpoint"];
    let texts = files.map(|name| String::from_utf8_lossy(&rig.read(&format!("out/{name}"))).into_owned());
    assert!(texts.iter().chain([&ended.stdout, &ended.stderr]).all(|text| !text.contains(token)));
}
