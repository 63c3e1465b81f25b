//! What is saved when a run goes wrong, and that the advice then works.

use std::fs;

use pollster::block_on;

use crate::rig::{ADAPTER, Rig, copy_folder, finish, repository};

#[test]
fn a_cut_video_in_mid_run_costs_no_step() {
    let rig = Rig::new("");
    copy_folder(&repository("crates/robot/tests/fixtures"), &rig.path("robot"));
    let mut config: serde_json::Value =
        serde_json::from_slice(&fs::read(repository("examples/reach/policy/config.json")).unwrap()).unwrap();
    (config["max_state_dim"], config["max_action_dim"]) = (16.into(), 16.into());
    config["vlm_config"]["text_config"]["vocab_size"] = 1024.into();
    fs::write(rig.path("model/config.json"), config.to_string()).unwrap();
    let train = "train --model model --random-weights --tokenizer robot/tokenizer.model --cameras top --device cpu \
        --no-shuffle --batch 3 --steps 3";
    rig.run(&format!("{train} --data robot/v2.1 --out unbroken"), 0);

    // The first episode has 7 frames.
    let video = "robot/v2.1/videos/chunk-000/observation.images.top/episode_000001.mp4";
    let whole = rig.read(video);
    fs::write(rig.path(video), &whole[..whole.len() / 4]).unwrap();
    let failed = rig.run(&format!("{train} --data robot/v2.1 --out out"), 2);
    failed.says("episode_000001.mp4").says("Step 2 is saved").says("with --resume");
    let start = failed.word_after("another --out with --adapter ");
    rig.run(&format!("{train} --data robot/v3.0 --steps 1 --out other --adapter {start}"), 0)
        .says("out/norm_stats.json");
    fs::write(rig.path(video), whole).unwrap();
    rig.run(&format!("{train} --data robot/v2.1 --out out --resume"), 0).says("from step 2");
    rig.assert_same("unbroken", "out");
}

#[test]
fn a_run_whose_folder_is_taken_leaves_it_alone_and_saves_beside_it() {
    let rig = Rig::new("steps = 4\nsave_every = 1\neval_data = '@/held-out.jsonl'\neval_every = 1");
    rig.train("--out unbroken", 0);
    // In the middle, and with only the saving left.
    for (steps, rescued) in [(2, "out-rescued-1"), (4, "out-rescued-2")] {
        let (mut folder, mut run, _) = rig.start("out", "", |_, _| ());
        (0..steps).for_each(|_| assert!(block_on(folder.step(&mut run)).unwrap().is_some()));
        fs::remove_dir_all(rig.path("out")).unwrap();
        rig.train("--out out --seed 9", 0);
        let second =
            || [ADAPTER, "run.json", "metrics.jsonl", "best/run.json"].map(|name| rig.read(&format!("out/{name}")));
        let before = second();

        let error =
            block_on(folder.step(&mut run)).and_then(|_| block_on(folder.save(&mut run))).unwrap_err().to_string();
        assert!(error.contains("removed, moved or replaced") && second() == before, "{error}");
        drop(folder);
        rig.run(error.split('`').nth(1).unwrap().strip_prefix("willfit ").unwrap(), 0);
        assert!(rig.read(&format!("{rescued}/{ADAPTER}")) == rig.read(&format!("unbroken/{ADAPTER}")));
        fs::remove_dir_all(rig.path("out")).unwrap();
    }
    // Clusters purge old files, and the lock is the oldest.
    let (mut folder, mut run, _) = rig.start("out", "", |_, _| ());
    fs::remove_file(rig.path("out/.lock")).unwrap();
    finish(&mut folder, &mut run);
    rig.assert_same("unbroken", "out");
}

#[test]
fn weights_from_a_wild_step_are_never_called_good() {
    let rig = Rig::new("schedule = 'constant'\nwarmup = 0\nsave_every = 1\nkeep_checkpoints = 1");
    rig.train("--out two --steps 2", 0);
    rig.train("--out four --steps 4", 0);
    // As the last step, and as one that is checkpointed before the next finds out. This model's norms overflow to zero.
    for steps in [3, 4] {
        let out = format!("wild-{steps}");
        copy_folder(&rig.path("two"), &rig.path(&out));
        fs::remove_file(rig.path(&format!("{out}/{ADAPTER}"))).unwrap();
        let failed = rig.train(&format!("--out {out} --resume --steps {steps} --lr 9e5"), 1);
        failed.says("equally likely").says("checkpoint of step 2 is whole").says("--resume and a lower --lr");
        assert!(!rig.path(&out).join(ADAPTER).exists());
        let last_good = failed.word_after("--adapter ");
        assert!(rig.read(&format!("{last_good}/{ADAPTER}")) == rig.read(&format!("two/{ADAPTER}")));
        rig.run(&format!("train --out {out} --resume --steps 4 --lr 0.01"), 0);
        rig.assert_same("four", &out);
    }
    // Here the weights stay finite, and their products do not.
    let wilder = "--steps 1 --method full --lr 9e5 --weight-decay 9e5";
    rig.train(&format!("--out nan {wilder}"), 1).says("weights whose loss is NaN");
    assert!(!rig.path("nan/model.safetensors").exists());
}

#[test]
fn a_base_that_is_not_finite_is_named_however_it_is_stored() {
    let (rig, file) = (Rig::new("steps = 1"), "model/model-00002-of-00003.safetensors");
    let mut bytes = rig.read(file);
    let start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header: serde_json::Map<_, _> = serde_json::from_slice(&bytes[8..start]).unwrap();
    let (name, tensor) = header.iter().find(|(name, _)| name.ends_with("proj.weight")).unwrap();
    // A NaN in any of the float types.
    bytes[start + tensor["data_offsets"][0].as_u64().unwrap() as usize..][..4].fill(0xff);
    fs::write(rig.path(file), bytes).unwrap();
    for quantize in ["nf4", "int8", "none"] {
        rig.train(&format!("--out out --quantize {quantize}"), 2).says(name).says("holds NaN");
    }
}

#[test]
fn an_average_that_lags_is_foretold_and_reported_with_its_own_loss() {
    // Every step takes all the rows, so the last step's rows are the data.
    let rig = Rig::new("data = '@/held-out.jsonl'\nbatch = 6\nsteps = 20\nlr = 0.03\nmethod = 'full'");
    let ended = rig.train("--out lagging --ema 0.999", 0);
    ended.says("is still 98% the weights that the run starts from").says("are in without-ema");
    let loss = rig.loss("--model lagging --data held-out.jsonl");
    assert!((rig.json("lagging/run.json")["result_loss"].as_f64().unwrap() - loss).abs() < 1e-4);
    assert!(ended.stdout.contains(&format!("last step's rows is {loss:.3}")), "{}", ended.stdout);
    let advised = format!("plan settings.toml --ema {}", ended.word_after("Give --ema "));
    assert!(!rig.run(&advised, 0).stderr.contains("warning"));
}

#[test]
fn after_a_kill_a_shorter_run_has_the_best_that_its_record_names() {
    let rig = Rig::new("eval_data = '@/rows.jsonl'\neval_every = 1\nsave_every = 3\nschedule = 'constant'\nwarmup = 0");
    rig.train("--out unbroken --steps 3", 0);
    for out in ["killed", "without-copy"] {
        rig.die_after(out, "steps = 100", 5);
        assert_eq!(rig.json(&format!("{out}/best/run.json"))["steps_done"], 5);
    }
    rig.train("--out killed --resume --steps 3", 0);
    rig.assert_same("unbroken", "killed");
    assert_eq!(rig.list("killed/checkpoints"), rig.list("unbroken/checkpoints"));

    // Its best is of step 3, and so is its checkpoint.
    fs::remove_file(rig.path("without-copy/checkpoints/best.json")).unwrap();
    rig.train("--out without-copy --resume --steps 3", 0);
    rig.assert_same("unbroken", "without-copy");

    // Here it is of step 2, which only the copy holds.
    for (out, step) in [("earlier", 2), ("lost", 4)] {
        rig.die_after(out, "steps = 100\neval_every = 2", 5);
        if out == "lost" {
            fs::remove_file(rig.path("lost/checkpoints/best.json")).unwrap();
        }
        rig.train(&format!("--out {out} --resume --steps 3"), 0);
        let best = &rig.json(&format!("{out}/run.json"))["best"];
        assert_eq!([&best["step"], &rig.json(&format!("{out}/best/run.json"))["steps_done"]], [step; 2]);
        let loss = rig.loss(&format!("--adapter {out}/best --data rows.jsonl"));
        assert!((best["eval_loss"].as_f64().unwrap() - loss).abs() < 1e-5);
    }
}

#[test]
fn resuming_restores_a_damaged_result_and_keeps_what_the_user_changed() {
    let rig = Rig::new("steps = 2\nema = 0.1\neval_data = '@/held-out.jsonl'");
    rig.train("--out whole", 0);
    copy_folder(&rig.path("whole"), &rig.path("out"));
    let cut = |name: &str| fs::write(rig.path(name), &rig.read(name)[..100]).unwrap();
    [&format!("out/{ADAPTER}"), "out/without-ema/adapter_config.json", "out/best/run.json"].into_iter().for_each(cut);
    let mut flipped = rig.read(&format!("out/best/{ADAPTER}"));
    *flipped.last_mut().unwrap() ^= 1;
    fs::write(rig.path(&format!("out/best/{ADAPTER}")), &flipped).unwrap();
    let edited = rig.json("out/adapter_config.json").to_string();
    fs::write(rig.path("out/adapter_config.json"), &edited).unwrap();

    let refused = rig.run("eval --adapter out --data held-out.jsonl", 2);
    rig.run(refused.stderr.split('`').nth(1).unwrap().strip_prefix("willfit ").unwrap(), 0).says("is restored");
    rig.assert_same("whole", "out");
    assert!(rig.read("out/without-ema/adapter_config.json") == rig.read("whole/without-ema/adapter_config.json"));
    assert_eq!(rig.json("out/best/run.json")["steps_done"], 2);
    assert!(rig.read("out/adapter_config.json") == edited.as_bytes());
    assert!(rig.read("out/best/adapter_model.damaged") == flipped);
}

#[cfg(unix)]
#[test]
fn a_limit_on_the_size_of_files_is_an_error_in_words() {
    let rig = Rig::new("steps = 2");
    rig.train("--out unbroken", 0);
    let result_blocks = rig.read(&format!("unbroken/{ADAPTER}")).len() / 512;
    let limited = |blocks: usize, line: &str| {
        let script = format!("ulimit -f {blocks}; exec \"$0\" {line}");
        let mut shell = std::process::Command::new("sh");
        let output =
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_willfit")]).current_dir(rig.path("")).output().unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        (output.status.code(), messages.contains("ulimit -f") || messages.contains("too large"))
    };
    // Shells count in blocks of 512 or 1,024 bytes. A checkpoint is three times as large as the result.
    assert_eq!(limited(result_blocks / 3, "train settings.toml --out refused"), (Some(2), true));
    assert!(!rig.path("refused").exists());
    assert_eq!(limited(result_blocks + 2, "train settings.toml --out out"), (Some(0), true));
    rig.assert_same("unbroken", "out");
    assert_eq!(limited(8, "export unbroken --format merged --out merged"), (Some(1), true));
}
