//! A loaded model: its steps and its loss.

use serde::Serialize;
use web_time::Instant;
use willfit_cpu::CpuExecutor;
use willfit_data::Order;
use willfit_graph::{DeviceError, Feed, Graph, Metrics, Phase, Random, Scalars, TensorId};

use crate::inputs::{Inputs, RowSet};
use crate::machine::{Backend, Machine};
use crate::pack::pack;
use crate::planning::Solution;
use crate::weights::Loader;
use crate::{DeviceInfo, Error, Event, PlanReport, Result, Setup, Size, StepMetrics, Task};

/// Validation packs this many rows at a time, so that its feeds stay small.
const VALIDATION_ROWS: usize = 256;

/// A model in its planned memory. Nothing more is allocated on the device.
pub struct Run {
    pub(crate) inputs: Inputs,
    pub(crate) task: Task,
    pub(crate) graph: Graph,
    pub(crate) machine: Machine,
    pub(crate) plan: PlanReport,
    pub(crate) device: DeviceInfo,
    pub(crate) steps_done: u32,
    /// The tokens whose keys and values are in the sampling cache.
    pub(crate) cached: Vec<u32>,
}

/// The JSON of `willfit eval`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean over the trained tokens.
    pub loss: f64,
    /// `exp(loss)`.
    pub perplexity: f64,
    /// The trained ones.
    pub tokens: u64,
}

impl Setup {
    /// Fetches the weights, allocates the plan and loads them into it.
    pub async fn start(self) -> Result<Run> {
        self.start_with(false).await
    }

    /// With `poisoned`, every buffer is first filled with NaN.
    #[doc(hidden)]
    pub async fn start_with(mut self, poisoned: bool) -> Result<Run> {
        self.ensure_fits()?;
        let planned_bytes = self.plan().device_bytes;
        self.open_weights().await?;
        self.ensure_fits()?;
        let Self { inputs, problem, solution: Solution { graph, choice, report }, device, base, adapter } = self;
        if report.device_bytes != planned_bytes {
            let size = Size(report.device_bytes);
            inputs.events.note(format!("The weights are not of the type expected, so the plan is now {size}."));
        }
        let Some(chosen) = device.filter(|_| problem.task != Task::Plan) else {
            return Err(Error::bad_input("Task::Plan", "it only plans", "Set the run up with Task::Train"));
        };
        let plan = choice.plan;
        let host = CpuExecutor::new(&plan.host_buffers)
            .map_err(|error| refused(error, "the host", report.host_bytes, "--host-memory"))?;
        let device = chosen.info();
        let backend = Backend::for_plan(&chosen, &plan, &inputs).await;
        let backend = backend.map_err(|error| refused(error, &device.name, report.device_bytes, "--memory"))?;
        let mut machine = Machine::new(plan, backend, host, inputs.events.clone());
        if poisoned {
            machine.poison().await?;
        }
        let loader = Loader {
            base: base.as_ref(),
            adapter: adapter.as_ref(),
            random: Random::new(inputs.settings.seed.unwrap_or_default()),
            tied: inputs.source.model.tied,
            standard_deviation: inputs.source.model.initializer_range,
        };
        loader.load(&graph, &mut machine, &inputs.events).await?;
        machine.run(Phase::Loading, &Feed::default(), &Scalars::default()).await?;
        Ok(Run { inputs, task: problem.task, graph, machine, plan: report, device, steps_done: 0, cached: Vec::new() })
    }
}

fn refused(error: DeviceError, place: &str, planned_bytes: u64, flag: &str) -> Error {
    let DeviceError::OutOfMemory { requested_bytes, allocated_bytes } = error else { return error.into() };
    let [planned, granted, asked] = [planned_bytes, allocated_bytes, requested_bytes].map(Size);
    let cause = format!(
        "the plan needs {planned} and fits its budget, but only {granted} was granted before a further {asked} was refused"
    );
    let next_step = format!("Close whatever else has taken the memory, or lower {flag} so that willfit plans for less");
    Error::failed(place, cause, next_step)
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

    /// Takes the next optimizer step. `None` once all the planned steps are done.
    pub async fn step(&mut self) -> Result<Option<StepMetrics>> {
        if self.steps_done >= self.plan.steps.unwrap_or(0) {
            return Ok(None);
        }
        let started = Instant::now();
        let (feeds, scalars, lr) = self.next_step()?;
        let tokens = feeds.iter().map(|feed| feed.tokens.len() as u64).sum();
        self.cached.clear();
        self.machine.clear_loss().await?;
        let phases = [Phase::Forward, Phase::Loss, Phase::Backward];
        for (index, feed) in feeds.iter().enumerate() {
            self.machine.feed(feed).await?;
            for (phase, share) in phases.into_iter().zip([0.35, 0.45, 1.0]) {
                self.machine.run(phase, feed, &scalars).await?;
                self.inputs.events.send(Event::Working((index as f64 + share) / feeds.len() as f64));
            }
        }
        self.machine.run(Phase::Update, &Feed::default(), &scalars).await?;
        let metrics = self.machine.metrics(self.machine.plan.program.ports.metrics).await?;
        let (loss, grad_norm) =
            (f64::from(metrics.loss_sum) * f64::from(scalars.loss_scale), f64::from(metrics.grad_norm));
        if metrics.skip != 0.0 {
            let cause = format!(
                "the loss is {loss} and the gradient's norm {grad_norm}, so the weights were left as they were"
            );
            let next_step = if self.steps_done == 0 { "Check that the model's files are sound" } else { "Lower --lr" };
            return Err(Error::failed(format!("step {}", scalars.step), cause, next_step));
        }
        self.steps_done += 1;
        let seconds = started.elapsed().as_secs_f64();
        let eval_loss = if self.validates_now() { Some(self.evaluate().await?.loss) } else { None };
        Ok(Some(StepMetrics { step: self.steps_done, loss, grad_norm, lr, tokens, seconds, eval_loss }))
    }

    /// The micro-batches of the next step, its scalars, and its exact learning rate.
    pub(crate) fn next_step(&self) -> Result<(Vec<Feed>, Scalars, f64)> {
        let settings = &self.inputs.settings;
        let rows = self.inputs.rows(RowSet::Data, self.order().rows_of_step(self.steps_done as usize))?;
        let step = self.steps_done + 1;
        let lr = settings.learning_rate(step, self.plan.steps.unwrap_or(0).max(step));
        let scalars = Scalars {
            loss_scale: (1.0 / rows.iter().map(|row| row.trained_tokens() as f64).sum::<f64>()) as f32,
            learning_rate: lr as f32,
            weight_decay: settings.weight_decay.unwrap_or_default() as f32,
            clip: settings.clip() as f32,
            step,
        };
        let noise = Random::new(settings.seed.unwrap_or_default()).named("dropout").fork(step.into());
        Ok((pack(&rows, self.machine.plan.levers.micro_batch_tokens, noise), scalars, lr))
    }

    fn order(&self) -> Order {
        let (settings, rows) = (&self.inputs.settings, self.inputs.row_count(RowSet::Data));
        Order::new(rows, settings.batch() as usize, settings.seed.unwrap_or_default(), !settings.no_shuffle)
    }

    fn validates_now(&self) -> bool {
        let epoch_ends = (self.steps_done as usize).is_multiple_of(self.order().steps_per_epoch());
        self.inputs.row_count(RowSet::HeldOut) > 0 && (epoch_ends || Some(self.steps_done) == self.plan.steps)
    }

    /// The loss over the data or, in a training run, over the held-out data.
    pub async fn evaluate(&mut self) -> Result<Evaluation> {
        let set = if self.task == Task::Evaluate { RowSet::Data } else { RowSet::HeldOut };
        if self.inputs.row_count(set) == 0 {
            return Err(Error::bad_input("--eval-data", "the run has no held-out rows", "Give some in its settings"));
        }
        let (sum, tokens) = summed_loss(&mut self.machine, &self.inputs, set).await?;
        let loss = sum / tokens as f64;
        if !loss.is_finite() {
            return Err(Error::failed("evaluation", format!("the loss is {loss}"), "Check that the weights are sound"));
        }
        Ok(Evaluation { loss, perplexity: loss.exp(), tokens })
    }
}

/// With the number of trained tokens.
async fn summed_loss(machine: &mut Machine, inputs: &Inputs, set: RowSet) -> Result<(f64, u64)> {
    let (count, mut sum, mut tokens) = (inputs.row_count(set), 0.0, 0);
    for first in (0..count).step_by(VALIDATION_ROWS) {
        let rows = inputs.rows(set, first..count.min(first + VALIDATION_ROWS))?;
        tokens += rows.iter().map(|row| row.trained_tokens() as u64).sum::<u64>();
        let feeds = pack(&rows, machine.plan.levers.micro_batch_tokens, Random::new(0));
        for (index, feed) in feeds.iter().enumerate() {
            machine.clear_loss().await?;
            machine.feed(feed).await?;
            machine.run(Phase::Validation, feed, &Scalars::default()).await?;
            sum += f64::from(machine.metrics(machine.plan.program.ports.loss).await?.loss_sum);
            let done = first as f64 + ((index + 1) * rows.len()) as f64 / feeds.len() as f64;
            inputs.events.send(Event::Working(done / count as f64));
        }
    }
    Ok((sum, tokens))
}

impl Machine {
    pub(crate) async fn clear_loss(&mut self) -> Result<()> {
        Ok(self.write(self.plan.program.ports.loss, 0, 0, bytemuck::bytes_of(&Metrics::default())).await?)
    }

    async fn metrics(&mut self, tensor: TensorId) -> Result<Metrics> {
        let mut metrics = Metrics::default();
        self.read(tensor, 0, 0, bytemuck::bytes_of_mut(&mut metrics)).await?;
        Ok(metrics)
    }
}
