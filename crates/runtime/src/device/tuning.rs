//! Gets a run its kernels. The tuner's findings are kept from run to run, so it tries only what is new.

use willfit_gpu::Adapter;

#[cfg(not(target_arch = "wasm32"))]
pub use native::{cached, journal, kernels};

/// What a set of choices is valid for. The version changes with the format, and with the kernels.
pub fn identity(adapter: &Adapter, mixed: bool) -> serde_json::Value {
    let info = adapter.info();
    serde_json::json!({
        "version": 2,
        "adapter": info.name,
        "backend": info.backend,
        "driver": info.driver,
        "precision": if mixed { "mixed" } else { "f32" },
    })
}

/// Timings vary, so runs repeat only if the findings are kept, and a browser has nowhere to keep them.
#[cfg(target_arch = "wasm32")]
pub async fn kernels(
    _: &Adapter,
    _: &willfit_plan::Plan,
    _: &willfit_job::Settings,
    _: &willfit_job::event::Events,
) -> Result<willfit_gpu::Choices, willfit_ops::DeviceError> {
    Ok(willfit_gpu::Choices::PORTABLE)
}

#[cfg(target_arch = "wasm32")]
pub fn cached(_: &Adapter, _: bool) -> Option<willfit_gpu::Findings> {
    None
}

#[cfg(not(target_arch = "wasm32"))]
mod native {
    use std::path::PathBuf;
    use std::time::Duration;
    use std::{env, fs, io};

    use serde_json::{Value, json};
    use willfit_cpu::CpuExecutor;
    use willfit_gpu::{Adapter, Budget, Choices, Findings, Tester, tune, untimed_choices};
    use willfit_graph::Scope;
    use willfit_job::Settings;
    use willfit_job::event::Events;
    use willfit_ops::DeviceError;
    use willfit_plan::Plan;

    use super::identity;
    use crate::device::journal::FileJournal;
    use crate::device::ops;

    /// The trial that is running then, and the checks, may take a little more.
    const BUDGET: Budget = Budget { timing: Duration::from_secs(15), total: Duration::from_secs(90) };
    /// A smaller model would never win the time back.
    const SMALLEST_TUNED_BYTES: u64 = 64 << 20;
    const FILE: &str = "findings.json";

    pub async fn kernels(
        adapter: &Adapter,
        plan: &Plan,
        settings: &Settings,
        events: &Events,
    ) -> Result<Choices, DeviceError> {
        let mixed = plan.program.mixed;
        let lasting =
            plan.program.tensors.iter().zip(&plan.placements).filter(|(tensor, _)| tensor.scope == Scope::Run);
        let size_bytes = lasting.map(|(_, placement)| placement.size_bytes()).sum::<u64>().min(plan.device_bytes());
        let timed = !settings.no_tune && size_bytes >= SMALLEST_TUNED_BYTES;
        if !timed && untimed_choices(adapter, mixed) == Choices::PORTABLE {
            return Ok(Choices::PORTABLE);
        }
        let known = timed.then(|| cached(adapter, mixed)).flatten().unwrap_or_default();
        let (mut findings, mut journal) = (known.clone(), journal(adapter, mixed));
        let tester = Tester::new(adapter, mixed, CpuExecutor::new, &mut journal);
        let announce = || {
            events
                .note("Finding the fastest kernels for this device and model. It takes about 20 s, and is done once.");
        };
        let ops = ops::at_every_size(&plan.program, |_| true);
        let tuned = tune(tester, &ops, &mut findings, timed.then_some(BUDGET), announce).await?;

        tuned.crashed.iter().for_each(|family| events.warn(journal.warning(family)));
        if findings == known {
            return Ok(tuned.choices);
        }
        if !tuned.rejected.is_empty() {
            let names = Vec::from_iter(tuned.rejected).join("; ");
            events.warn(format!("The driver gets these fast kernels wrong, so they are not used: {names}."));
        }
        if tuned.cut_short {
            events
                .note("There was no time to try every kernel. The next run tries the rest, and may round differently.");
        }
        if timed && let Err(error) = write(adapter, mixed, &findings) {
            events.warn(format!(
                "The tuned kernels could not be saved ({error}), so the next run tunes again, and may round \
                differently. Set XDG_CACHE_HOME to a folder that can be written, or use --no-tune."
            ));
        }
        Ok(tuned.choices)
    }

    fn folder(adapter: &Adapter, mixed: bool) -> Option<PathBuf> {
        let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let name = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity(adapter, mixed).to_string().as_bytes()));
        Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("willfit/kernels").join(name))
    }

    pub fn journal(adapter: &Adapter, mixed: bool) -> FileJournal {
        FileJournal::open(folder(adapter, mixed))
    }

    /// A damaged file counts as none.
    pub fn cached(adapter: &Adapter, mixed: bool) -> Option<Findings> {
        let stored: Value = serde_json::from_slice(&fs::read(folder(adapter, mixed)?.join(FILE)).ok()?).ok()?;
        let findings: Findings = serde_json::from_value(stored.get("findings")?.clone()).ok()?;
        let sound = findings.seconds.values().all(|&seconds| seconds > 0.0)
            && findings.flops_per_second.is_none_or(|rate| rate >= 1.0);
        (stored["for"] == identity(adapter, mixed) && sound).then_some(findings)
    }

    fn write(adapter: &Adapter, mixed: bool, findings: &Findings) -> io::Result<()> {
        let folder = folder(adapter, mixed).ok_or_else(|| io::Error::other("there is no home folder"))?;
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        serde_json::to_writer_pretty(&mut file, &json!({"for": identity(adapter, mixed), "findings": findings}))?;
        fs::rename(file.into_temp_path(), folder.join(FILE))
    }
}
