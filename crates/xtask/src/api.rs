//! Holds `willfit-train`'s public API to its snapshot.
//!
//! `cargo doc` would go through every dependency once more. For the doctests, though, cargo hands rustdoc the libraries
//! that the tests are built with. So this program stands in for rustdoc there, and asks the real one for JSON instead.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, root};

const SNAPSHOT: &str = "crates/train/public-api.txt";
/// The public crate, and then those whose items it re-exports.
const CRATES: [&str; 5] = ["willfit_train", "willfit_inputs", "willfit_job", "willfit_runtime", "willfit_weights"];
/// Set only while this program stands in for rustdoc. It names the folder for the JSON.
pub const JSON_FOLDER: &str = "WILLFIT_RUSTDOC_JSON";

pub fn check(tests: Command, target_folder: &Path) -> Result<()> {
    let listing = list(tests, target_folder)?;
    let snapshot = fs::read_to_string(root().join(SNAPSHOT)).with_context(|| format!("could not read {SNAPSHOT}"))?;
    ensure!(
        listing == snapshot,
        "the public API differs from {SNAPSHOT}:\n{}{}If that is meant, run `cargo xtask api --update`.",
        lines_only_in(&snapshot, &listing, '-'),
        lines_only_in(&listing, &snapshot, '+'),
    );
    Ok(())
}

pub fn update(tests: Command, target_folder: &Path) -> Result<()> {
    Ok(fs::write(root().join(SNAPSHOT), list(tests, target_folder)?)?)
}

fn lines_only_in(text: &str, other: &str, mark: char) -> String {
    let other = BTreeSet::from_iter(other.lines());
    text.lines().filter(|line| !other.contains(line)).map(|line| format!("{mark} {line}\n")).collect()
}

fn list(mut tests: Command, target_folder: &Path) -> Result<String> {
    let folder = target_folder.join("api");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    tests.args(["--doc", "--quiet"]).env("RUSTDOC", std::env::current_exe()?).env(JSON_FOLDER, &folder).run()?;
    let files = CRATES.map(|name| folder.join(name).with_extension("json"));
    cargo("run --quiet --locked --package xtask --features api --bin list-api --").args(files).read()
}

/// Takes the arguments that cargo gives rustdoc for a crate's doctests.
pub fn stand_in_for_rustdoc(folder: &Path) -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let name = arguments.iter().skip_while(|&word| word != "--crate-name").nth(1);
    if !name.is_some_and(|name| CRATES.contains(&name.as_str())) {
        return Ok(());
    }
    let mut rustdoc = Command::new("rustdoc");
    rustdoc.env("RUSTC_BOOTSTRAP", "1"); // lets a stable Rust write JSON
    rustdoc.args(["-Zunstable-options", "--output-format=json", "--cap-lints=allow", "--out-dir"]).arg(folder);
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match word.as_str() {
            "--test" => {}
            // `--cfg` turns on features, and none of those is part of the stable API.
            "--cfg" | "--test-args" | "--test-run-directory" => drop(words.next()),
            _ => drop(rustdoc.arg(word)),
        }
    }
    rustdoc.read().map(drop)
}
