//! Mappable buffers that pass between the host and the device in turn.

use std::collections::VecDeque;

use futures_channel::oneshot::{self, Receiver};
use wgpu::{Buffer, BufferUsages, MapMode, SubmissionIndex};
use willfit_ops::DeviceError;

use crate::device::Device;

/// A buffer that the host gets back when the device has finished with it.
pub struct Mapping {
    pub buffer: Buffer,
    after: Option<SubmissionIndex>,
    /// `None` once it is mapped.
    pending: Option<Receiver<Result<(), wgpu::BufferAsyncError>>>,
}

impl Mapping {
    pub fn start(buffer: Buffer, mode: MapMode, size_bytes: u64, after: Option<SubmissionIndex>) -> Self {
        let (sender, receiver) = oneshot::channel();
        buffer.map_async(mode, ..size_bytes, |result| _ = sender.send(result));
        Self { buffer, after, pending: Some(receiver) }
    }

    /// Loses nothing if its future is dropped half way.
    pub async fn wait(&mut self, device: &Device) -> Result<(), DeviceError> {
        if let Some(pending) = &mut self.pending {
            device.wait(self.after.clone(), pending).await?.map_err(|error| device.mapping_error(error))?;
            self.pending = None;
        }
        Ok(())
    }
}

/// Carries bytes to the device. The host fills the front slot, which goes to the back when a submission takes it.
pub struct UploadRing {
    slots: VecDeque<Mapping>,
    slot_bytes: u64,
    used_bytes: u64,
}

impl UploadRing {
    pub async fn new(device: &mut Device, label: &str, slots: u32, slot_bytes: u64) -> Result<Self, DeviceError> {
        let mut ring = Self { slots: VecDeque::new(), slot_bytes, used_bytes: 0 };
        for _ in 0..slots {
            let buffer =
                device.create_buffer(label, slot_bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC).await?;
            ring.slots.push_back(Mapping::start(buffer, MapMode::Write, slot_bytes, None));
        }
        // Now, while the queue is empty and the wait is short.
        for slot in &mut ring.slots {
            slot.wait(device).await?;
        }
        Ok(ring)
    }

    pub fn free_bytes(&self) -> u64 {
        self.slot_bytes - self.used_bytes
    }

    /// Adds `bytes`, which must fit, to the front slot. Waits while the device still reads that slot. Returns the
    /// slot and the offset to copy from.
    pub async fn push(&mut self, device: &Device, bytes: &[u8]) -> Result<(Buffer, u64), DeviceError> {
        let slot = &mut self.slots[0];
        slot.wait(device).await?;
        let range = self.used_bytes..self.used_bytes + bytes.len() as u64;
        let mut view = slot.buffer.get_mapped_range_mut(range.clone()).map_err(|error| device.mapping_error(error))?;
        view.copy_from_slice(bytes);
        self.used_bytes = range.end.next_multiple_of(wgpu::MAP_ALIGNMENT);
        Ok((slot.buffer.clone(), range.start))
    }

    /// Hands the front slot to the device, if it holds anything. Comes before a submission.
    pub fn close(&self) {
        if self.used_bytes > 0 {
            self.slots[0].buffer.unmap();
        }
    }

    /// Asks for the closed slot back, and moves on to the next.
    pub fn advance(&mut self, submission: &SubmissionIndex) {
        if std::mem::take(&mut self.used_bytes) > 0 {
            let buffer = self.slots[0].buffer.clone();
            self.slots[0] = Mapping::start(buffer, MapMode::Write, self.slot_bytes, Some(submission.clone()));
            self.slots.rotate_left(1);
        }
    }
}
