//! A tokenizer's files, and what the small ones say.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::error::{Fault, excerpt};
use crate::template::OTHER_TEMPLATE;

pub(super) const REPLACE: &str = "Download the model's tokenizer files again, or name others with --tokenizer";

/// The contents of a tokenizer's file and of the files beside it.
#[derive(Clone, Default)]
pub struct TokenizerFiles {
    /// The folder or hub id that they came from, for messages.
    pub origin: String,
    /// The name of the file in `tokenizer`, which tells its format. Empty stands for `tokenizer.json`.
    pub name: String,
    pub tokenizer: Vec<u8>,
    pub tokenizer_config: Option<Vec<u8>>,
    pub special_tokens_map: Option<Vec<u8>>,
    /// `chat_template.jinja`
    pub chat_template: Option<Vec<u8>>,
    pub generation_config: Option<Vec<u8>>,
}

impl TokenizerFiles {
    /// SmolLM2's takes 220 bytes for each string in its file, and 320 with its merges written as pairs.
    pub(super) fn parsed_bytes(&self) -> u64 {
        let strings = self.tokenizer.iter().filter(|&&byte| byte == b'"').count() / 2;
        (320 * strings as u64).max(10 * self.tokenizer.len() as u64)
    }

    /// Whether it is a `tokenizer.json`, and not a file of SentencePiece, Tekken or tiktoken.
    pub fn is_transformers(&self) -> bool {
        self.name.is_empty() || self.name.ends_with(".json") && !self.is_tekken()
    }

    pub(super) fn is_tekken(&self) -> bool {
        self.name.contains("tekken") && self.name.ends_with(".json")
    }
}

pub(super) fn object(name: &str, bytes: &Option<Vec<u8>>) -> Result<Map<String, Value>, Fault> {
    bytes.as_ref().map_or(Ok(Map::new()), |bytes| serde_json::from_slice(bytes).map_err(|e| unreadable(name, e)))
}

/// `bos_token` and its like. As in transformers, the older map wins unless the config lists the added tokens itself.
pub(super) fn named_tokens(config: &Map<String, Value>, map: &Map<String, Value>) -> BTreeMap<String, String> {
    let last_wins = if config.contains_key("added_tokens_decoder") { [map, config] } else { [config, map] };
    let entries = last_wins.into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let text = |token: &Value| token.get("content").unwrap_or(token).as_str().map(str::to_owned);
    entries.filter_map(|(name, token)| Some((name.clone(), text(token)?))).collect()
}

pub(super) fn template_source(files: &TokenizerFiles, config: &Map<String, Value>) -> Result<Option<String>, Fault> {
    if let Some(bytes) = &files.chat_template {
        let source = str::from_utf8(bytes).map_err(|error| unreadable("chat_template.jinja", error))?;
        return Ok(Some(source.trim_start_matches('\u{feff}').into()));
    }
    let source = match config.get("chat_template") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(list)) => list.iter().find(|t| t["name"] == "default").and_then(|t| t["template"].as_str()),
        Some(source) => source.as_str(),
    };
    let missing = || Fault::new("chat_template in tokenizer_config.json holds no default template", OTHER_TEMPLATE);
    source.map(|source| Some(source.into())).ok_or_else(missing)
}

pub(super) fn unreadable(name: &str, error: impl ToString) -> Fault {
    Fault::new(format!("{name} cannot be read: {}", excerpt(error)), REPLACE)
}

pub(super) fn failed(error: impl ToString) -> Fault {
    Fault::new(format!("the tokenizer fails: {}", excerpt(error)), REPLACE)
}
