//! What a template's `bos_token` and `eos_token` stood for in training, for files that must name them outright.

use serde::Deserialize;
use serde_json::{Map, Value};
use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_formats::parse_json;

use crate::Result;

pub(super) struct Special {
    pub bos: Option<String>,
    pub eos: Option<String>,
    /// Whether the tokenizer starts a text with BOS. Many name one that their model never saw there.
    pub adds_bos: bool,
}

#[derive(Deserialize)]
struct Steps {
    #[serde(default)]
    post_processor: Value,
}

impl Special {
    pub fn of(tokenizer: &Tokenizer, files: &TokenizerFiles) -> Result<Self> {
        let config = object("tokenizer_config.json", &files.tokenizer_config)?;
        let map = object("special_tokens_map.json", &files.special_tokens_map)?;
        let first_wins = if config.contains_key("added_tokens_decoder") { [config, map] } else { [map, config] };
        let named = |name: &str| {
            let mut tokens = first_wins.iter().filter_map(|object| object.get(name));
            tokens.find_map(|token| token.get("content").unwrap_or(token).as_str()).map(str::to_owned)
        };
        let Steps { post_processor } = parse_json("tokenizer.json", &files.tokenizer)?;
        let mut steps = post_processor["processors"].as_array().into_iter().flatten().chain([&post_processor]);
        let added_first = steps.find_map(|step| step["single"][0]["SpecialToken"]["id"].as_str());
        let listed = listed_stops(&object("generation_config.json", &files.generation_config)?);
        Ok(Self {
            adds_bos: added_first.is_some(),
            bos: named("bos_token").or(added_first.map(str::to_owned)),
            eos: named("eos_token").or_else(|| tokenizer.decode(listed.get(..1)?).ok()),
        })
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
