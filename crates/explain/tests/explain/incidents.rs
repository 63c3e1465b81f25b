//! The reported failures, whole. The expected sizes were worked out from the trainers' source.

use serde_json::json;
use willfit_explain::{Explanation, Limit, Trainer, TrainerPhase};

use crate::{GIB, advice, ask, assert_best, assert_says, incident, refusal};

fn explained(name: &str) -> Explanation {
    let answer = ask(incident(name).log, incident(name).config, json!({}));
    assert_eq!(answer.willfit.as_ref().unwrap().fits, Some(true));
    assert_eq!(answer.questions, [""; 0]);
    assert!(!advice(&answer, true).is_empty() && !answer.phase_is_inferred);
    answer
}

#[track_caller]
fn assert_state(answer: &Explanation, gibibytes: f64) {
    let state = answer.estimate.as_ref().unwrap().state_bytes as f64 / GIB;
    assert!((state / gibibytes - 1.0).abs() < 0.02, "{state}");
}

#[test]
fn openpis_pytorch_trainer_ignores_lora() {
    let answer = explained("ignored-lora");
    assert_eq!(
        (answer.trainer, answer.phase, answer.limit),
        (Some(Trainer::OpenpiPytorch), Some(TrainerPhase::Update), Some(Limit::FullCard))
    );
    assert_best(&answer, "mlp.gate_proj.weight second moment", &[16_384, 2048], "bf16");
    assert_state(&answer, 24.06);
    assert_says(&answer.cause, &["ignores LoRA"]);
    assert_says(&advice(&answer, true), &["JAX trainer"]);
    assert_says(&advice(&answer, false), &["smaller batch", "Allocator flags"]);
    assert_says(
        &answer.command.unwrap(),
        &["--model pi0 ", "--data lab/stack_cups", "--rank 16", "--batch 1 ", "--gpu rtx-4090"],
    );
}

#[test]
fn a_steps_scratch_is_no_tensor() {
    let answer = explained("whole-step");
    assert_eq!(
        (answer.phase, answer.steps_done, answer.requested_bytes),
        (Some(TrainerPhase::Step), Some(0), Some(17_512_255_040))
    );
    assert_eq!(answer.candidates, []);
    assert_says(answer.tensor.as_ref().unwrap(), &["no single tensor", "scratch"]);
    assert_state(&answer, 9.62);
    assert_says(&answer.cause, &["logits", "vision tower", "no gradient accumulation"]);
    assert_says(&advice(&answer, true), &["batch_size=16"]);
    assert_says(&advice(&answer, false), &["max_token_len"]);
    assert_says(
        &answer.command.unwrap(),
        &["--model pi0-fast", "--train-vision", "--batch 32", "--aloha", "'plug the cable into the socket'"],
    );
}

#[test]
fn each_shard_is_built_beside_the_whole_checkpoint() {
    let answer = explained("four-cards");
    assert_eq!((answer.phase, answer.card), (Some(TrainerPhase::BuildingState), Some("rtx-a5000")));
    assert_best(&answer, "gemma_expert.model.layers.*.mlp.gate_proj and up_proj", &[18, 2, 1024, 1024], "f32");
    assert_state(&answer, 12.08);
    assert_says(&answer.cause, &["whole 12.1 GiB checkpoint", "any batch size"]);
    assert_says(&answer.command.unwrap(), &["--method full", "--ema 0.99", "--host-memory"]);

    let log = incident("four-cards").log.replace(" --fsdp-devices 4", "").replace("150994944", "4831838208");
    assert_best(
        &ask(&log, None, json!({})),
        "language_model.layers.*.mlp.gate_proj and up_proj",
        &[18, 2, 2048, 16_384],
        "f32",
    );
}

#[test]
fn the_state_is_over_xlas_pool() {
    let answer = explained("pool");
    assert_eq!((answer.phase, answer.limit), (Some(TrainerPhase::BuildingState), Some(Limit::PoolFraction)));
    assert_best(&answer, "vision_tower", &[27, 1152, 4304], "f32");
    assert_state(&answer, 43.56);
    assert_says(&answer.cause, &["no freeze filter", "EMA", "75%"]);
    assert_says(&advice(&answer, false), &["smaller batch", "MEM_FRACTION alone"]);
}

#[test]
fn packing_fills_seq_len() {
    let answer = explained("packing");
    assert_eq!((answer.phase, answer.limit), (Some(TrainerPhase::Forward), Some(Limit::FullCard)));
    assert_best(&answer, "mlp.", &[32_768, 14_336], "bf16");
    assert_says(&answer.cause, &["packs every batch", "32,768"]);
    assert_says(&advice(&answer, true), &["seq_len: 4096"]);
    assert_says(&advice(&answer, false), &["Fewer steps or less data", "Allocator flags", "lower rank"]);
    assert_says(
        &answer.command.unwrap(),
        &["--max-length 32768", "--rank 64", "'/home/user/data/four recipes.jsonl'", "--gpu a10g"],
    );

    let frames = "Traceback (most recent call last):\n  File \"model/transformer.py\", line 223, in forward\n    return self.output(self.norm(h)).float()\n";
    let answer = ask(&(frames.to_owned() + &refusal("4.00 GiB", 39)), incident("packing").config, json!({}));
    assert_eq!((answer.phase, answer.willfit.as_ref().unwrap().fits), (Some(TrainerPhase::Loss), Some(true)));
    assert_best(&answer, "logits", &[32_768, 32_768], "f32");
}

#[test]
fn one_row_reaches_the_limit() {
    let answer = explained("long-row");
    assert_eq!((answer.phase, answer.steps_done, answer.card), (Some(TrainerPhase::Loss), Some(63), Some("a100-80gb")));
    assert_best(&answer, "logits of one chunk", &[16_384, 128_256], "f32");
    assert!((answer.estimate.as_ref().unwrap().peak_bytes as f64 / GIB / 131.0 - 1.0).abs() < 0.15);
    assert_says(&answer.cause, &["131,072 tokens", "logits"]);
    assert_says(&advice(&answer, true), &["tokenizer.max_seq_len=65536"]);
    assert_says(
        &answer.command.unwrap(),
        &["--model llama-3.2-3b", "--data novels.jsonl", "--max-length 131072", "--batch 4"],
    );

    let unlimited = ask(&incident("long-row").log.replace("max_seq_len: 131072", "max_seq_len: null"), None, json!({}));
    assert_best(&unlimited, "logits of one chunk", &[16_384, 128_256], "f32");
    assert_eq!(unlimited.candidates[0].solved_tokens, Some(131_072));
}

#[test]
fn a_lower_rank_is_priced_on_the_same_targets() {
    let command = "python sft.py --model_name_or_path Qwen/Qwen3-8B --per_device_train_batch_size 2 --max_length 4096 \
                   --use_peft --bf16\n  File \"transformers/loss/loss_utils.py\", line 55, in ForCausalLMLoss\n";
    let answer = ask(&(command.to_owned() + &refusal("4.64 GiB", 39)), None, json!({}));
    let gibibytes_after = |text: &str, words: &str| -> f64 {
        text.split_once(words).expect(text).1.split(' ').next().unwrap().parse().unwrap()
    };
    let whole = gibibytes_after(&answer.cause, ": about ");
    assert!(gibibytes_after(&advice(&answer, false), "rank 1 still needs about ") <= whole);
}
