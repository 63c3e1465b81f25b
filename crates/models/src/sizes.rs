//! The sizes of well-known models, so that they can be planned with no download.

use serde_json::{Value, json};

pub struct BuiltIn {
    pub name: &'static str,
    /// Where its weights are.
    pub hub_id: &'static str,
    pub config: Value,
}

impl BuiltIn {
    /// Whether the hub gives its weights only to those who have accepted its licence.
    pub fn is_gated(&self) -> bool {
        matches!(self.hub_id.split_once('/'), Some(("meta-llama" | "google", _)))
    }
}

pub fn built_ins() -> Vec<BuiltIn> {
    // Data is tokenised before the hub's config is read, so this has LeRobot's default.
    let fast = json!({"type": "pi0_fast", "action_tokenizer_name": "lerobot/fast-action-tokenizer"});
    let policies = [
        ("pi0", "lerobot/pi0_base", json!({"type": "pi0"})),
        ("pi0-fast", "lerobot/pi0fast-base", fast),
        ("pi0.5", "lerobot/pi05_base", json!({"type": "pi05"})),
    ]
    .map(|(name, hub_id, config)| BuiltIn { name, hub_id, config });
    language_models().into_iter().chain(policies).collect()
}

/// The one of this name, in any case.
pub fn built_in(name: &str) -> Option<BuiltIn> {
    built_ins().into_iter().find(|size| size.name.eq_ignore_ascii_case(name))
}

fn language_models() -> Vec<BuiltIn> {
    let smol = json!({"model_type": "llama", "vocab_size": 49_152, "rope_theta": 1e5, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 8192, "tie_word_embeddings": true});
    let llama = |factor: f64, tied: bool| {
        json!({"model_type": "llama", "vocab_size": 128_256, "rope_theta": 5e5, "rms_norm_eps": 1e-5,
            "max_position_embeddings": 131_072, "tie_word_embeddings": tied,
            "rope_scaling": {"rope_type": "llama3", "factor": factor, "low_freq_factor": 1, "high_freq_factor": 4,
                "original_max_position_embeddings": 8192}})
    };
    let mistral = json!({"model_type": "mistral", "vocab_size": 32_768, "rope_theta": 1e6, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 32_768, "sliding_window": null});
    let qwen = |family: &str, vocabulary: u32, positions: u32, tied: bool| {
        json!({"model_type": family, "vocab_size": vocabulary, "rope_theta": 1e6,
            "max_position_embeddings": positions, "tie_word_embeddings": tied})
    };
    let gemma = |family: &str| json!({"model_type": family, "vocab_size": 256_000, "max_position_embeddings": 8192});
    let gemma3 = json!({"model_type": "gemma3_text", "vocab_size": 262_144, "sliding_window": 512,
        "max_position_embeddings": 32_768});

    let qwen35 = |linear_heads: u32, tied: bool| {
        json!({"model_type": "qwen3_5_text", "vocab_size": 248_320, "rope_theta": 1e7, "max_position_embeddings": 262_144,
            "linear_num_value_heads": linear_heads, "tie_word_embeddings": tied})
    };
    let granite = json!({"model_type": "granitemoehybrid", "vocab_size": 100_352, "rope_theta": 1e7, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 32_768, "tie_word_embeddings": true, "layer_types": vec!["attention"; 28],
        "num_local_experts": 0, "shared_intermediate_size": 2048, "position_embedding_type": "rope",
        "embedding_multiplier": 12, "residual_multiplier": 0.263, "attention_multiplier": 0.015_625, "logits_scaling": 4});

    let keys = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim";
    [
        ("smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct", [576, 1536, 30, 9, 3, 64], smol.clone()),
        ("smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct", [960, 2560, 32, 15, 5, 64], smol),
        ("llama-3.2-1b", "meta-llama/Llama-3.2-1B-Instruct", [2048, 8192, 16, 32, 8, 64], llama(32.0, true)),
        ("llama-3.2-3b", "meta-llama/Llama-3.2-3B-Instruct", [3072, 8192, 28, 24, 8, 128], llama(32.0, true)),
        ("llama-3.1-8b", "meta-llama/Llama-3.1-8B-Instruct", [4096, 14_336, 32, 32, 8, 128], llama(8.0, false)),
        ("llama-3.1-70b", "meta-llama/Llama-3.1-70B-Instruct", [8192, 28_672, 80, 64, 8, 128], llama(8.0, false)),
        ("mistral-7b-v0.3", "mistralai/Mistral-7B-Instruct-v0.3", [4096, 14_336, 32, 32, 8, 128], mistral),
        (
            "qwen2.5-0.5b",
            "Qwen/Qwen2.5-0.5B-Instruct",
            [896, 4864, 24, 14, 2, 64],
            qwen("qwen2", 151_936, 32_768, true),
        ),
        (
            "qwen2.5-7b",
            "Qwen/Qwen2.5-7B-Instruct",
            [3584, 18_944, 28, 28, 4, 128],
            qwen("qwen2", 152_064, 32_768, false),
        ),
        ("qwen3-0.6b", "Qwen/Qwen3-0.6B", [1024, 3072, 28, 16, 8, 128], qwen("qwen3", 151_936, 40_960, true)),
        ("qwen3-8b", "Qwen/Qwen3-8B", [4096, 12_288, 36, 32, 8, 128], qwen("qwen3", 151_936, 40_960, false)),
        ("qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B", [1024, 3584, 24, 8, 2, 256], qwen35(16, true)),
        ("qwen3.5-9b", "Qwen/Qwen3.5-9B", [4096, 12_288, 32, 16, 4, 256], qwen35(32, false)),
        ("granite-4.0-350m", "ibm-granite/granite-4.0-350m", [1024, 2048, 28, 16, 4, 64], granite),
        ("gemma-2b", "google/gemma-2b-it", [2048, 16_384, 18, 8, 1, 256], gemma("gemma")),
        ("gemma-2-2b", "google/gemma-2-2b-it", [2304, 9216, 26, 8, 4, 256], gemma("gemma2")),
        ("gemma-3-1b", "google/gemma-3-1b-it", [1152, 6912, 26, 4, 1, 256], gemma3),
    ]
    .map(|(name, hub_id, sizes, mut config)| {
        keys.split(' ').zip(sizes).for_each(|(key, size)| config[key] = json!(size));
        config["dtype"] = json!("bfloat16");
        // As it is released, so that an adapter for it has the same names.
        if config["model_type"] == "qwen3_5_text" {
            config = json!({"model_type": "qwen3_5", "text_config": config});
        }
        BuiltIn { name, hub_id, config }
    })
    .into()
}
