//! `willfit explain`, from a file to a command that runs.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;
use willfit_explain::INCIDENTS;

use crate::{Desk, WILLFIT};

const REFUSAL: &str =
    "OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 4.00 GiB";

fn run(desk: &Desk, words: &[String]) -> (Option<i32>, String, String) {
    let mut command = Command::new(WILLFIT);
    command.args(words).current_dir(desk.path("")).env("HF_HOME", desk.path("cache")).env("HF_HUB_OFFLINE", "1");
    let output = command.stdin(fs::File::open(desk.path("log")).map_or(Stdio::null(), Stdio::from)).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn succeed(desk: &Desk, line: &str) -> String {
    let (status, stdout, stderr) = run(desk, &shlex::split(line.trim_start_matches("willfit ")).unwrap());
    assert_eq!(status, Some(0), "{line}: {stderr}");
    stdout
}

fn json(desk: &Desk, line: &str) -> Value {
    serde_json::from_str(&succeed(desk, &format!("{line} --json"))).unwrap()
}

#[test]
fn plan_accepts_every_incidents_command() {
    let desk = Desk::new();
    for incident in &INCIDENTS {
        desk.write("log", incident.log);
        desk.write("config", incident.config.unwrap_or_default());
        let answer = json(&desk, if incident.config.is_some() { "explain log --config config" } else { "explain log" });
        let plan = json(&desk, answer["willfit"]["plan_command"].as_str().unwrap());
        assert_eq!((&plan["fits"], &plan["device"]), (&Value::Bool(true), &answer["card"]), "{}", incident.name);
        assert_eq!(plan["device_bytes"], answer["willfit"]["device_bytes"], "{}", incident.name);

        // The whole command too, but for the user's data, which is not here.
        let mut words = shlex::split(answer["command"].as_str().unwrap()).unwrap();
        let data = words.iter().position(|word| word == "--data").unwrap();
        words.drain(data..data + 2);
        words.splice(..2, ["plan".to_owned()]);
        let (status, _, stderr) = run(&desk, &words);
        assert_eq!(status, Some(0), "{words:?}: {stderr}");
    }
}

#[test]
fn the_command_trains_the_users_own_model_on_their_data() {
    let desk = Desk::new();
    fs::rename(desk.path("rows.jsonl"), desk.path("it's $here.jsonl")).unwrap();
    let script = "model_name='model'\ntrain_file=\"it's $here.jsonl\"\nLoraConfig(r=2)\nper_device_train_batch_size=2, max_steps=1";
    desk.write("log", format!("{script}\n{REFUSAL}"));
    assert!(succeed(&desk, "explain -").contains("\n  willfit plan --model model "));
    let command = json(&desk, "explain -")["command"].as_str().unwrap().to_owned();
    let record = json(&desk, &format!("{command} --device cpu"));
    assert_eq!((&record["settings"]["rank"], &record["settings"]["data"][0]), (&2.into(), &"it's $here.jsonl".into()));
}

#[test]
fn the_users_text_stays_text() {
    let desk = Desk::new();
    desk.write("log", format!("model_name='llama-3.2-1b' train_file='a\x1b]0;title\x07\u{202e}.json'\n{REFUSAL}"));
    let words = succeed(&desk, "explain log");
    assert!(words.contains("title") && !words.contains(['\x1b', '\x07', '\u{202e}']), "{words}");
}

#[test]
fn a_log_that_powershell_saved_is_read() {
    let desk = Desk::new();
    desk.write("log", format!("\u{feff}{REFUSAL}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(json(&desk, "explain log")["requested_bytes"], 20 << 20);
}

#[test]
fn no_error_is_an_answer_and_bad_input_is_not() {
    let desk = Desk::new();
    desk.write("log", "step 1 loss 2.31\n");
    assert!(succeed(&desk, "explain log").starts_with("There is no out-of-memory error"));
    desk.write("log", REFUSAL);
    desk.write("empty", "");
    let faults = [
        ("missing", "missing"),
        ("log --config empty", "empty"),
        ("log --gpu rtx-9", "rtx-9"),
        ("log --model lama", "lama"),
        ("log --model gemma-2b --batch 0", "--batch"),
        ("log --model gemma-2b --gpus 0", "--gpus"),
        ("log --model pi0 --horizon 0", "--horizon"),
        ("log --max-length 1", "--max-length"),
    ];
    for (words, named) in faults {
        let (status, stdout, stderr) = run(&desk, &shlex::split(&format!("explain {words}")).unwrap());
        assert!(status == Some(2) && stdout.is_empty() && stderr.contains(named), "{words}: {stderr}");
    }
}
