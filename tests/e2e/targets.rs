//! Real models at real sizes: jobs that ran out of memory in other trainers, and what a plan says of them.

use willfit_train::{PlanReport, Size};

use crate::problem::{self, built_in};

const SIX: &str = "targets = 'q_proj,v_proj,o_proj,gate_proj,up_proj,down_proj'";

fn plan(model: &str, changes: &str) -> PlanReport {
    let settings = problem::settings(&format!("precision = 'f32'; host_memory = '64GiB'; {changes}"));
    problem::solve(&built_in(model), &settings).report
}

#[test]
fn each_job_fits_its_memory_target() {
    let nf4 = "quantize = 'nf4'";
    let jobs = [
        ("mistral-7b-v0.3", "rank = 64".to_owned(), [1, 32_768], "activations", "19GiB"),
        ("llama-3.2-3b", format!("rank = 64; {SIX}"), [1, 131_072], "activations", "14GiB"),
        ("llama-3.2-3b", format!("{nf4}; rank = 64; {SIX}"), [2, 4096], "activations", "4.1GiB"),
        ("llama-3.1-8b", format!("{nf4}; rank = 8"), [2, 2048], "none", "7.2GiB"),
        ("llama-3.1-8b", format!("{nf4}; rank = 32"), [1, 131_072], "activations", "15GiB"),
        ("llama-3.1-8b", "rank = 16".to_owned(), [1, 2048], "auto", "4GiB"),
    ];
    for (model, job, [batch, length], offload, memory) in jobs {
        let job = format!("{job}; batch = {batch}; max_length = {length}; offload = '{offload}'; memory = '{memory}'");
        let plan = plan(model, &job);
        assert!(plan.fits && Size(plan.device_bytes) <= memory.parse().unwrap(), "{model}, {job}: {plan:#?}");
        assert_eq!([plan.batch, plan.longest_row], [batch, length]);
    }
}

#[test]
fn each_policy_job_fits_its_memory_target() {
    let (lora, full) = ("quantize = 'bf16'; rank = 16", "method = 'full'; ema = 0.99");
    // Three cameras of 256 tokens, and 48 or 250 of text.
    let jobs = [
        ("pi0", lora.to_owned(), [32, 816], "none", "7.5GiB"),
        ("pi0-fast", format!("{lora}; train_vision = true"), [32, 1018], "none", "13GiB"),
        ("pi0", full.to_owned(), [32, 816], "activations,optimizer", "22GiB"),
        ("pi0-fast", full.to_owned(), [4, 1018], "activations,optimizer", "22GiB"),
    ];
    for (model, job, [batch, length], offload, memory) in jobs {
        let job = format!("{job}; batch = {batch}; offload = '{offload}'; memory = '{memory}'");
        let plan = plan(model, &job);
        assert!(plan.fits && Size(plan.device_bytes) <= memory.parse().unwrap(), "{model}, {job}: {plan:#?}");
        assert!(plan.batch == batch && plan.longest_row >= length, "{model}, {job}: {plan:#?}");
    }
}

/// The counts are worked out from openpi's sizes.
#[test]
fn policies_have_their_published_sizes() {
    let (tower, projector) = (412_442_352, 2_361_344);
    let (backbone_lora, expert_lora) = (19_611_648, 13_860_864 / 2);
    let sizes = [
        ("pi0", 3_238_048_528, Some((311_464_960, 3_248_160))),
        ("pi0.5", 3_353_433_872, Some((427_932_672, 2_165_792))),
        ("pi0-fast", 2_923_335_408, None),
    ];
    for (model, parameters, expert) in sizes {
        let trained = |job| {
            let plan = plan(model, job);
            assert_eq!(plan.parameters, parameters, "{model}, {job}");
            plan.trainable_parameters
        };
        let lora = backbone_lora + expert.map_or(0, |(_, projections)| expert_lora + projections);
        assert_eq!(trained("method = 'full'"), parameters, "{model}");
        assert_eq!(trained("rank = 16"), lora, "{model}");
        assert_eq!(trained("rank = 16; train_vision = true"), lora + tower + projector, "{model}");
        if let Some((expert, projections)) = expert {
            assert_eq!(trained("rank = 16; expert_only = true"), expert_lora + projections, "{model}");
            assert_eq!(trained("method = 'full'; expert_only = true"), expert + projections, "{model}");
        }
    }
}

#[test]
fn what_lasts_the_whole_run_takes_its_textbook_size() {
    // PEFT prints this count for rank 16 on every projection of Llama 3.1 8B.
    let (parameters, trained) = (8_030_261_248, 41_943_040);
    let plan = plan("llama-3.1-8b", "rank = 16");
    assert_eq!((plan.parameters, plan.trainable_parameters), (parameters, trained));
    let roles = ["trained_weights", "gradients", "optimizer"].map(|role| plan.by_role[role]);
    assert_eq!(roles, [4 * trained, 4 * trained, 8 * trained]);
    crate::assert_close("the frozen weights", plan.by_role["frozen_weights"] as f64, 2.0 * parameters as f64, 1e-4);
}

/// Sizes that depend on the kernels' scratch are left out.
#[test]
fn a_refusal_names_the_largest_tensors_and_the_ways_out() {
    let mut lines = Vec::new();
    for job in ["memory = '12GiB'; offload = 'none'", "memory = '12GiB'; method = 'full'"] {
        let plan = plan("llama-3.1-8b", job);
        lines.push(format!("{job}: fits {}", plan.fits));
        for tensor in &plan.largest_tensors {
            lines.push(format!("  {} {} {:?} {}", tensor.name, tensor.dtype, tensor.shape, Size(tensor.size_bytes)));
        }
        lines.extend(plan.suggestions.iter().map(|s| format!("  {} (lossy {}): {}", s.flags, s.lossy, s.effect)));
    }
    insta::assert_snapshot!(lines.join("\n"));
}
