//! The programs that tests start: ffmpeg for robots' videos.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Run, command};
use crate::tools::Tools;

/// Installs what is missing, and returns the environment variables that put it to use.
pub fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(vec![("PATH", env::join_paths(ffmpeg()?.into_iter().chain(env::split_paths(&inherited)))?)])
}

/// Its folder, unless the one on PATH will do. The decoder that is named plain `av1` needs hardware.
fn ffmpeg() -> Result<Option<PathBuf>> {
    let decoders = command("ffmpeg", "-hide_banner -decoders").read().unwrap_or_default();
    if ["libdav1d", "libaom-av1"].iter().any(|decoder| decoders.contains(decoder)) {
        return Ok(None);
    }
    let otherwise = "put an ffmpeg that has libdav1d on PATH";
    let installed = Tools { name: "ffmpeg", conda: &["ffmpeg=9.*=lgpl*"], pip: &[], otherwise }.install()?;
    Ok(Some(installed.join(if cfg!(windows) { "Library/bin" } else { "bin" })))
}
