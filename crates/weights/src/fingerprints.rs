//! What a run was given, by content, so that its files may move but not change.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_data::Tokenizer;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// Keys of `config.json` that differ between two copies of one model.
const INCIDENTAL: [&str; 3] = ["_name_or_path", "transformers_version", "use_cache"];

/// A vocabulary is decoded in runs of this many ids, until one gives no text.
const IDS_AT_ONCE: u32 = 4096;
const MOST_IDS: u32 = 1 << 21;
/// Its tokens show how text is split and merged, and the ids of bytes that are no character on their own.
const PROBE: &str = "The quick brown fox's 1234567 jumps,\n\n\tover  the lazy dog! Déjà vu, привет, 你好, 🙂";

/// Of the bytes that were read from each source, whatever their order, their files and the pieces.
#[derive(Clone, Copy, Default)]
pub struct Hashes {
    pub base: u64,
    pub adapter: u64,
}

/// In hexadecimal, since many readers of JSON round large numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprints {
    pub config: String,
    pub data: String,
    pub held_out: String,
    pub weights: String,
    pub adapter: String,
    /// `None` if the run needed no tokenizer, and in the earliest records.
    pub template: Option<String>,
    /// Of what each id stands for. `None` likewise.
    pub vocabulary: Option<String>,
    /// Of the sizes of a robot's pictures. It is apart from the rows', since encoding them again changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pictures: Option<String>,
    /// Of each robot set in `--data`, whatever the settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
}

impl Fingerprints {
    pub fn of_config(config: &Value) -> String {
        let mut config = config.clone();
        if let Some(fields) = config.as_object_mut() {
            fields.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
        }
        config.sort_all_objects();
        hex(xxh3_64(config.to_string().as_bytes()))
    }

    pub fn of_template(tokenizer: &Tokenizer) -> String {
        hex(xxh3_64(tokenizer.chat_template().as_bytes()))
    }

    /// By what the tokenizer does, since its files are written in many ways.
    pub fn of_vocabulary(tokenizer: &Tokenizer) -> String {
        let mut hasher = Xxh3::new();
        let decode = |first: u32| tokenizer.decode(&Vec::from_iter(first..first + IDS_AT_ONCE)).unwrap_or_default();
        let texts = (0..MOST_IDS).step_by(IDS_AT_ONCE as usize).map(decode).take_while(|text| !text.is_empty());
        texts.for_each(|text| hasher.update(text.as_bytes()));
        tokenizer.encode(PROBE).into_iter().flatten().for_each(|id| hasher.update(&id.to_le_bytes()));
        hex(hasher.digest())
    }

    pub fn with_weights(self, hashes: Hashes) -> Self {
        Self { weights: hex(hashes.base), adapter: hex(hashes.adapter), ..self }
    }
}

pub fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}
