//! The copy of a pi0-FAST's action tokenizer in its export, without which its tokens are no actions.

use std::path::Path;

use serde_json::Value;
use willfit_formats::{parse_json, read_whole};
use willfit_job::event::Events;
use willfit_job::storage::{HubCommits, Storage, is_hub_id, split_revision};
use willfit_job::{Error, Result};

use super::policy::Files;
use crate::action_tokenizer::{ActionTokenizer, INSIDE};
use crate::native::Disk;
use crate::source::CONFIG_BYTES;

const CONFIG: &str = "processor_config.json";
/// At the top or, from version 5 of transformers on, in `bpe_tokenizer`.
const VOCABULARY: [&str; 3] = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"];

pub(super) struct Copied {
    /// Empty if it could not be read.
    pub files: Files,
    /// What a server is told to load.
    pub name: String,
}

impl Copied {
    /// The weights are still worth having without it, so a failure is a warning.
    pub async fn of(name: &str, commits: &HubCommits, out: &Path, events: &Events) -> Self {
        let disk = Disk::new(events.clone());
        disk.pin(commits);
        let read = async {
            let tokenizer = ActionTokenizer::find(name, &disk).await?;
            Ok::<_, Error>((files(&tokenizer, events).await?, tokenizer.is_inside))
        };
        let (files, is_inside) = match read.await {
            Ok(read) => read,
            Err(error) => {
                events.warn(format!(
                    "The export has no copy of the action tokenizer, which serving needs: {error} Then export again."
                ));
                return Self { files: Files::new(), name: name.to_owned() };
            }
        };
        // A plain id works on any machine. A server takes neither a revision nor a folder within a repository.
        let is_plain_id = disk.locate(name).is_none() && is_hub_id(name) && split_revision(name).1.is_none();
        let copy = std::path::absolute(out).unwrap_or(out.to_owned()).join(INSIDE).display().to_string();
        Self { files, name: if is_plain_id && !is_inside { name.to_owned() } else { copy } }
    }
}

async fn files(tokenizer: &ActionTokenizer, events: &Events) -> Result<Files> {
    let read = async |file: &str| read_whole(tokenizer, file, 4 * CONFIG_BYTES).await;
    let missing = |file: &str| {
        let place = willfit_formats::Folder::name(tokenizer);
        Error::bad_input(place, format!("there is no {file}"), "Put back the one that training used")
    };
    let config = read(CONFIG).await?.ok_or_else(|| missing(CONFIG))?;
    let folder = if read(VOCABULARY[0]).await?.is_some() { "" } else { "bpe_tokenizer/" };
    let [vocabulary, others @ ..] = VOCABULARY.map(|file| format!("{folder}{file}"));
    let others = others.into_iter().chain(processor_source(&parse_json(CONFIG, &config)?));
    let bytes = read(&vocabulary).await?.ok_or_else(|| missing(VOCABULARY[0]))?;
    let mut files = vec![(CONFIG.to_owned(), config), (vocabulary, bytes)];
    // Training did not need these, so offline they may not be in the cache.
    for file in others {
        match read(&file).await {
            Ok(bytes) => files.extend(bytes.map(|bytes| (file, bytes))),
            Err(error) => events.warn(format!("The copy of the action tokenizer lacks a file for Python: {error}")),
        }
    }
    Ok(files.into_iter().map(|(file, bytes)| (format!("{INSIDE}/{file}"), bytes)).collect())
}

/// The file with its Python class, which transformers loads from beside the config.
fn processor_source(config: &Value) -> Option<String> {
    let (module, _class) = config["auto_map"]["AutoProcessor"].as_str()?.split_once('.')?;
    module.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then(|| format!("{module}.py"))
}
