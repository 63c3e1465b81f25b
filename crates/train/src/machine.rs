//! A plan with its memory allocated: replays phases, and moves bytes between host and device.

mod ahead;

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};
use web_time::Instant;
use willfit_cpu::CpuExecutor;
use willfit_gpu::GpuExecutor;
use willfit_graph::{
    DeviceError, Executor, Feed, Matrix, Metrics, Op, Phase, Region, Role, Scalars, Space, Staging, TensorId,
};
use willfit_plan::{Action, Plan};

use crate::Event;
use crate::device::{Chosen, tuning};
use crate::event::Events;
use crate::inputs::Inputs;

type Result<T = ()> = std::result::Result<T, DeviceError>;

/// The CPU executor needs no staging, but its copies are cut up like a GPU's so that they stay small.
const UNSTAGED: Staging = Staging { slot_bytes: 1 << 20, upload_slots: 1, download_slots: 1 };

const POSITION_INTERVAL: Duration = Duration::from_millis(40);

pub(crate) enum Backend {
    Cpu(CpuExecutor),
    Gpu(Box<Gpu>),
}

pub(crate) struct Gpu {
    executor: GpuExecutor,
    /// What its kernel choices are valid for.
    identity: Value,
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
    pub async fn for_plan(device: &Chosen, plan: &Plan, inputs: &Inputs) -> Result<Self> {
        let backend = Self::open(device, plan, inputs, &plan.device_buffers, plan.staging).await?;
        if plan.program.mixed && !matches!(&backend, Self::Gpu(gpu) if gpu.executor.choices().narrows()) {
            inputs.events.note(
                "This device has no cooperative matrices that are right and faster, so mixed precision narrows only \
                the saved activations. Products stay in f32.",
            );
        }
        Ok(backend)
    }

    /// With the kernels that `plan` would get, but these buffers.
    pub async fn open(
        device: &Chosen,
        plan: &Plan,
        inputs: &Inputs,
        buffers: &[u64],
        staging: Option<Staging>,
    ) -> Result<Self> {
        let Chosen::Gpu(_, adapter) = device else { return Ok(Self::Cpu(CpuExecutor::new(buffers)?)) };
        willfit_gpu::self_check(adapter).await?;
        let mixed = plan.program.mixed;
        let tuned = tuning::kernels(adapter, mixed, plan, inputs).await?;
        let mut executor = GpuExecutor::tunable(adapter, mixed, buffers, staging.unwrap_or(UNSTAGED)).await?;
        assert!(executor.choose(tuned.choices), "the tuner and the cache give only what the adapter offers");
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

pub(crate) struct Machine {
    pub plan: Plan,
    pub memory: Memory,
    events: Events,
    /// Whether the weights have changed since [`Phase::Derive`] last ran.
    stale: bool,
    head_start: Option<ahead::HeadStart>,
}

pub(crate) struct Memory {
    pub device: Backend,
    /// Holds the offloaded tensors, and runs the ops on them.
    host: CpuExecutor,
    staging: Staging,
    /// Where the open downloads go, oldest first, and whether they add to what is there. They are collected as late
    /// as possible, so that the device works on while the host copies.
    arriving: VecDeque<(Region, bool)>,
}

impl Machine {
    pub fn new(plan: Plan, device: Backend, host: CpuExecutor, events: Events) -> Self {
        let staging = plan.staging.unwrap_or(UNSTAGED);
        Self {
            plan,
            memory: Memory { device, host, staging, arriving: VecDeque::new() },
            events,
            stale: true,
            head_start: None,
        }
    }

    /// Which variant of each kernel runs, and on what. With these and the same levers, a run repeats bit for bit.
    pub fn kernel_choices(&self) -> Value {
        match &self.memory.device {
            Backend::Cpu(_) => json!({"for": {"version": 1, "backend": "cpu", "precision": self.precision()}}),
            Backend::Gpu(gpu) => json!({"for": gpu.identity, "choices": gpu.executor.choices()}),
        }
    }

    /// Takes up an earlier run's [`Self::kernel_choices`]. Returns false, and changes nothing, if they were made for
    /// another device, driver or precision; results then match only within rounding.
    #[must_use]
    pub fn reuse_kernel_choices(&mut self, earlier: &Value) -> bool {
        let same = earlier["for"] == self.kernel_choices()["for"];
        match &mut self.memory.device {
            Backend::Cpu(_) => same,
            Backend::Gpu(gpu) => {
                same && serde_json::from_value(earlier["choices"].clone())
                    .is_ok_and(|choices| gpu.executor.choose(choices))
            }
        }
    }

    fn precision(&self) -> &'static str {
        if self.plan.program.mixed { "mixed" } else { "f32" }
    }

    pub async fn run(&mut self, phase: Phase, feed: &Feed, scalars: &Scalars) -> Result {
        if matches!(phase, Phase::Forward | Phase::Validation | Phase::Sampling) {
            self.derive(feed, scalars).await?;
        }
        self.stale |= phase == Phase::Update;
        self.replay(phase, feed, scalars).await
    }

    async fn derive(&mut self, feed: &Feed, scalars: &Scalars) -> Result {
        if self.stale {
            self.replay(Phase::Derive, feed, scalars).await?;
            self.stale = false;
        }
        Ok(())
    }

    async fn replay(&mut self, phase: Phase, feed: &Feed, scalars: &Scalars) -> Result {
        let (mut walk, mut told) = (self.plan.walk(phase, feed).stacked(), Instant::now());
        // Any other phase, and any change of weights, overwrites or outdates what ran ahead.
        let head_start = self.head_start.take().filter(|sent| phase == Phase::Forward && sent.step == scalars.step);
        walk.by_ref().take(head_start.map_or(0, |sent| sent.actions)).for_each(drop);
        while let Some(action) = walk.next() {
            self.memory.perform(&action, scalars).await?;
            if told.elapsed() >= POSITION_INTERVAL {
                self.events.send(Event::At { time: walk.time(), layer: walk.layer() });
                give_a_turn().await;
                told = Instant::now();
            }
        }
        Ok(())
    }

    /// Writes a micro-batch's tokens and targets.
    pub async fn feed(&mut self, feed: &Feed) -> Result {
        let (ports, block_tokens) = (self.plan.program.ports.clone(), self.plan.program.block_tokens);
        for block in feed.blocks(block_tokens) {
            let fed = feed.fed(block, block_tokens);
            for &tokens in &ports.tokens {
                self.write(tokens, 0, fed.start, bytemuck::cast_slice(feed.tokens_in(fed.clone()))).await?;
            }
            if let Some(noise) = ports.noise.filter(|_| !feed.noise.is_empty()) {
                let keys = &feed.noise[fed.start as usize..fed.end as usize];
                self.write(noise, 0, fed.start, bytemuck::cast_slice(keys)).await?;
            }
            let targets: Vec<_> = feed.targets_in(fed).collect();
            if !targets.is_empty() {
                self.write(ports.targets, 0, block * block_tokens, bytemuck::cast_slice(&targets)).await?;
            }
        }
        Ok(())
    }

    /// Writes whole rows, with their padding.
    pub async fn write(&mut self, tensor: TensorId, layer: u32, first_row: u32, bytes: &[u8]) -> Result {
        let (space, region) = self.rows(tensor, layer, first_row, bytes.len());
        self.stale |= self.plan.program.tensor(tensor).role != Role::Inputs;
        self.memory.write(space, region, bytes).await
    }

    /// Reads whole rows, with their padding.
    pub async fn read(&mut self, tensor: TensorId, layer: u32, first_row: u32, into: &mut [u8]) -> Result {
        let (space, region) = self.rows(tensor, layer, first_row, into.len());
        self.memory.collect(0).await?;
        if space == Space::Host {
            into.copy_from_slice(self.memory.host.bytes(region));
            return Ok(());
        }
        let slot_bytes = self.memory.staging.slot_bytes;
        for (from, into) in slots(region, slot_bytes).zip(into.chunks_mut(slot_bytes as usize)) {
            self.memory.device.request(from).await?;
            self.memory.device.receive(|bytes| into.copy_from_slice(bytes)).await?;
        }
        Ok(())
    }

    pub async fn metrics(&mut self, tensor: TensorId) -> Result<Metrics> {
        let mut metrics = Metrics::default();
        self.read(tensor, 0, 0, bytemuck::bytes_of_mut(&mut metrics)).await?;
        Ok(metrics)
    }

    /// Fills every buffer with NaN, to show that nothing is read before it is written.
    pub async fn poison(&mut self) -> Result {
        let nan = vec![0xff; 1 << 20];
        for (space, buffers) in [(Space::Device, &self.plan.device_buffers), (Space::Host, &self.plan.host_buffers)] {
            for (buffer, &size_bytes) in (0..).zip(buffers) {
                for region in slots(Region { buffer, offset_bytes: 0, size_bytes }, nan.len() as u64) {
                    self.memory.write(space, region, &nan[..region.size_bytes as usize]).await?;
                }
            }
        }
        Ok(())
    }

    fn rows(&self, id: TensorId, layer: u32, first_row: u32, size_bytes: usize) -> (Space, Region) {
        let tensor = self.plan.program.tensor(id);
        (tensor.space, self.plan.rows(id, layer, first_row, (size_bytes as u64 / tensor.row_bytes()) as u32))
    }
}

impl Memory {
    pub async fn perform(&mut self, action: &Action, scalars: &Scalars) -> Result {
        match *action {
            Action::Run(Space::Device, ref op) => self.device.run(op, scalars).await,
            Action::Run(Space::Host, ref op) => {
                self.collect(0).await?;
                self.host.run(op, scalars).await
            }
            Action::Upload { host, device } => {
                if self.arriving.iter().any(|(arriving, _)| overlap(arriving, &host)) {
                    self.collect(0).await?;
                }
                self.device.write(device, self.host.bytes(host)).await
            }
            Action::Download { device, host, accumulate } => {
                let slot_bytes = self.staging.slot_bytes;
                for (from, to) in slots(device, slot_bytes).zip(slots(host, slot_bytes)) {
                    self.collect(self.staging.download_slots as usize - 1).await?;
                    self.device.request(from).await?;
                    self.arriving.push_back((to, accumulate));
                }
                Ok(())
            }
        }
    }

    async fn write(&mut self, space: Space, to: Region, bytes: &[u8]) -> Result {
        if space == Space::Device {
            return self.device.write(to, bytes).await;
        }
        self.collect(0).await?;
        self.host.write(to, bytes).await
    }

    /// Waits for the oldest downloads until at most `open` remain.
    async fn collect(&mut self, open: usize) -> Result {
        while self.arriving.len() > open
            && let Some((to, accumulate)) = self.arriving.pop_front()
        {
            let to = self.host.bytes_mut(to);
            self.device.receive(|bytes| if accumulate { add(bytes, to) } else { to.copy_from_slice(bytes) }).await?;
        }
        Ok(())
    }
}

/// Lets whoever polls the run pause it or drop it between two ops. The CPU executor would never wait otherwise.
async fn give_a_turn() {
    let mut given = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut given, true) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}

fn add(from: &[u8], to: &mut [u8]) {
    for (&from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = (f32::from_le_bytes(*to) + f32::from_le_bytes(from)).to_le_bytes();
    }
}

fn slots(region: Region, slot_bytes: u64) -> impl Iterator<Item = Region> {
    let starts = (0..region.size_bytes).step_by(slot_bytes as usize);
    starts.map(move |start| region.slice(start, slot_bytes.min(region.size_bytes - start)))
}

fn overlap(a: &Region, b: &Region) -> bool {
    let ends_after = |a: &Region, b: &Region| a.offset_bytes + a.size_bytes > b.offset_bytes;
    a.buffer == b.buffer && ends_after(a, b) && ends_after(b, a)
}
