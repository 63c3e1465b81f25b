//! What is particular to mixtures of experts, and to weights that stay on disk.

use std::fs;

use pollster::block_on;
use serde_json::{Value, json};
use willfit_graph::{Feed, Phase, Role};
use willfit_ops::Random;
use willfit_plan::Action;
use willfit_train::{ErrorKind, Offload, Setup, Task};

use crate::fixture::{self, CPU, Fixture, GPU, Outcome};
use crate::levers::APART;
use crate::{assert_close, problem, with};

const ATTENTION: &str = "targets = 'q_proj,k_proj,v_proj,o_proj,in_proj_qkv,in_proj_z,out_proj'";

fn plan(model: &str, changes: &str) -> willfit_train::internal::Solution {
    problem::solve(&problem::built_in(model), &with(&problem::settings("batch = 1; max_length = 2048"), changes))
}

#[test]
fn large_models_fit_small_cards() {
    for (model, changes, uses_disk) in [
        ("qwen3.5-35b-a3b", format!("{ATTENTION}; memory = '5GiB'; host_memory = '24GiB'; quantize = 'nf4'"), false),
        ("qwen3.5-35b-a3b", format!("{ATTENTION}; memory = '5GiB'; host_memory = '8GiB'"), true),
        ("llama-3.1-70b", "memory = '7.3GiB'; host_memory = '16GiB'".to_owned(), true),
    ] {
        let report = plan(model, &changes).report;
        assert!(report.fits, "{model}, {changes}");
        assert_eq!((report.levers.offload.contains(&Offload::Disk), report.disk_bytes > 0), (uses_disk, uses_disk));
        assert_eq!(report.host_by_role.values().sum::<u64>(), report.host_bytes);
    }
}

/// Four blocks, and every layer recomputed.
#[test]
fn each_expert_crosses_the_bus_once_a_pass_and_only_one_group_is_on_the_device() {
    let plan = plan("qwen3-30b-a3b", "block_tokens = 512; recompute = 'layers'; pin_offload = 'disk'").choice.plan;
    let mut feed = Feed::default();
    feed.push_row(&[0; 2048], &[0; 2048], Random::new(0));
    for phase in [Phase::Forward, Phase::Backward] {
        let read = plan
            .walk(phase, &feed)
            .map(|action| if let Action::Read { device, .. } = action { device.size_bytes } else { 0 });
        assert_eq!(read.sum::<u64>(), plan.disk_bytes(), "{phase:?}");
    }
    let layer_bytes = 128 * 3 * 768 * 2048 * 2;
    assert!(plan.peak_by_role(willfit_graph::Space::Device)[&Role::FrozenWeights] < layer_bytes / 3);
}

#[test]
fn auto_fit_spreads_the_reading_over_more_rows() {
    let [one, many] = [1, 8].map(|batch| {
        plan("qwen3.5-35b-a3b", &format!("memory = '7GiB'; host_memory = '8GiB'; batch = {batch}")).report
    });
    assert_eq!(many.levers.micro_batch_tokens, 8 * 2048);
    assert!(many.estimated_tokens_per_second > 3.0 * one.estimated_tokens_per_second);
}

#[test]
fn the_use_of_experts_is_counted() {
    let mut run = fixture::start(&Fixture::new("gpt_oss_one").settings, Task::Train);
    assert_eq!(block_on(run.expert_use()).unwrap(), None);
    block_on(run.step()).unwrap();
    let used = block_on(run.expert_use()).unwrap().unwrap();
    assert_eq!((used.experts, used.effective, used.busiest, used.idle), (5, 1.0, 5.0, 4.0));
}

/// A rounding may tip a token to another expert, so the bounds are loose.
#[test]
fn mixed_precision_follows_the_reference_on_the_cpu_and_the_gpu() {
    for (name, device) in
        [("gpt_oss", GPU), ("gpt_oss_full", CPU), ("gemma4_moe", CPU), ("qwen3_5_moe", CPU), ("gemma4", CPU)]
    {
        for levers in ["", "recompute = 'layers'; block_tokens = 32", "pin_offload = 'activations'"] {
            let fixture = Fixture::new(name);
            let (outcome, _) = fixture.train(&format!("precision = 'mixed'; steps = 1; {device}; {levers}; {APART}"));
            let (found, expected) = (outcome.steps[0], fixture.reference().steps[0]);
            assert_close(name, found[0], expected[0], 5e-3);
            assert_close(name, found[1], expected[1], 5e-2);
        }
    }
}

#[test]
fn an_adapter_names_its_modules_and_its_experts_as_peft_does() {
    let mut settings = with(&Fixture::new("qwen3_moe").settings, "targets = 'all-linear,experts'; steps = 1");
    settings.adapter = None;
    let files = fixture::saved(&mut fixture::start(&settings, Task::Train));
    let config: Value = serde_json::from_slice(&files["adapter_config.json"]).unwrap();
    assert_eq!(
        config["target_modules"],
        json!(["down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"])
    );
    assert_eq!(config["target_parameters"], json!(["experts.gate_up_proj", "experts.down_proj"]));

    for (changes, words) in [("dora = true", "cannot have DoRA"), ("lora_dropout = 0.1", "cannot have dropout")] {
        let error = block_on(Setup::new(with(&settings, changes), Task::Train, drop)).err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_weight_file_that_changes_stops_the_run_and_leaves_it_able_to_go_on() {
    let (fixture, folder) = (Fixture::new("gpt_oss"), tempfile::tempdir().unwrap());
    for file in ["config.json", "model.safetensors"] {
        fs::copy(fixture::path("gpt_oss/model").join(file), folder.path().join(file)).unwrap();
    }
    let mut settings = with(&fixture.settings, "pin_offload = 'disk'");
    settings.model = Some(folder.path().display().to_string());
    let (weights, mut run) = (folder.path().join("model.safetensors"), fixture::start(&settings, Task::Train));
    let first = block_on(run.step()).unwrap().unwrap();

    let sound = fs::read(&weights).unwrap();
    let flipped = Vec::from_iter(
        sound.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at > sound.len() / 2 && at % 64 == 0)),
    );
    for (bytes, words) in [(&flipped[..], "has changed since the run began"), (&sound[..sound.len() / 2], "failed")] {
        fs::write(&weights, bytes).unwrap();
        let error = block_on(run.step()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert!(error.to_string().contains(words) && error.to_string().contains("model.safetensors"), "{error}");
    }
    fs::write(&weights, &sound).unwrap();
    let mut outcome = Outcome::of(&mut run);
    outcome.steps.insert(0, [first.loss, first.grad_norm]);
    assert!(outcome == fixture.train("").0);
}

#[test]
fn auto_fit_keeps_as_many_layers_on_the_device_as_have_room() {
    let resident = |gibibytes| {
        let report = plan("llama-3.1-8b", &format!("memory = '{gibibytes}GiB'; host_memory = '64GiB'")).report;
        assert!(report.fits && report.levers.offload.contains(&Offload::Weights));
        assert!(report.budget_bytes - report.device_bytes < 1 << 29, "another layer had room");
        report.levers.resident_layers
    };
    assert!(0 < resident(8) && resident(8) < resident(12));
}

#[test]
fn a_flag_that_stands_in_the_way_is_the_first_suggestion() {
    for (model, changes, flags) in [
        ("qwen3.5-35b-a3b", "host_memory = '8GiB'; quantize = 'nf4'", "--quantize none"),
        ("qwen3-30b-a3b", "host_memory = '16GiB'; pin_offload = 'weights'", "--pin-offload disk"),
        ("qwen3.5-9b", "host_memory = '32GiB'; pin_offload = 'weights'; resident_layers = 20", "--resident-layers 1"),
    ] {
        let report = plan(model, &format!("memory = '7GiB'; {changes}")).report;
        let first = &report.suggestions[0];
        assert!(!report.fits && !first.lossy && first.flags.starts_with(flags), "{changes}: {}", first.flags);
    }
    let error = with(&Default::default(), "quantize = 'nf4'; pin_offload = 'disk'").check().unwrap_err();
    assert!(error.to_string().contains("again at every reading"), "{error}");
}
