//! Tries a driver on sums whose answers are known, before a run trusts it.

use willfit_graph::{DType, DeviceError, Executor, Matrix, Op, Region, Scalars, Staging, Transpose};
use willfit_shaders::Kernel;

use crate::lower::Dispatch;
use crate::{Adapter, GpuExecutor, Kind};

/// Old versions of lavapipe stop after 65,535.
const LOOP_STEPS: u32 = 100_000;
/// Of the test product. It is no multiple of a tile.
const SIDE: u32 = 72;
const BUFFER_BYTES: u64 = 32 << 10;

/// Checks, on a device that it then closes, that `adapter` runs long loops to their end and multiplies correctly.
pub async fn self_check(adapter: &Adapter) -> Result<(), DeviceError> {
    let staging = Staging { slot_bytes: BUFFER_BYTES, upload_slots: 1, download_slots: 1 };
    let mut gpu = GpuExecutor::new(adapter, &[BUFFER_BYTES; 3], staging).await?;
    let fault = if !finishes_loops(&mut gpu).await? {
        "ends long loops early"
    } else if !multiplies(&mut gpu).await? {
        "gets a matrix product wrong"
    } else {
        return Ok(());
    };
    let info = adapter.info();
    let fix = match info.kind {
        Kind::Software => "Install a newer one (Mesa 26 works; conda-forge has it as mesa-lavapipe)",
        _ => "Update the graphics driver",
    };
    Err(DeviceError::Unsound(format!(
        "the driver of {} ({}) {fault}, so its results cannot be trusted. {fix}, or use --device cpu",
        info.name, info.driver
    )))
}

fn square(buffer: u32, dtype: DType) -> Matrix {
    let binding = Region { buffer, offset_bytes: 0, size_bytes: BUFFER_BYTES };
    Matrix {
        binding,
        offset_bytes: 0,
        stride_bytes: dtype.row_bytes(SIDE),
        rows: SIDE,
        cols: SIDE,
        dtype,
        first_token: 0,
    }
}

async fn holds(gpu: &mut GpuExecutor, matrix: &Matrix, expected: &[u8]) -> Result<bool, DeviceError> {
    let mut equal = false;
    gpu.request(matrix.binding.slice(0, expected.len() as u64)).await?;
    gpu.receive(|bytes| equal = bytes == expected).await?;
    Ok(equal)
}

async fn finishes_loops(gpu: &mut GpuExecutor) -> Result<bool, DeviceError> {
    let result = square(0, DType::U32);
    gpu.dispatch(&Dispatch::new(Kernel::Probe, 1, &[Some(&result)]).words([LOOP_STEPS])).await?;
    let expected = (0..LOOP_STEPS).fold(0u32, |state, step| state.wrapping_mul(31) ^ step);
    holds(gpu, &result, &expected.to_le_bytes()).await
}

/// Small whole numbers, so that the product is exact in any order of summing.
async fn multiplies(gpu: &mut GpuExecutor) -> Result<bool, DeviceError> {
    let (a, b, c) = (square(0, DType::F32), square(1, DType::Bf16), square(2, DType::F32));
    let values = |modulus: u32| (0..SIDE * SIDE).map(|i| (i * i % modulus + 1) as f32).collect::<Vec<_>>();
    let (a_values, b_values) = (values(97), values(89));
    for (matrix, values) in [(a, &a_values), (b, &b_values)] {
        let mut bytes = vec![0; matrix.dtype.row_bytes(SIDE * SIDE) as usize];
        matrix.dtype.encode_row(values, &mut bytes);
        gpu.write(matrix.binding, &bytes).await?;
    }
    let product = Op::Matmul { a, b, c, transpose: Transpose::Nt, scale: 1.0, accumulate: false };
    gpu.run(&product, &Scalars::default()).await?;

    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    let row_of_c = |x| b_values.chunks(SIDE as usize).map(move |y| dot(x, y));
    let expected: Vec<f32> = a_values.chunks(SIDE as usize).flat_map(row_of_c).collect();
    holds(gpu, &c, bytemuck::cast_slice(&expected)).await
}
