//! `doctor`, `bench --compile-only`, and a start after a crash of the driver.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Desk, WILLFIT};

#[test]
fn compile_only_allocates_no_plan_and_names_each_pipeline_once() {
    let desk = Desk::new();
    // No machine that runs the tests could hold this plan.
    let job = "bench --compile-only --json --model llama-3.1-70b --method full --precision f32 --memory 2TiB";
    let made = desk.run(job).json(0);
    let field = |key| Vec::from_iter(made["pipelines"].as_array().unwrap().iter().map(|made| made[key].to_string()));
    let (mut names, entry_points) = (field("kernel"), field("entry_point").concat());
    assert!(["attention", "matmul", "adamw"].iter().all(|word| entry_points.contains(word)), "{entry_points}");
    assert!(!entry_points.contains("probe"), "the self-check ran");
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "{names:?}");
    desk.run(&format!("{job} --device cpu")).fails(2, &["--device gpu"]);
}

#[test]
fn the_doctor_trains_and_measures() {
    let found = Desk::new().run("doctor --device cpu --json").json(0);
    assert_eq!((&found["ok"], &found["training"]["repeats"]), (&true.into(), &true.into()), "{found}");
    assert_eq!(found["training"]["losses"], found["training"]["cpu_losses"]);
    let rates = found["rates"]["kernels"].as_array().unwrap();
    assert!(rates.iter().all(|rate| rate["gflops"].as_f64().unwrap() > 0.0), "{found}");
    assert!(rates.iter().any(|rate| rate["kernel"] == "AttentionBackward"), "{found}");
}

/// It needs cooperative matrices, which the software driver has.
#[test]
fn a_trial_that_ended_its_process_is_left_out_and_the_user_is_told() {
    let desk = Desk::new();
    let devices = desk.run("devices --json").json(0);
    if !devices["devices"][0]["features"].to_string().contains("cooperative-matrices") {
        assert_ne!(devices["devices"][0]["kind"], "software", "this lavapipe is too old; use Mesa 26");
        return eprintln!("This card has no cooperative matrices, so an untimed run makes no trial.");
    }
    let eval = || {
        let mut command = Command::new(WILLFIT);
        // Mesa would keep its compiled shaders there too, and so compile afresh what other tests have compiled.
        let usual = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let shaders = usual.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
        command.env("XDG_CACHE_HOME", desk.path("own")).env("MESA_SHADER_CACHE_DIR", shaders);
        let words = "eval --model model --data rows.jsonl --max-length 40 --device gpu --precision mixed --json";
        let finished = desk.run_as(command, words);
        (finished.json(0)["loss"].as_f64().unwrap(), finished.stderr)
    };
    let (loss, said) = eval();
    assert!(!said.contains("warning: willfit was ended"), "{said}");
    let folder = fs::read_dir(desk.path("own/willfit/kernels")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "a trial that ends leaves nothing");

    let left_behind = folder.join("earlier.trial");
    fs::write(&left_behind, "cooperative attention").unwrap();
    let (portable_loss, said) = eval();
    assert!(said.contains("tried cooperative attention") && said.contains(left_behind.to_str().unwrap()), "{said}");
    assert!(portable_loss != loss && (portable_loss / loss - 1.0).abs() < 0.01, "{portable_loss} against {loss}");
}
