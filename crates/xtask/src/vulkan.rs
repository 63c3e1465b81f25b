//! Makes sure that wgpu finds an adapter on Linux. Other systems always bring one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::tools::Tools;

const LOADER: &str = "libvulkan.so.1";
/// The loader's current and former names for its list of drivers.
const DRIVER_VARIABLES: [&str; 2] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];
/// PCI vendors, each with a word in the name of its driver's file. NVIDIA's own driver has a device node of its own.
const OPEN_DRIVERS: [(&str, &str); 3] = [("0x1002", "radeon"), ("0x8086", "intel"), ("0x10de", "nouveau")];

/// Installs what is missing, and returns the environment variables that put it to use.
pub fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let mut variables = Vec::new();
    if !cfg!(target_os = "linux") {
        return Ok(variables);
    }

    let libraries: Vec<_> = env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths).collect();
    let system = ["/usr/lib", "/usr/lib64", &format!("/usr/lib/{}-linux-gnu", env::consts::ARCH)].map(PathBuf::from);
    if !libraries.iter().chain(&system).any(|folder| folder.join(LOADER).exists()) {
        variables.push(("LD_LIBRARY_PATH", env::join_paths(libraries.into_iter().chain([install_loader()?]))?));
    }

    if let Some(name) = DRIVER_VARIABLES.into_iter().find(|name| env::var_os(name).is_some_and(|list| !list.is_empty()))
    {
        eprintln!("GPU tests use the driver that {name} names.");
    } else if has_gpu_with_driver(Path::new("/")) {
        eprintln!("GPU tests use this machine's GPU.");
    } else {
        eprintln!("Found no GPU with a Vulkan driver, so GPU tests use lavapipe, a software one.");
        let driver = install_lavapipe()?;
        variables.extend(DRIVER_VARIABLES.map(|name| (name, driver.clone().into())));
    }
    Ok(variables)
}

/// Returns a folder with only the loader in it, so that conda's other libraries do not replace the system's.
fn install_loader() -> Result<PathBuf> {
    let otherwise = "install your system's Vulkan loader (libvulkan1 or vulkan-loader)";
    let installed = Tools { name: "vulkan-loader", conda: &["libvulkan-loader"], pip: &[], otherwise }.install()?;
    let alone = installed.join("alone");
    if !alone.join(LOADER).exists() {
        fs::create_dir_all(&alone)?;
        let loader = installed.join("lib").join(LOADER);
        fs::copy(&loader, alone.join(LOADER)).with_context(|| format!("could not copy {}", loader.display()))?;
    }
    Ok(alone)
}

/// A distribution's lavapipe is not used: old ones silently cut long loops short.
fn install_lavapipe() -> Result<PathBuf> {
    let otherwise = "install Mesa 26 or later and set VK_DRIVER_FILES to its lvp_icd file";
    let installed = Tools { name: "lavapipe", conda: &["mesa-lavapipe=26"], pip: &[], otherwise }.install()?;
    Ok(installed.join(format!("share/vulkan/icd.d/lvp_icd.{}.json", env::consts::ARCH)))
}

fn has_gpu_with_driver(root: &Path) -> bool {
    let names = |folder: &str| -> Vec<String> {
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    };
    // A container sees the host's cards in /sys, but only its own in /dev.
    let vendor = |node| fs::read_to_string(root.join(format!("sys/class/drm/{node}/device/vendor"))).ok();
    let present: Vec<_> = names("dev/dri").into_iter().filter_map(vendor).collect();

    let drivers = ["etc/vulkan/icd.d", "usr/share/vulkan/icd.d"].map(names).concat();
    let has_driver = |word: &str| drivers.iter().any(|driver| driver.contains(word));
    let has_card = |vendor: &str| present.iter().any(|id| id.trim() == vendor);
    (root.join("dev/nvidiactl").exists() && has_driver("nvidia"))
        || OPEN_DRIVERS.into_iter().any(|(vendor, word)| has_card(vendor) && has_driver(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_gpu(files: &[(&str, &str)]) -> bool {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        has_gpu_with_driver(root.path())
    }

    #[test]
    fn a_gpu_counts_only_with_its_own_driver() {
        let (node, vendor) = (("dev/dri/renderD128", ""), ("sys/class/drm/renderD128/device/vendor", "0x1002\n"));
        let (radeon, nvidia) =
            (("usr/share/vulkan/icd.d/radeon_icd.json", ""), ("etc/vulkan/icd.d/nvidia_icd.json", ""));
        assert!(has_gpu(&[node, vendor, radeon]));
        assert!(has_gpu(&[("dev/nvidiactl", ""), nvidia]));
        assert!(!has_gpu(&[node, vendor, nvidia]));
        assert!(!has_gpu(&[vendor, radeon]));
        assert!(!has_gpu(&[("dev/nvidiactl", ""), radeon]));
    }
}
