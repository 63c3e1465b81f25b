//! What scripts and people read.

use serde_json::Value;

use crate::{Desk, TRAIN};

#[track_caller]
fn assert_has(object: &Value, keys: &str) {
    for key in keys.split(' ') {
        assert!(object.get(key).is_some(), "no `{key}` in {object}");
    }
}

#[test]
fn each_command_gives_one_object_with_the_promised_keys() {
    let desk = Desk::new();
    let plan = "fits device_bytes host_bytes budget_bytes parameters trainable_parameters by_role levers suggestions";
    let record = "settings device backend plan measured_device_bytes";
    for (words, keys) in [
        ("plan --model model --gpu t4", plan),
        (TRAIN, record),
        ("eval --adapter run --data rows.jsonl --device cpu", "loss perplexity tokens"),
        ("chat --adapter run --device cpu --prompt hello --max-tokens 3", "text tokens finished"),
        ("data --model model --data rows.jsonl", "rows cut dropped"),
    ] {
        assert_has(&desk.run(&format!("{words} --json")).json(0), keys);
    }
    desk.run("devices --json").json(0);
    let parse = |name| serde_json::from_slice::<Value>(&desk.read(name)).unwrap();
    assert_has(&parse("run/run.json"), record);
    assert_has(&parse("run/run.json")["plan"], plan);
    assert_has(&parse("run/metrics.jsonl"), "step loss grad_norm lr tokens seconds");
}

#[test]
fn a_plan_reads_in_80_columns() {
    for (flags, status, parts) in [
        (
            "--gpu rtx-3060 --steps 100",
            0,
            &["Plan for rtx-3060", "frozen weights", "budget", "It fits.", "for 100"][..],
        ),
        ("--gpu rtx-3060 --offload none", 3, &["over the device's budget", "mlp.gate_proj.weight", "--quantize nf4"]),
        ("--memory 2GiB --max-length 131072", 3, &["It does not fit.", "--max-length "]),
    ] {
        let finished = Desk::new().run(&format!("plan --model llama-3.1-8b --host-memory 64GiB {flags}"));
        assert_eq!(finished.status, Some(status), "{finished:#?}");
        let text = finished.stdout;
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn a_users_text_cannot_steer_the_terminal() {
    let desk = Desk::new();
    desk.write("settings.toml", "model = \"\\u001b[2J\"");
    let finished = desk.run("plan settings.toml");
    finished.fails(2, &["[2J"]);
    assert!(!finished.stderr.contains('\u{1b}'));
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let output = std::process::Command::new(crate::WILLFIT).args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && script.contains("export") && script.contains("max-length"), "{shell}");
    }
}

#[test]
fn a_plan_gives_its_pace_what_that_assumes_and_a_least_memory_that_works() {
    let (desk, plan) = (Desk::new(), "plan --model llama-3.2-1b --gpu 5060Ti --host-memory 8GiB");
    let finished = desk.run(plan);
    let parts = ["rtx-5060-ti-8gb", "tokens a second", "an assumed 24 TFLOP/s", "in 16 bits"];
    assert!(parts.iter().all(|part| finished.stdout.contains(part)), "{finished:#?}");
    assert!(finished.stderr.contains("There is also rtx-5060-ti-16gb"), "{finished:#?}");
    let (_, rest) = finished.stdout.split_once("The least that would do: ").unwrap();
    desk.run(&format!("{plan} {} --json", rest.split_once(',').unwrap().0)).json(0);
}
