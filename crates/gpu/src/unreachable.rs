//! Explains why a Linux machine that has a GPU shows no hardware adapter.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Vendor {
    Nvidia,
    Amd,
    Intel,
    /// Whatever card Windows lends to WSL.
    Wsl,
}

struct Card {
    vendor: Vendor,
    name: String,
}

/// `root` is the file system's, and `env` reads an environment variable.
pub fn diagnose(root: &Path, env: impl Fn(&str) -> Option<String>) -> Option<String> {
    let Card { vendor, name } = pci_card(root).or_else(|| device_file_card(root))?;
    let advice = advice(root, vendor, env);
    Some(format!("This machine has {name}, but Vulkan cannot reach it. {advice}"))
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn has_file(root: &Path, folders: &[&str], prefix: &str) -> bool {
    let mut files = folders.iter().flat_map(|folder| entries(root.join(folder)));
    files.any(|file| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix)))
}

/// Going by vendor leaves out a server's management chip and a virtual machine's display.
fn pci_card(root: &Path) -> Option<Card> {
    let cards = entries(root.join("sys/bus/pci/devices")).filter_map(|device| {
        let read = |file| Some(fs::read_to_string(device.join(file)).ok()?.trim().trim_start_matches("0x").to_owned());
        let (vendor_id, device_id) = (read("vendor")?, read("device")?);
        let (vendor, maker) = match vendor_id.as_str() {
            "10de" => (Vendor::Nvidia, "NVIDIA"),
            "1002" => (Vendor::Amd, "AMD"),
            "8086" => (Vendor::Intel, "Intel"),
            _ => return None,
        };
        let address = device.file_name()?;
        let model = nvidia_model(&root.join("proc/driver/nvidia/gpus").join(address));
        let model = model.unwrap_or_else(|| format!("{maker} GPU"));
        let name = format!("an {model} (PCI {vendor_id}:{device_id} at {})", address.display());
        // Class 03 is every kind of display and 3D controller.
        read("class")?.starts_with("03").then_some(Card { vendor, name })
    });
    cards.min_by_key(|card| (card.vendor, card.name.clone()))
}

fn nvidia_model(folder: &Path) -> Option<String> {
    let information = fs::read_to_string(folder.join("information")).ok()?;
    let model = information.lines().find_map(|line| line.strip_prefix("Model:"))?.trim();
    Some(format!("NVIDIA {}", model.trim_start_matches("NVIDIA ")))
}

/// Sandboxes often hide the PCI bus.
fn device_file_card(root: &Path) -> Option<Card> {
    let signs = [
        ("nvidia", Vendor::Nvidia, "an NVIDIA GPU (/dev/nvidia*)"),
        ("kfd", Vendor::Amd, "an AMD GPU (/dev/kfd)"),
        ("dxg", Vendor::Wsl, "a GPU shared by Windows (/dev/dxg)"),
    ];
    let (_, vendor, name) = signs.into_iter().find(|(prefix, ..)| has_file(root, &["dev"], prefix))?;
    Some(Card { vendor, name: name.into() })
}

/// Every cause that shows, since rented machines often have several.
fn advice(root: &Path, vendor: Vendor, env: impl Fn(&str) -> Option<String>) -> String {
    const LIBRARIES: &[&str] =
        &["usr/lib", "usr/lib64", "usr/local/lib", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu"];
    const DRIVER_FILES: &[&str] = &["usr/share/vulkan/icd.d", "usr/local/share/vulkan/icd.d", "etc/vulkan/icd.d"];
    /// Where some clusters mount it.
    const MOUNTED_DRIVER_FILE: &str = "usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json";
    const VARIABLES: [&str; 2] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];
    const MESA: &str = "There is no Vulkan driver file for it in /usr/share/vulkan/icd.d: install Mesa's \
        (`apt install mesa-vulkan-drivers`).";
    let (driver_file, no_driver_file) = match vendor {
        Vendor::Wsl => return "WSL has no full Vulkan driver: run willfit on Windows itself.".into(),
        Vendor::Nvidia => (
            "nvidia",
            "There is no nvidia_icd.json in /usr/share/vulkan/icd.d or /etc/vulkan/icd.d: install the graphics part \
            of NVIDIA's driver, at the version that `nvidia-smi` shows \
            (on Ubuntu, `apt install libnvidia-gl-VERSION`).",
        ),
        Vendor::Amd => ("radeon", MESA),
        Vendor::Intel => ("intel", MESA),
    };

    let mut causes = Vec::new();
    if !has_file(root, LIBRARIES, "libvulkan.so") {
        causes.push(
            "The Vulkan loader is missing: install it (`apt install libvulkan1`, `dnf install vulkan-loader`).".into(),
        );
    }
    let capabilities = env("NVIDIA_DRIVER_CAPABILITIES");
    let in_container =
        capabilities.is_some() || root.join(".dockerenv").exists() || root.join("run/.containerenv").exists();
    let has_graphics =
        capabilities.is_some_and(|list| list.split(',').any(|item| matches!(item.trim(), "graphics" | "all")));
    if vendor == Vendor::Nvidia && in_container && !has_graphics {
        causes.push(
            "This container was not given NVIDIA's graphics libraries: start it with \
            `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics`."
                .into(),
        );
    } else if !has_file(root, DRIVER_FILES, driver_file) {
        let named = VARIABLES.iter().any(|name| env(name).is_some_and(|files| files.contains(driver_file)));
        if vendor == Vendor::Nvidia && root.join(MOUNTED_DRIVER_FILE).exists() {
            let advice =
                format!("Vulkan does not look where its driver file is: set VK_DRIVER_FILES=/{MOUNTED_DRIVER_FILE}.");
            causes.extend((!named).then_some(advice));
        } else {
            causes.push(no_driver_file.into());
        }
    }
    if vendor == Vendor::Nvidia && !["libEGL.so.1", "libXext.so.6"].iter().all(|name| has_file(root, LIBRARIES, name)) {
        causes.push(
            "NVIDIA's Vulkan driver needs libEGL and libXext even without a display, and CUDA images leave them out: \
            install them (`apt install libegl1 libxext6`, `dnf install libglvnd-egl libXext`)."
                .into(),
        );
    }
    for variable in VARIABLES {
        if env(variable).is_some_and(|files| !files.is_empty() && !files.contains(driver_file)) {
            causes.push(format!("{variable} limits Vulkan to other drivers: unset it."));
        }
    }
    if causes.is_empty() {
        return "The loader and a driver file are there, so the driver failed to start. Check that you may open the \
            card's files in /dev (the `render` and `video` groups); `VK_LOADER_DEBUG=error vulkaninfo --summary` \
            tells more."
            .into();
    }
    causes.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOADER: &str = "usr/lib/x86_64-linux-gnu/libvulkan.so.1";
    const NVIDIA_DRIVER: &str = "etc/vulkan/icd.d/nvidia_icd.json";
    const EGL: &str = "usr/lib/x86_64-linux-gnu/libEGL.so.1";
    const XEXT: &str = "usr/lib/x86_64-linux-gnu/libXext.so.6";
    const H100: (&str, &str) = ("0x10de", "0x030200");

    /// A machine with these PCI devices (vendor and class), files and variables.
    fn machine(pci: &[(&str, &str)], files: &[&str], variables: &[(&str, &str)]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (slot, &(vendor, class)) in pci.iter().enumerate() {
            for (file, text) in [("vendor", vendor), ("class", class), ("device", "0x2330")] {
                write(&format!("sys/bus/pci/devices/0000:0{slot}:00.0/{file}"), text);
            }
        }
        files.iter().for_each(|file| write(file, "Model: \t\t NVIDIA H100 PCIe"));
        diagnose(root.path(), |name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[track_caller]
    fn assert_says(message: Option<String>, present: &[&str], absent: &[&str]) {
        let message = message.expect("no GPU was noticed");
        assert!(present.iter().all(|words| message.contains(words)), "{message}");
        assert!(!absent.iter().any(|words| message.contains(words)), "{message}");
    }

    #[test]
    fn management_chips_virtual_displays_and_network_cards_are_not_gpus() {
        assert_eq!(machine(&[], &[], &[]), None);
        let pci = [("0x1a03", "0x030000"), ("0x1234", "0x030000"), ("0x8086", "0x020000")];
        assert_eq!(machine(&pci, &["dev/null"], &[]), None);
    }

    #[test]
    fn a_bare_cuda_machine_is_told_all_that_it_lacks() {
        let message =
            machine(&[("0x8086", "0x030000"), H100], &["proc/driver/nvidia/gpus/0000:01:00.0/information"], &[]);
        assert_says(message, &["an NVIDIA H100 PCIe (PCI 10de:2330", "libvulkan1", "nvidia_icd.json"], &["container"]);
    }

    #[test]
    fn a_container_needs_the_graphics_capability() {
        let with = |list| machine(&[], &["dev/nvidia0", LOADER], &[("NVIDIA_DRIVER_CAPABILITIES", list)]);
        assert_says(with("compute,utility"), &["NVIDIA_DRIVER_CAPABILITIES"], &["libvulkan1", "nvidia_icd.json"]);
        assert_says(with("all"), &["nvidia_icd.json"], &["NVIDIA_DRIVER_CAPABILITIES"]);
    }

    #[test]
    fn a_cuda_image_is_told_of_the_two_libraries_and_not_of_permissions() {
        let with = |more: &[&str]| {
            let files = [&["dev/nvidia0", LOADER, NVIDIA_DRIVER, "usr/lib/x86_64-linux-gnu/libEGL_nvidia.so.0"], more];
            machine(&[], &files.concat(), &[("NVIDIA_DRIVER_CAPABILITIES", "all")])
        };
        for present in [&[][..], &[EGL], &[XEXT]] {
            assert_says(with(present), &["apt install libegl1 libxext6"], &["groups"]);
        }
        assert_says(with(&[EGL, XEXT]), &["groups"], &["libegl1"]);
    }

    #[test]
    fn a_driver_file_off_the_loaders_path_is_named() {
        let files = ["dev/nvidia0", LOADER, EGL, XEXT, "usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json"];
        assert_says(machine(&[], &files, &[]), &["VK_DRIVER_FILES=/usr/local/nvidia/"], &["install"]);
    }

    #[test]
    fn other_vendors_get_their_own_fix() {
        assert_says(
            machine(&[], &["dev/kfd", LOADER, NVIDIA_DRIVER], &[]),
            &["AMD", "mesa-vulkan-drivers"],
            &["libegl1"],
        );
        assert_says(machine(&[], &["dev/dxg"], &[]), &["Windows itself"], &["libvulkan1"]);
    }

    #[test]
    fn a_complete_installation_points_to_the_environment_or_the_driver() {
        let with = |variables| machine(&[H100], &[LOADER, NVIDIA_DRIVER, EGL, XEXT], variables);
        assert_says(with(&[("VK_ICD_FILENAMES", "lvp_icd.json")]), &["VK_ICD_FILENAMES"], &["install"]);
        assert_says(with(&[]), &["vulkaninfo"], &["install"]);
    }
}
