//! `cargo xtask`: the tests, lints, web site and benchmark, each with the tools that it needs.

mod api;
mod browser;
mod bundle;
mod circles;
mod cross;
mod kernels;
mod machine_code;
mod package;
mod process;
mod programs;
mod tools;
mod virtual_card;
mod vulkan;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::browser::Browser;
use crate::cross::CrossCompiler;
use crate::process::{Run, cargo, command};
use crate::programs::MPI_FEATURE;

const USAGE: &str = "\
Usage: cargo xtask TASK [ARGUMENTS]

  test     Run every lint and test, the browser's too, and check the API, macOS and Windows. Arguments go to `cargo test`.
  rust     Run only the Rust tests, or some: `--test data`, `--lib`, `--test ops matmul`. Arguments go to `cargo test`.
  pytest   Run only the Python package's tests. Arguments go to pytest. With --update, rewrite its keywords' types.
  lint     Only the lints: rustfmt, clippy, ruff, mypy, ESLint (with the scripts' tests), actionlint and import circles.
  api      Compare willfit-train's public API with its snapshot. With --update, rewrite the snapshot.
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
    let json_folder = std::env::var_os(api::JSON_FOLDER);
    let result = match task.to_str() {
        _ if let Some(folder) = json_folder => api::stand_in_for_rustdoc(folder.as_ref()),
        Some("test") => test(&arguments),
        Some("rust") => rust_tests().and_then(|mut tests| tests.args(&arguments).run()),
        Some("pytest") => pytest(&arguments),
        Some("lint") if arguments.is_empty() => lint(),
        Some("api") if arguments.is_empty() => check_api(),
        Some("api") if arguments == ["--update"] => update_api(),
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

/// Neither the compiler nor the tests keep every core busy, so several things go on at once.
fn test(arguments: &[OsString]) -> Result<()> {
    let mut commands = rust_tests_in_parts(arguments)?;
    thread::scope(|scope| {
        let rust: Vec<_> = commands.iter_mut().map(|command| scope.spawn(|| command.run())).collect();
        let results = [other_checks()].into_iter().chain(rust.into_iter().map(|it| it.join().expect("none panics")));
        let errors: Vec<_> = results.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    })
}

/// The kernels' tests take turns at two devices, on each of which a software driver compiles with one thread. So each
/// device's tests get a process, beside one for all other tests.
fn rust_tests_in_parts(arguments: &[OsString]) -> Result<Vec<Command>> {
    const PARTS: [&[&str]; 2] = [&["variants::"], &["agree::", "gpu::", "mixed::", "narrow::"]];
    let with = |words: String| {
        let mut tests = rust_tests()?;
        tests.args(arguments).args(words.split_whitespace());
        Ok(tests)
    };
    // Other arguments may choose tests themselves.
    if arguments.iter().any(|word| word != "--no-fail-fast") {
        return Ok(vec![with(String::new())?]);
    }
    let skipped = PARTS.concat().iter().map(|name| format!(" --skip {name}")).collect::<String>();
    let parts = PARTS.map(|names| format!("-- --test-threads 1 {}", names.join(" ")));
    parts.into_iter().chain([format!("--{skipped}")]).map(with).collect()
}

fn other_checks() -> Result<()> {
    lint_without_compiling()?;
    let (cross, browser) = (CrossCompiler::set_up()?, Browser::set_up()?);
    web(&[])?;
    browser.test(&[])?;
    cross.check_desktops(&target_folder()?)?;
    pytest(&[]).and_then(|()| check_api())
}

fn check_api() -> Result<()> {
    api::check(rust_tests()?, &target_folder()?)
}

fn update_api() -> Result<()> {
    api::update(rust_tests()?, &target_folder()?)
}

fn pytest(arguments: &[OsString]) -> Result<()> {
    package::test(of_workspace(package::BUILD)?, &target_folder()?, arguments)
}

fn rust_tests() -> Result<Command> {
    of_workspace("test")
}

/// Always of the whole workspace, since cargo would build the dependencies again for each choice of crates.
fn of_workspace(words: &str) -> Result<Command> {
    let mut cargo = with_clippy(&format!("{words} --workspace --locked {MPI_FEATURE}"))?;
    cargo.envs(vulkan::variables()?).envs(programs::variables()?);
    Ok(cargo)
}

/// Clippy compiles our crates, and lints them as it does. `cargo clippy` would go through every dependency once more.
fn with_clippy(words: &str) -> Result<Command> {
    tools::rust_linters()?;
    let mut cargo = cargo(words);
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "--deny=warnings");
    Ok(cargo)
}

fn web(arguments: &[OsString]) -> Result<()> {
    let modules = CrossCompiler::for_web()?.build_web(&target_folder()?)?;
    cargo("run --locked --package xtask --features site --bin site --").args(modules).args(arguments).run()
}

fn browser(arguments: &[OsString]) -> Result<()> {
    let browser = Browser::set_up()?;
    web(&[])?;
    browser.test(arguments)
}

fn lint() -> Result<()> {
    let mut tests = rust_tests()?;
    lint_without_compiling()?;
    tests.arg("--no-run").run()?;
    of_workspace(package::BUILD)?.run()
}

fn lint_without_compiling() -> Result<()> {
    circles::check()?;
    cargo("fmt --all --check").run()?;
    // A macro declares these modules, so `cargo fmt` does not find them.
    let families = std::fs::read_dir(process::root().join("crates/models/src/families"))?;
    let families: Vec<_> = families.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    command("rustfmt", "--edition 2024 --check").args(families).run()?;
    let python = tools::python_linters()?;
    for check in ["-m ruff check", "-m ruff format --check", "-m mypy"] {
        command(&python, check).run()?;
    }
    let path = tools::path_with_node()?;
    for words in ["ci --no-audit --no-fund --loglevel error", "test"] {
        command(if cfg!(windows) { "npm.cmd" } else { "npm" }, words).env("PATH", &path).run()?;
    }
    command(tools::actionlint()?, "").run()
}

fn setup() -> Result<()> {
    for (name, value) in [vulkan::variables()?, programs::variables()?].concat() {
        println!("{name}={}", value.display());
    }
    CrossCompiler::set_up()?;
    Browser::set_up()?;
    tools::rust_linters()?;
    tools::pytest()?;
    tools::actionlint()?;
    tools::path_with_node()?;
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
