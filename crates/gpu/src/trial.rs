//! Small jobs on random numbers, by which the tuner checks and times a kernel.

use willfit_graph::{
    ALIGN_BYTES, DType, DeviceError, Executor, Heads, LOG_ZERO, Matrix, Norm, Op, Random, Region, Scalars, Staging,
    Token, Transpose,
};

use crate::GpuExecutor;

/// Holds the operands of any one trial.
pub const BUFFER_BYTES: u64 = 40 << 20;
pub const STAGING: Staging = Staging { slot_bytes: 1 << 20, upload_slots: 2, download_slots: 1 };

#[derive(Default)]
pub struct Trial {
    used_bytes: u64,
    inputs: Vec<Matrix>,
    /// Each with what it holds beforehand.
    outputs: Vec<(Matrix, f32)>,
    ops: Vec<Op<Matrix>>,
}

impl Trial {
    pub fn product(transpose: Transpose, dtype: DType, [m, n, k]: [u32; 3]) -> Self {
        let mut trial = Self::default();
        let a = if transpose == Transpose::Tn { trial.input(k, m, DType::F32) } else { trial.input(m, k, DType::F32) };
        let b = if transpose == Transpose::Nt { trial.input(n, k, dtype) } else { trial.input(k, n, dtype) };
        let c = trial.output(m, n, 0.0);
        // Adding shows a tile that is done twice.
        Self { ops: vec![Op::Matmul { a, b, c, transpose, scale: 1.0, accumulate: true }], ..trial }
    }

    /// Forward and backward over one causal row. `heads` is a multiple of 4.
    pub fn attention(rows: u32, heads: u32) -> Self {
        let (mut trial, [wide, shared]) = (Self::default(), [64 * heads, 32 * heads]);
        let tokens = trial.input(rows, 4, DType::U32);
        let [q, d_o, k, v] = [wide, wide, shared, shared].map(|cols| trial.input(rows, cols, DType::F32));
        let [o, dq, dk, dv, stats] = [wide, wide, shared, shared, 2 * heads].map(|cols| trial.output(rows, cols, 0.0));
        let lse = trial.output(rows, heads, LOG_ZERO);
        let heads = Heads { heads, kv_heads: heads / 2, head_dim: 64, scale: 0.5, softcap: None, window: None };
        let ops = vec![
            Op::Attention { tokens, q, k, v, o, lse, heads },
            Op::AttentionStats { o, d_o, lse, stats },
            Op::AttentionBackward { tokens, q, k, v, d_o, stats, dq, dk, dv, heads },
        ];
        Self { ops, ..trial }
    }

    /// Each op that reduces a row.
    pub fn reductions(rows: u32, cols: u32) -> Self {
        let mut trial = Self::default();
        let [x, dy, weight] = [rows, rows, 1].map(|rows| trial.input(rows, cols, DType::F32));
        let targets = trial.input(rows, 4, DType::U32);
        let [y, dx, inverse_rms, stats] = [cols, cols, 4, 4].map(|cols| trial.output(rows, cols, 0.0));
        let norm = Norm { epsilon: 1e-5, weight_offset: 0.0 };
        let ops = vec![
            Op::RmsNorm { x, weight, y, norm },
            Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate: false },
            Op::LossStats { targets, logits: x, stats, first_id: 0, softcap: None },
        ];
        Self { ops, ..trial }
    }

    fn place(&mut self, rows: u32, cols: u32, dtype: DType) -> Matrix {
        let stride_bytes = dtype.row_bytes(cols);
        let binding = Region { buffer: 0, offset_bytes: self.used_bytes, size_bytes: u64::from(rows) * stride_bytes };
        self.used_bytes += binding.size_bytes.next_multiple_of(ALIGN_BYTES);
        Matrix { binding, offset_bytes: 0, stride_bytes, rows, cols, dtype, first_token: 0 }
    }

    fn input(&mut self, rows: u32, cols: u32, dtype: DType) -> Matrix {
        let matrix = self.place(rows, cols, dtype);
        self.inputs.push(matrix);
        matrix
    }

    fn output(&mut self, rows: u32, cols: u32, start: f32) -> Matrix {
        let matrix = self.place(rows, cols, DType::F32);
        self.outputs.push((matrix, start));
        matrix
    }

    pub async fn load(&self, gpu: &mut GpuExecutor) -> Result<(), DeviceError> {
        /// A prime, so that rows which start at different places of the same numbers do not line up with any tile.
        const STARTS: u32 = 4099;
        for matrix in &self.inputs {
            let random = Random::new(matrix.binding.offset_bytes);
            let values: Vec<f32> = (0..STARTS + matrix.cols).map(|index| random.signed(index.into())).collect();
            let mut bytes = vec![0; matrix.binding.size_bytes as usize];
            for (index, row) in (0..).zip(bytes.chunks_mut(matrix.stride_bytes as usize)) {
                if matrix.dtype == DType::U32 {
                    let token = Token { id: 0, position: index, first_key: 0, end_key: index + 1 };
                    row.copy_from_slice(bytemuck::bytes_of(&token));
                } else {
                    matrix.dtype.encode_row(&values[(index * 67 % STARTS) as usize..][..matrix.cols as usize], row);
                }
            }
            gpu.write(matrix.binding, &bytes).await?;
        }
        Ok(())
    }

    pub async fn run(&self, gpu: &mut GpuExecutor, repeats: u32) -> Result<(), DeviceError> {
        for op in (0..repeats).flat_map(|_| &self.ops) {
            gpu.run(op, &Scalars::default()).await?;
        }
        gpu.finish().await
    }

    /// Runs once from a clean start, and reads each output, or both ends of a large one.
    pub async fn results(&self, gpu: &mut GpuExecutor) -> Result<Vec<Vec<f32>>, DeviceError> {
        for &(y, value) in &self.outputs {
            gpu.run(&Op::Fill { y, value }, &Scalars::default()).await?;
        }
        self.run(gpu, 1).await?;
        let mut results = Vec::new();
        for (Matrix { binding, .. }, _) in &self.outputs {
            let size_bytes = binding.size_bytes.div_ceil(2).min(STAGING.slot_bytes);
            for offset_bytes in [0, binding.size_bytes - size_bytes] {
                gpu.request(binding.slice(offset_bytes, size_bytes)).await?;
                gpu.receive(|bytes| results.push(bytemuck::pod_collect_to_vec(bytes))).await?;
            }
        }
        Ok(results)
    }
}
