//! Data through the `willfit` command: what it shows, what it warns of, and where it finds files.

#[path = "../../../../tests/support/folders.rs"]
mod folders;
mod hub;
mod reading;
mod resizing;
mod robot;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

/// A folder with a tiny model's config and tokenizer, in which the command runs.
struct Place(tempfile::TempDir);

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Place {
    fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        let config = json!({
            "model_type": "llama", "vocab_size": 400, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
            "num_attention_heads": 2, "max_position_embeddings": 64,
        });
        place.write("model/config.json", &config.to_string());
        place.write("model/tokenizer.json", include_str!("../../../data/tests/fixtures/bytes.json"));
        place.write("model/tokenizer_config.json", r#"{"eos_token": "</s>"}"#);
        place
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn run(&self, words: &str) -> Outcome {
        self.run_with(words, &[("HF_HUB_OFFLINE", "1")])
    }

    fn run_with(&self, words: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_willfit"));
        command.args(words.split(' ')).args(["--model", "model"]).current_dir(&self.0);
        command.env("HF_HOME", self.0.path()).env("HF_HUB_CACHE", "cache").env("HF_TOKEN", "").env("NO_COLOR", "1");
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Outcome {
    #[track_caller]
    fn says(self, status: i32, parts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, status, "{all}");
        assert!(parts.iter().all(|part| all.contains(part)), "expected {parts:?} in: {all}");
        assert!(!all.contains(|c: char| c.is_control() && c != '\n'), "{all:?}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn token_rows(lengths: impl IntoIterator<Item = usize>) -> String {
    lengths.into_iter().map(|length| format!("{}\n", json!({"input_ids": vec![7; length]}))).collect()
}

#[test]
fn rows_are_shown_with_their_trained_tokens_marked_and_their_control_characters_escaped() {
    let place = Place::new();
    place.write("a.csv", "Ask;Say\nHi \u{1b}[2J;Ahoy\u{9b}\u{7}\n");
    place.run("data --data a.csv").says(2, &["a.csv: no header", "--prompt-column"]);
    let shown = [r"User: Hi \u{1b}[2J", r"⟦ Ahoy\u{9b}\u{7}</s>⟧"];
    place.run("data --data a.csv --prompt-column ask --completion-column say").says(0, &shown);
    place.run("data --data a.csv --prompt-column ask --text-column say").says(2, &["different shapes"]);
}

#[test]
fn the_histogram_counts_every_row() {
    let place = Place::new();
    place.write("a.jsonl", &token_rows([2, 3, 3, 17]));
    let stdout = place.run("data --data a.jsonl").says(0, &["Lengths: 2 to 17", "Tokens: 25, of which 21"]).stdout;
    let ranges = stdout.lines().filter(|line| line.starts_with("  ")).map(|line| line.rsplit(' ').next().unwrap());
    assert_eq!(Vec::from_iter(ranges), ["3", "0", "0", "0", "0", "0", "0", "1"]);
}

#[test]
fn bad_rows_stop_a_run_before_it_starts_unless_they_are_to_be_skipped() {
    let place = Place::new();
    place.write("a.jsonl", &(token_rows([2, 9, 1]) + "{\"\\u001b\": 1}\n"));
    place
        .run("train --data a.jsonl --random-weights --device cpu --out run")
        .says(2, &["a.jsonl:4: ", "--skip-bad-rows"]);
    assert!(!place.0.path().join("run/metrics.jsonl").exists());

    let warnings = ["1 row was skipped as bad:\n  a.jsonl:4: ", "cut to 3 tokens (a.jsonl:2)", "tokens (a.jsonl:3)"];
    let report = place.run("data --data a.jsonl --skip-bad-rows --max-length 3 --json").says(0, &warnings).json();
    let rows = json!([{"input_ids": [7, 7], "labels": [-100, 7]}, {"input_ids": [7, 7, 7], "labels": [-100, 7, 7]}]);
    assert_eq!(report, json!({"rows": rows, "cut": 1, "dropped": 1, "skipped": 1}));
}

#[test]
fn a_big_file_is_shown_from_its_start_unless_all_of_it_is_asked_for() {
    let place = Place::new();
    let row = json!({"input_ids": [1, 2], "note": "a".repeat(100_000)});
    place.write("a.jsonl", &(format!("{row}\n").repeat(110) + "bad\n"));
    place.run("data --data a.jsonl").says(0, &["only the start of the data"]);
    place.run("data --data a.jsonl --all").says(2, &["a.jsonl:111: "]);
}

#[test]
fn a_folder_is_read_in_order_and_what_is_passed_over_is_named() {
    let place = Place::new();
    for (name, text) in [("b.jsonl", token_rows([3]).as_str()), ("a.csv", "input_ids\n\"[1, 2]\""), ("README.md", "a")]
    {
        place.write(&format!("rows/{name}"), text);
    }
    let report = place.run("data --data rows --json").says(0, &["reading a.csv, b.jsonl; not README.md"]).json();
    assert_eq!([0, 1].map(|row| report["rows"][row]["input_ids"].clone()), [json!([1, 2]), json!([7, 7, 7])]);
}

#[test]
fn a_split_is_validated_on_and_not_trained_on() {
    let place = Place::new();
    place.write("a.jsonl", &token_rows([5; 8]));
    let train = "train --data a.jsonl --random-weights --device cpu --eval-split 0.25 --batch 8 --epochs 1 --out";
    place.run(&format!("{train} run")).says(0, &["Holding out 2 of 8 rows"]);
    let metrics = fs::read_to_string(place.0.path().join("run/metrics.jsonl")).unwrap();
    let step: Value = serde_json::from_str(&metrics).unwrap();
    assert_eq!((&step["tokens"], step["eval_loss"].is_f64()), (&json!(30), true));

    place.write("a.jsonl", &token_rows([5]));
    place.run(&format!("{train} other")).says(2, &["--eval-split: the data has only one row"]);
}

#[test]
fn random_rows_beyond_any_memory_are_refused_by_the_plan() {
    let huge = "train --random-weights --batch 100000 --max-length 1000000 --device cpu --memory 200MB --out run";
    Place::new().run(huge).says(3, &["does not fit"]);
}

#[test]
fn a_held_out_file_is_not_trained_on_unawares() {
    let place = Place::new();
    place.write("ds/train.jsonl", &token_rows([5]));
    place.write("ds/test.jsonl", &token_rows([4]));
    let train = |sets: &str| place.run(&format!("train --random-weights --device cpu --steps 1 --out run {sets}"));
    for sets in ["--data ds --eval-data ./ds/test.jsonl", "--data ds/test.jsonl --eval-data ds"] {
        train(sets).says(2, &["test.jsonl: it is in both --data and --eval-data"]);
    }
    train("--data ds/test.jsonl --eval-data ds/test.jsonl").says(0, &["not a held-out loss"]);
}
