//! A merged model, as a transformers folder.

use serde_json::{Value, json};
use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_formats::{Encoding, NewTensor, typed_safetensors_header};
use willfit_graph::{DType, Param};

use super::special::{Special, listed_stops, object};
use super::stream::{Entry, Layout};
use super::{Export, Tuned, WeightType};
use crate::Result;
use crate::event::Events;

pub(super) async fn layout<'a>(tuned: &'a Tuned, request: &Export, events: &Events) -> Result<Layout<'a>> {
    let base = tuned.open_base().await?;
    let type_of = |param: &Param| {
        request.weight_type.unwrap_or(match base.dtypes[&param.name] {
            DType::Bf16 => WeightType::Bf16,
            DType::F16 => WeightType::F16,
            _ => WeightType::F32,
        })
    };
    let entry = |(_, param, layer): (_, &'a Param, _)| {
        let tensor =
            NewTensor { name: param.name_in(layer), shape: param.shape(), encoding: type_of(param).encoding() };
        Entry { tensor, param, layer, module: None }
    };
    let mut entries: Vec<_> = tuned.graph.instances().filter(|(_, param, _)| param.is_base()).map(entry).collect();
    // The format has no padding, so the wider type goes first to stay aligned.
    entries.sort_by_key(|entry| entry.tensor.encoding != Encoding::F32);
    let start = typed_safetensors_header(entries.iter().map(|entry| &entry.tensor));

    let weight_type = type_of(tuned.graph.param(tuned.graph.embedding.table));
    let mut files = vec![("config.json", pretty(&config(tuned, weight_type)))];
    match &tuned.tokenizer {
        Some((tokenizer, original)) => files.extend(tokenizer_files(tokenizer, original)?),
        None => events.warn("The model has no tokenizer.json, so the folder gets none. --tokenizer names one."),
    }
    let companions = files.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect();
    Ok(Layout { weight_type, base: Some(base), start, entries, alignment_bytes: 1, companions })
}

fn config(tuned: &Tuned, weight_type: WeightType) -> Value {
    let mut config = tuned.source.config.clone();
    for key in ["dtype", "torch_dtype"] {
        config[key] = json!(match weight_type {
            WeightType::Bf16 => "bfloat16",
            WeightType::F16 => "float16",
            _ => "float32",
        });
    }
    config["tie_word_embeddings"] = json!(!tuned.is_untied());
    config
}

/// The originals, with what training worked out for itself written into them.
fn tokenizer_files(tokenizer: &Tokenizer, original: &TokenizerFiles) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut config = object("tokenizer_config.json", &original.tokenizer_config)?;
    config.entry("tokenizer_class").or_insert(json!("PreTrainedTokenizerFast"));
    let Special { bos, eos, .. } = Special::of(tokenizer, original)?;
    for (name, token) in [("bos_token", bos), ("eos_token", eos)] {
        config.extend(token.map(|token| (name.to_owned(), json!(token))));
    }
    // Older readers look for the template only here.
    config.insert("chat_template".to_owned(), json!(tokenizer.chat_template()));

    let mut generation = object("generation_config.json", &original.generation_config)?;
    let listed = listed_stops(&generation);
    let others: Vec<_> = tokenizer.stop_tokens().iter().filter(|id| !listed.contains(id)).collect();
    if !others.is_empty() {
        generation.insert("eos_token_id".to_owned(), listed.iter().chain(others).copied().collect());
        // With this mark, transformers may make the file's contents afresh from config.json.
        generation.shift_remove("_from_model_config");
    }

    let mut files = vec![
        ("tokenizer.json", original.tokenizer.clone()),
        ("tokenizer_config.json", pretty(&config.into())),
        ("chat_template.jinja", tokenizer.chat_template().into()),
        ("generation_config.json", pretty(&generation.into())),
    ];
    files.extend(original.special_tokens_map.clone().map(|bytes| ("special_tokens_map.json", bytes)));
    Ok(files)
}

fn pretty(json: &Value) -> Vec<u8> {
    format!("{json:#}\n").into_bytes()
}
