//! Tells apart what the user has dropped: models, adapters and data.

use std::path::Path;

use willfit_train::internal::{Located, Storage};

use crate::FileKind;

// The twin of these and of `gathered` is in web/picking.js, since a page's loose files have no folder.
const ENDINGS_OF_PARTS: [&str; 4] = [WEIGHTS, ".index.json", "config.json", ".jinja"];
const NAMES_OF_PARTS: [&str; 11] = [
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.json",
    "run.json",
    "README.md",
    "LICENSE",
    ".gitattributes",
];
const WEIGHTS: &str = ".safetensors";

/// The paths of each kind that there is. Data comes last, as reading it takes the others.
pub async fn sorted(paths: Vec<String>, storage: &dyn Storage) -> Vec<(FileKind, Vec<String>)> {
    let mut found = [FileKind::Model, FileKind::Adapter, FileKind::Data].map(|kind| (kind, Vec::new()));
    for path in gathered(paths) {
        let kind = identify(&path, storage).await;
        found.iter_mut().filter(|found| found.0 == kind).for_each(|found| found.1.push(path.clone()));
    }
    found.into_iter().filter(|(_, paths)| !paths.is_empty()).collect()
}

/// The loose files of a model or an adapter stand for their folder. A config that comes alone stays a file.
fn gathered(paths: Vec<String>) -> Vec<String> {
    let parts: Vec<_> = paths.iter().filter_map(|path| as_part(path)).collect();
    let is_whole = |folder: &str| {
        let names: Vec<_> = parts.iter().filter(|part| part.0 == folder).map(|part| part.1).collect();
        names.iter().any(|name| name.ends_with(WEIGHTS)) || names.contains(&"config.json") && names.len() > 1
    };
    let mut gathered = Vec::new();
    for path in &paths {
        let whole = as_part(path).map(|part| part.0).filter(|folder| is_whole(folder)).unwrap_or(path).to_owned();
        if !gathered.contains(&whole) {
            gathered.push(whole);
        }
    }
    gathered
}

/// The folder and the name, if models have such a file.
fn as_part(path: &str) -> Option<(&str, &str)> {
    let (folder, name) = (Path::new(path).parent()?.to_str()?, Path::new(path).file_name()?.to_str()?);
    let is_part = NAMES_OF_PARTS.contains(&name) || ENDINGS_OF_PARTS.iter().any(|ending| name.ends_with(ending));
    (is_part && !folder.is_empty()).then_some((folder, name))
}

/// Whatever is neither a model nor an adapter is data, whose reader can best say what is wrong with it.
async fn identify(path: &str, storage: &dyn Storage) -> FileKind {
    let stopped = storage.checkpoint(path).await.ok().flatten();
    let is_stopped = stopped.is_some();
    let Some(Located { folder, file, .. }) = stopped.or_else(|| storage.locate(path)) else { return FileKind::Data };
    let holds = async |name| file.is_none() && matches!(folder.open(name).await, Ok(Some(_)));
    if holds("adapter_config.json").await || holds("adapter_model.safetensors").await {
        FileKind::Adapter
    } else if is_stopped
        || holds("config.json").await
        || file.as_ref().is_some_and(|file| file.ends_with("config.json"))
        || file.is_none() && folder.list().await.iter().any(|name| name.ends_with(WEIGHTS))
    {
        FileKind::Model
    } else {
        FileKind::Data
    }
}
