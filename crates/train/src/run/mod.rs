//! A loaded model: its steps and its loss.

mod fingerprints;
mod result;
mod start;
mod step;
mod stop;
mod validate;

pub(crate) use fingerprints::Fingerprints;
pub use stop::StopHandle;
pub use validate::{Best, Evaluation};
use willfit_graph::Graph;

pub use crate::event::Sample;
use crate::inputs::Inputs;
use crate::machine::{Backend, Machine};
use crate::{DeviceInfo, PlanReport, StepMetrics, Task};

/// A model in its planned memory. Nothing more is allocated on the device.
///
/// To interrupt one of its futures, use the [`StopHandle`] instead of dropping it.
pub struct Run {
    pub(crate) inputs: Inputs,
    pub(crate) task: Task,
    pub(crate) graph: Graph,
    pub(crate) shape: Option<willfit_models::PolicyShape>,
    pub(crate) machine: Machine,
    pub(crate) plan: PlanReport,
    pub(crate) device: DeviceInfo,
    pub(crate) fingerprints: Fingerprints,
    /// The device's choice of kernels, which checkpoints carry without looking inside.
    pub(crate) kernels: serde_json::Value,
    pub(crate) progress: Progress,
    pub(crate) stop: StopHandle,
    /// The tokens whose keys and values are in the sampling cache.
    pub(crate) cached: Vec<u32>,
    /// For the record: each change of the learning rate on resuming.
    pub(crate) rate_changes: Vec<serde_json::Value>,
    pub(crate) last_losses: result::LastLosses,
    /// Whether an abandoned step has left its sums in the gradients.
    abandoned: bool,
    /// The next step, made ready while the last one ran.
    prepared: Option<step::Prepared>,
}

/// All that changes as a run goes on, besides its tensors. The order of rows, the learning rate and dropout follow
/// from the step's number.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub steps_done: u32,
    /// The last step, if it was stopped between its update and the end of its validation.
    pub unreported: Option<StepMetrics>,
    pub best: Option<Best>,
    pub validations_since_best: u32,
    pub samples: Vec<Sample>,
}

impl Run {
    /// The plan that is running.
    pub fn plan(&self) -> &PlanReport {
        &self.plan
    }

    /// What it runs on.
    pub fn device(&self) -> &DeviceInfo {
        &self.device
    }

    /// The most that wgpu's allocator has reserved so far. `None` on a backend that keeps no such record.
    pub fn measured_device_bytes(&self) -> Option<u64> {
        self.gpu_stats()?.peak_reserved_bytes
    }

    #[doc(hidden)]
    pub fn gpu_stats(&self) -> Option<willfit_gpu::Stats> {
        match &self.machine.memory.device {
            Backend::Gpu(executor) => Some(executor.stats()),
            Backend::Cpu(_) => None,
        }
    }

    /// Counting those before a resumption.
    pub fn steps_done(&self) -> u32 {
        self.progress.steps_done
    }

    /// Whether no step is left: all the planned ones are done, or the run has stopped early.
    pub fn is_finished(&self) -> bool {
        self.progress.unreported.is_none() && (self.steps_done() >= self.planned_steps() || self.stopped_early())
    }

    /// Whether the `patience` setting has ended the run before its last planned step.
    pub fn stopped_early(&self) -> bool {
        let spent = |patience| self.progress.validations_since_best >= patience;
        self.steps_done() < self.planned_steps() && self.inputs.settings.patience.is_some_and(spent)
    }

    /// The validation with the lowest loss so far.
    pub fn best(&self) -> Option<Best> {
        self.progress.best
    }

    /// The answers to the `sample` prompts from before the first step, and then the latest ones.
    pub fn samples(&self) -> &[Sample] {
        &self.progress.samples
    }

    /// Interrupts this run from another thread, or from the listener of its events.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    pub(crate) fn planned_steps(&self) -> u32 {
        self.plan.steps.unwrap_or(0)
    }
}
