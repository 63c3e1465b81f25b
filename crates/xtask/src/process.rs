//! Running other programs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `program` with the space-separated `words`, in the workspace's root.
pub fn command(program: impl AsRef<OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace()).current_dir(root());
    // `cargo run` describes this package in variables that some build scripts watch, which would force rebuilds.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

pub fn cargo(words: &str) -> Command {
    command("cargo", words)
}

/// The value that follows each of `names`. `None` if the arguments hold anything else.
pub fn options<'a, const N: usize>(arguments: &'a [OsString], names: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let mut values = [None; N];
    for pair in arguments.chunks(2) {
        values[names.iter().position(|name| pair[0] == *name)?] = Some(pair.get(1)?.to_str()?);
    }
    Some(values)
}

pub trait Run {
    /// Shows the command, then runs it.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output.
    fn read(&mut self) -> Result<String>;
    /// Whether it exists and succeeds. Shows nothing.
    fn works(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let line = line(self);
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("could not start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let line = line(self);
        let output = self.stderr(Stdio::inherit()).output().with_context(|| format!("could not start `{line}`"))?;
        ensure!(output.status.success(), "`{line}` failed ({})", output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    fn works(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

fn line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
