//! Runs that a release stored, resumed by this build.
//!
//! Each folder in `released` holds a run's flags, its checkpoint after three of six steps, and the metrics that it had
//! when willfit 0.1.0 ran it to the end. They stand for users' runs, so never make them again.

use std::fs;

use serde_json::Value;

use crate::rig::{Ended, Rig, copy_folder, repository};

const STORED_STEPS: usize = 3;

fn resumes_with_the_same_losses(name: &str, tolerance: f64) -> Ended {
    let (rig, stored) = (Rig::new(""), repository("crates/cli/tests/resume/released").join(name));
    copy_folder(&repository("examples/reach"), &rig.path("reach"));
    copy_folder(&repository("tests/fixtures/long/model"), &rig.path("small-model"));
    copy_folder(&stored, &rig.path("run"));
    let [flags, metrics] = ["flags.txt", "metrics.jsonl"].map(|file| fs::read_to_string(stored.join(file)).unwrap());
    fs::write(rig.path("run/metrics.jsonl"), String::from_iter(metrics.split_inclusive('\n').take(STORED_STEPS)))
        .unwrap();

    let ended = rig.run(&format!("train {flags} --out run --resume"), 0);
    ended.says(&format!("from step {STORED_STEPS}"));
    let loss = |step: &Value| step["loss"].as_f64().unwrap();
    let expected = Vec::from_iter(metrics.lines().map(|line| loss(&serde_json::from_str(line).unwrap())));
    let found = Vec::from_iter(rig.metrics("run").iter().map(loss));
    let close = found.iter().zip(&expected).all(|(found, expected)| (found / expected - 1.0).abs() < tolerance);
    assert!(close && found.len() == expected.len(), "{found:?} should be {expected:?}");
    ended
}

#[test]
fn an_adapter_draws_the_same_dropout() {
    resumes_with_the_same_losses("dropout", 1e-5);
}

#[test]
fn a_full_fine_tune_goes_on() {
    resumes_with_the_same_losses("full", 1e-5);
}

#[test]
fn a_policy_draws_the_same_noise() {
    resumes_with_the_same_losses("policy", 1e-5);
}

/// That release rounded other values than this one does.
#[test]
fn a_mixed_run_goes_on_within_rounding_and_says_so() {
    resumes_with_the_same_losses("mixed", 1e-2).says("within rounding");
}
