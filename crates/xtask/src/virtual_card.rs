//! An AMD card that is not there: Mesa's real Vulkan driver, RADV, over a stand-in for the kernel's. Pipelines are
//! compiled to the card's machine code, and nothing executes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::{Run, command};
use crate::tools::cache_folder;

/// Debian 12's own Mesa is too old to have cooperative matrices, and conda-forge has no stand-in.
const SUITES: [&str; 2] = ["bookworm", "bookworm-backports"];
const PACKAGES: &str = "mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1";

pub struct VirtualCard {
    libraries: PathBuf,
    driver_file: PathBuf,
}

impl VirtualCard {
    /// Unpacks the packages into the cache folder, the first time. It needs no root, and changes nothing else.
    pub fn set_up() -> Result<Self> {
        let folder = cache_folder()?.join("virtual-card");
        let libraries = folder.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
        // Written last, so an interrupted installation is done again.
        let driver_file = folder.join("driver.json");
        if !driver_file.exists() {
            unpack(&folder).context("could not set up the virtual card, which needs Debian 12 and its apt")?;
            let driver =
                serde_json::json!({"library_path": libraries.join("libvulkan_radeon.so"), "api_version": "1.3.0"});
            fs::write(&driver_file, serde_json::json!({"file_format_version": "1.0.0", "ICD": driver}).to_string())?;
        }
        Ok(Self { libraries, driver_file })
    }

    /// A command that sees only this card, and prints each pipeline's machine code on standard error.
    pub fn command(&self, chip: &str, program: impl AsRef<OsStr>, words: &str) -> Result<Command> {
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let libraries = [self.libraries.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
        let mut command = command(program, words);
        command
            .env("LD_LIBRARY_PATH", env::join_paths(libraries)?)
            .env("LD_PRELOAD", self.libraries.join("libamdgpu_noop_drm_shim.so"))
            .env("AMDGPU_GPU_ID", chip)
            .env("VK_DRIVER_FILES", &self.driver_file)
            .env("VK_ICD_FILENAMES", &self.driver_file)
            .env("RADV_DEBUG", "shaders,shaderstats,nocache");
        Ok(command)
    }
}

/// With those of their dependencies that this system lacks.
fn unpack(folder: &Path) -> Result<()> {
    let mirrors = command("apt-get", "indextargets --no-release-info --format $(REPO_URI)")
        .arg(format!("Release: {}", SUITES[0]))
        .read()?;
    let mirror = mirrors.lines().next().context("apt has no source for Debian 12")?;
    let work = folder.join("apt");
    for inner in ["lists/partial", "archives/partial", "no-sources"] {
        fs::create_dir_all(work.join(inner))?;
    }
    let key = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]";
    fs::write(work.join("sources.list"), SUITES.map(|suite| format!("deb {key} {mirror} {suite} main\n")).concat())?;

    let places = [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "no-sources"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", ""),
    ];
    let options = places.map(|(option, inner)| format!("-o{option}={}", work.join(inner).display()));
    let apt = |words: &str| command("apt-get", &format!("-qq -oDebug::NoLocking=1 {words}")).args(&options).run();
    apt("update")?;
    let download = "install --download-only --reinstall --no-install-recommends";
    apt(&format!("{download} --target-release {} {PACKAGES}", SUITES[1]))?;
    for entry in fs::read_dir(work.join("archives"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            command("dpkg-deb", "--extract").arg(path).arg(folder).read()?;
        }
    }
    Ok(fs::remove_dir_all(work)?)
}
