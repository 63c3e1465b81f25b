//! A stopped run is as usable as a finished one, and goes on from its own record.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::rig::{ADAPTER, Ended, Rig, copy_folder, repository};

/// With it, the first steps of a long run are those of a short one.
const STEADY: &str = "schedule = 'constant'\nwarmup = 0\nsave_every = 1\n";

/// Every file of the merged export.
#[track_caller]
fn merged(rig: &Rig, source: &str) -> Vec<(String, Vec<u8>)> {
    rig.run(&format!("export {source} --format merged --out merged"), 0);
    let names = rig.list("merged").into_iter().filter(|name| rig.path("merged").join(name).is_file());
    let files = names.map(|name| (name.clone(), rig.read(&format!("merged/{name}")))).collect();
    fs::remove_dir_all(rig.path("merged")).unwrap();
    files
}

#[test]
fn a_stopped_run_and_a_checkpoint_are_what_a_run_of_that_length_saves() {
    let kinds =
        [("dora = true\ntrain_head = true\nema = 0.3\nquantize = 'nf4'", "--adapter"), ("method = 'full'", "--model")];
    for (kind, flag) in kinds {
        let rig = Rig::with_text(&format!("{STEADY}{kind}\nsystem_prompt = 'Aye.'"));
        rig.die_after("stopped", "steps = 100", 3);
        rig.train("--out two --steps 2", 0);
        rig.train("--out three --steps 3", 0);
        let before = rig.list("stopped");
        for (stopped, finished) in [("stopped", "three"), ("stopped/checkpoints/step-00000002.checkpoint", "two")] {
            let loss = |name| rig.loss(&format!("--data held-out.jsonl {flag} {name}"));
            assert_eq!(loss(stopped), loss(finished), "{kind}");
            assert!(merged(&rig, stopped) == merged(&rig, finished), "{kind}");
        }
        let chat = |name| rig.run(&format!("chat {flag} {name} --device cpu --prompt hi --max-tokens 4 --json"), 0);
        assert_eq!(chat("stopped").says("newest checkpoint, at step 3").says("Aye.").json(), chat("three").json());
        assert_eq!(rig.list("stopped"), before);

        let other = if flag == "--model" { "--adapter" } else { "--model" };
        rig.run(&format!("eval --data held-out.jsonl {other} stopped"), 2).says(&format!("it as {flag}"));
        fs::write(rig.path("stopped/checkpoints/step-00000003.checkpoint"), "cut").unwrap();
        chat("stopped").says("is damaged").says("at step 2");
        rig.run("export stopped/checkpoints/step-00000003.checkpoint --format merged --out no", 2).says("checksum");
    }
}

#[test]
fn a_checkpoint_of_version_1_is_the_adapter_that_its_run_saved() {
    let (rig, fixture) = (Rig::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resume/version-1"));
    copy_folder(&fixture.join("checkpoints"), &rig.path("old/checkpoints"));
    let metrics = fs::read_to_string(fixture.join("metrics.jsonl")).unwrap();
    let last: serde_json::Value = serde_json::from_str(metrics.lines().last().unwrap()).unwrap();
    let loss = rig.loss("--model model --adapter old --data held-out.jsonl");
    assert!((loss - last["eval_loss"].as_f64().unwrap()).abs() < 1e-5);
}

#[test]
fn a_stopped_policy_has_its_statistics_and_the_parts_that_it_did_not_train() {
    let rig = Rig::new("");
    copy_folder(&repository("examples/reach"), &rig.path("reach"));
    let common = "--data reach/held-out --batch 2 --device cpu --schedule constant --warmup 0 --lr 0.01 --save-every 1";
    rig.run(&format!("train --model reach/policy --random-weights --method full {common} --steps 1 --out base"), 0);
    for (index, kind) in ["--method full --expert-only --horizon 2", "--rank 2"].into_iter().enumerate() {
        for steps in [1, 2] {
            rig.run(&format!("train --model base {kind} {common} --steps {steps} --out run-{index}-{steps}"), 0);
        }
        let checkpoint = format!("run-{index}-2/checkpoints/step-00000001.checkpoint");
        assert!(merged(&rig, &checkpoint) == merged(&rig, &format!("run-{index}-1")), "{kind}");
    }
    assert!(merged(&rig, "base/checkpoints/step-00000001.checkpoint") == merged(&rig, "base"));
}

#[test]
fn resume_alone_goes_on_from_the_record_from_any_directory() {
    let rig = Rig::new("");
    let flags = "--model model --data rows.jsonl --data-slice 2: --eval-data held-out.jsonl --eval-slice :4 --device cpu \
        --steps 6 --batch 3 --lr 0.003 --final-lr 0.0007 --warmup-share 0.3 --ema 0.3 --rank 3 --seed 7 --save-every 2";
    rig.run(&format!("train {flags} --out unbroken"), 0);
    let interrupt = |out: &str| {
        copy_folder(&rig.path("unbroken"), &rig.path(out));
        fs::remove_file(rig.path(&format!("{out}/checkpoints/step-00000006.checkpoint"))).unwrap();
        fs::remove_file(rig.path(&format!("{out}/{ADAPTER}"))).unwrap();
    };
    interrupt("elsewhere");
    let resumed =
        Ended::of(rig.command("train --out ../elsewhere --resume").current_dir(rig.path("model")).spawn().unwrap());
    assert!(!resumed.says("Taking the settings from").says("from step 4").stderr.contains("rounding"));
    rig.assert_same("unbroken", "elsewhere");

    // The checkpoint has a copy of the record, and what has moved can be named alone.
    interrupt("moved");
    fs::write(rig.path("moved/run.json"), "{\"vers").unwrap();
    fs::rename(rig.path("rows.jsonl"), rig.path("moved.jsonl")).unwrap();
    rig.run("train --out moved --resume --method full", 2).says("--method was lora and is now full");
    rig.run("train --out moved --resume --data moved.jsonl", 0);
    rig.assert_same("unbroken", "moved");
    rig.run("train --out misspelt --resume", 2).says("holds no run to go on with");
}

#[test]
fn a_lower_rate_applies_from_the_next_step_and_is_recorded() {
    let rig = Rig::new("schedule = 'linear'\nwarmup = 0\nfinal_lr = 0.002\nsteps = 4\nsave_every = 1");
    rig.die_after("out", "", 2);
    rig.run("train --out out --resume --lr 0.001", 0).says("From step 3").says("--lr was 0.01 and is now 0.001");
    let rates = rig.metrics("out").into_iter().map(|line| line["lr"].as_f64().unwrap());
    assert!(rates.zip([0.01, 0.008, 0.0006, 0.0004]).all(|(found, expected)| (found - expected).abs() < 1e-12));

    rig.run("train --out out --resume --lr 0.5", 0).says("no step is left");
    rig.run("train --out out --resume --steps 5", 0);
    let record = rig.json("out/run.json");
    assert_eq!(record["settings"]["lr"], 0.001);
    let [change] = &record["rate_changes"].as_array().unwrap()[..] else { panic!("{record}") };
    assert_eq!([&change["step"], &change["was"]["lr"], &change["now"]["lr"]], [&json!(3), &json!(0.01), &json!(0.001)]);
}
