//! Counts finished work on the device itself, because wgpu takes a command buffer that macOS killed for a finished one.
//!
//! wgpu makes one command buffer of each compute pass, and one of the copies between two passes. The count goes through
//! both kinds: the last copy before a pass moves it to `passes_before`, and the pass's last dispatch stores one more
//! than that. If either is dropped, the count stays short from then on, and the next read shows it.

use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePass};
use willfit_ops::DeviceError;

use crate::device::Device;

pub const COUNT_BYTES: u64 = 4;

pub struct Tally {
    passes: Buffer,
    passes_before: Buffer,
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    encoded_passes: u64,
}

impl Tally {
    pub async fn new(device: &mut Device) -> Result<Self, DeviceError> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let passes = device.create_buffer("tally", COUNT_BYTES, usage).await?;
        let passes_before = device.create_buffer("tally", COUNT_BYTES, usage).await?;
        let pipeline = device.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some("tally"),
            layout: None,
            module: &device.raw.create_shader_module(wgpu::include_wgsl!("count.wgsl")),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = [(0, &passes_before), (1, &passes)]
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let layout = &pipeline.get_bind_group_layout(0);
        let bind_group =
            device.raw.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        Ok(Self { passes, passes_before, pipeline, bind_group, encoded_passes: 0 })
    }

    /// While both buffers hold zero, a dropped copy would not show. So an empty pass comes before all else.
    pub fn begin_submission(&mut self, encoder: &mut CommandEncoder) {
        if self.encoded_passes == 0 {
            self.end_pass(self.begin_pass(encoder));
        }
    }

    pub fn begin_pass(&self, encoder: &mut CommandEncoder) -> ComputePass<'static> {
        encoder.copy_buffer_to_buffer(&self.passes, 0, &self.passes_before, 0, COUNT_BYTES);
        encoder.begin_compute_pass(&Default::default()).forget_lifetime()
    }

    pub fn end_pass(&mut self, mut pass: ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.encoded_passes += 1;
    }

    /// Copies the count to `stamp`, and returns what must arrive there.
    pub fn stamp(&self, encoder: &mut CommandEncoder, stamp: &Buffer) -> u32 {
        encoder.copy_buffer_to_buffer(&self.passes, 0, stamp, 0, COUNT_BYTES);
        self.encoded_passes as u32
    }
}
