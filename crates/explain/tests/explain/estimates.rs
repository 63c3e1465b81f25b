//! The estimates against peaks that were measured: here on the CPU, and by others on their cards.

use serde_json::{Value, json};
use willfit_explain::{Question, Trainer, explain};
use willfit_job::Settings;
use willfit_models::Model;

use crate::{GIB, ask};

/// They name no size, so nothing is solved for.
const ERROR: &str = "RuntimeError: CUDA error: out of memory";
const ON_THE_CPU: &str = "DefaultCPUAllocator: can't allocate memory: you tried to allocate";

#[track_caller]
fn assert_within(share: f64, cases: impl Iterator<Item = (String, u64, f64)>) {
    let errors: Vec<_> = cases.map(|(name, bytes, measured)| (name, bytes, bytes as f64 / measured - 1.0)).collect();
    for (name, bytes, error) in &errors {
        println!("{name}: {bytes} bytes, {:.2} GiB, {:+.1}%", *bytes as f64 / GIB, 100.0 * error);
    }
    assert!(!errors.is_empty() && errors.iter().all(|(_, _, error)| error.abs() <= share));
}

fn profiled(jobs: &str) -> impl Iterator<Item = (String, u64, f64)> {
    jobs.lines().map(|line| {
        let (job, flags): (Value, _) = (serde_json::from_str(line).unwrap(), Settings::default());
        let model = Model::from_config(&job["model"]).unwrap();
        let question = Question {
            config: Some(line),
            trainer: Some(Trainer::Transformers),
            model: Some(&model),
            ..Question::new(ON_THE_CPU, &flags)
        };
        let estimate = explain(&question).unwrap().estimate.unwrap();
        (job["model"]["model_type"].to_string(), estimate.peak_bytes, job["peak_bytes"].as_f64().unwrap())
    })
}

#[test]
fn peft_is_within_5_percent_on_the_jobs_that_built_the_estimate() {
    assert_within(0.05, profiled(include_str!("../peaks/tuning.jsonl")));
}

#[test]
fn peft_is_within_5_percent_on_held_out_jobs() {
    assert_within(0.05, profiled(include_str!("../peaks/held_out.jsonl")));
}

#[test]
fn trl_is_within_15_percent_of_its_published_peak() {
    let config = json!({"model_type": "mistral", "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 14_336,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8});
    let (model, flags) = (Model::from_config(&config).unwrap(), Settings::default());
    let command = "sft.py --torch_dtype bfloat16 --r 16 --target_modules q_proj k_proj v_proj o_proj \
                   --gradient_checkpointing True --per_device_train_batch_size 4 --max_seq_length 4096";
    let answer = explain(&Question { config: Some(command), model: Some(&model), ..Question::new(ERROR, &flags) });
    assert_within(0.15, [("TRL".to_owned(), answer.unwrap().estimate.unwrap().peak_bytes, 26.70e9)].into_iter());
}

fn torchtune(model: Value, tokens: u32) -> Value {
    json!({"model": model, "tokenizer": {"_component_": "llama3_tokenizer", "max_seq_len": tokens}, "batch_size": 2,
        "dataset": {"_component_": "torchtune.datasets.alpaca_dataset", "packed": true}, "dtype": "bf16",
        "optimizer": {"_component_": "torch.optim.AdamW", "fused": true}, "loss": {"_component_": "torch.nn.CrossEntropyLoss"}})
}

fn peak_bytes(config: &Value) -> u64 {
    ask(ERROR, Some(&config.to_string()), json!({"gpu": "h200"})).estimate.unwrap().peak_bytes
}

/// Each change adds to the last.
#[test]
fn torchtune_is_within_15_percent_of_its_published_peaks() {
    let mut config = torchtune(json!({"_component_": "torchtune.models.llama3_2.llama3_2_3b"}), 4096);
    let changes = [
        ("compile", json!(false), 60.0),
        ("compile", json!(true), 51.0),
        ("loss", json!({"_component_": "torchtune.modules.loss.CEWithChunkedOutputLoss"}), 42.9),
        ("enable_activation_checkpointing", json!(true), 24.9),
        ("optimizer_in_bwd", json!(true), 23.1),
        ("enable_activation_offloading", json!(true), 21.8),
        ("optimizer", json!({"_component_": "bitsandbytes.optim.AdamW8bit"}), 17.6),
    ];
    let cases = changes.into_iter().map(|(key, value, gibibytes)| {
        config[key] = value;
        (key.to_owned(), peak_bytes(&config), gibibytes * GIB)
    });
    assert_within(0.15, cases);
}

#[test]
fn torchtunes_adapters_against_its_published_peaks() {
    let jobs = [
        ("llama3_1.lora_llama3_1_8b", 8, 2048, false, 16.2),
        ("llama3_1.qlora_llama3_1_8b", 8, 2048, false, 7.4),
        ("llama3_2.lora_llama3_2_3b", 64, 4096, true, 8.5),
        ("llama3_2.qlora_llama3_2_3b", 64, 4096, true, 4.6),
    ];
    let cases = jobs.into_iter().map(|(builder, rank, tokens, offloads, gibibytes)| {
        let model = json!({"_component_": format!("torchtune.models.{builder}"), "lora_rank": rank,
            "lora_attn_modules": ["q_proj", "v_proj", "output_proj"], "apply_lora_to_mlp": true});
        let mut config = torchtune(model, tokens);
        config["loss"]["_component_"] = json!("torchtune.modules.loss.CEWithChunkedOutputLoss");
        for (key, on) in
            [("compile", true), ("enable_activation_checkpointing", true), ("enable_activation_offloading", offloads)]
        {
            config[key] = json!(on);
        }
        (builder.to_owned(), peak_bytes(&config), gibibytes * GIB)
    });
    assert_within(0.15, cases);
}
