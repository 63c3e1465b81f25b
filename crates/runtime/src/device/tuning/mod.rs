//! Gets a run its kernels. The tuner's findings are kept from run to run, so it tries only what is new.

#[cfg_attr(not(target_arch = "wasm32"), path = "disk.rs")]
#[cfg_attr(target_arch = "wasm32", path = "browser.rs")]
mod store;

use std::time::Duration;

use serde_json::json;
#[cfg(target_arch = "wasm32")]
pub use store::{keep_findings, kept_findings};
use willfit_cpu::CpuExecutor;
use willfit_gpu::{Adapter, Budget, Choices, Findings, Tester, tune, untimed_choices};
use willfit_graph::Scope;
use willfit_job::Settings;
use willfit_job::event::Events;
use willfit_ops::DeviceError;
use willfit_plan::Plan;

use crate::device::ops;

/// The trial that is running then, and the checks, may take a little more.
const BUDGET: Budget = Budget { timing: Duration::from_secs(15), total: Duration::from_secs(90) };
/// A smaller model would never win the time back.
const SMALLEST_TUNED_BYTES: u64 = 64 << 20;

/// What a set of choices is valid for. The version changes with the format, and with the kernels.
pub fn identity(adapter: &Adapter, mixed: bool) -> serde_json::Value {
    let info = adapter.info();
    serde_json::json!({
        "version": 5,
        "adapter": info.name,
        "backend": info.backend,
        "driver": info.driver,
        "precision": if mixed { "mixed" } else { "f32" },
    })
}

pub async fn kernels(
    adapter: &Adapter,
    plan: &Plan,
    settings: &Settings,
    events: &Events,
) -> Result<Choices, DeviceError> {
    let mixed = plan.program.mixed;
    let lasting = plan.program.tensors.iter().zip(&plan.placements).filter(|(tensor, _)| tensor.scope == Scope::Run);
    let size_bytes = lasting.map(|(_, placement)| placement.size_bytes()).sum::<u64>().min(plan.device_bytes());
    let timed = !settings.no_tune && size_bytes >= SMALLEST_TUNED_BYTES;
    if !timed && untimed_choices(adapter, mixed) == Choices::PORTABLE {
        return Ok(Choices::PORTABLE);
    }
    let known = timed.then(|| cached(adapter, mixed)).flatten().unwrap_or_default();
    let (mut findings, mut journal) = (known.clone(), journal(adapter, mixed));
    let tester = Tester::new(adapter, mixed, CpuExecutor::new, &mut journal);
    let announce = || {
        events.note("Finding the fastest kernels for this device and model. It takes about 20 s, and is done once.");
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
        events.note("There was no time to try every kernel. The next run tries the rest, and may round differently.");
    }
    let identity = identity(adapter, mixed);
    if timed && let Err(error) = store::write(&identity, &json!({"for": identity, "findings": findings})) {
        events.warn(format!(
            "The tuned kernels could not be saved ({error}), so the next run tunes again, and may round \
            differently. Set XDG_CACHE_HOME to a folder that can be written, or use --no-tune."
        ));
    }
    Ok(tuned.choices)
}

pub fn journal(adapter: &Adapter, mixed: bool) -> store::Trials {
    store::journal(&identity(adapter, mixed))
}

/// Damaged findings count as none.
pub fn cached(adapter: &Adapter, mixed: bool) -> Option<Findings> {
    let identity = identity(adapter, mixed);
    let stored = store::read(&identity)?;
    let findings: Findings = serde_json::from_value(stored.get("findings")?.clone()).ok()?;
    let sound = findings.seconds.values().all(|&seconds| seconds > 0.0)
        && findings.flops_per_second.is_none_or(|rate| rate >= 1.0);
    (stored["for"] == identity && sound).then_some(findings)
}
