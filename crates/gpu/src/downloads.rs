//! Carries bytes from the device. None are handed on unless the device has done all the work before them.

use std::collections::VecDeque;

use wgpu::{Buffer, BufferUsages, MapMode, SubmissionIndex};
use willfit_ops::{DeviceError, Staging};

use crate::device::Device;
use crate::ring::Mapping;
use crate::tally::COUNT_BYTES;

const DROPPED: &str = "it left out some of its work, as macOS does when the GPU's memory runs short or a kernel holds \
    up the display";

#[derive(Clone)]
pub struct Slot {
    pub bytes: Buffer,
    /// Takes the tally's count, right after the bytes.
    pub stamp: Buffer,
}

struct Request {
    bytes: Mapping,
    size_bytes: u64,
    stamp: Mapping,
    expected_count: u32,
}

pub struct Downloads {
    idle: Vec<Slot>,
    /// Oldest first.
    requests: VecDeque<Request>,
}

impl Downloads {
    pub async fn new(device: &mut Device, staging: Staging) -> Result<Self, DeviceError> {
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let mut idle = Vec::new();
        for _ in 0..staging.download_slots {
            let bytes = device.create_buffer("download", staging.slot_bytes, usage).await?;
            idle.push(Slot { bytes, stamp: device.create_buffer("stamp", COUNT_BYTES, usage).await? });
        }
        Ok(Self { idle, requests: VecDeque::new() })
    }

    pub fn next_slot(&self) -> Result<Slot, DeviceError> {
        let all_taken = || DeviceError::Failed("more reads are open than there are download slots".into());
        self.idle.last().cloned().ok_or_else(all_taken)
    }

    /// Asks for [`Self::next_slot`], which `submission` fills.
    pub fn start(&mut self, size_bytes: u64, expected_count: u32, submission: SubmissionIndex) {
        let Slot { bytes, stamp } = self.idle.pop().expect("a slot was idle when its copy was encoded");
        let bytes = Mapping::start(bytes, MapMode::Read, size_bytes, Some(submission.clone()));
        let stamp = Mapping::start(stamp, MapMode::Read, COUNT_BYTES, Some(submission));
        self.requests.push_back(Request { bytes, size_bytes, stamp, expected_count });
    }

    pub async fn receive(&mut self, device: &Device, take: impl FnOnce(&[u8])) -> Result<(), DeviceError> {
        let Some(Request { bytes, size_bytes, stamp, expected_count }) = self.requests.front_mut() else {
            return Err(DeviceError::Failed("no read is open".into()));
        };
        bytes.wait(device).await?;
        stamp.wait(device).await?;
        let view = |buffer: &Buffer, size_bytes: u64| {
            buffer.get_mapped_range(..size_bytes).map_err(|error| device.mapping_error(error))
        };
        if view(&stamp.buffer, COUNT_BYTES)?[..] != expected_count.to_le_bytes() {
            return Err(DeviceError::Lost(DROPPED.into()));
        }
        take(&view(&bytes.buffer, *size_bytes)?);
        bytes.buffer.unmap();
        stamp.buffer.unmap();
        self.idle.push(Slot { bytes: bytes.buffer.clone(), stamp: stamp.buffer.clone() });
        self.requests.pop_front();
        Ok(())
    }
}
