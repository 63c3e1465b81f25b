//! Prints a crate's public API, from rustdoc's JSON of it and then of the crates whose items it re-exports.
//!
//! That JSON does not inline another crate's items. So each other crate is made to look like a part of the first, with
//! only the re-exported items at its root. An item then has the same lines wherever it is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use public_api::{Builder, PublicItem};
use serde_json::{Value, json};

/// The JSON that this release of `public-api` reads.
const FORMAT_VERSION: u64 = 57;
/// No stable Rust can name these.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

/// The public name of each item that is re-exported from another crate, by the path of its definition.
type ReExports = BTreeMap<Vec<String>, String>;

fn main() -> Result<()> {
    let files: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let mut crates = files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;
    let (public, others) = crates.split_first_mut().context("no JSON file is named")?;
    let name = root(public)["name"].as_str().context("the crate has no name")?.to_owned();
    let re_exports = take_re_exports(public)?;
    let mut missing = re_exports.clone();
    for other in others {
        keep_only(other, &name, &mut missing);
    }
    ensure!(missing.is_empty(), "{name} re-exports {missing:?}. Add their crates to CRATES in xtask's api.rs");

    let mut items = Vec::new();
    for (file, mut docs) in files.iter().zip(crates) {
        use_public_paths(&mut docs, &name, &re_exports);
        let edited = file.with_extension("public.json");
        fs::write(&edited, docs.to_string())?;
        items.extend(Builder::from_rustdoc_json(edited).omit_blanket_impls(true).build()?.into_items());
    }
    let lines = items.iter().map(PublicItem::to_string).filter(|line| is_stable_api(line));
    for (_, line) in BTreeSet::from_iter(lines.map(|line| (owner(&line, &name), line))) {
        println!("{line}");
    }
    Ok(())
}

/// How a type's methods are divided among `impl` blocks is no part of the API, and neither is an unstable trait.
fn is_stable_api(line: &str) -> bool {
    let opens_methods = line.starts_with("impl") && !line.contains(" for ");
    !opens_methods && !UNSTABLE_TRAITS.iter().any(|name| line.contains(&format!("::{name} for ")))
}

/// The name of the item at the crate's root that a line is about.
fn owner(line: &str, crate_name: &str) -> String {
    let subject = line.split_once(" for ").filter(|_| line.starts_with("impl")).map_or(line, |(_, subject)| subject);
    let path = subject.split_once(&format!("{crate_name}::")).map_or("", |(_, path)| path);
    path.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
}

fn read(file: &Path) -> Result<Value> {
    let docs: Value = serde_json::from_slice(&fs::read(file).with_context(|| format!("cannot read {file:?}"))?)?;
    let version = &docs["format_version"];
    ensure!(
        *version == FORMAT_VERSION,
        "the public API cannot be checked: this Rust's rustdoc writes JSON format {version}, and the `public-api` \
         library reads format {FORMAT_VERSION}. Use Rust {}, or update that library and FORMAT_VERSION in {}",
        env!("CARGO_PKG_RUST_VERSION"),
        file!(),
    );
    Ok(docs)
}

fn root(docs: &mut Value) -> &mut Value {
    let id = docs["root"].to_string();
    &mut docs["index"][id]
}

fn path_of(summary: &Value) -> Vec<String> {
    serde_json::from_value(summary["path"].clone()).unwrap_or_default()
}

/// Takes the re-exports of other crates' items out of the root. rustdoc has left out the hidden ones.
fn take_re_exports(docs: &mut Value) -> Result<ReExports> {
    let (mut re_exports, mut own) = (ReExports::new(), Vec::new());
    for id in serde_json::from_value::<Vec<u64>>(root(docs)["inner"]["module"]["items"].take())? {
        let import = &docs["index"][id.to_string()]["inner"]["use"];
        let origin = &docs["paths"][import["id"].to_string()];
        if origin["crate_id"].as_u64().unwrap_or(0) == 0 {
            own.push(id);
            continue;
        }
        ensure!(import["is_glob"] == false, "name the items that are re-exported from {}", import["source"]);
        re_exports.insert(path_of(origin), import["name"].as_str().context("a re-export has no name")?.to_owned());
    }
    root(docs)["inner"]["module"]["items"] = json!(own);
    Ok(re_exports)
}

/// Renames a crate, and leaves at its root only the items that it takes from `wanted`.
fn keep_only(docs: &mut Value, crate_name: &str, wanted: &mut ReExports) {
    let mut kept = Vec::new();
    for (id, summary) in docs["paths"].as_object().cloned().unwrap_or_default() {
        let Some(item) = docs["index"].get_mut(&id) else { continue };
        if let Some(name) = wanted.remove(&path_of(&summary)) {
            item["name"] = json!(name);
            kept.push(item["id"].clone());
        }
    }
    root(docs)["name"] = json!(crate_name);
    root(docs)["inner"]["module"]["items"] = json!(kept);
}

/// A type of ours that a signature names, but that has no public path, becomes `hidden::Name`.
fn use_public_paths(docs: &mut Value, crate_name: &str, re_exports: &ReExports) {
    for summary in docs["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut()) {
        let path = path_of(summary);
        if let Some(name) = re_exports.get(&path) {
            summary["path"] = json!([crate_name, name]);
        } else if path.first().is_some_and(|first| first.starts_with("willfit_")) {
            summary["path"] = json!(["hidden", path.last()]);
        }
    }
}
