//! `willfit doctor`: tries a device on everything that a run would trust it with.

mod jobs;
mod rates;
mod training;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use web_time::Instant;
use willfit_cpu::CpuExecutor;
use willfit_gpu::{Adapter, Checked, Tester, Verdict, survey};
use willfit_job::event::Events;
use willfit_job::{Device, Event, Precision, Result};
use willfit_runtime::device::{Chosen, DeviceInfo, tuning};

/// Past this, a driver that compiles slowly is spared the further types and head sizes of kernels that it has passed.
const PATIENCE: Duration = Duration::from_secs(45);

/// A part is `None` if it was not reached, and `faults` then says why.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub willfit: &'static str,
    pub system: String,
    pub device: DeviceInfo,
    pub precision: Precision,
    /// Whether `faults` is empty.
    pub ok: bool,
    /// What is wrong, a sentence each.
    pub faults: Vec<String>,
    /// Against the CPU, so there are none for the CPU itself.
    pub kernels: Vec<Checked>,
    /// The further types and head sizes that there was no time for.
    pub kernels_not_reached: usize,
    pub training: Option<training::Training>,
    pub memory: Option<training::Memory>,
    pub rates: Option<rates::Rates>,
    pub seconds: f64,
}

/// `auto` precision is mixed wherever the device has cooperative matrices, so that their kernels are tried.
pub async fn doctor(
    device: Device,
    precision: Precision,
    on_event: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Diagnosis> {
    let (started, events) = (Instant::now(), Events(Arc::new(on_event)));
    let chosen = Chosen::pick(device, 0, &events).await?;
    let has_matrices = matches!(&chosen, Chosen::Gpu(_, adapter) if adapter.info().features.cooperative_matrices);
    let mixed = precision == Precision::Mixed || precision == Precision::Auto && has_matrices;
    let mut found = Diagnosis {
        willfit: env!("CARGO_PKG_VERSION"),
        system: format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH),
        device: chosen.info(),
        precision: if mixed { Precision::Mixed } else { Precision::F32 },
        ok: false,
        faults: Vec::new(),
        kernels: Vec::new(),
        kernels_not_reached: 0,
        training: None,
        memory: None,
        rates: None,
        seconds: 0.0,
    };
    if let Err(error) = found.examine(&chosen, &events).await {
        found.faults.push(error.to_string());
    }
    found.ok = found.faults.is_empty();
    found.seconds = started.elapsed().as_secs_f64();
    Ok(found)
}

impl Diagnosis {
    /// Ends at the first error, after which the device would tell nothing more.
    async fn examine(&mut self, chosen: &Chosen, events: &Events) -> Result<()> {
        if let Chosen::Gpu(_, adapter) = chosen {
            willfit_gpu::self_check(adapter).await?;
            self.check_kernels(adapter, chosen, events).await?;
        }
        events.note("Training a small model.");
        let (training, memory) = training::train(chosen, self.precision).await?;
        self.faults.extend(training.faults().chain(memory.faults()));
        (self.training, self.memory) = (Some(training), Some(memory));
        // A kernel that is wrong has no speed worth knowing, and one that crashed would do so again.
        if self.kernels.iter().all(|checked| matches!(checked.verdict, Verdict::Right { .. })) {
            events.note("Measuring rates.");
            self.rates = Some(rates::measure(chosen, self.precision).await?);
        }
        Ok(())
    }

    async fn check_kernels(&mut self, adapter: &Adapter, chosen: &Chosen, events: &Events) -> Result<()> {
        let mixed = self.precision == Precision::Mixed;
        events.send(Event::Working(0.0));
        let (ops, mut journal) = (jobs::ops(chosen, self.precision)?, tuning::journal(adapter, mixed));
        let tester = Tester::new(adapter, mixed, CpuExecutor::new, &mut journal);
        (self.kernels, self.kernels_not_reached) =
            survey(tester, &ops, PATIENCE, |share| events.send(Event::Working(share))).await?;
        for Checked { pipelines, verdict, .. } in &self.kernels {
            let fault = match verdict {
                Verdict::Right { .. } => continue,
                Verdict::Wrong { error } => format!("{pipelines} is off by {error:.1e} of the largest value."),
                Verdict::Refused { message } => format!("{pipelines} did not run: {message}."),
                Verdict::Crashed { family } => journal.warning(family),
            };
            if !self.faults.contains(&fault) {
                self.faults.push(fault);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use willfit_ops::Op;

    use super::*;

    /// Runs check products and attention themselves, so other tests show that those trials are sound.
    #[test]
    fn a_sound_gpu_passes_the_trials_that_only_the_doctor_makes() {
        pollster::block_on(async {
            let chosen = Chosen::pick(Device::Gpu, 0, &Events(Arc::new(drop))).await.unwrap();
            let Chosen::Gpu(_, adapter) = &chosen else { panic!("a GPU was asked for") };
            let mut ops = [Precision::F32, Precision::Mixed].map(|it| jobs::ops(&chosen, it).unwrap()).concat();
            ops.retain(|op| {
                !matches!(
                    op,
                    Op::Matmul { .. } | Op::AdaptedMatmul { .. } | Op::Attention { .. } | Op::AttentionBackward { .. }
                )
            });
            let mut journal = tuning::journal(adapter, true);
            let tester = Tester::new(adapter, true, CpuExecutor::new, &mut journal);
            let (checked, not_reached) = survey(tester, &ops, Duration::MAX, drop).await.unwrap();
            assert!(not_reached == 0 && checked.iter().any(|it| it.pipelines.starts_with("SumSquares")));
            let wrong = Vec::from_iter(checked.iter().filter(|it| !matches!(it.verdict, Verdict::Right { .. })));
            assert!(wrong.is_empty(), "{wrong:#?}");
        });
    }
}
