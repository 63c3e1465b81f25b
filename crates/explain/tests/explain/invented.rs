//! Failures that nobody reported: random models, lengths and tensors, with sizes worked out here.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use willfit_explain::{INCIDENTS, Question, Trainer, explain};
use willfit_job::Settings;
use willfit_models::Model;

use crate::refusal;

/// As PyTorch's allocator rounds a request, and then prints it.
fn printed(bytes: u64) -> String {
    let mebibytes = match bytes {
        ..=0x10_0000 => 2,
        0x10_0001..0xa0_0000 => 20,
        _ => bytes.div_ceil(2 << 20) * 2,
    };
    if mebibytes <= 1024 { format!("{mebibytes}.00 MiB") } else { format!("{:.2} GiB", mebibytes as f64 / 1024.0) }
}

/// Rows of 8,288 tokens would take 5.375 GiB, which is printed as 5.38.
#[test]
fn a_size_halfway_between_two_printed_ones_belongs_to_the_even() {
    let config = json!({"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000,
        "num_hidden_layers": 1, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32});
    let script = "per_device_train_batch_size=7 packing=True attn_implementation='eager'";
    let log = format!("{script}\nTraceback\n File \"a.py\", in forward\n{}", refusal("5.37 GiB", 80));
    let model = Model::from_config(&config).unwrap();
    let flags: Settings = serde_json::from_value(json!({"method": "full"})).unwrap();
    let question =
        Question { model: Some(&model), trainer: Some(Trainer::Transformers), ..Question::new(&log, &flags) };
    let candidates = explain(&question).unwrap().candidates;
    assert!(!candidates.is_empty());
    candidates.iter().for_each(|candidate| assert_eq!(printed(candidate.size_bytes), "5.37 GiB", "{candidate:?}"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_true_tensor_is_among_the_candidates(
        (kv_heads, group, head_dim, layers) in (1..5u64, 1..5u64, 8..33u64, 1..7u64),
        (width, mlp_width, vocabulary) in (256..5000u64, 512..20_000u64, 1000..200_000u64),
        (rows, tokens) in (1..9u64, 64..9000u64),
        (which, hidden) in (0..8usize, 0..3usize),
    ) {
        let (heads, head_dim, n) = (kv_heads * group, 4 * head_dim, rows * tokens);
        let config = json!({"model_type": "llama", "hidden_size": width, "intermediate_size": mlp_width, "vocab_size": vocabulary,
            "num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_dim});
        let (name, frame, elements, element_bytes) = [
            ("embed_tokens.weight", "in from_pretrained", vocabulary * width, 2),
            ("mlp.up_proj output", "in forward", n * mlp_width, 2),
            ("input_layernorm output", "in forward", n * width, 4),
            ("attention probabilities", "in forward", n * heads * tokens, 4),
            ("logits", "in cross_entropy", n * vocabulary, 4),
            ("k_proj output gradient", "in backward", n * kv_heads * head_dim, 2),
            ("down_proj.weight gradient", "in backward", width * mlp_width, 2),
            ("o_proj.weight first moment", "optimizer.step()", width * heads * head_dim, 2),
        ][which];
        let mut script = vec![format!("per_device_train_batch_size={rows}"), format!("max_length={tokens}")];
        if hidden < 2 {
            script.remove(hidden);
        }
        let log = format!(
            "{} packing=True attn_implementation='eager'\nTraceback\n File \"a.py\", {frame}\n{}",
            script.join(" "),
            refusal(&printed(elements * element_bytes), 80)
        );
        let (model, flags) = (Model::from_config(&config).unwrap(), serde_json::from_value::<Settings>(json!({"method": "full"})).unwrap());
        let answer = explain(&Question { model: Some(&model), trainer: Some(Trainer::Transformers), ..Question::new(&log, &flags) }).unwrap();
        let is_true = |candidate: &willfit_explain::Candidate| {
            // What is solved for is known only as well as the request's rounding allows.
            let size_bytes = if hidden < 2 { printed(candidate.size_bytes) == printed(elements * element_bytes) } else { candidate.size_bytes == elements * element_bytes };
            candidate.tensor.ends_with(name) && candidate.dtype == if element_bytes == 2 { "bf16" } else { "f32" } && size_bytes
        };
        prop_assert!(answer.candidates.iter().any(is_true), "{name}: {log}\n{:?}", answer.candidates);
    }

    #[test]
    fn damaged_text_never_panics(which in 0..INCIDENTS.len(), cuts in prop::collection::vec((0.0..1.0f64, 0..30usize, "[0-9#(\"é:\n -]{0,12}"), 1..12)) {
        let mut text: Vec<char> = format!("{}{}", INCIDENTS[which].config.unwrap_or_default(), INCIDENTS[which].log).chars().collect();
        for (share, length, insert) in cuts {
            let at = (share * text.len() as f64) as usize;
            text.splice(at..text.len().min(at + length), insert.chars());
        }
        let (text, flags) = (String::from_iter(text), Settings::default());
        let answer = explain(&Question::new(&text, &flags)).unwrap();
        prop_assert!(answer.cause.ends_with('.'));
    }
}
