//! `cargo xtask bundle`: one archive that tries a card on a Linux machine with no network, no Rust and no Vulkan loader.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, cargo, command, options};
use crate::tools::Tools;

const USAGE: &str = "cargo xtask bundle [--prebuilt DIR], where DIR holds the programs willfit, ops and executor";
const NAME: &str = "willfit-bundle";
const MOST_BYTES: u64 = 60 << 20;
/// The command, and the test programs of the kernels and of the GPU's executor.
const PROGRAMS: [&str; 3] = ["willfit", "ops", "executor"];
const SCRIPTS: [(&str, &str); 3] = [
    ("crates/xtask/src/bundle.sh", "run"),
    ("tests/reference/bench.py", "bench.py"),
    ("tests/reference/train_pytorch.py", "train_pytorch.py"),
];
/// The Vulkan loader, and what NVIDIA's driver needs that CUDA images lack. conda-forge builds them for old systems.
const PACKAGES: [&str; 3] = ["libvulkan-loader", "libegl", "xorg-libxext"];
const LIBRARIES: [&str; 8] = [
    "libvulkan.so.1",
    "libEGL.so.1",
    "libGLdispatch.so.0",
    "libXext.so.6",
    "libX11.so.6",
    "libxcb.so.1",
    "libXau.so.6",
    "libXdmcp.so.6",
];

pub fn run(arguments: &[OsString], target_folder: &Path) -> Result<()> {
    let [prebuilt] = options(arguments, ["--prebuilt"]).context(USAGE)?;
    ensure!(cfg!(target_os = "linux"), "the bundle holds this machine's programs, so it must be made on Linux");
    let otherwise = "make the bundle on a machine that has one";
    let installed = Tools { name: "bundle", conda: &PACKAGES, pip: &[], otherwise }.install()?;
    let programs = match prebuilt {
        Some(folder) => PROGRAMS.iter().map(|name| Ok(std::path::absolute(folder)?.join(name))).collect(),
        None => build(),
    }?;

    let folder = target_folder.join(NAME);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(folder.join("lib"))?;
    for (name, program) in PROGRAMS.iter().zip(programs) {
        command("strip", "-o").arg(folder.join(name)).arg(program).run()?;
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let scripts = SCRIPTS.map(|(from, to)| (root.join(from), folder.join(to)));
    let libraries = LIBRARIES.map(|name| (installed.join("lib").join(name), folder.join("lib").join(name)));
    for (from, to) in scripts.into_iter().chain(libraries) {
        fs::copy(&from, to).with_context(|| format!("could not copy {}", from.display()))?;
    }

    let archive = target_folder.join(format!("{NAME}.tar.gz"));
    command("tar", "--create --gzip --file").arg(&archive).arg("--directory").arg(target_folder).arg(NAME).run()?;
    let size_bytes = fs::metadata(&archive)?.len();
    let size = format!("{} takes {:.1} MiB", archive.display(), size_bytes as f64 / f64::from(1 << 20));
    ensure!(size_bytes < MOST_BYTES, "{size}, and must stay under {} MiB", MOST_BYTES >> 20);
    println!("{size}. On the other machine:\n  tar xf {NAME}.tar.gz && {NAME}/run results");
    Ok(())
}

/// Without MPI, which the other machine may lack.
fn build() -> Result<Vec<PathBuf>> {
    let words =
        "build --release --locked --message-format json-render-diagnostics --bin willfit --test ops --test executor";
    let output =
        cargo(&format!("{words} --package willfit-cli --package willfit-tests --package willfit-gpu")).read()?;
    let messages: Vec<Value> = output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let find = |name: &&str| {
        let mut own = messages.iter().filter(|message| message["target"]["name"] == *name);
        let path = own.find_map(|message| message["executable"].as_str());
        Ok(path.with_context(|| format!("cargo built no program called {name}"))?.into())
    };
    PROGRAMS.iter().map(find).collect()
}
