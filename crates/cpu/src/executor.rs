//! Owns the buffers and hands each op to its kernel.

use std::collections::VecDeque;

use willfit_graph::{DeviceError, Executor, Matrix, Op, Region, Scalars};

use crate::attention::{self, Inputs};
use crate::linear::Term;
use crate::memory::{self, Buffer, Operand};
use crate::{adapter, copy, embed, gated, linear, loss, norm, optimizer, rope, simd, threads};

/// Runs each op at once, on the threads of rayon's current pool.
pub struct CpuExecutor {
    buffers: Vec<Buffer>,
    /// Copies, because a later op may overwrite what was requested.
    requests: VecDeque<Vec<u8>>,
}

impl CpuExecutor {
    /// Allocates zeroed buffers of these sizes in bytes.
    pub fn new(buffers: &[u64]) -> Result<Self, DeviceError> {
        let allocate = |(index, &requested_bytes)| {
            let refused =
                || DeviceError::OutOfMemory { requested_bytes, allocated_bytes: buffers[..index].iter().sum() };
            Buffer::new(requested_bytes).ok_or_else(refused)
        };
        let buffers = buffers.iter().enumerate().map(allocate).collect::<Result<_, _>>()?;
        Ok(Self { buffers, requests: VecDeque::new() })
    }

    pub fn bytes(&self, region: Region) -> &[u8] {
        &self.buffers[region.buffer as usize].bytes()[region.offset_bytes as usize..][..region.size_bytes as usize]
    }

    pub fn bytes_mut(&mut self, region: Region) -> &mut [u8] {
        let buffer = self.buffers[region.buffer as usize].bytes_mut();
        &mut buffer[region.offset_bytes as usize..][..region.size_bytes as usize]
    }

    /// For example "2 threads, AVX-512".
    pub fn description() -> String {
        let count = threads::count();
        format!("{count} thread{}, {}", if count == 1 { "" } else { "s" }, simd::name())
    }

    /// A bound on the memory that kernels touch outside the plan, for all threads together, whatever the model.
    pub fn scratch_bytes() -> u64 {
        threads::count() as u64 * threads::BYTES_PER_THREAD
    }
}

impl Executor for CpuExecutor {
    async fn run(&mut self, op: &Op<Matrix>, scalars: &Scalars) -> Result<(), DeviceError> {
        run_kernel(memory::bind(&mut self.buffers, op)?, scalars);
        Ok(())
    }

    async fn write(&mut self, to: Region, bytes: &[u8]) -> Result<(), DeviceError> {
        self.bytes_mut(to.slice(0, bytes.len() as u64)).copy_from_slice(bytes);
        Ok(())
    }

    async fn request(&mut self, from: Region) -> Result<(), DeviceError> {
        self.requests.push_back(self.bytes(from).to_vec());
        Ok(())
    }

    async fn receive(&mut self, take: impl FnOnce(&[u8])) -> Result<(), DeviceError> {
        take(&self.requests.pop_front().ok_or_else(|| DeviceError::Failed("no request is open".into()))?);
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
}

fn run_kernel(op: Op<Operand>, scalars: &Scalars) {
    match op {
        Op::Fill { y, value } => copy::fill(y.words_mut(), value),
        Op::Copy { x, y, accumulate } => copy::copy(x.view(), y.view_mut(), accumulate),
        Op::Multiply { a, b, y, offset, accumulate } => {
            copy::multiply(a.view(), b.view(), y.view_mut(), offset, accumulate);
        }
        Op::Narrow { x, y } => copy::narrow(x.view(), y.words_mut()),
        Op::Widen { x, y } => copy::widen(x.weights(), y.view_mut()),
        Op::Gather { targets, x, y } => copy::gather(targets.view(), x.view(), y.view_mut()),
        Op::GatherBackward { targets, dy, dx } => copy::gather_backward(targets.view(), dy.view(), dx.view_mut()),

        Op::Embed { tokens, table, y, first_id, scale } => {
            embed::forward(tokens.view(), table.weights(), y.view_mut(), first_id, scale);
        }
        Op::EmbedBackward { tokens, dy, d_table, first_id, scale } => {
            embed::backward(tokens.view(), dy.view(), d_table.view_mut(), first_id, scale);
        }

        Op::Matmul { a, b, c, transpose, scale, accumulate } => {
            linear::matmul(&[Term { a: a.view(), b: b.weights(), scale }], c.view_mut(), transpose, accumulate);
        }
        Op::AdaptedMatmul { a, b, c, thin, factor, transpose, scale, accumulate } => {
            let terms =
                [Term { a: a.view(), b: b.weights(), scale: 1.0 }, Term { a: thin.view(), b: factor.weights(), scale }];
            linear::matmul(&terms, c.view_mut(), transpose, accumulate);
        }
        Op::Bias { bias, y } => linear::bias(bias.view().row(0), y.view_mut()),
        Op::BiasBackward { dy, d_bias } => linear::bias_backward(dy.view(), d_bias.view_mut().row(0)),

        Op::Dropout { noise, x, y, dropout, accumulate } => {
            adapter::dropout(noise.view(), x.view(), y.view_mut(), dropout, accumulate);
        }
        Op::RowNorms { weight, delta, norms } => {
            adapter::row_norms(weight.weights(), delta.view(), norms.view_mut().row(0))
        }
        Op::Rescale { x, magnitude, norms, y } => {
            adapter::rescale(x.view(), magnitude.view().row(0), norms.view().row(0), y.view_mut());
        }
        Op::MagnitudeBackward { x, dy, norms, d_magnitude } => {
            adapter::magnitude_backward(x.view(), dy.view(), norms.view().row(0), d_magnitude.view_mut().row(0));
        }

        Op::Center { x, y, accumulate } => norm::center(x.view(), y.view_mut(), accumulate),
        Op::RmsNorm { x, weight, y, norm } => norm::forward(x.view(), weight.view().row(0), y.view_mut(), norm),
        Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate } => {
            let outputs = [dx.view_mut(), inverse_rms.view_mut()];
            norm::backward(x.view(), weight.view().row(0), dy.view(), outputs, norm, accumulate);
        }
        Op::RmsNormWeightBackward { x, dy, inverse_rms, d_weight } => {
            norm::weight_backward(x.view(), dy.view(), inverse_rms.view(), d_weight.view_mut().row(0));
        }

        Op::Rope { tokens, frequencies, y, inverse } => {
            rope::rotate(tokens.view(), bytemuck::cast_slice(frequencies.view().row(0)), y.view_mut(), inverse);
        }

        Op::Attention { tokens, q, k, v, o, lse, heads } => {
            attention::forward(&Inputs::new(tokens, q, k, v, heads), o.view_mut(), lse.view_mut());
        }
        Op::AttentionStats { o, d_o, lse, stats } => {
            attention::stats(o.view(), d_o.view(), lse.view(), stats.view_mut())
        }
        Op::AttentionBackward { tokens, q, k, v, d_o, stats, dq, dk, dv, heads } => {
            let gradients = [dq, dk, dv].map(Operand::view_mut);
            attention::backward(&Inputs::new(tokens, q, k, v, heads), d_o.view(), stats.view(), gradients);
        }

        Op::Activate { x, y, activation } => gated::plain(x.view(), y.view_mut(), activation),
        Op::ActivateBackward { x, dy, activation } => gated::plain_backward(x.view_mut(), dy.view(), activation),
        Op::Gated { gate, up, y, activation } => gated::forward(gate.view(), up.view(), y.view_mut(), activation),
        Op::GatedBackward { gate, up, dy, activation } => {
            gated::backward(gate.view_mut(), up.view_mut(), dy.view(), activation);
        }

        Op::LossStats { targets, logits, stats, first_id, softcap } => {
            loss::stats(targets.view(), logits.view(), stats.view_mut(), first_id, softcap);
        }
        Op::LossSum { stats, metrics } => loss::sum(stats.view(), metrics.view_mut().record(0)),
        Op::LossBackward { targets, logits, stats, first_id, softcap } => {
            loss::backward(targets.view(), logits.view_mut(), stats.view(), first_id, softcap, scalars.loss_scale);
        }
        Op::SquaredError { target, weight, prediction, stats } => {
            let outputs = [prediction.view_mut(), stats.view_mut()];
            loss::squared_error(target.view(), weight.view(), outputs, scalars.loss_scale);
        }

        Op::SumSquares { x, partials } => optimizer::sum_squares(x.view(), partials.view_mut().row(0)),
        Op::Clip { partials, metrics } => {
            optimizer::clip(partials.view().row(0), metrics.view_mut().record(0), scalars.clip);
        }
        Op::AdamW { metrics, weight, grad, m, v } => {
            optimizer::adamw(metrics.view().record(0), [weight, grad, m, v].map(Operand::view_mut), scalars);
        }
        Op::AdamW8 { metrics, weight, grad, m, v } => {
            let state = [weight.view_mut(), grad.view_mut(), m.words_mut(), v.words_mut()];
            optimizer::adamw8(metrics.view().record(0), state, scalars);
        }
        Op::Sgd { metrics, weight, grad } => {
            optimizer::sgd(metrics.view().record(0), weight.view_mut(), grad.view_mut(), scalars);
        }
        Op::Ema { metrics, weight, average, decay } => {
            optimizer::ema(metrics.view().record(0), weight.view(), average.view_mut(), decay);
        }
    }
}
