//! `cargo xtask`: the tests, lints, web site and benchmark, each with the tools that it needs.

mod browser;
mod bundle;
mod cross;
mod kernels;
mod machine_code;
mod process;
mod programs;
mod tools;
mod virtual_card;
mod vulkan;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::browser::Browser;
use crate::cross::CrossCompiler;
use crate::process::{Run, cargo, command};
use crate::programs::MPI_FEATURE;

const USAGE: &str = "\
Usage: cargo xtask TASK [ARGUMENTS]

  test     Run every test, the browser's too, and check macOS and Windows. Arguments go to `cargo test`.
  lint     Check the Rust with rustfmt and clippy, and the Python with ruff and mypy.
  setup    Only install what `test` and `lint` need.
  web      Build the static site into dist/. With --serve, also serve it on this machine.
  browser  Build the site, and run only the browser's tests. Arguments go to Python's unittest.
  bench    Compare speed and memory with PyTorch + PEFT on a device that both can use. Takes --help.
  kernels  Count registers, spills and instructions in a real AMD driver's machine code, with no card. Needs Debian 12.
  bundle   Pack the kernel tests, doctor and the benchmark for a Linux machine that has a card and no network.
  ranks    Compare the speed of two CPU ranks with one. Takes --help.
  python   Run Python with PyTorch, transformers and PEFT, for the scripts in tests/reference.

Missing tools are installed under willfit/tools in your cache folder, with micromamba, mamba or conda.";

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let task = words.next().unwrap_or_default();
    let arguments: Vec<_> = words.collect();
    let result = match task.to_str() {
        Some("test") => test(&arguments),
        Some("lint") if arguments.is_empty() => lint(),
        Some("setup") if arguments.is_empty() => setup(),
        Some("web") if arguments.iter().all(|word| word == "--serve") => web(&arguments),
        Some("browser") => browser(&arguments),
        Some("bench") => bench(&arguments),
        Some("kernels") => target_folder().and_then(|target| kernels::run(&arguments, &target)),
        Some("bundle") => target_folder().and_then(|target| bundle::run(&arguments, &target)),
        Some("ranks") => ranks(&arguments),
        Some("python") => python(&arguments),
        Some("help" | "--help" | "-h") => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(arguments: &[OsString]) -> Result<()> {
    // A missing tool should show before the long build, not after it.
    let (vulkan, cross, browser) = (vulkan::variables()?, CrossCompiler::set_up()?, Browser::set_up()?);
    let mut test = cargo(&format!("test --release --workspace --locked {MPI_FEATURE}"));
    test.args(arguments).envs(vulkan).envs(programs::variables()?).run()?;
    cross.check_desktops(&target_folder()?)?;
    web(&[])?;
    browser.test(&[])
}

fn web(arguments: &[OsString]) -> Result<()> {
    let module = CrossCompiler::for_web()?.build_web(&target_folder()?)?;
    cargo("run --locked --package xtask --features site --bin site --").arg(module).args(arguments).run()
}

fn browser(arguments: &[OsString]) -> Result<()> {
    let browser = Browser::set_up()?;
    web(&[])?;
    browser.test(arguments)
}

fn lint() -> Result<()> {
    tools::rust_linters()?;
    let python = tools::python_linters()?;
    cargo("fmt --all --check").run()?;
    for check in ["-m ruff check", "-m ruff format --check", "-m mypy"] {
        command(&python, check).run()?;
    }
    let clippy = format!("clippy --workspace --all-targets --locked {MPI_FEATURE} -- --deny warnings");
    cargo(&clippy).envs(programs::mpi_variables()?).run()
}

fn setup() -> Result<()> {
    for (name, value) in [vulkan::variables()?, programs::variables()?].concat() {
        println!("{name}={}", value.display());
    }
    CrossCompiler::set_up()?;
    Browser::set_up()?;
    tools::rust_linters()?;
    tools::python_linters().map(drop)
}

fn bench(arguments: &[OsString]) -> Result<()> {
    let python = tools::pytorch()?;
    cargo("build --release --locked --bin willfit").run()?;
    let willfit = target_folder()?.join("release/willfit");
    command(python, "tests/reference/bench.py").arg(willfit).args(arguments).envs(vulkan::variables()?).run()
}

fn ranks(arguments: &[OsString]) -> Result<()> {
    let mpi = programs::mpi_variables()?;
    cargo("build --release --locked --bin willfit --features mpi").envs(mpi.clone()).run()?;
    let willfit = target_folder()?.join("release/willfit");
    command("python3", "tests/reference/bench_ranks.py").arg(willfit).args(arguments).envs(mpi).run()
}

fn python(arguments: &[OsString]) -> Result<()> {
    command(tools::pytorch()?, "").current_dir(std::env::current_dir()?).args(arguments).run()
}

fn target_folder() -> Result<PathBuf> {
    let metadata: serde_json::Value = serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?;
    Ok(metadata["target_directory"].as_str().context("`cargo metadata` names no target folder")?.into())
}
