//! pi0, pi0.5 and pi0-FAST against transformers, whatever the levers.

use std::path::PathBuf;
use std::{env, fs};

use pollster::block_on;
use proptest::prelude::*;
use serde_json::json;
use willfit_train::{Export, ExportFormat, Task};

use crate::fixture::{self, CPU, GPU, Outcome, distance};
use crate::levers::APART;
use crate::policy_fixture::{FULL, FULL_EXPERT, Job, LORA, LORA_EXPERT, LORA_VISION, Policy, trained_tensors};
use crate::{assert_close, cases, one_of_each, problem, with};

/// Of the loss, of each tensor's gradient and of each row's actions. pi0.5's gradients use 85% of it, because
/// transformers works out the time embedding in f32, where willfit uses f64.
const TOLERANCE: f64 = 1e-3;
const POLICIES: [&str; 3] = ["pi0", "pi05", "fast"];

/// An image has 16 tokens, a chunk 5 actions, and the longest row 51 tokens before those.
const LEVERS: [&[&str]; 4] = [
    &["", "micro_batch_tokens = 60", "micro_batch_tokens = 101", "micro_batch_tokens = 300"],
    &[
        "",
        "block_tokens = 33",
        "block_tokens = 16",
        "block_tokens = 7",
        "block_tokens = 3",
        "buffer_limit = '9KiB'",
        "buffer_limit = '4KiB'",
    ],
    &["recompute = 'none'", "recompute = 1", "recompute = 'layers'", "recompute = 'nested'"],
    problem::OFFLOADS,
];

fn jobs(name: &str) -> &'static [Job] {
    const JOBS: [Job; 5] = [FULL, LORA, LORA_VISION, FULL_EXPERT, LORA_EXPERT];
    if name == "fast" { &JOBS[..3] } else { &JOBS }
}

fn every_job_matches(name: &str, device: &str) {
    for &job in jobs(name) {
        let policy = Policy::new(name, job);
        let errors = policy.assert_matches(policy.start(device), TOLERANCE, device);
        println!("{name}, {}, {device}: {errors}", job.changes);
    }
}

macro_rules! policies {
    ($($name:ident)*) => {$(
        mod $name {
            #[test]
            fn matches_transformers_on_the_cpu() {
                super::every_job_matches(stringify!($name), super::CPU);
            }

            #[test]
            fn matches_transformers_on_the_gpu() {
                super::every_job_matches(stringify!($name), super::GPU);
            }
        }
    )*};
}

policies!(pi0 pi05 fast);

fn levers_change_nothing(name: &str, job: Job, levers: &str, device: &str) {
    let mut policy = Policy::new(name, job);
    policy.settings = with(&policy.settings, &format!("{levers}; {device}; {APART}"));
    problem::reconcile(&mut policy.settings);
    let (pinned, run) = (&policy.settings, policy.start(""));
    let used = &run.plan().levers;
    assert!(pinned.pin_offload.iter().all(|what| used.offload.contains(what)), "{used:?}");
    assert!(pinned.recompute.is_none_or(|recompute| recompute == used.recompute), "{used:?}");
    assert!(pinned.micro_batch_tokens.is_none_or(|tokens| tokens == used.micro_batch_tokens), "{used:?}");
    assert!(pinned.block_tokens.is_none_or(|tokens| tokens == used.block_tokens), "{used:?}");
    policy.assert_matches(run, TOLERANCE, levers);
}

proptest! {
    #![proptest_config(cases(32))]
    #[test]
    fn any_levers_match_transformers_on_the_cpu(
        name in prop::sample::select(&POLICIES), job: prop::sample::Index, levers in one_of_each(&LEVERS),
    ) {
        levers_change_nothing(name, *job.get(jobs(name)), &levers, CPU);
    }
}

const CUT: &str = "buffer_limit = '4KiB'; block_tokens = 7; micro_batch_tokens = 101; recompute = 'nested'; \
    pin_offload = 'activations,optimizer,weights'";

#[test]
fn all_levers_at_once_match_transformers_on_the_cpu() {
    for name in POLICIES {
        jobs(name).iter().for_each(|&job| levers_change_nothing(name, job, CUT, CPU));
    }
}

#[test]
fn all_levers_at_once_match_transformers_on_the_gpu() {
    levers_change_nothing("pi05", LORA_VISION, CUT, GPU);
}

#[test]
fn a_plan_that_only_evaluates_gives_the_same_loss() {
    for (name, job) in POLICIES.into_iter().flat_map(|name| [(name, FULL), (name, LORA_VISION)]) {
        let policy = Policy::new(name, job);
        for levers in ["", "buffer_limit = '4KiB'; block_tokens = 7; micro_batch_tokens = 101"] {
            let mut run = block_on(policy.setup(levers, Task::Evaluate).start_with(true)).unwrap();
            policy.assert_predicts(&mut run, TOLERANCE, levers);
        }
    }
}

/// Activations are saved as bf16, which has 8 bits.
#[test]
fn mixed_precision_stays_near_transformers() {
    for name in POLICIES {
        let policy = Policy::new(name, FULL);
        policy.assert_matches(policy.start("precision = 'mixed'; recompute = 'none'"), 0.05, "mixed");
    }
}

/// These have no reference, but a short step along the true gradient lowers the loss by `lr * |gradient|²`.
#[test]
fn other_adapters_go_down_their_gradient_whatever_the_levers() {
    const RATE: f64 = 2e-4;
    let adapters = ["targets = 'down_proj'", "targets = 'k_proj'", "dora = true; quantize = 'nf4'"];
    let jobs = POLICIES.into_iter().flat_map(|name| adapters.map(|adapter| (name, adapter)));
    for (name, adapter) in jobs.chain([("fast", "train_head = true")]) {
        let mut policy = Policy::new(name, FULL);
        policy.settings.method = None;
        let steps =
            |levers| Outcome::of(&mut policy.start(&format!("lr = {RATE}; steps = 2; {adapter}; {levers}"))).steps;
        let (plain, cut, what) = (steps(String::new()), steps(format!("{CUT}; {APART}")), format!("{name}, {adapter}"));
        let [[first_loss, first_norm], [second_loss, second_norm]] = plain[..] else { panic!("{what}: {plain:?}") };
        // DoRA takes its norms for constants, so what it follows is only near the gradient.
        let tolerance = if adapter.contains("dora") { 0.1 } else { 0.02 };
        let promised = RATE * first_norm * (first_norm + second_norm) / 2.0;
        assert_close(&format!("{what}: the drop"), first_loss - second_loss, promised, tolerance);
        for (found, expected) in cut.as_flattened().iter().zip(plain.as_flattened()) {
            assert_close(&format!("{what}: with levers, a loss or a norm"), *found, *expected, 1e-5);
        }
    }
}

#[test]
fn dropout_draws_the_same_masks_whatever_the_levers() {
    for name in POLICIES {
        let policy = Policy::new(name, LORA);
        let step = |changes: &str| Outcome::of(&mut policy.start(changes)).steps[0];
        let [dropped, cut] = ["", CUT].map(|levers| step(&format!("lora_dropout = 0.3; {levers}; {APART}")));
        assert!((dropped[1] / step("")[1] - 1.0).abs() > 1e-3, "{name}: dropout changed nothing");
        assert_close(&format!("{name}: the loss"), cut[0], dropped[0], 1e-5);
        assert_close(&format!("{name}: the gradient norm"), cut[1], dropped[1], 1e-5);
    }
}

const ADAMW: &str = "optimizer = 'adamw'; lr = 0.002; steps = 3";

/// Once from zeroed memory, and once from NaN.
#[test]
fn a_run_repeats_bit_for_bit() {
    for (name, job) in POLICIES.into_iter().flat_map(|name| [(name, FULL), (name, LORA)]) {
        let policy = Policy::new(name, job);
        let [plain, poisoned] = [false, true].map(|poisoned| {
            let setup = policy.setup(&format!("{ADAMW}; block_tokens = 20"), Task::Train);
            Outcome::of(&mut block_on(setup.start_with(poisoned)).unwrap())
        });
        assert!(plain == poisoned, "{name}, {}: {:?} and {:?}", job.changes, plain.steps, poisoned.steps);
    }
}

#[test]
fn an_nf4_base_starts_near_the_exact_one_and_learns() {
    for name in POLICIES {
        let policy = Policy::new(name, LORA);
        let losses = |changes: &str| {
            let steps = Outcome::of(&mut policy.start(&format!("{ADAMW}; {changes}"))).steps;
            steps.into_iter().map(|[loss, _]| loss).collect::<Vec<_>>()
        };
        let (exact, rounded) = (losses(""), losses("quantize = 'nf4'"));
        assert!((1e-5..0.1).contains(&(rounded[0] / exact[0] - 1.0).abs()), "{name}: {rounded:?}, but {exact:?}");
        assert!(rounded.is_sorted_by(|earlier, later| earlier > later), "{name}: {rounded:?}");
    }
}

#[test]
fn the_average_goes_its_share_of_a_step() {
    for (name, job) in POLICIES.into_iter().flat_map(|name| [(name, FULL), (name, LORA_VISION)]) {
        let policy = Policy::new(name, job);
        let before = trained_tensors(&mut policy.start(""));
        let [latest, average] = ["", "ema = 0.75"].map(|changes| {
            let mut run = policy.start(changes);
            block_on(run.step()).unwrap();
            trained_tensors(&mut run)
        });
        for (tensor, old) in &before {
            let expected: Vec<_> = old.iter().zip(&latest[tensor]).map(|(old, new)| old + 0.25 * (new - old)).collect();
            assert!(
                distance(&average[tensor], &expected) <= 1e-5 * (1.0 + distance(old, &expected)),
                "{name}: {tensor}"
            );
        }
    }
}

#[test]
#[ignore = "tests/reference/check_tower.py runs it, on a policy with SigLIP's real weights"]
fn the_policy_in_the_environment_matches_transformers() {
    let [folder, device] = ["WILLFIT_TEST_POLICY", "WILLFIT_TEST_DEVICE"].map(|name| env::var(name).unwrap());
    let (policy, device) = (Policy::at(folder.into(), FULL), format!("device = '{device}'"));
    println!("{device}: {}", policy.assert_matches(policy.start(&device), TOLERANCE, &device));
}

/// Trains each job, exports it, and lists the exports with the loss that their runs ended with.
#[test]
#[ignore = "tests/reference/check_policy_export.py runs it, and loads what it writes in transformers"]
fn every_job_learns_and_exports() {
    let (folder, mut exports) = (PathBuf::from(env::var("WILLFIT_TEST_EXPORTS").unwrap()), Vec::new());
    for (name, &job) in POLICIES.into_iter().flat_map(|name| jobs(name).iter().map(move |job| (name, job))) {
        let mut run = Policy::new(name, job).start(ADAMW);
        let (first_loss, saved) = (Outcome::of(&mut run).steps[0][0], tempfile::tempdir().unwrap());
        let loss = block_on(run.evaluate()).unwrap().loss;
        assert!(loss < 0.99 * first_loss, "{name}, {}: the loss went from {first_loss} to {loss}", job.changes);
        for (file, bytes) in fixture::saved(&mut run) {
            fs::write(saved.path().join(file), bytes).unwrap();
        }
        let out = folder.join(exports.len().to_string());
        let request = Export::new(saved.path().display().to_string(), ExportFormat::Merged, &out);
        block_on(willfit_train::export(&request, drop)).unwrap();
        exports.push(json!({"policy": name, "job": job.changes, "folder": out, "loss": loss}));
    }
    fs::write(folder.join("exports.json"), json!(exports).to_string()).unwrap();
}
