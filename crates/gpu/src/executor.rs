//! Gathers dispatches and copies into submissions of bounded work, and keeps a few of those in flight.

use std::collections::VecDeque;

use futures_channel::oneshot;
use wgpu::{Buffer, BufferUsages};
use willfit_graph::{DeviceError, Executor, Matrix, Op, Region, Scalars, Staging};

use crate::arena::Arena;
use crate::choices::Offers;
use crate::device::Device;
use crate::kernels::Kernels;
use crate::lower::{Dispatch, MAX_WORKGROUPS, PARAMS_BYTES, lower};
use crate::ring::{Mapping, UploadRing};
use crate::{Adapter, Choices, Kind};

/// The submissions that can be in flight. Each holds one slot of the ring that fills the uniform buffer.
const PARAMS_SLOTS: u32 = 7;
/// The size of the uniform buffer and of each slot. It holds 512 dispatches.
const PARAMS_SLOT_BYTES: u64 = Staging::PARAMETER_BYTES / (PARAMS_SLOTS as u64 + 1);
/// In submissions' worth of work. That is under half a second on a slow device, and still fills a fast one.
const LONGEST_DISPATCH: u64 = 4;

/// What an executor has done so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Stats {
    /// The most that wgpu's allocator had reserved at any submission. Metal and browsers do not tell.
    pub peak_reserved_bytes: Option<u64>,
    pub buffers_created: u64,
    pub pipelines_created: u64,
    pub bind_groups_created: u64,
    pub submissions: u64,
}

enum Command {
    Dispatch { pipeline: wgpu::ComputePipeline, bind_group: wgpu::BindGroup, params_offset: u32, workgroups: u32 },
    Copy { from: (Buffer, u64), to: (Buffer, u64), size_bytes: u64 },
}

/// The next submission.
#[derive(Default)]
struct Batch {
    commands: Vec<Command>,
    params: Vec<u8>,
    flops: u64,
}

/// Runs ops on a wgpu device of its own.
pub struct GpuExecutor {
    arena: Arena,
    kernels: Kernels,
    offers: Offers,
    pub(crate) choices: Choices,
    batch: Batch,
    flops_per_submission: u64,
    params: UploadRing,
    uploads: UploadRing,
    idle_downloads: Vec<Buffer>,
    /// With the size of each, oldest first.
    requests: VecDeque<(Mapping, u64)>,
    submissions: u64,
    peak_reserved_bytes: Option<u64>,
    device: Device,
}

impl GpuExecutor {
    /// Opens `adapter` and allocates all that it will ever use: `buffers` (their sizes in bytes) and `staging`.
    pub async fn new(adapter: &Adapter, buffers: &[u64], staging: Staging) -> Result<Self, DeviceError> {
        Self::open(adapter, adapter.0.limits(), Offers::NOTHING, buffers, staging).await
    }

    /// As [`Self::new`], but able to [`Self::choose`] the adapter's faster kernels; with `mixed`, those in f16 too.
    pub async fn tunable(
        adapter: &Adapter,
        mixed: bool,
        buffers: &[u64],
        staging: Staging,
    ) -> Result<Self, DeviceError> {
        Self::open(adapter, adapter.0.limits(), Offers::of(adapter, mixed), buffers, staging).await
    }

    /// As [`Self::new`], but held to the limits that every browser offers.
    pub async fn with_webgpu_limits(adapter: &Adapter, buffers: &[u64], staging: Staging) -> Result<Self, DeviceError> {
        Self::open(adapter, wgpu::Limits::defaults(), Offers::NOTHING, buffers, staging).await
    }

    async fn open(
        adapter: &Adapter,
        limits: wgpu::Limits,
        offers: Offers,
        buffers: &[u64],
        staging: Staging,
    ) -> Result<Self, DeviceError> {
        assert!(staging.upload_slots > 0 && staging.slot_bytes > 0, "{staging:?} can carry nothing");
        let mut device = Device::open(adapter, limits, offers.features()).await?;
        let arena = Arena::new(&mut device, buffers).await?;
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let kernels = Kernels::new(device.raw.clone(), device.create_buffer("params", PARAMS_SLOT_BYTES, usage).await?);
        let params = UploadRing::new(&mut device, "params ring", PARAMS_SLOTS, PARAMS_SLOT_BYTES).await?;
        let uploads = UploadRing::new(&mut device, "upload", staging.upload_slots, staging.slot_bytes).await?;
        let mut idle_downloads = Vec::new();
        for _ in 0..staging.download_slots {
            let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
            idle_downloads.push(device.create_buffer("download", staging.slot_bytes, usage).await?);
        }
        // About a tenth of a second on a slow device of each kind: far from a watchdog's limit, and quick to stop.
        let flops_per_submission = match adapter.info().kind {
            Kind::Discrete => 50_000_000_000,
            Kind::Integrated | Kind::Virtual | Kind::Other => 10_000_000_000,
            Kind::Software => 1_000_000_000,
        };
        let mut executor = Self {
            arena,
            kernels,
            offers,
            choices: Choices::PORTABLE,
            batch: Batch::default(),
            flops_per_submission,
            params,
            uploads,
            idle_downloads,
            requests: VecDeque::new(),
            submissions: 0,
            peak_reserved_bytes: None,
            device,
        };
        executor.sample_memory();
        Ok(executor)
    }

    pub fn choices(&self) -> Choices {
        self.choices
    }

    /// Returns false, and changes nothing, if this device cannot run them.
    #[must_use]
    pub fn choose(&mut self, choices: Choices) -> bool {
        let allowed = self.offers.allow(&choices);
        if allowed {
            self.choices = choices;
        }
        allowed
    }

    pub fn stats(&self) -> Stats {
        Stats {
            peak_reserved_bytes: self.peak_reserved_bytes,
            buffers_created: self.device.buffers_created,
            pipelines_created: self.kernels.pipelines.len() as u64,
            bind_groups_created: self.kernels.bind_groups.len() as u64,
            submissions: self.submissions,
        }
    }

    fn sample_memory(&mut self) {
        let reserved_bytes = self.device.raw.generate_allocator_report().map(|report| report.total_reserved_bytes);
        self.peak_reserved_bytes = self.peak_reserved_bytes.max(reserved_bytes);
    }

    pub(crate) async fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), DeviceError> {
        let full = self.batch.params.len() as u64 + PARAMS_BYTES > PARAMS_SLOT_BYTES;
        if full || self.batch.flops + dispatch.flops > self.flops_per_submission {
            self.submit().await?;
        }
        let (pipeline, bind_group) = self.kernels.prepare(dispatch, &self.arena);
        let Batch { commands, params, flops } = &mut self.batch;
        let params_offset = params.len() as u32;
        commands.push(Command::Dispatch { pipeline, bind_group, params_offset, workgroups: dispatch.workgroups });
        params.extend_from_slice(bytemuck::cast_slice(&dispatch.params));
        *flops += dispatch.flops;
        self.device.check()
    }

    /// Starts what has been asked for so far, without waiting for it.
    pub async fn flush(&mut self) -> Result<(), DeviceError> {
        self.submit().await.map(drop)
    }

    /// Sends the batch off, and waits only if the ring is full. Returns `None` if the batch was empty.
    async fn submit(&mut self) -> Result<Option<wgpu::SubmissionIndex>, DeviceError> {
        if self.batch.commands.is_empty() {
            return Ok(None);
        }
        let params = match self.batch.params.as_slice() {
            [] => None,
            bytes => Some(Command::Copy {
                from: self.params.push(&self.device, bytes).await?,
                to: (self.kernels.uniform.clone(), 0),
                size_bytes: bytes.len() as u64,
            }),
        };
        let batch = std::mem::take(&mut self.batch);
        let commands = encode(&self.device.raw, params.into_iter().chain(batch.commands));
        self.params.close();
        self.uploads.close();
        let submission = self.device.queue.submit([commands]);
        self.params.advance(&submission);
        self.uploads.advance(&submission);
        self.submissions += 1;
        self.sample_memory();
        self.device.check().map(|()| Some(submission))
    }

    fn locate(&self, region: Region) -> (Buffer, u64) {
        let (buffer, offset_bytes) = self.arena.locate(region);
        (buffer.clone(), offset_bytes)
    }
}

/// Dispatches that follow each other share a pass. wgpu puts the barriers between them.
fn encode(device: &wgpu::Device, commands: impl Iterator<Item = Command>) -> wgpu::CommandBuffer {
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = None;
    for command in commands {
        match command {
            Command::Dispatch { pipeline, bind_group, params_offset, workgroups } => {
                let pass =
                    pass.get_or_insert_with(|| encoder.begin_compute_pass(&Default::default()).forget_lifetime());
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bind_group, &[params_offset]);
                let folds = workgroups.div_ceil(MAX_WORKGROUPS).max(1);
                pass.dispatch_workgroups(workgroups.div_ceil(folds), folds, 1);
            }
            Command::Copy { from, to, size_bytes } => {
                pass = None;
                encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, size_bytes);
            }
        }
    }
    drop(pass);
    encoder.finish()
}

impl Executor for GpuExecutor {
    async fn run(&mut self, op: &Op<Matrix>, scalars: &Scalars) -> Result<(), DeviceError> {
        for whole in lower(op, scalars, &self.choices) {
            for dispatch in whole.pieces(LONGEST_DISPATCH * self.flops_per_submission) {
                self.dispatch(&dispatch).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, to: Region, bytes: &[u8]) -> Result<(), DeviceError> {
        let mut done = 0;
        while done < bytes.len() {
            let size_bytes = self.uploads.free_bytes().min((bytes.len() - done) as u64);
            let from = self.uploads.push(&self.device, &bytes[done..][..size_bytes as usize]).await?;
            let to = self.locate(to.slice(done as u64, size_bytes));
            self.batch.commands.push(Command::Copy { from, to, size_bytes });
            done += size_bytes as usize;
            if self.uploads.free_bytes() == 0 {
                self.submit().await?;
            }
        }
        Ok(())
    }

    async fn request(&mut self, from: Region) -> Result<(), DeviceError> {
        let Some(slot) = self.idle_downloads.last().cloned() else {
            return Err(DeviceError::Failed("more reads are open than there are download slots".into()));
        };
        let size_bytes = from.size_bytes;
        self.batch.commands.push(Command::Copy { from: self.locate(from), to: (slot.clone(), 0), size_bytes });
        let submission = self.submit().await?;
        self.idle_downloads.pop();
        self.requests.push_back((Mapping::start(slot, wgpu::MapMode::Read, size_bytes, submission), size_bytes));
        self.device.check()
    }

    async fn receive(&mut self, take: impl FnOnce(&[u8])) -> Result<(), DeviceError> {
        let Some((mapping, size_bytes)) = self.requests.front_mut() else {
            return Err(DeviceError::Failed("no read is open".into()));
        };
        mapping.wait(&self.device).await?;
        take(&mapping.buffer.get_mapped_range(..*size_bytes).map_err(|error| self.device.mapping_error(error))?);
        mapping.buffer.unmap();
        self.idle_downloads.extend(self.requests.pop_front().map(|(mapping, _)| mapping.buffer));
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), DeviceError> {
        self.submit().await?;
        let (sender, mut done) = oneshot::channel();
        self.device.queue.on_submitted_work_done(|| _ = sender.send(()));
        self.device.wait(None, &mut done).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_device_is_an_error_in_every_call_that_follows() {
        pollster::block_on(async {
            let adapter = crate::adapters().await.into_iter().next().expect("wgpu found no adapter");
            let staging = Staging { slot_bytes: 256, upload_slots: 2, download_slots: 2 };
            let mut gpu = GpuExecutor::new(&adapter, &[1024], staging).await.unwrap();
            let region = Region { buffer: 0, offset_bytes: 0, size_bytes: 1024 };
            gpu.write(region, &[1; 16]).await.unwrap();
            gpu.device.raw.destroy();

            assert!(matches!(gpu.finish().await, Err(DeviceError::Lost(_))));
            assert!(matches!(gpu.write(region, &[1; 1024]).await, Err(DeviceError::Lost(_))));
            assert!(matches!(gpu.request(region.slice(0, 16)).await, Err(DeviceError::Lost(_))));
        });
    }
}
