//! How fast the device multiplies, attends and moves memory, with the kernels that it gets when nothing is timed.

use serde::Serialize;
use web_time::Instant;
use willfit_cpu::CpuExecutor;
use willfit_gpu::{AdapterKind, GpuExecutor, Trial, untimed_choices};
use willfit_graph::Feed;
use willfit_job::{Precision, Result};
use willfit_ops::{DType, Executor, Matrix, Op, Random};
use willfit_runtime::device::{Chosen, ops};

use super::jobs::{self, FULL, QLORA};
use crate::bench::{flops, label, seconds};

const ROUND_SECONDS: f64 = 0.03;

#[derive(Debug, Serialize)]
pub struct Rate {
    pub kernel: String,
    pub gflops: f64,
}

#[derive(Debug, Serialize)]
pub struct Rates {
    /// The costliest product of each kind in Llama 3.2 1B in full and in Qwen3 8B with NF4, and Llama's attention.
    pub kernels: Vec<Rate>,
    /// Read and written, by a copy within the device.
    pub memory_bytes_per_second: f64,
    pub upload_bytes_per_second: f64,
}

pub async fn measure(device: &Chosen, precision: Precision) -> Result<Rates> {
    let is_card = matches!(device, Chosen::Gpu(_, adapter) if adapter.info().kind == AdapterKind::Discrete);
    let on_cores = !matches!(device, Chosen::Gpu(_, adapter) if adapter.info().kind != AdapterKind::Software);
    let side = if is_card {
        4096
    } else if on_cores {
        512
    } else {
        2048
    };

    let mut row = Feed::default();
    row.push_row(&vec![0; side as usize], &[], Random::new(0));
    let mut trials: Vec<Trial> = Vec::new();
    for job in [FULL, QLORA] {
        let program = jobs::program(job, device, precision)?;
        let all = ops::at_size(&program, |_| true, side).into_iter().map(|op| Trial::new(&op, side));
        let mut costly: Vec<_> = all.filter(|trial| flops(&trial.op, &row) > 0.0).collect();
        costly.sort_by(|a, b| flops(&b.op, &row).total_cmp(&flops(&a.op, &row)));
        for trial in costly {
            if !label(&trial.op).ends_with("thin") && trials.iter().all(|other| label(&other.op) != label(&trial.op)) {
                trials.push(trial);
            }
        }
    }
    // Larger than any cache, and within any binding.
    let square = ops::unplaced(5120, 5120, DType::F32);
    let copy = Trial::new(&Op::Copy { x: square, y: square, accumulate: false }, square.rows);

    let buffers = [trials.iter().chain([&copy]).map(Trial::size_bytes).fold(0, u64::max)];
    let Chosen::Gpu(_, adapter) = device else {
        return time(&mut CpuExecutor::new(&buffers)?.with_bf16_products(), &trials, &row, &copy).await;
    };
    let mixed = precision == Precision::Mixed;
    let mut gpu = GpuExecutor::tunable(adapter, mixed, &buffers, Trial::STAGING).await?;
    assert!(gpu.choose(untimed_choices(adapter, mixed)), "they are among what the adapter offers");
    time(&mut gpu, &trials, &row, &copy).await
}

async fn time(executor: &mut impl Executor, trials: &[Trial], row: &Feed, copy: &Trial) -> Result<Rates> {
    let mut kernels = Vec::new();
    for trial in trials {
        let gflops = flops(&trial.op, row) / seconds(trial, executor, ROUND_SECONDS).await? / 1e9;
        kernels.push(Rate { kernel: label(&trial.op), gflops });
    }
    let memory_bytes_per_second = copy.size_bytes() as f64 / seconds(copy, executor, ROUND_SECONDS).await?;

    let Matrix { binding, .. } = *copy.op.operands()[0];
    let (bytes, started) = (vec![1; binding.size_bytes as usize], Instant::now());
    executor.write(binding, &bytes).await?;
    executor.finish().await?;
    let upload_bytes_per_second = bytes.len() as f64 / started.elapsed().as_secs_f64();
    Ok(Rates { kernels, memory_bytes_per_second, upload_bytes_per_second })
}
