//! Gathers dispatches and copies into submissions of bounded work, and keeps a few of those in flight.

#[cfg(test)]
mod tests;

use futures_channel::oneshot;
use web_time::Instant;
use wgpu::{Buffer, BufferUsages};
use willfit_ops::{DeviceError, Executor, Matrix, Op, Region, Scalars, Staging};

use crate::arena::Arena;
use crate::choices::Offers;
use crate::device::Device;
use crate::downloads::Downloads;
use crate::kernels::Kernels;
use crate::lower::{Dispatch, MAX_WORKGROUPS, PARAMS_BYTES, lower};
use crate::pace::Pace;
use crate::ring::UploadRing;
use crate::tally::Tally;
use crate::{Adapter, Choices};

/// The submissions that can be in flight. Each holds one slot of the ring that fills the uniform buffer.
const PARAMS_SLOTS: u32 = 7;
/// The size of the uniform buffer and of each slot. It holds 511 dispatches, which leaves room for the tally.
const PARAMS_SLOT_BYTES: u64 = Staging::PARAMETER_BYTES / (PARAMS_SLOTS as u64 + 1) - PARAMS_BYTES;
/// In submissions' worth of work.
const LONGEST_DISPATCH: u64 = 2;

/// What an executor has done so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Stats {
    /// The most that wgpu's allocator had reserved when it was asked. Metal and browsers do not tell.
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
    pace: Pace,
    tally: Tally,
    params: UploadRing,
    uploads: UploadRing,
    downloads: Downloads,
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
        let downloads = Downloads::new(&mut device, staging).await?;
        let tally = Tally::new(&mut device).await?;
        let mut executor = Self {
            arena,
            kernels,
            offers,
            choices: Choices::PORTABLE,
            batch: Batch::default(),
            pace: Pace::new(adapter.kind()),
            tally,
            params,
            uploads,
            downloads,
            submissions: 0,
            peak_reserved_bytes: None,
            device,
        };
        executor.peak_reserved_bytes = executor.stats().peak_reserved_bytes;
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
        let reserved_bytes = self.device.raw.generate_allocator_report().map(|report| report.total_reserved_bytes);
        Stats {
            peak_reserved_bytes: self.peak_reserved_bytes.max(reserved_bytes),
            buffers_created: self.device.buffers_created,
            pipelines_created: self.kernels.pipelines.len() as u64,
            bind_groups_created: self.kernels.bind_groups.len() as u64,
            submissions: self.submissions,
        }
    }

    pub(crate) async fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), DeviceError> {
        let full = self.batch.params.len() as u64 + PARAMS_BYTES > PARAMS_SLOT_BYTES;
        if full || self.batch.flops + dispatch.flops > self.pace.flops_per_submission {
            self.flush().await?;
        }
        let (pipeline, bind_group) = self.kernels.prepare(dispatch, &self.arena);
        let Batch { commands, params, flops } = &mut self.batch;
        let params_offset = params.len() as u32;
        commands.push(Command::Dispatch { pipeline, bind_group, params_offset, workgroups: dispatch.workgroups });
        params.extend_from_slice(bytemuck::cast_slice(&dispatch.params));
        *flops += dispatch.flops;
        self.device.check()
    }

    /// Starts what has been asked for so far, and waits only if the ring is full.
    pub async fn flush(&mut self) -> Result<(), DeviceError> {
        if !self.batch.commands.is_empty() {
            let (encoder, flops) = self.encode_batch().await?;
            self.submit(encoder, flops);
        }
        self.device.check()
    }

    /// Empties the batch. Returns its commands, which must be submitted next, and their cost.
    async fn encode_batch(&mut self) -> Result<(wgpu::CommandEncoder, u64), DeviceError> {
        let params = match self.batch.params.as_slice() {
            [] => None,
            bytes => Some(Command::Copy {
                from: self.params.push(&self.device, bytes).await?,
                to: (self.kernels.uniform.clone(), 0),
                size_bytes: bytes.len() as u64,
            }),
        };
        let batch = std::mem::take(&mut self.batch);
        Ok((encode(&self.device.raw, &mut self.tally, params.into_iter().chain(batch.commands)), batch.flops))
    }

    fn submit(&mut self, encoder: wgpu::CommandEncoder, flops: u64) -> wgpu::SubmissionIndex {
        self.params.close();
        self.uploads.close();
        let submission = self.device.queue.submit([encoder.finish()]);
        self.device.queue.on_submitted_work_done(self.pace.send(flops));
        self.pace.observe(Instant::now());
        self.params.advance(&submission);
        self.uploads.advance(&submission);
        self.submissions += 1;
        // A report lists every allocation. Nothing is allocated after the start, so ever rarer ones are check enough.
        if self.submissions.is_power_of_two() {
            self.peak_reserved_bytes = self.stats().peak_reserved_bytes;
        }
        submission
    }

    fn locate(&self, region: Region) -> (Buffer, u64) {
        let (buffer, offset_bytes) = self.arena.locate(region);
        (buffer.clone(), offset_bytes)
    }
}

/// Dispatches that follow each other share a pass. wgpu puts the barriers between them.
fn encode(device: &wgpu::Device, tally: &mut Tally, commands: impl Iterator<Item = Command>) -> wgpu::CommandEncoder {
    let mut encoder = device.create_command_encoder(&Default::default());
    tally.begin_submission(&mut encoder);
    let mut pass = None;
    for command in commands {
        match command {
            Command::Dispatch { pipeline, bind_group, params_offset, workgroups } => {
                let pass = pass.get_or_insert_with(|| tally.begin_pass(&mut encoder));
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bind_group, &[params_offset]);
                let width = if workgroups > MAX_WORKGROUPS { willfit_shaders::FOLD } else { workgroups.max(1) };
                pass.dispatch_workgroups(width, workgroups.div_ceil(width), 1);
            }
            Command::Copy { from, to, size_bytes } => {
                if let Some(pass) = pass.take() {
                    tally.end_pass(pass);
                }
                encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, size_bytes);
            }
        }
    }
    // Copies are counted by the pass that follows them.
    let last_pass = pass.unwrap_or_else(|| tally.begin_pass(&mut encoder));
    tally.end_pass(last_pass);
    encoder
}

impl Executor for GpuExecutor {
    async fn run(&mut self, op: &Op<Matrix>, scalars: &Scalars) -> Result<(), DeviceError> {
        for whole in lower(op, scalars, &self.choices) {
            for dispatch in whole.pieces(LONGEST_DISPATCH * self.pace.flops_per_submission) {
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
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn request(&mut self, from: Region) -> Result<(), DeviceError> {
        let slot = self.downloads.next_slot()?;
        let (mut encoder, flops) = self.encode_batch().await?;
        let (buffer, offset_bytes) = self.arena.locate(from);
        encoder.copy_buffer_to_buffer(buffer, offset_bytes, &slot.bytes, 0, from.size_bytes);
        let expected_count = self.tally.stamp(&mut encoder, &slot.stamp);
        let submission = self.submit(encoder, flops);
        self.downloads.start(from.size_bytes, expected_count, submission);
        self.device.check()
    }

    async fn receive(&mut self, take: impl FnOnce(&[u8])) -> Result<(), DeviceError> {
        self.downloads.receive(&self.device, take).await?;
        self.pace.observe(Instant::now());
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), DeviceError> {
        self.flush().await?;
        let (sender, mut done) = oneshot::channel();
        self.device.queue.on_submitted_work_done(|| _ = sender.send(()));
        self.device.wait(None, &mut done).await?;
        self.pace.observe(Instant::now());
        Ok(())
    }
}
