//! The plan against all that a process maps, heap included, from reading the data to exporting the result.
//!
//! Each case runs in a process of its own, so that no other test is counted. Only Linux reports the peak.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pollster::block_on;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, json};
use willfit_train::{Export, ExportFormat, RunFolder, Settings, Setup, Task, export};

use crate::{cases, one_of_each, problem, with};

/// As docs/planning.md states it.
const UNPLANNED_BYTES: u64 = 16 << 20;

/// The settings of the one case that a child process runs.
const CASE: &str = "WILLFIT_TEST_CASE";
/// The test that runs it.
const RUNNER: &str = "host::many_long_held_out_rows_stay_within_the_plan";

const SETTINGS: [&[&str]; 6] = [
    &["", "method = 'full'", "rank = 64; dora = true; lora_dropout = 0.1", "quantize = 'nf4'"],
    &["", "optimizer = 'adamw8bit'", "ema = 0.9"],
    &["batch = 1", "batch = 3"],
    &["", "pack = 'whole'", "pack = 'split'"],
    &["", "recompute = 'layers'; pin_offload = 'activations,optimizer'", "block_tokens = 100"],
    &["sample = ['hello']", "sample = ['hello there', 'and again']"],
];

/// One narrow layer with a short window, so that a token costs next to nothing but its memory.
fn write_model(folder: &Path) {
    let config = json!({"model_type": "mistral", "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1,
        "num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": 100, "sliding_window": 4,
        "max_position_embeddings": 1 << 20});
    let letters = ['Ġ', 'Ċ'].into_iter().chain('!'..='~').map(String::from);
    let vocab = Map::from_iter(["</s>".to_owned()].into_iter().chain(letters).zip((0..).map(|id| json!(id))));
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({"added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []}});
    let sizes = folder.join("sizes");
    fs::create_dir(&sizes).unwrap();
    let ends = json!({"eos_token": "</s>"});
    for (name, json) in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", ends)] {
        fs::write(sizes.join(name).with_extension("json"), json.to_string()).unwrap();
    }
    let job = "method = 'full'; random_weights = true; device = 'cpu'; steps = 1; max_length = 4";
    let mut settings = with(&Settings::default(), job);
    settings.model = Some(sizes.display().to_string());
    train(settings, &folder.join("model"));
}

/// Only the last token is trained, which spares the head.
fn write_rows(path: &Path, (rows, tokens): (usize, usize)) {
    let (ids, labels) = ("7,".repeat(tokens - 1), "-100,".repeat(tokens - 1));
    fs::write(path, format!("{{\"input_ids\":[{ids}8],\"labels\":[{labels}8]}}\n").repeat(rows)).unwrap();
}

/// Returns all the bytes of its plan.
fn train(settings: Settings, out: &Path) -> u64 {
    let mut folder = RunFolder::open(out, &settings).unwrap();
    let mut run = block_on(folder.start(block_on(Setup::new(settings, Task::Train, drop)).unwrap())).unwrap();
    while block_on(folder.step(&mut run)).unwrap().is_some() {}
    block_on(folder.save(&mut run)).unwrap();
    run.plan().device_bytes + run.plan().host_bytes
}

fn mapped_bytes(key: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

/// In the child, whose working directory has the model and the rows.
fn run_case(changes: &str) {
    let at_start = mapped_bytes("VmSize:");
    let files = "model = 'model'; data = ['rows.jsonl']; eval_data = ['held-out.jsonl']";
    let settings = with(&problem::settings(changes), &format!("{files}; device = 'cpu'; steps = 1"));
    let planned = train(settings, Path::new("run"));
    for (format, out) in [(ExportFormat::Merged, "merged"), (ExportFormat::Gguf, "model.gguf")] {
        block_on(export(&Export::new("run", format, out), drop)).unwrap();
    }
    let mapped = mapped_bytes("VmPeak:") - at_start;
    println!("mapped {mapped} bytes against a plan of {planned}");
    assert!(mapped <= planned + UNPLANNED_BYTES);
}

/// Each of `shapes` is a number of rows and their length: the data's, and the held-out ones'.
fn stays_within_the_plan(changes: &str, shapes: [(usize, usize); 2]) {
    let folder = tempfile::tempdir().unwrap();
    write_model(folder.path());
    write_rows(&folder.path().join("rows.jsonl"), shapes[0]);
    write_rows(&folder.path().join("held-out.jsonl"), shapes[1]);
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", RUNNER, "--nocapture", "--test-threads=1"]).current_dir(&folder);
    // The C library would reserve 64 MiB of addresses for each thread, and use next to none of them.
    child.env("MALLOC_ARENA_MAX", "1").env("RAYON_NUM_THREADS", "2");
    let output = child.env(CASE, format!("max_length = {}; {changes}", shapes[0].1.max(shapes[1].1))).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{changes}, {shapes:?}: {said}");
    assert!(output.status.success() && said.contains("against a plan of"));
}

#[test]
fn many_long_held_out_rows_stay_within_the_plan() {
    match env::var(CASE) {
        Ok(changes) => run_case(&changes),
        Err(_) => stays_within_the_plan("sample = ['hello']", [(2, 10), (128, 10_000)]),
    }
}

proptest! {
    #![proptest_config(cases(4))]
    #[test]
    fn any_run_stays_within_the_plan(
        changes in one_of_each(&SETTINGS),
        data in select(&[(3, 10), (3, 5000), (2000, 2)][..]),
        held_out in select(&[(5, 30_000), (2, 70_000), (300, 500)][..]),
    ) {
        stays_within_the_plan(&changes, [data, held_out]);
    }
}
