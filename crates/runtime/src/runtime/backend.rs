//! The executor that a run has chosen.

use serde_json::Value;
use willfit_cpu::CpuExecutor;
use willfit_gpu::GpuExecutor;
use willfit_job::Settings;
use willfit_job::event::Events;
use willfit_ops::{Executor, Matrix, Op, Region, Scalars, Staging};
use willfit_plan::Plan;

use super::{Result, UNSTAGED};
use crate::device::{Chosen, tuning};

pub enum Backend {
    Cpu(CpuExecutor),
    Gpu(Box<Gpu>),
}

pub struct Gpu {
    pub(super) executor: GpuExecutor,
    /// What its kernel choices are valid for.
    pub(super) identity: Value,
}

impl Gpu {
    pub fn stats(&self) -> willfit_gpu::Stats {
        self.executor.stats()
    }
}

/// Calls the same method on either executor.
macro_rules! either {
    ($backend:expr, $method:ident($($argument:expr),*)) => {
        match $backend {
            Backend::Cpu(executor) => executor.$method($($argument),*).await,
            Backend::Gpu(gpu) => gpu.executor.$method($($argument),*).await,
        }
    };
}

impl Backend {
    pub async fn for_plan(device: &Chosen, plan: &Plan, settings: &Settings, events: &Events) -> Result<Self> {
        let backend = Self::open(device, plan, settings, events, &plan.device_buffers, plan.staging).await?;
        let lacks = match &backend {
            Self::Cpu(_) => (!CpuExecutor::has_bf16_products()).then_some("AVX-512 bf16"),
            Self::Gpu(gpu) => {
                (!gpu.executor.choices().uses_matrices()).then_some("cooperative matrices that are right and faster")
            }
        };
        if let Some(lacks) = lacks.filter(|_| plan.program.mixed) {
            events.note(format!(
                "This device has no {lacks}, so mixed precision only stores values in 16 bits. The arithmetic stays \
                in f32."
            ));
        }
        Ok(backend)
    }

    /// With the kernels that `plan` would get, but these buffers.
    pub async fn open(
        device: &Chosen,
        plan: &Plan,
        settings: &Settings,
        events: &Events,
        buffers: &[u64],
        staging: Option<Staging>,
    ) -> Result<Self> {
        let Chosen::Gpu(_, adapter) = device else {
            return Ok(Self::Cpu(CpuExecutor::new(buffers)?.with_bf16_products()));
        };
        willfit_gpu::self_check(adapter).await?;
        let mixed = plan.program.mixed;
        let choices = tuning::kernels(adapter, plan, settings, events).await?;
        let mut executor = GpuExecutor::tunable(adapter, mixed, buffers, staging.unwrap_or(UNSTAGED)).await?;
        assert!(executor.choose(choices), "the tuner gives only what the adapter offers");
        Ok(Self::Gpu(Box::new(Gpu { executor, identity: tuning::identity(adapter, mixed) })))
    }
}

impl Executor for Backend {
    async fn run(&mut self, op: &Op<Matrix>, scalars: &Scalars) -> Result {
        either!(self, run(op, scalars))
    }

    async fn write(&mut self, to: Region, bytes: &[u8]) -> Result {
        either!(self, write(to, bytes))
    }

    async fn request(&mut self, from: Region) -> Result {
        either!(self, request(from))
    }

    async fn receive(&mut self, take: impl FnOnce(&[u8])) -> Result {
        either!(self, receive(take))
    }

    async fn finish(&mut self) -> Result {
        either!(self, finish())
    }
}
