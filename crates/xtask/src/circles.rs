//! A lint: the modules of a crate do not import each other in a circle.
//!
//! A path counts as an import of the module that defines its item, so a re-export hides nothing and is no import itself.
//! Test modules do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::process::root;

const SOURCES: [&str; 3] = ["crates/app/src", "crates/data/src", "crates/train/src"];

/// From the crate's root, without `crate`.
type ItemPath<'a> = Vec<&'a str>;

#[derive(Default)]
struct Module<'a> {
    file: &'a str,
    imports: Vec<ItemPath<'a>>,
    /// By the name that they have here.
    re_exports: BTreeMap<&'a str, ItemPath<'a>>,
}

pub fn check() -> Result<()> {
    let mut report = String::new();
    for source in SOURCES {
        for circle in circles(&read_files(&root().join(source), "")?) {
            report += &format!("\n  in {source}: {}", circle.join(", "));
        }
    }
    ensure!(report.is_empty(), "files import each other in a circle. Give what they share a file of its own.{report}");
    Ok(())
}

/// Each Rust file's path in `source`, and its text.
fn read_files(source: &Path, folder: &str) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(source.join(folder))? {
        let entry = entry?;
        let name = format!("{folder}{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            files.extend(read_files(source, &format!("{name}/"))?);
        } else if name.ends_with(".rs") {
            files.push((name, fs::read_to_string(entry.path())?));
        }
    }
    Ok(files)
}

/// The files of each circle.
fn circles(files: &[(String, String)]) -> BTreeSet<Vec<&str>> {
    let mut modules = BTreeMap::from_iter(files.iter().map(|(file, _)| (module_path(file), Module::default())));
    modules.retain(|path, _| !path.contains(&"tests"));
    let known = BTreeSet::from_iter(modules.keys().cloned());
    for (file, text) in files {
        let own = module_path(file);
        if let Some(module) = modules.get_mut(&own) {
            module.file = file;
            module.add_paths(&tokens(text), &own, &known);
        }
    }
    let mut imports = BTreeMap::new();
    for module in modules.values() {
        imports.insert(module.file, Vec::from_iter(module.imports.iter().filter_map(|path| home(path, &modules))));
    }
    let reached = BTreeMap::from_iter(imports.keys().map(|&file| (file, reached_from(file, &imports))));
    let circle = |file| reached[file].iter().copied().filter(|other| reached[other].contains(file)).collect::<Vec<_>>();
    reached.keys().map(|&file| circle(file)).filter(|circle| circle.len() > 1).collect()
}

fn module_path(file: &str) -> ItemPath<'_> {
    match file {
        "lib.rs" | "main.rs" => Vec::new(),
        _ => file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect(),
    }
}

/// Words, `::` and single marks, without line comments and the tests at the file's end.
fn tokens(text: &str) -> Vec<&str> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or(text);
    let mut tokens = Vec::new();
    for line in code.lines() {
        let mut rest = line.split("//").next().unwrap_or(line).trim();
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let length = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

impl<'a> Module<'a> {
    fn add_paths(&mut self, mut tokens: &[&'a str], own: &[&'a str], known: &BTreeSet<ItemPath<'a>>) {
        let mut is_re_export = false;
        loop {
            tokens = match tokens {
                [] => return,
                ["pub", "(", "in", rest @ ..] => &rest[rest.iter().position(|&token| token == ")").unwrap_or(0)..],
                ["pub" | ")", "use", rest @ ..] => {
                    is_re_export = true;
                    rest
                }
                [first, "::", ..] if *first != "{" => {
                    for (name, written) in take_paths(&mut tokens, Vec::new()) {
                        match from_root(&written, own, known) {
                            Some(path) if is_re_export => drop(self.re_exports.insert(name, path)),
                            path => self.imports.extend(path),
                        }
                    }
                    is_re_export = false;
                    tokens
                }
                [_, rest @ ..] => rest,
            };
        }
    }
}

/// Reads `a::b` or `a::{b, c::d as e}`. Each path comes with the name that it brings in.
fn take_paths<'a>(tokens: &mut &[&'a str], mut path: ItemPath<'a>) -> Vec<(&'a str, ItemPath<'a>)> {
    let Some(&first) = tokens.split_off_first() else { return Vec::new() };
    if first == "{" {
        let mut paths = Vec::new();
        while !matches!(tokens, [] | ["}", ..]) {
            paths.extend(take_paths(tokens, path.clone()));
            *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
        }
        tokens.split_off_first();
        return paths;
    }
    if first == "<" {
        return vec![(first, path)];
    }
    path.push(first);
    match **tokens {
        ["::", ref rest @ ..] => {
            *tokens = rest;
            take_paths(tokens, path)
        }
        ["as", name, ref rest @ ..] => {
            *tokens = rest;
            vec![(name, path)]
        }
        _ => vec![(first, path)],
    }
}

/// `None` if the path does not start at a module of this crate.
fn from_root<'a>(written: &[&'a str], own: &[&'a str], known: &BTreeSet<ItemPath<'a>>) -> Option<ItemPath<'a>> {
    match *written {
        ["crate", ref rest @ ..] => Some(rest.to_vec()),
        ["super", "super", ..] => from_root(&written[1..], own.split_last()?.1, known),
        ["super", ref rest @ ..] => Some([own.split_last()?.1, rest].concat()),
        ["self", ref rest @ ..] => Some([own, rest].concat()),
        [child, ..] if known.contains(&[own, &[child]].concat()) => Some([own, written].concat()),
        _ => None,
    }
}

/// The file that defines an item.
fn home<'a>(path: &[&'a str], modules: &BTreeMap<ItemPath<'a>, Module<'a>>) -> Option<&'a str> {
    let (length, module) = (0..=path.len()).rev().find_map(|length| Some((length, modules.get(&path[..length])?)))?;
    match path.get(length).and_then(|name| module.re_exports.get(name)) {
        Some(origin) if !path.starts_with(origin) => home(origin, modules),
        _ => Some(module.file),
    }
}

fn reached_from<'a>(file: &'a str, imports: &BTreeMap<&'a str, Vec<&'a str>>) -> BTreeSet<&'a str> {
    let (mut reached, mut waiting) = (BTreeSet::new(), vec![file]);
    while let Some(next) = waiting.pop() {
        waiting.extend(imports[next].iter().filter(|&&import| reached.insert(import)));
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::circles;

    /// `a.rs` always imports `b/c.rs`, through two re-exports.
    fn circles_with(text_of_c: &str) -> Vec<String> {
        let files = [
            ("lib.rs", "mod a; mod b; pub use a::A; pub use b::{C as Renamed};"),
            ("a.rs", "use crate::Renamed;"),
            ("b/mod.rs", "mod c; pub(crate) use self::c::C;"),
            ("b/c.rs", text_of_c),
            ("b/tests.rs", "use crate::a::A; use super::C;"),
        ];
        let files = files.map(|(file, text)| (file.to_owned(), text.to_owned()));
        circles(&files).iter().map(|circle| circle.join(" ")).collect()
    }

    #[test]
    fn a_circle_is_found_however_its_import_is_written() {
        for text in [
            "use crate::a::A;",
            "use crate::{b::{self, C}, A};",
            "use super::super::a;",
            "fn f() { Vec::<crate::A>::new(); }",
            "pub use std::fmt; fn f() { crate::a::g() }",
        ] {
            assert_eq!(circles_with(text), ["a.rs b/c.rs"], "{text}");
        }
    }

    #[test]
    fn tests_comments_and_other_crates_make_no_circle() {
        for text in [
            "#[cfg(test)]\nmod tests { use crate::A; }",
            "/// See [`crate::A`].",
            "use other::a::A;",
            "pub(in crate::a) struct C; use super::C;",
        ] {
            assert!(circles_with(text).is_empty(), "{text}");
        }
    }
}
