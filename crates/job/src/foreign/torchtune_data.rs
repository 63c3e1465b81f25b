//! torchtune's dataset builders.

use serde_json::Value;

use super::keys::Keys;
use super::torchtune::component;
use crate::{Pack, Settings};

const BUILDERS: [&str; 5] =
    ["text_completion_dataset", "instruct_dataset", "chat_dataset", "alpaca_dataset", "alpaca_cleaned_dataset"];
/// The data sets that builders take by default, and where in them the rows are.
const ALPACA: (&str, &str) = ("tatsu-lab/alpaca", "data");
const ALPACA_CLEANED: (&str, &str) = ("yahma/alpaca-cleaned", "alpaca_data_cleaned.json");
const MAX_SETS: usize = 100;

pub(super) fn read(keys: &mut Keys) {
    let Some(mut data) = sets(keys, "dataset") else {
        return keys.no_effect("dataset_val run_val_every_n_steps", "there is no `dataset` that can be read");
    };
    match data.text_column {
        Some(_) if data.pack == Some(Pack::Split) => {}
        Some(_) => keys.differs("dataset", "a text over the length limit goes on in further rows, and is not cut"),
        None => keys.differs("dataset", "turns take the model's chat template, and their headers count as prompt"),
    }
    match keys.count("run_val_every_n_steps") {
        None => keys.no_effect("dataset_val", "`run_val_every_n_steps` is not set"),
        every => match sets(keys, "dataset_val") {
            Some(held_out) if reading(&held_out) == reading(&data) => {
                (data.eval_data, data.eval_slice, data.eval_every) = (held_out.data, held_out.data_slice, every);
            }
            Some(_) => keys.refuse("dataset_val", "it must have the builder and the columns of `dataset`"),
            None => keys.refuse("run_val_every_n_steps", "there is no `dataset_val` that can be read"),
        },
    }
    keys.job.settings = keys.job.settings.overridden_by(&data);
}

/// How rows are read, whichever they are.
fn reading(set: &Settings) -> Settings {
    Settings { data: Vec::new(), data_slice: None, pack: None, ..set.clone() }
}

/// One set, or a list of them to join.
fn sets(keys: &mut Keys, key: &str) -> Option<Settings> {
    let count = match keys.peek(key).and_then(Value::as_array).map(Vec::len) {
        None => return set(keys, key),
        Some(count @ 1..=MAX_SETS) => count,
        Some(_) => {
            keys.refuse(key, format!("it must list from 1 to {MAX_SETS} data sets"));
            return None;
        }
    };
    let sets: Vec<_> = (0..count).filter_map(|index| set(keys, &format!("{key}.{index}"))).collect();
    let first = sets.first()?;
    let is_alike =
        |set: &Settings| reading(set) == reading(first) && set.pack == first.pack && set.data_slice.is_none();
    if count > 1 && !sets.iter().all(is_alike) {
        keys.refuse(key, "the data sets of a list must differ only in their files, and be taken whole");
    }
    Some(Settings { data: sets.iter().flat_map(|set| set.data.clone()).collect(), ..first.clone() })
}

fn set(keys: &mut Keys, key: &str) -> Option<Settings> {
    let why = "use the text completion, instruct, chat or alpaca builder";
    let builder = component(keys, key, |name| BUILDERS.contains(&name), why)?;
    let (at, mut set) = (|name: &str| format!("{key}.{name}"), Settings::default());
    let column = |keys: &mut Keys, name: &str, usual: &str| keys.text(&at(name)).or(Some(usual.to_owned()));
    let mut splits = false;
    match builder.as_str() {
        "text_completion_dataset" => {
            set.text_column = column(keys, "column", "text");
            set.no_eos = keys.switch(&at("add_eos")) == Some(false);
            splits = keys.switch(&at("split_across_pack")).unwrap_or(true);
        }
        "instruct_dataset" => {
            set.prompt_column = column(keys, "column_map.input", "input");
            set.completion_column = column(keys, "column_map.output", "output");
        }
        "chat_dataset" => {
            set.messages_column = keys.text(&at("conversation_column"));
            let is_known = |style: &Value| (*style == "sharegpt" || *style == "openai").then_some(());
            keys.typed(&at("conversation_style"), "sharegpt or openai", is_known);
        }
        _ => {
            set.alpaca_prompt = true;
            set.prompt_column = column(keys, "column_map.instruction", "instruction");
            set.completion_column = column(keys, "column_map.output", "output");
            keys.only(&at("column_map.input"), "input", "rename that column `input` or `context`");
        }
    }
    if set.text_column.is_none() {
        set.train_on_prompt = keys.switch(&at("train_on_input")).unwrap_or(set.alpaca_prompt);
        set.system_prompt = keys.text(&at("new_system_prompt"));
    }
    if keys.switch(&at("packed")) == Some(true) {
        set.pack = Some(if splits { Pack::Split } else { Pack::Whole });
    }
    keys.only(&at("filter_fn"), Value::Null, "willfit runs no Python; filter the rows beforehand");
    let usual_source = match builder.as_str() {
        "alpaca_dataset" => Some(ALPACA.0),
        "alpaca_cleaned_dataset" => Some(ALPACA_CLEANED.0),
        _ => None,
    };
    files(keys, key, usual_source, &mut set);
    Some(set)
}

/// The arguments of `datasets.load_dataset`.
fn files(keys: &mut Keys, key: &str, usual_source: Option<&str>, set: &mut Settings) {
    let at = |name: &str| format!("{key}.{name}");
    let written = keys.text(&at("split")).unwrap_or("train".to_owned());
    let (split, slice) = written.split_once('[').map_or((&*written, None), |(name, slice)| (name, Some(slice)));
    set.data_slice = slice.map(|slice| slice.trim_end_matches(']').to_owned());
    let by_split = keys.peek(&at("data_files")).is_some_and(Value::is_object);
    let mut files = match by_split {
        true => keys.texts(&at(&format!("data_files.{split}"))),
        false => keys.texts(&at("data_files")),
    };
    if by_split {
        keys.take(&at("data_files"));
    }
    let is_found = if by_split { !files.is_empty() } else { split == "train" };
    if !is_found {
        keys.refuse(&at("split"), "put that split's files under its name in `data_files`, or give --data");
    }
    if files.iter().any(|file| file.contains('*')) {
        keys.refuse(&at("data_files"), "patterns are not expanded; name the files or their folder, or give --data");
    }
    if let Some(folder) = keys.text(&at("data_dir")) {
        files = within(&folder, &files);
    }
    let source = keys.text(&at("source")).or(usual_source.map(str::to_owned)).unwrap_or_default();
    if source == "text" {
        let by_lines = |by: &Value| [("line", true), ("document", false)].into_iter().find(|(word, _)| by == word);
        set.text_lines = keys.typed(&at("sample_by"), "line or document", by_lines).is_none_or(|(_, lines)| lines);
    }
    let known = [ALPACA, ALPACA_CLEANED].into_iter().find(|(name, _)| *name == source).filter(|_| files.is_empty());
    files.extend(known.map(|(_, path)| path.to_owned()));
    let is_format = ["json", "csv", "text", "parquet", ""].contains(&source.as_str());
    let is_on_hub = crate::storage::is_hub_id(&source) && !source.starts_with('.');
    if files.is_empty() && (is_format || is_on_hub) {
        return keys.refuse(&at("source"), "name its files in `data_files` or `data_dir`, or give --data");
    }
    set.data = match source {
        _ if is_format => files,
        _ if is_on_hub => within(&format!("hf://datasets/{source}"), &files),
        folder => within(&folder, &files),
    };
    keys.no_effect(&["cache_dir", "num_proc", "keep_in_memory"].map(at).join(" "), "willfit reads the files itself");
}

/// The folder itself if no files are named.
fn within(folder: &str, files: &[String]) -> Vec<String> {
    let folder = folder.trim_end_matches('/');
    let path = |file: &String| if file.starts_with('/') { file.clone() } else { format!("{folder}/{file}") };
    if files.is_empty() { vec![folder.to_owned()] } else { files.iter().map(path).collect() }
}
