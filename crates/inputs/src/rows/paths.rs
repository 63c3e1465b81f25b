//! What a `--data` path stands for, where that is more than the files that it names.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use willfit_formats::{BoxFuture, File, Folder, MemoryFile, parse_json, read_whole};
use willfit_job::settings::{HELD_ROWS, RowStore};
use willfit_job::storage::is_hub_id;
use willfit_job::{Error, Result};

use super::RowReader;
use super::examples::{self, EXAMPLE};

/// Far more than the list of any data set's files.
const MAX_INDEX_BYTES: u64 = 4 << 20;

/// The `state.json` that the `save_to_disk` of Hugging Face's datasets writes.
#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<SavedFile>,
}

#[derive(Deserialize)]
struct SavedFile {
    filename: String,
}

/// Its `dataset_dict.json`, for a data set with a folder for each split.
#[derive(Deserialize)]
struct Splits {
    splits: Vec<String>,
}

struct Renamed {
    name: String,
    file: Box<dyn File>,
}

impl File for Renamed {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn size_bytes(&self) -> u64 {
        self.file.size_bytes()
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, willfit_formats::Result<()>> {
        self.file.read(offset_bytes, into)
    }
}

impl RowReader<'_> {
    pub(super) async fn files_of(&self, path: &str) -> Result<Vec<Box<dyn File>>> {
        if let Some(held) = self.settings.held_rows.iter().find(|held| held.path == path) {
            return Ok(match &held.store {
                RowStore::JsonLines(bytes) => {
                    vec![Box::new(MemoryFile { name: format!("{path}.jsonl"), bytes: bytes.clone() })]
                }
                RowStore::File(file) => {
                    let renamed = |file| Box::new(Renamed { name: path.to_owned(), file }) as Box<dyn File>;
                    self.storage.data(file).await?.into_iter().map(renamed).collect()
                }
            });
        }
        let Some(located) = self.storage.locate(path) else {
            if path.starts_with(HELD_ROWS) {
                return Err(Error::bad_input(
                    path,
                    "these rows were given in memory, and are in no file",
                    "Give them again. An evaluation measures all that it is given, so give it only held-out rows",
                ));
            }
            if path.starts_with(EXAMPLE) {
                return Ok(vec![examples::open(path)?]);
            }
            return match hub_address(path).filter(|_| cfg!(not(target_arch = "wasm32"))) {
                Some(address) => {
                    let next_step = format!("If it is a data set on the hub, give {address}");
                    Err(Error::bad_input(path, "there is no such file or folder", next_step))
                }
                None => self.storage.data(path).await,
            };
        };
        let saved = match located.file {
            None => self.saved_files(path, &*located.folder).await?,
            Some(_) => None,
        };
        match saved {
            Some(files) => Ok(files),
            None => self.storage.data(path).await,
        }
    }

    /// `None` unless `save_to_disk` wrote the folder. It may also hold caches, which are no part of the data.
    async fn saved_files(&self, path: &str, folder: &dyn Folder) -> Result<Option<Vec<Box<dyn File>>>> {
        let mut inside = String::new();
        if let Some(Splits { splits }) = index(folder, "dataset_dict.json").await {
            let split = splits.iter().find(|split| *split == "train" || splits.len() == 1).ok_or_else(|| {
                let example = splits.first().map_or("", String::as_str).escape_debug();
                let next_step = format!("Give one split's folder, such as {}/{example}", path.trim_end_matches('/'));
                Error::bad_input(path, format!("it has the splits {splits:?}, and none is `train`"), next_step)
            })?;
            let others = Vec::from_iter(splits.iter().filter(|other| *other != split));
            let passed =
                if others.is_empty() { String::new() } else { format!("; not {others:?}, each a folder in it") };
            self.events.note(format!("From {path}, reading the split {split:?}{passed}."));
            inside = format!("{split}/");
        }
        let Some(state) = index::<State>(folder, &format!("{inside}state.json")).await else { return Ok(None) };
        let mut files = Vec::new();
        for SavedFile { filename } in state.files {
            let missing = || Error::bad_input(path, format!("it lacks {filename:?}"), "Copy the whole folder again");
            files.push(folder.open(&format!("{inside}{filename}")).await?.ok_or_else(missing)?);
        }
        Ok(Some(files))
    }
}

/// A file of this name that is anything else is left to be read as data, which says what is wrong with it.
async fn index<T: DeserializeOwned>(folder: &dyn Folder, name: &str) -> Option<T> {
    parse_json(name, &read_whole(folder, name, MAX_INDEX_BYTES).await.ok()??).ok()
}

/// What to give in place of a data set's id, or of the address of its page.
fn hub_address(path: &str) -> Option<String> {
    let page = path.strip_prefix("https://").and_then(|address| address.split_once("/datasets/"));
    let rest = page.map(|(_, rest)| rest.split('?').next().unwrap_or(rest));
    let rest = rest.or(Some(path).filter(|id| is_hub_id(id) && !willfit_data::reads_extension(id)))?;
    match Vec::from_iter(rest.trim_end_matches('/').splitn(5, '/'))[..] {
        [owner, name, "blob" | "resolve" | "tree", "main", file] => {
            Some(format!("hf://datasets/{owner}/{name}/{file}"))
        }
        [owner, name, ..] => {
            Some(format!("hf://datasets/{owner}/{name}/PATH, where PATH is one of its files or folders"))
        }
        _ => None,
    }
}
