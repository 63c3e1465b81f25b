//! Tries a driver on sums whose answers are known, before a run trusts it.

use willfit_ops::{DType, DeviceError, Executor, Matrix, Metrics, Op, PARTIALS, Region, Scalars, Staging, Transpose};
use willfit_shaders::Kernel;

use crate::lower::Dispatch;
use crate::{Adapter, AdapterKind, GpuExecutor};

/// Old versions of lavapipe stop after 65,535.
const LOOP_STEPS: u32 = 100_000;
/// Of the test product. It is no multiple of a tile.
const SIDE: u32 = 72;
/// More than one dimension of a dispatch holds, so they are folded into two.
const MANY_WORKGROUPS: u32 = 66_001;
const BUFFER_BYTES: u64 = 260 << 10;

/// Checks, on a device that it then closes, for the faults that drivers are known or feared to have.
pub async fn self_check(adapter: &Adapter) -> Result<(), DeviceError> {
    let staging = Staging { slot_bytes: BUFFER_BYTES, upload_slots: 1, download_slots: 1 };
    let mut gpu = GpuExecutor::new(adapter, &[BUFFER_BYTES; 3], staging).await?;
    let fault = if !probes(&mut gpu, 1, LOOP_STEPS).await? {
        "ends long loops early"
    } else if !probes(&mut gpu, MANY_WORKGROUPS, 1).await? {
        "misnumbers the workgroups of a large dispatch"
    } else if !notices_nan(&mut gpu).await? {
        "overlooks a gradient that is not finite"
    } else if !multiplies(&mut gpu).await? {
        "gets a matrix product wrong"
    } else {
        return Ok(());
    };
    let info = adapter.info();
    let fix = match info.kind {
        AdapterKind::Software => "Install a newer one (Mesa 26 works; conda-forge has it as mesa-lavapipe)",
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

fn row(buffer: u32, cols: u32, dtype: DType) -> Matrix {
    Matrix { stride_bytes: dtype.row_bytes(cols), rows: 1, cols, ..square(buffer, dtype) }
}

async fn probes(gpu: &mut GpuExecutor, workgroups: u32, steps: u32) -> Result<bool, DeviceError> {
    let results = row(0, workgroups, DType::U32);
    gpu.dispatch(&Dispatch::new(Kernel::Probe, workgroups, &[Some(&results)]).words([steps])).await?;
    let result = |group| (0..steps).fold(group, |state: u32, step| state.wrapping_mul(31) ^ step);
    let expected: Vec<u32> = (0..workgroups).map(result).collect();
    holds(gpu, &results, bytemuck::cast_slice(&expected)).await
}

/// Metal compiles with fast maths, which may assume that there is no NaN and no infinity.
async fn notices_nan(gpu: &mut GpuExecutor) -> Result<bool, DeviceError> {
    let (partials, metrics) = (row(0, PARTIALS, DType::F32), row(1, 4, DType::F32));
    let cases = [(1.0, 1.0, 0.0), (f32::NAN, 1.0, 1.0), (f32::INFINITY, 1.0, 1.0), (1.0, f32::NAN, 1.0)];
    for (partial, loss_sum, skip) in cases {
        let mut sums = [1f32; PARTIALS as usize];
        sums[77] = partial;
        gpu.write(partials.binding, bytemuck::cast_slice(&sums)).await?;
        let mut found = Metrics { loss_sum, ..Default::default() };
        gpu.write(metrics.binding, bytemuck::bytes_of(&found)).await?;
        gpu.run(&Op::Clip { partials, metrics }, &Scalars { clip: 1.0, ..Default::default() }).await?;
        gpu.request(metrics.region()).await?;
        gpu.receive(|bytes| found = bytemuck::pod_read_unaligned(bytes)).await?;
        if found.skip != skip {
            return Ok(false);
        }
    }
    Ok(true)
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
    let product = Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nt, scale: 1.0, accumulate: false };
    gpu.run(&product, &Scalars::default()).await?;

    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    let row_of_c = |x| b_values.chunks(SIDE as usize).map(move |y| dot(x, y));
    let expected: Vec<f32> = a_values.chunks(SIDE as usize).flat_map(row_of_c).collect();
    holds(gpu, &c, bytemuck::cast_slice(&expected)).await
}
