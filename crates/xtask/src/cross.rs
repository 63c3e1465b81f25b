//! Builds for the systems that the tests do not run on.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::{Run, command};
use crate::tools::Tools;

/// Each target, and what cargo does for it. Checking needs no linker for the target.
const BUILDS: [(&str, &str); 3] = [
    ("wasm32-unknown-unknown", "build --package willfit-train"),
    ("aarch64-apple-darwin", "check --package willfit-gpu"),
    ("x86_64-pc-windows-msvc", "check --package willfit-gpu"),
];
/// The first release from our minimum on for which conda-forge has all those targets.
const CONDA_RUST: &str = "1.96.0";

/// A Rust that has the standard library of every target.
pub enum CrossCompiler {
    OnPath,
    Installed { bin: PathBuf },
}

impl CrossCompiler {
    pub fn set_up() -> Result<Self> {
        let mut missing = Vec::new();
        for (target, _) in BUILDS {
            if !Path::new(command("rustc", "--print target-libdir --target").arg(target).read()?.trim()).is_dir() {
                missing.push(target);
            }
        }
        if missing.is_empty() {
            return Ok(Self::OnPath);
        }
        let add = format!("target add {}", missing.join(" "));
        eprintln!("$ rustup {add}");
        if command("rustup", &add).works() {
            return Ok(Self::OnPath);
        }

        eprintln!("That failed, so conda-forge's Rust {CONDA_RUST} will build for those targets.");
        let libraries = BUILDS.map(|(target, _)| format!("rust-std-{target}={CONDA_RUST}"));
        let compiler = format!("rust={CONDA_RUST}");
        let conda: Vec<_> = [&compiler].into_iter().chain(&libraries).map(String::as_str).collect();
        let otherwise = &format!("get `rustup {add}` to succeed");
        Ok(Self::Installed { bin: Tools { name: "rust", conda: &conda, pip: &[], otherwise }.install()?.join("bin") })
    }

    /// `target_folder` is not the usual one, where two compilers would keep replacing each other's work.
    pub fn build_all(&self, target_folder: &Path) -> Result<()> {
        for (target, words) in BUILDS {
            let mut cargo = match self {
                Self::OnPath => command("cargo", words),
                Self::Installed { bin } => {
                    let mut cargo = command(bin.join("cargo"), words);
                    cargo.env("RUSTC", bin.join("rustc"));
                    cargo
                }
            };
            cargo.args(["--locked", "--target", target, "--target-dir"]).arg(target_folder).run()?;
        }
        Ok(())
    }
}
