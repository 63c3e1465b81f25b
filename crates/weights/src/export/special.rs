//! What a template's `bos_token` and `eos_token` stood for in training, for files that must name them outright.

use serde_json::{Map, Value};
use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_formats::parse_json;
use willfit_job::Result;

pub(super) struct Special {
    pub bos: Option<String>,
    pub eos: Option<String>,
    /// Whether the tokenizer starts a text with BOS. Many name one that their model never saw there.
    pub adds_bos: bool,
}

impl Special {
    pub fn of(tokenizer: &Tokenizer, files: &TokenizerFiles) -> Result<Self> {
        let config = object("tokenizer_config.json", &files.tokenizer_config)?;
        let map = object("special_tokens_map.json", &files.special_tokens_map)?;
        let first_wins = if config.contains_key("added_tokens_decoder") { [config, map] } else { [map, config] };
        // The tokenizer knows BOS only if it adds it, and a template may use one that it does not.
        let mut named = first_wins.iter().filter_map(|object| object.get("bos_token"));
        let named = named.find_map(|token| token.get("content").unwrap_or(token).as_str()).map(str::to_owned);
        let [bos, eos] = [tokenizer.bos(), tokenizer.eos()].map(|id| tokenizer.decode(&[id?]).ok());
        Ok(Self { adds_bos: bos.is_some(), bos: named.or(bos), eos })
    }
}

pub(super) fn object(name: &str, bytes: &Option<Vec<u8>>) -> Result<Map<String, Value>> {
    Ok(bytes.as_ref().map(|bytes| parse_json(name, bytes)).transpose()?.unwrap_or_default())
}

/// The `eos_token_id` of a `generation_config.json`: none, one or a list.
pub(super) fn listed_stops(generation: &Map<String, Value>) -> Vec<u32> {
    let ids = generation.get("eos_token_id").into_iter();
    let ids = ids.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}
