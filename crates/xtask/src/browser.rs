//! Chromium, and the tests that drive the site in it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::{Run, command};
use crate::tools;

const NAMES: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];

pub struct Browser {
    python: PathBuf,
    /// `None` for Playwright's own.
    program: Option<OsString>,
}

impl Browser {
    pub fn set_up() -> Result<Self> {
        let python = tools::playwright()?;
        let mut program = env::var_os("WILLFIT_CHROMIUM").or_else(on_path);
        // conda-forge has no Chromium. A container that is root is mostly a CI job's, and has no other way to one.
        let is_root = || command("id", "-u").read().is_ok_and(|id| id.trim() == "0");
        if program.is_none() && fs::exists("/etc/debian_version")? && is_root() {
            let install = "install --yes --quiet --no-install-recommends chromium";
            let installed = command("apt-get", "update --quiet").run().and_then(|()| command("apt-get", install).run());
            program = installed.ok().and_then(|()| on_path());
        }
        if program.is_none() {
            let installed = command(&python, "-m playwright install chromium").run();
            installed.context("found no Chromium: install one, or set WILLFIT_CHROMIUM to its path")?;
        }
        Ok(Self { python, program })
    }

    /// Of the site in `dist/`. The arguments go to `unittest`.
    pub fn test(&self, arguments: &[OsString]) -> Result<()> {
        let mut tests = command(&self.python, "-m unittest discover --verbose --start-directory tests/browser");
        tests.envs(self.program.iter().map(|program| ("WILLFIT_CHROMIUM", program))).args(arguments).run()
    }
}

fn on_path() -> Option<OsString> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let paths = NAMES.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.filter(|path| path.is_file()).find(|path| command(path, "--version").works()).map(PathBuf::into)
}
