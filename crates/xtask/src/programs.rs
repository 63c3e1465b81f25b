//! The programs that tests start: ffmpeg for robots' videos, spirv-val for the kernels, and Open MPI for runs on several ranks.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Run, command};
use crate::tools::{Tools, programs_in};

/// For cargo. Open MPI does not run on Windows.
pub const MPI_FEATURE: &str = if cfg!(windows) { "" } else { "--features willfit-cli/mpi" };

type Variables = Vec<(&'static str, OsString)>;

/// Installs what is missing, and returns the environment variables that put it to use.
pub fn variables() -> Result<Variables> {
    with_mpi([ffmpeg()?, spirv_val()?].into_iter().flatten().collect())
}

/// The same for Open MPI alone. Whoever sets MPICC has an Open MPI and a libclang of their own.
pub fn mpi_variables() -> Result<Variables> {
    with_mpi(Vec::new())
}

fn with_mpi(mut path: Vec<PathBuf>) -> Result<Variables> {
    let mut variables = Variables::new();
    if !cfg!(windows) && env::var_os("MPICC").is_none() {
        let otherwise = "install Open MPI and libclang, and set MPICC=mpicc";
        // Loading conda's Open MPI 5 takes 0.4 s, and the tests start willfit very often.
        let installed = Tools { name: "mpi", conda: &["openmpi=4.1", "libclang"], pip: &[], otherwise }.install()?;
        // conda's packages expect conda's compiler, and its libclang comes without headers such as stddef.h.
        let headers = command("cc", "-print-file-name=include").read()?;
        variables.extend([
            ("MPICC", installed.join("bin/mpicc").into()),
            ("OMPI_CC", "cc".into()),
            // All ranks are on this machine, which may have no ssh.
            ("OMPI_MCA_plm_rsh_agent", "false".into()),
            ("OMPI_MCA_oob_tcp_if_include", "127.0.0.1/8".into()),
            ("LIBCLANG_PATH", installed.join("lib").into()),
            ("BINDGEN_EXTRA_CLANG_ARGS", format!("'-I{}'", headers.trim()).into()),
        ]);
        path.push(installed.join("bin"));
    }
    path.extend(env::var_os("PATH").iter().flat_map(env::split_paths));
    variables.push(("PATH", env::join_paths(path)?));
    Ok(variables)
}

/// Its folder, unless the one on PATH will do. The decoder that is named plain `av1` needs hardware.
fn ffmpeg() -> Result<Option<PathBuf>> {
    let decoders = command("ffmpeg", "-hide_banner -decoders").read().unwrap_or_default();
    if ["libdav1d", "libaom-av1"].iter().any(|decoder| decoders.contains(decoder)) {
        return Ok(None);
    }
    let otherwise = "put an ffmpeg that has libdav1d on PATH";
    let installed = Tools { name: "ffmpeg", conda: &["ffmpeg=9.*=lgpl*"], pip: &[], otherwise }.install()?;
    Ok(Some(programs_in(&installed)))
}

/// Its folder, unless it is on PATH.
fn spirv_val() -> Result<Option<PathBuf>> {
    if command("spirv-val", "--version").works() {
        return Ok(None);
    }
    let tools = Tools { name: "spirv", conda: &["spirv-tools>=2024"], pip: &[], otherwise: "put spirv-val on PATH" };
    Ok(Some(programs_in(&tools.install()?)))
}
