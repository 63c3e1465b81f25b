//! Runs trials on a device of its own, and outlives the ways in which a driver can fail them.

use std::time::Duration;

use serde::Serialize;
use web_time::Instant;
use willfit_ops::{DType, DeviceError, Executor};

use crate::contest::kernels;
use crate::{Adapter, Choices, GpuExecutor, Trial};

/// Of the trials that check a kernel: two of the largest tiles, and a ragged edge.
pub const CHECK_SIDE: u32 = 264;
/// Holds most of those, so that the device is seldom opened again for a larger one.
const SMALLEST_BUFFER_BYTES: u64 = 8 << 20;
/// A timing repeats its trial for about this long, three times.
const ROUND_SECONDS: f64 = 0.02;
/// Of an error, as a share of its operand's largest value.
const F32_TOLERANCE: f32 = 1e-4;
/// A result in bf16 may round the other way, which is 2⁻⁷ of it.
const MIXED_TOLERANCE: f32 = 1e-2;

/// Remembers, beyond this process, which trial is running, since a driver that crashes takes the process along.
pub trait Journal {
    /// Whether an earlier process died in a trial of this family.
    fn crashed(&self, family: &str) -> bool;
    fn begin(&mut self, family: &str);
    fn end(&mut self);
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
pub enum Verdict {
    /// With the largest error, as a share of its operand's largest value.
    Right {
        error: f32,
    },
    Wrong {
        error: f32,
    },
    Refused {
        message: String,
    },
    /// Not tried, because its family ended an earlier process.
    Crashed {
        family: String,
    },
}

impl Verdict {
    pub fn error_if_right(&self) -> Option<f32> {
        if let Self::Right { error } = self { Some(*error) } else { None }
    }
}

pub struct Tester<'a, E> {
    pub(crate) adapter: &'a Adapter,
    pub(crate) mixed: bool,
    /// Opens, with buffers of these sizes, the executor whose results count as right.
    reference: fn(&[u64]) -> Result<E, DeviceError>,
    pub(crate) journal: &'a mut dyn Journal,
    /// Opened by the first trial, and again after a failure: a device that has refused a kernel refuses all that follows.
    gpu: Option<GpuExecutor>,
    buffer_bytes: u64,
    /// What the timings have taken, without compiling.
    pub(crate) timing: Duration,
}

impl<'a, E: Executor> Tester<'a, E> {
    pub fn new(
        adapter: &'a Adapter,
        mixed: bool,
        reference: fn(&[u64]) -> Result<E, DeviceError>,
        journal: &'a mut dyn Journal,
    ) -> Self {
        let (gpu, buffer_bytes, timing) = (None, SMALLEST_BUFFER_BYTES, Duration::ZERO);
        Self { adapter, mixed, reference, journal, gpu, buffer_bytes, timing }
    }

    /// Makes room for a trial. That closes the device and loses its pipelines, so the largest should come first.
    pub(crate) fn reserve(&mut self, trial: &Trial) {
        if trial.size_bytes() > self.buffer_bytes {
            (self.gpu, self.buffer_bytes) = (None, trial.size_bytes());
        }
    }

    /// An error means that no device could be opened; a failed trial gives its message.
    async fn attempt<T>(
        &mut self,
        trial: &Trial,
        choices: Choices,
        family: &str,
        work: impl AsyncFnOnce(&mut GpuExecutor) -> Result<T, DeviceError>,
    ) -> Result<Result<T, String>, DeviceError> {
        self.reserve(trial);
        let mut gpu = match self.gpu.take() {
            Some(gpu) => gpu,
            None => GpuExecutor::tunable(self.adapter, self.mixed, &[self.buffer_bytes], Trial::STAGING).await?,
        };
        gpu.choices = choices;
        self.journal.begin(family);
        let outcome = work(&mut gpu).await;
        self.gpu = outcome.is_ok().then_some(gpu);
        self.journal.end();
        Ok(outcome.map_err(|error| error.to_string()))
    }

    pub(crate) async fn check(
        &mut self,
        trial: &Trial,
        choices: Choices,
        family: &str,
    ) -> Result<Verdict, DeviceError> {
        if self.journal.crashed(family) {
            return Ok(Verdict::Crashed { family: family.to_owned() });
        }
        let found = match self.attempt(trial, choices, family, async |gpu| trial.results(gpu).await).await? {
            Ok(found) => found,
            Err(message) => return Ok(Verdict::Refused { message }),
        };
        let expected = trial.results(&mut (self.reference)(&[trial.size_bytes()])?).await?;
        let error = found.iter().zip(&expected).map(|(found, expected)| error(found, expected)).fold(0.0, f32::max);
        let all_f32 = trial.op.operands().iter().all(|matrix| matches!(matrix.dtype, DType::F32 | DType::U32));
        let rounds = self.mixed && (choices.narrows() || !all_f32);
        let tolerance = if rounds { MIXED_TOLERANCE } else { F32_TOLERANCE };
        Ok(if error <= tolerance { Verdict::Right { error } } else { Verdict::Wrong { error } })
    }

    /// `None` if the driver refuses it.
    pub(crate) async fn time(
        &mut self,
        trial: &Trial,
        choices: Choices,
        family: &str,
        hopeless_seconds: f64,
    ) -> Result<Option<f64>, DeviceError> {
        let measure = async |gpu: &mut GpuExecutor| {
            trial.load(gpu).await?;
            // This one compiles, which can take DX12 many seconds.
            trial.seconds_each(gpu, 1).await?;
            let started = Instant::now();
            Ok((trial.best_seconds(gpu, ROUND_SECONDS, hopeless_seconds).await?, started.elapsed()))
        };
        let (seconds, spent) = self.attempt(trial, choices, family, measure).await?.ok().unzip();
        self.timing += spent.unwrap_or_default();
        Ok(seconds)
    }
}

/// The names of a trial's pipelines.
pub fn pipelines(trial: &Trial, choices: &Choices) -> String {
    Vec::from_iter(kernels(&trial.op, choices).iter().map(ToString::to_string)).join(" and ")
}

/// A NaN gives the largest error there is.
fn error(found: &[f32], expected: &[f32]) -> f32 {
    let largest = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / largest);
    errors.map(|error| if error.is_finite() { error } else { f32::MAX }).fold(0.0, f32::max)
}
