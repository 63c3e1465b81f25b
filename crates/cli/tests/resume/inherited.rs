//! Whatever uses a run takes its prompt and data settings.

use std::fs;

use pollster::block_on;
use serde_json::{Value, json};
use willfit_train::{Settings, Setup, Task};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::rig::{ADAPTER, Rig, finish};

/// Rows that can be read in every way, each of which gives other tokens.
fn table(numbers: std::ops::Range<usize>) -> String {
    let row = |n: usize| {
        let turns = json!([{"role": "user", "content": format!("{n}?")}, {"role": "assistant", "content": "one"},
            {"role": "user", "content": "and?"}, {"role": "assistant", "content": "ab".repeat(1 + n % 5)}]);
        let row = json!({"ask": format!("What is {n}?"), "reply": "xyz".repeat(1 + n % 4), "persona": format!("P{n}"),
            "talk": turns, "only_last": true, "story": format!("Once, {n} ships sailed. ").repeat(1 + n % 3)});
        format!("{row}\n")
    };
    numbers.map(row).collect()
}

fn with_tables(more: &str) -> Rig {
    let rig = Rig::with_text(&format!("data = '@/table.jsonl'\nsteps = 1\nbatch = 2\nrank = 2\n{more}"));
    fs::write(rig.path("table.jsonl"), table(0..6)).unwrap();
    fs::write(rig.path("held.jsonl"), table(6..10)).unwrap();
    rig
}

const COLUMNS: &str = "prompt_column = 'ask'\ncompletion_column = 'reply'";
const STYLE: &str = "system_prompt = 'Speak like a captain.'\nalpaca_prompt = true\nchat_template_kwargs = 'mood=calm'";

/// Each case draws one line of TOML from each list.
const CHOICES: &[&[&str]] = &[
    &[
        COLUMNS,
        "prompt_column = 'ask'\ncompletion_column = 'reply'\nalpaca_prompt = true",
        "prompt_column = 'ask'\ncompletion_column = 'reply'\nsystem_column = 'persona'",
        "prompt_template = '{persona}: {ask}'\ncompletion_column = 'reply'",
        "messages_column = 'talk'",
        "messages_column = 'talk'\nsplit_answers = true",
        "text_column = 'story'",
        "data = '@/table.txt'\ntext_lines = true",
    ],
    &["", "system_prompt = 'Aye.'"],
    &["", "chat_template_kwargs = 'mood=calm'"],
    &["", "train_on_prompt = true"],
    &["", "no_eos = true"],
    &["", "pack = 'whole'\nmax_length = 300", "pack = 'split'\nmax_length = 24", "pack = 'stream'\nmax_length = 40"],
    &["", "", "max_length = 32\ntrain_on_prompt = true"],
    &[
        "eval_data = '@/held.END'",
        "eval_data = '@/held.END'\neval_slice = '1:3'",
        "eval_data = '@/flawed.END'\nskip_bad_rows = true",
        "eval_data = '@/table.END'\ndata_slice = ':50%'\neval_slice = '50%:'",
        "eval_split = 0.4\nseed = 5\ndata_slice = '1:'",
    ],
    &["rank = 2", "rank = 2\nquantize = 'int8'", "rank = 2\nema = 0.1", "method = 'full'"],
];

#[test]
fn eval_gives_the_runs_own_held_out_loss_whatever_its_data_settings() {
    let rig = Rig::with_text("data = '@/table.jsonl'\nsteps = 1\nbatch = 2");
    let lines = |numbers: std::ops::Range<usize>| String::from_iter(numbers.map(|n| format!("Line {}.\n", n * n)));
    for (name, numbers) in [("table", 0..6), ("held", 6..10), ("flawed", 6..10)] {
        let flaw = if name == "flawed" { "{\"ask\": \n" } else { "" };
        fs::write(rig.path(&format!("{name}.jsonl")), table(numbers.clone()) + flaw).unwrap();
        fs::write(rig.path(&format!("{name}.txt")), lines(numbers)).unwrap();
    }
    let mut undrawn: Vec<&str> = CHOICES.concat();
    for case in 0..32 {
        let draw = |(list, choices): (u8, &&[&'static str])| {
            choices[(xxh3_64_with_seed(&[list], case) % choices.len() as u64) as usize]
        };
        let drawn: Vec<_> = (0..).zip(CHOICES).map(draw).collect();
        undrawn.retain(|choice| !drawn.contains(choice));
        // Of two lines with one key, the later wins.
        let ending = if drawn[0].contains(".txt") { "txt" } else { "jsonl" };
        let keyed = drawn.iter().flat_map(|choice| choice.lines()).map(|line| line.split_once(" = ").unwrap());
        let keyed: std::collections::BTreeMap<_, _> = keyed.collect();
        let toml =
            String::from_iter(keyed.iter().map(|(key, value)| format!("{key} = {value}\n"))).replace("END", ending);

        let out = format!("run-{case}");
        let (mut folder, mut run, _) = rig.start(&out, &toml, |_, _| ());
        finish(&mut folder, &mut run);
        let expected = run.best().unwrap().eval_loss;

        let key = if keyed.contains_key("method") { "model" } else { "adapter" };
        // Its held-out file, if it has one; and no data at all.
        let held_out = rig.settings(&toml).eval_data;
        for data in [held_out.clone()].into_iter().chain((case % 4 == 0 && !held_out.is_empty()).then(Vec::new)) {
            let settings: Settings =
                serde_json::from_value(json!({key: rig.path(&out), "data": data, "device": "cpu"})).unwrap();
            let evaluate = async { Setup::new(settings, Task::Evaluate, drop).await?.start().await?.evaluate().await };
            let found = block_on(evaluate).unwrap_or_else(|error| panic!("{toml}{error}")).loss;
            assert!((found - expected).abs() < 1e-5 * expected, "{toml}{found} against {expected}");
        }
    }
    assert_eq!(undrawn, [""; 0]);
}

#[test]
fn samples_chat_and_a_merged_export_write_the_prompt_as_training_did() {
    let rig = with_tables(&format!("{COLUMNS}\n{STYLE}\nsample = 'Where to?'"));
    rig.train("--out run", 0);
    let chat = |flags: &str| rig.run(&format!("chat --device cpu --json --max-tokens 8 {flags}"), 0);
    let tokens = |flags: &str| chat(flags).json()["tokens"].clone();
    let spelt_out = "--no-inherit --chat-template-kwargs mood=calm --prompt 'Below is an instruction that describes a task. Write a response that \
        appropriately completes the request.\n\n### Instruction:\nWhere to?\n\n### Response:\n'";
    let expected = chat(&format!("--adapter run --system 'Speak like a captain.' {spelt_out}")).json();

    let taken = chat("--adapter run --prompt 'Where to?'");
    taken.says("Taking --system-prompt 'Speak like a captain.'").says("--alpaca-prompt from the run in run");
    assert_eq!(taken.json()["tokens"], expected["tokens"]);
    let text = |json: &Value| json.as_str().unwrap().trim_end_matches('\u{fffd}').to_owned();
    assert!(text(&rig.lines("run/samples.jsonl")[1]["answer"]).starts_with(&text(&expected["text"])));
    assert_ne!(tokens("--adapter run --no-inherit --prompt 'Where to?'"), expected["tokens"]);

    let own = tokens("--adapter run --system Whisper. --prompt 'Where to?'");
    assert_ne!(own, expected["tokens"]);
    assert_eq!(own, tokens(&format!("--adapter run --system Whisper. {spelt_out}")));

    rig.run("export run --format merged --out merged", 0);
    assert!(rig.read("merged/chat_template.jinja").starts_with(b"{% set mood = "));
    assert_eq!(tokens("--model merged --prompt 'Where to?'"), expected["tokens"]);
}

#[test]
fn a_later_run_reads_data_as_the_first_did_unless_it_is_told_otherwise() {
    let rig = with_tables(&format!("{COLUMNS}\nsystem_prompt = 'Aye.'\ntrain_on_prompt = true"));
    rig.train("--out first", 0);
    let later = "train --adapter first --device cpu --steps 1 --data held.jsonl";
    rig.run(&format!("{later} --out taken"), 0).says("--train-on-prompt from the run").says("--prompt-column ask");
    let given = "--prompt-column ask --completion-column reply --system-prompt Aye. --train-on-prompt";
    rig.run(&format!("{later} --no-inherit {given} --out given"), 0);
    rig.assert_same("given", "taken");

    let rows = |flags: &str| rig.run(&format!("data --json {flags}"), 0).json()["rows"].clone();
    let same = |inherited: &str, spelt_out: &str| {
        let spelt_out = format!("--model model --train-on-prompt {spelt_out}");
        assert_eq!(rows(&format!("--adapter first {inherited}")), rows(&spelt_out), "{inherited}");
    };
    let own = "--data held.jsonl --completion-column story --system-prompt No.";
    same(own, &format!("{own} --prompt-column ask"));
    let own = "--data held.jsonl --prompt-template {story}";
    same(own, &format!("{own} --completion-column reply --system-prompt Aye."));
    same("--data held.jsonl --messages-column talk", "--data held.jsonl --messages-column talk --system-prompt Aye.");
    // The run's columns are not in this file, which needs none.
    fs::write(rig.path("usual.jsonl"), r#"{"instruction": "Hello?", "output": "Ahoy."}"#).unwrap();
    same("--data usual.jsonl", "--data usual.jsonl --system-prompt Aye.");

    // One bad row is no reason to read other columns.
    let both = r#"{"ask": "a", "reply": "b", "instruction": "c", "output": "d"}"#;
    fs::write(rig.path("both.jsonl"), format!("{both}\n{}", both.replace("\"a\"", "\"\""))).unwrap();
    rig.run("data --adapter first --data both.jsonl", 2).says("both.jsonl:2");
}

/// A record with no `inherited_from` is of a willfit that took nothing from the adapter's run.
#[test]
fn a_run_that_inherited_nothing_resumes_so() {
    let rig = with_tables(COLUMNS);
    rig.train("--out first --system-prompt Aye.", 0);
    let later = "adapter = '@/first'\nsteps = 2\nresume = true";
    rig.train("--out unbroken --adapter first --steps 2 --no-inherit", 0);
    for out in ["command", "library"] {
        rig.die_after(out, &format!("{later}\nsave_every = 1\nno_inherit = true"), 1);
        let mut record = rig.json(&format!("{out}/run.json"));
        record.as_object_mut().unwrap().remove("inherited_from").unwrap();
        record["settings"].as_object_mut().unwrap().remove("no_inherit").unwrap();
        fs::write(rig.path(&format!("{out}/run.json")), record.to_string()).unwrap();
    }
    rig.train("--out command --adapter first --steps 2 --resume", 0);
    let (mut folder, mut run, _) = rig.start("library", later, |_, _| ());
    finish(&mut folder, &mut run);
    for out in ["command", "library"] {
        assert!(rig.read(&format!("{out}/{ADAPTER}")) == rig.read(&format!("unbroken/{ADAPTER}")), "{out}");
    }
}

#[test]
fn another_vocabulary_is_warned_of_and_another_spelling_of_the_file_is_not() {
    let rig = with_tables(COLUMNS);
    rig.train("--out run", 0);
    let mut tokenizer = rig.json("model/tokenizer.json");
    crate::rig::copy_folder(&rig.path("model"), &rig.path("same"));
    fs::write(rig.path("same/tokenizer.json"), format!("{tokenizer:#}")).unwrap();
    let vocabulary = &mut tokenizer["model"]["vocab"];
    (vocabulary["Q"], vocabulary["Z"]) = (vocabulary["Z"].clone(), vocabulary["Q"].clone());
    fs::write(rig.path("model/tokenizer.json"), tokenizer.to_string()).unwrap();
    for line in [
        "eval --adapter run --data held.jsonl --device cpu",
        "chat --adapter run --prompt hi --max-tokens 1 --device cpu",
        "export run --format merged --out merged",
    ] {
        rig.run(line, 0).says("vocabulary is not the one that training used");
        fs::remove_dir_all(rig.path("merged")).ok();
        assert!(!rig.run(&format!("{line} --tokenizer same"), 0).stderr.contains("warning"), "{line}");
    }
}

#[test]
fn eval_says_when_a_split_no_longer_gives_the_rows_that_were_held_out() {
    let (rig, warning) = (with_tables(&format!("{COLUMNS}\neval_split = 0.34")), "not the rows that the run held out");
    rig.train("--out run", 0);
    assert!(!rig.run("eval --adapter run --device cpu", 0).stderr.contains(warning));
    fs::write(rig.path("table.jsonl"), table(1..6) + &table(0..1)).unwrap();
    rig.run("eval --adapter run --device cpu", 0).says(warning);
}

#[test]
fn an_adapter_on_a_checkpoint_is_told_how_to_keep_its_base() {
    let (rig, warning) = (Rig::new("method = 'full'\nsteps = 3\nsave_every = 1"), "base is a checkpoint");
    rig.die_after("stopped", "", 2);
    let train = "train --device cpu --steps 1 --data rows.jsonl";
    rig.run(&format!("{train} --model stopped --out first"), 0).says(warning);
    rig.run("export stopped --format merged --out kept", 0);
    assert!(!rig.run(&format!("{train} --model kept --out second"), 0).stderr.contains(warning));
}
