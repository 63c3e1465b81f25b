//! The plan's buffers on the device.

use wgpu::BufferUsages;
use willfit_ops::{ALIGN_BYTES, DeviceError, Region};

use crate::device::{BLOCK_BYTES, Device};

pub struct Arena {
    buffers: Vec<wgpu::Buffer>,
    /// Where each of the plan's buffers lies in `buffers`.
    places: Vec<Region>,
}

impl Arena {
    /// A buffer of just over half an allocator's block would waste the rest of it. So small buffers are joined until
    /// they outgrow a block, and the memory reserved stays what the plan says.
    pub async fn new(device: &mut Device, sizes_bytes: &[u64]) -> Result<Self, DeviceError> {
        let mut joined_bytes: Vec<u64> = Vec::new();
        let mut places = Vec::new();
        let mut open = None;
        for &size_bytes in sizes_bytes {
            let small = size_bytes <= BLOCK_BYTES;
            let index = open.filter(|&index| small && joined_bytes[index] <= BLOCK_BYTES).unwrap_or_else(|| {
                joined_bytes.push(0);
                joined_bytes.len() - 1
            });
            open = if small { Some(index) } else { open };
            let offset_bytes = joined_bytes[index].next_multiple_of(ALIGN_BYTES);
            places.push(Region { buffer: index as u32, offset_bytes, size_bytes });
            joined_bytes[index] = offset_bytes + size_bytes;
        }

        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let mut buffers = Vec::new();
        for size_bytes in joined_bytes {
            buffers.push(device.create_buffer("arena", size_bytes, usage).await?);
        }
        Ok(Self { buffers, places })
    }

    /// The buffer that holds `region`, and the offset in it.
    pub fn locate(&self, region: Region) -> (&wgpu::Buffer, u64) {
        let place = self.places[region.buffer as usize].slice(region.offset_bytes, region.size_bytes);
        (&self.buffers[place.buffer as usize], place.offset_bytes)
    }
}
