//! The files in a folder of weights: their names, and what is written into them alike.

use serde_json::Value;
use willfit_data::TokenizerFiles;
use willfit_job::Result;
use willfit_job::planning::PIECE_BYTES;

pub const RECORD: &str = "run.json";
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
pub const WEIGHTS: [&str; 2] = [ADAPTER_WEIGHTS, "model.safetensors"];

/// With `--ema` the result is the average, and the last step's weights go in this folder beside it.
pub const LATEST: &str = "without-ema/";

pub const STATISTICS: &str = "norm_stats.json";

/// The files that a folder is searched for, in this order. Meta's and torchtune's folders have the last.
pub const TOKENIZERS: [&str; 8] = [
    "tokenizer.json",
    "tekken.json",
    "tokenizer.model.v7",
    "tokenizer.model.v3",
    "tokenizer.model.v2",
    "tokenizer.model.v1",
    "tokenizer.model",
    "original/tokenizer.model",
];

/// Under the names by which `--model` finds them again.
pub fn tokenizer_files(files: TokenizerFiles) -> Vec<(String, Vec<u8>)> {
    let name = match files.name.as_str() {
        _ if files.is_transformers() => "tokenizer.json",
        name if name.ends_with(".json") => "tekken.json",
        // Mistral's format goes by the ending.
        name => {
            let is_its_version = |known: &&str| known.strip_prefix("tokenizer").is_some_and(|end| name.ends_with(end));
            TOKENIZERS.into_iter().find(is_its_version).unwrap_or("tokenizer.model")
        }
    };
    let all = [
        (name, Some(files.tokenizer)),
        ("tokenizer_config.json", files.tokenizer_config),
        ("special_tokens_map.json", files.special_tokens_map),
        ("generation_config.json", files.generation_config),
        ("chat_template.jinja", files.chat_template),
    ];
    all.into_iter().filter_map(|(name, bytes)| Some((name.to_owned(), bytes?))).collect()
}

pub fn pretty(json: &Value) -> Vec<u8> {
    format!("{json:#}\n").into_bytes()
}

pub fn append_zeros(size_bytes: u64, mut append: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let zeros = vec![0; size_bytes.min(PIECE_BYTES) as usize];
    let mut starts = (0..size_bytes).step_by(PIECE_BYTES as usize);
    starts.try_for_each(|start| append(&zeros[..(size_bytes - start).min(PIECE_BYTES) as usize]))
}
