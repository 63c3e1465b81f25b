//! The executors under test. Each is opened once, since compiling its pipelines takes seconds on a software driver.

use std::sync::{LazyLock, Mutex, PoisonError};

use willfit_cpu::CpuExecutor;
use willfit_gpu::{Adapter, Choices, GpuExecutor};
use willfit_ops::{DeviceError, Executor, Matrix, Op, Region, Scalars, Staging};

pub const BUFFERS: usize = 2;
const BUFFER_BYTES: [u64; BUFFERS] = [32 << 20; BUFFERS];
/// Small, so that ordinary operands take several slots.
const STAGING: Staging = Staging { slot_bytes: 64 << 10, upload_slots: 2, download_slots: 2 };

/// The bytes at the start of each buffer.
pub type Image = [Vec<u8>; BUFFERS];

pub trait Device {
    /// Loads `image`, runs `op` and reads the same bytes back.
    fn apply(&self, op: &Op<Matrix>, scalars: &Scalars, image: &Image) -> Result<Image, DeviceError>;
}

impl<E: Executor> Device for Mutex<E> {
    fn apply(&self, op: &Op<Matrix>, scalars: &Scalars, image: &Image) -> Result<Image, DeviceError> {
        // One test's panic should not fail the others.
        let mut executor = self.lock().unwrap_or_else(PoisonError::into_inner);
        pollster::block_on(apply(&mut *executor, op, scalars, image))
    }
}

async fn apply(
    executor: &mut impl Executor,
    op: &Op<Matrix>,
    scalars: &Scalars,
    image: &Image,
) -> Result<Image, DeviceError> {
    let mut slots = Vec::new();
    for (buffer, bytes) in (0..).zip(image) {
        let whole = Region { buffer, offset_bytes: 0, size_bytes: bytes.len() as u64 };
        executor.write(whole, bytes).await?;
        let starts = (0..whole.size_bytes).step_by(STAGING.slot_bytes as usize);
        slots.extend(starts.map(|start| whole.slice(start, STAGING.slot_bytes.min(whole.size_bytes - start))));
    }
    executor.run(op, scalars).await?;

    let mut after = Image::default();
    for open in slots.chunks(STAGING.download_slots as usize) {
        for &slot in open {
            executor.request(slot).await?;
        }
        for slot in open {
            executor.receive(|bytes| after[slot.buffer as usize].extend_from_slice(bytes)).await?;
        }
    }
    executor.finish().await?;
    Ok(after)
}

pub type Named = (&'static str, &'static dyn Device);

pub fn cpu() -> Named {
    static CPU: LazyLock<Mutex<CpuExecutor>> = LazyLock::new(|| Mutex::new(CpuExecutor::new(&BUFFER_BYTES).unwrap()));
    ("cpu", &*CPU)
}

/// As a run in mixed precision has it.
pub fn cpu_with_bf16_products() -> Named {
    ("cpu", Box::leak(Box::new(Mutex::new(CpuExecutor::new(&BUFFER_BYTES).unwrap().with_bf16_products()))))
}

pub fn adapter() -> Adapter {
    let best = pollster::block_on(willfit_gpu::adapters()).into_iter().next();
    best.expect("wgpu found no adapter; `cargo xtask test` sets up a software one")
}

/// The GPU with some of its faster kernels.
pub fn variant(choices: Choices) -> Named {
    struct Variant(Choices);

    impl Device for Variant {
        fn apply(&self, op: &Op<Matrix>, scalars: &Scalars, image: &Image) -> Result<Image, DeviceError> {
            static GPU: LazyLock<Mutex<GpuExecutor>> = LazyLock::new(|| {
                Mutex::new(pollster::block_on(GpuExecutor::tunable(&adapter(), true, &BUFFER_BYTES, STAGING)).unwrap())
            });
            let mut gpu = GPU.lock().unwrap_or_else(PoisonError::into_inner);
            assert!(gpu.choose(self.0));
            pollster::block_on(apply(&mut *gpu, op, scalars, image))
        }
    }
    (format!("{choices:?}").leak(), Box::leak(Box::new(Variant(choices))))
}

pub fn gpu() -> Named {
    static GPU: LazyLock<Mutex<GpuExecutor>> = LazyLock::new(|| {
        Mutex::new(pollster::block_on(GpuExecutor::with_webgpu_limits(&adapter(), &BUFFER_BYTES, STAGING)).unwrap())
    });
    ("gpu", &*GPU)
}
