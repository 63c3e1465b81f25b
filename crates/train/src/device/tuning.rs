//! Gets a run its kernels: from the cache, or by tuning.

use std::time::Duration;

use willfit_gpu::{Adapter, Tuned};
use willfit_graph::{DeviceError, Scope};
use willfit_plan::Plan;

use crate::inputs::Inputs;

/// The trial that is running then may take a few seconds more.
const BUDGET: Duration = Duration::from_secs(15);
/// A smaller model would never win the time back. The tuner's own buffers are smaller, so they are never the peak.
const SMALLEST_TUNED_BYTES: u64 = 64 << 20;

pub async fn kernels(adapter: &Adapter, mixed: bool, plan: &Plan, inputs: &Inputs) -> Result<Tuned, DeviceError> {
    let lasting = plan.program.tensors.iter().zip(&plan.placements).filter(|(tensor, _)| tensor.scope == Scope::Run);
    let size_bytes = lasting.map(|(_, placement)| placement.size_bytes()).sum::<u64>().min(plan.device_bytes());
    // Timings vary, so runs repeat only if the choices are kept, and a browser has nowhere to keep them.
    let timed = !inputs.settings.no_tune && size_bytes >= SMALLEST_TUNED_BYTES && cfg!(not(target_arch = "wasm32"));
    if timed && let Some(tuned) = cached(adapter, mixed) {
        return Ok(tuned);
    }
    if timed {
        inputs.events.note("Finding the fastest kernels for this device. It takes up to 20 s, and is done once.");
    }
    let tuned = willfit_gpu::tune(adapter, mixed, timed.then_some(BUDGET)).await?;
    if !tuned.rejected.is_empty() {
        let names = tuned.rejected.join("; ");
        inputs.events.warn(format!("The driver gets these fast kernels wrong, so they are not used: {names}."));
    }
    #[cfg(not(target_arch = "wasm32"))]
    if timed && let Err(error) = file::write(adapter, mixed, &tuned) {
        inputs.events.warn(format!(
            "The tuned kernels could not be saved ({error}), so the next run tunes again, and may round differently. \
            Set XDG_CACHE_HOME to a folder that can be written, or use --no-tune."
        ));
    }
    Ok(tuned)
}

#[cfg(not(target_arch = "wasm32"))]
pub use file::read as cached;

#[cfg(target_arch = "wasm32")]
pub fn cached(_: &Adapter, _: bool) -> Option<Tuned> {
    None
}

/// What a set of choices is valid for. The version changes with the format, and with the kernels.
pub fn identity(adapter: &Adapter, mixed: bool) -> serde_json::Value {
    let info = adapter.info();
    serde_json::json!({
        "version": 1,
        "adapter": info.name,
        "backend": info.backend,
        "driver": info.driver,
        "precision": if mixed { "mixed" } else { "f32" },
    })
}

#[cfg(not(target_arch = "wasm32"))]
mod file {
    use std::path::PathBuf;
    use std::{env, fs, io};

    use serde_json::{Value, json};

    use super::{Adapter, Tuned, identity};

    fn path(identity: &Value) -> Option<PathBuf> {
        let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let name = format!("{:016x}.json", xxhash_rust::xxh3::xxh3_64(identity.to_string().as_bytes()));
        Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("willfit/kernels").join(name))
    }

    /// A damaged file counts as none.
    pub fn read(adapter: &Adapter, mixed: bool) -> Option<Tuned> {
        let identity = identity(adapter, mixed);
        let stored: Value = serde_json::from_slice(&fs::read(path(&identity)?).ok()?).ok()?;
        let tuned: Tuned = serde_json::from_value(stored.get("tuned")?.clone()).ok()?;
        let sound = tuned.choices.run_on(adapter, mixed) && tuned.flops_per_second.is_none_or(|rate| rate >= 1.0);
        (stored["for"] == identity && sound).then_some(tuned)
    }

    pub fn write(adapter: &Adapter, mixed: bool, tuned: &Tuned) -> io::Result<()> {
        let identity = identity(adapter, mixed);
        let path = path(&identity).ok_or_else(|| io::Error::other("there is no home folder"))?;
        let folder = path.parent().expect("the path ends in a name");
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        serde_json::to_writer_pretty(&mut file, &json!({"for": identity, "tuned": tuned}))?;
        Ok(file.persist(&path).map(drop)?)
    }
}
