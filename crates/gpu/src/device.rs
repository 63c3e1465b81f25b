//! A wgpu device whose failures arrive as errors, and whose memory is counted.

use std::sync::{Arc, OnceLock};

use futures_channel::oneshot::Receiver;
use willfit_ops::DeviceError;

use crate::{Adapter, AdapterKind};

/// The smallest block that wgpu's allocator will reserve. A larger buffer gets a block of exactly its own size.
pub const BLOCK_BYTES: u64 = 4 << 20;

/// The first failure of each kind that wgpu's callbacks reported. None can be recovered from.
#[derive(Default)]
struct Faults {
    lost: OnceLock<String>,
    failed: OnceLock<String>,
}

pub struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    faults: Arc<Faults>,
    capacity_bytes: u64,
    allocated_bytes: u64,
    pub buffers_created: u64,
}

impl Device {
    pub async fn open(adapter: &Adapter, limits: wgpu::Limits, features: wgpu::Features) -> Result<Self, DeviceError> {
        let info = adapter.info();
        let mut experimental_features = wgpu::ExperimentalFeatures::disabled();
        if features.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
            #[expect(unsafe_code)]
            // SAFETY: wgpu does not check the extent of a matrix's load or store. The kernels make them only within
            // workgroup arrays, at offsets that depend on no input.
            let enabled = unsafe { wgpu::ExperimentalFeatures::enabled() };
            experimental_features = enabled;
        }
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("willfit"),
            required_limits: limits,
            required_features: features,
            experimental_features,
            memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: BLOCK_BYTES..BLOCK_BYTES },
            ..Default::default()
        };
        // A browser's adapter is used up by the first device that it opens.
        #[cfg(target_arch = "wasm32")]
        let adapter = &crate::adapters().await.pop().ok_or(DeviceError::Lost("the browser withdrew it".into()))?;
        let (raw, queue) = (adapter.0.request_device(&descriptor).await)
            .map_err(|error| DeviceError::Failed(format!("could not open {}: {error}", info.name)))?;

        let faults = Arc::new(Faults::default());
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        raw.on_uncaptured_error(Arc::new(move |error| _ = on_error.failed.set(error.to_string())));
        raw.set_device_lost_callback(move |reason, message| {
            _ = on_loss.lost.set(if message.is_empty() { format!("{reason:?}") } else { message });
        });
        // These grant more than they have: a card by spilling to slow system memory, a software driver until the
        // pages are touched. For the others the total is only advice.
        let capacity = info.total_bytes.filter(|_| matches!(info.kind, AdapterKind::Discrete | AdapterKind::Software));
        Ok(Self {
            raw,
            queue,
            faults,
            capacity_bytes: capacity.unwrap_or(u64::MAX),
            allocated_bytes: 0,
            buffers_created: 0,
        })
    }

    pub fn check(&self) -> Result<(), DeviceError> {
        match (self.faults.lost.get(), self.faults.failed.get()) {
            (Some(message), _) => Err(DeviceError::Lost(message.clone())),
            (None, Some(message)) => Err(DeviceError::Failed(format!("the device refused a command: {message}"))),
            (None, None) => Ok(()),
        }
    }

    /// The error for a buffer that could not be mapped, which is mostly a symptom of an earlier fault.
    pub fn mapping_error(&self, error: impl std::fmt::Display) -> DeviceError {
        self.check().err().unwrap_or_else(|| DeviceError::Lost(error.to_string()))
    }

    pub async fn create_buffer(
        &mut self,
        label: &str,
        size_bytes: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<wgpu::Buffer, DeviceError> {
        let refused = DeviceError::OutOfMemory { requested_bytes: size_bytes, allocated_bytes: self.allocated_bytes };
        if size_bytes > self.capacity_bytes - self.allocated_bytes {
            return Err(refused);
        }
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size: size_bytes, usage, mapped_at_creation: false };
        let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.raw.create_buffer(&descriptor);
        if scope.pop().await.is_some() {
            return Err(refused);
        }
        self.check()?;
        self.allocated_bytes += size_bytes;
        self.buffers_created += 1;
        Ok(buffer)
    }

    /// Waits for a callback that wgpu makes once `submission` is done; with `None`, once all are.
    pub async fn wait<T>(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
        callback: &mut Receiver<T>,
    ) -> Result<T, DeviceError> {
        let result = match callback.try_recv().transpose() {
            Some(result) => result,
            None => {
                self.drive(submission).await?;
                callback.await
            }
        };
        self.check()?;
        result.map_err(|_| DeviceError::Lost("it dropped its work".into()))
    }

    /// Natively, callbacks run only inside `poll`, which blocks.
    #[cfg(not(target_arch = "wasm32"))]
    async fn drive(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), DeviceError> {
        use std::panic::{AssertUnwindSafe, catch_unwind};

        // Gives whoever polls the future a turn, to show progress or to stop.
        futures_lite::future::yield_now().await;
        self.check()?;
        // wgpu panics when the driver fails during the wait, as it does after a reset.
        let poll = || self.raw.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Ok(_)) => self.check(),
            Ok(Err(error)) => Err(self.mapping_error(error)),
            Err(_) => Err(DeviceError::Lost("the driver failed or was reset while it ran a kernel".into())),
        }
    }

    /// The browser's event loop runs the callbacks.
    #[cfg(target_arch = "wasm32")]
    async fn drive(&self, _: Option<wgpu::SubmissionIndex>) -> Result<(), DeviceError> {
        Ok(())
    }
}

impl Drop for Device {
    /// A browser would otherwise hold the memory until its next garbage collection.
    fn drop(&mut self) {
        self.raw.destroy();
    }
}
