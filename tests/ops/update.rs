//! Clipping and the optimizers.

use willfit_ops::{DType, Op, PARTIALS, QUANT_BLOCK, Scalars};

use crate::rig::{Expected, KEPT, Rig, expect};
use crate::tensor::{Tensor, dot, table};

const BLOCK: usize = QUANT_BLOCK as usize;
const CLIP_FACTOR: f64 = 0.625;
/// Large, so that an error in any term shows in the weight.
const LEARNING_RATE: f64 = 0.125;
const WEIGHT_DECAY: f64 = 0.25;

pub fn sum_squares(rig: &Rig) {
    let total = |partials: &Tensor| vec![partials.values.iter().sum()];
    let not_finite = |partials: &Tensor| vec![f64::from(partials.values.iter().any(|sum| !sum.is_finite()))];
    for (rows, cols) in rig.shapes_with_tall() {
        let x = &rig.uniform(rows, cols, 2.0);
        let partials = &Tensor::new(PARTIALS as usize, &table(1, PARTIALS as usize, |_, _| rig.signed().abs() / 64.0));
        let want = vec![total(partials)[0] + dot(&x.values, &x.values)];
        rig.check(Op::SumSquares { x, partials }, &[Expected { read: total, ..expect(partials, want, 1e-5) }]);

        // `Clip` learns of a bad gradient only through the partial sums.
        for bad in [f64::NAN, f64::NEG_INFINITY] {
            let mut values = x.values.clone();
            values[rig.int(0..=rows * cols - 1)] = bad;
            let expected = Expected { read: not_finite, ..expect(partials, vec![1.0], 0.0) };
            rig.check(Op::SumSquares { x: &x.with(&values), partials }, &[expected]);
        }
    }
}

pub fn clip(rig: &Rig) {
    let cols = PARTIALS as usize;
    for (clip, size) in [(1.0, 1.0), (50.0, 1.0), (0.0, 1.0), (1e-6, 1e-14), (1.0, 0.0)] {
        rig.scalars.set(Scalars { clip, ..Scalars::default() });
        let partials = &Tensor::new(cols, &table(1, cols, |_, _| size * rig.signed().abs()));
        let metrics = &Tensor::new(4, &[3.5, f64::NAN, f64::NAN, 1.0]);
        let norm = partials.values.iter().sum::<f64>().sqrt();
        let factor = if clip == 0.0 { 1.0 } else { (f64::from(clip) / (norm + 1e-6)).min(1.0) };
        let expected = Expected { magnitude: 0.0, ..expect(metrics, vec![KEPT, norm, factor, 0.0], 5e-6) };
        rig.check(Op::Clip { partials, metrics }, &[expected]);
    }
    for clip in [0.0, 1.0] {
        rig.scalars.set(Scalars { clip, ..Scalars::default() });
        // The last partial sums are finite, but their total is not.
        for (loss, partial) in
            [(f64::NAN, 1.0), (f64::INFINITY, 1.0), (1.0, f64::NAN), (1.0, f64::INFINITY), (1.0, 3e38)]
        {
            let partials = &Tensor::new(cols, &table(1, cols, |_, j| if j % 100 == 99 { partial } else { 1.0 }));
            let metrics = &Tensor::new(4, &[loss, 0.0, 0.0, 0.0]);
            let skip = Expected { read: |metrics| vec![metrics.at(0, 3)], ..expect(metrics, vec![1.0], 0.0) };
            rig.check(Op::Clip { partials, metrics }, &[skip]);
        }
    }
}

/// One update of one tensor.
struct Case {
    step: u32,
    skip: bool,
    betas: [f64; 2],
    epsilon: f64,
    /// The size of the gradients and of the first moments.
    size: f64,
    metrics: Tensor,
    weight: Tensor,
    grad: Tensor,
}

impl Case {
    /// Sets the rig's scalars as each case is drawn. The smallest gradients are of the size of Adam's epsilon.
    fn all(rig: &Rig) -> impl Iterator<Item = Self> {
        let kinds = [(1, false, 1.0), (2, false, 1e-8), (700, false, 30.0), (3, true, 1.0)];
        let cases = rig.shapes().into_iter().flat_map(move |shape| kinds.map(|kind| (shape, kind)));
        cases.map(|((rows, cols), (step, skip, size))| {
            let (learning_rate, weight_decay) = (LEARNING_RATE as f32, WEIGHT_DECAY as f32);
            let mut scalars = Scalars { learning_rate, weight_decay, step, ..Scalars::default() };
            // PyTorch's defaults, or others.
            let (mut betas, mut epsilon) = ([0.9, 0.999], 1e-8);
            if cols % 2 == 0 {
                (betas, epsilon) = ([0.8, 0.95], 3e-8);
                (scalars.betas, scalars.epsilon) = (betas, epsilon as f32);
            }
            rig.scalars.set(scalars);
            // Row 1 is an embedding that no token used. Others span the whole range of the 8-bit codes.
            let grad = table(rows, cols, |i, _| match i {
                _ if skip => [f64::NAN, f64::INFINITY, 1.0][rig.int(0..=2)],
                1 => 0.0,
                _ => size * rig.signed() * [1.0, 1.0, 1e-2, 1e-7][rig.int(0..=3)],
            });
            let metrics = Tensor::new(4, &[2.0, 1.6, if skip { f64::NAN } else { CLIP_FACTOR }, skip.into()]);
            let (weight, grad) = (rig.uniform(rows, cols, 1.0), Tensor::new(cols, &grad));
            Self { step, skip, betas, epsilon, size, metrics, weight, grad }
        })
    }

    fn unless_skipped<'a>(&self, output: &'a Tensor, mut values: Vec<f64>, tolerance: f64) -> Expected<'a> {
        if self.skip {
            values.fill(KEPT);
        }
        expect(output, values, tolerance)
    }

    fn cleared(&self) -> Expected<'_> {
        expect(&self.grad, self.grad.each(|_, _| 0.0), 0.0)
    }

    /// The new weight and moments.
    fn adamw(&self, m: &[f64], v: &[f64]) -> [Vec<f64>; 3] {
        let grads = || self.grad.values.iter().map(|grad| grad * CLIP_FACTOR);
        let [beta1, beta2] = self.betas;
        let m: Vec<_> = m.iter().zip(grads()).map(|(m, grad)| beta1 * m + (1.0 - beta1) * grad).collect();
        let v: Vec<_> = v.iter().zip(grads()).map(|(v, grad)| beta2 * v + (1.0 - beta2) * grad * grad).collect();
        let unbiased = |moment: f64, beta: f64| moment / (1.0 - beta.powf(self.step.into()));
        let moved = |(at, weight): (usize, &f64)| {
            let direction = unbiased(m[at], beta1) / (unbiased(v[at], beta2).sqrt() + self.epsilon);
            weight - LEARNING_RATE * (direction + WEIGHT_DECAY * weight)
        };
        [self.weight.values.iter().enumerate().map(moved).collect(), m, v]
    }
}

pub fn adamw(rig: &Rig) {
    for ref case @ Case { ref metrics, ref weight, ref grad, .. } in Case::all(rig) {
        let size = if case.step == 1 { 0.0 } else { case.size };
        let m = &rig.uniform(weight.rows, weight.cols, size);
        let v = &m.with(&m.each(|_, _| size * size * (1.1 + rig.signed())));
        let [new_weight, new_m, new_v] = case.adamw(&m.values, &v.values);
        let expected = [
            case.unless_skipped(weight, new_weight, 2e-6),
            case.cleared(),
            Expected { magnitude: case.size, ..case.unless_skipped(m, new_m, 1e-6) },
            Expected { magnitude: 0.0, ..case.unless_skipped(v, new_v, 2e-6) },
        ];
        rig.check(Op::AdamW { metrics, weight, grad, m, v }, &expected);
    }
}

/// An 8-bit moment with random codes, and scales around `size`. With `size` 0, it is all zero.
fn moment(rig: &Rig, like: &Tensor, size: f64, code: impl Fn() -> u8) -> Tensor {
    let mut bytes = Vec::new();
    for _ in 0..like.rows {
        let blocks = like.cols.div_ceil(BLOCK);
        bytes.extend((0..blocks * BLOCK).map(|j| if j < like.cols && size > 0.0 { code() } else { 0 }));
        bytes.extend((0..blocks).flat_map(|_| ((size * (1.5 + rig.signed())) as f32).to_le_bytes()));
        bytes.resize(bytes.len().next_multiple_of(16), 0);
    }
    Tensor::from_bytes(DType::Int8, like.cols, bytes)
}

fn unsigned_codes(moment: &Tensor) -> Vec<f64> {
    moment.each(|i, j| moment.bytes[i * moment.row_bytes() + j].into())
}

fn signed_codes(moment: &Tensor) -> Vec<f64> {
    moment.each(|i, j| moment.bytes[i * moment.row_bytes() + j].cast_signed().into())
}

/// Each element's scale.
fn scales(moment: &Tensor) -> Vec<f64> {
    let first_byte = moment.cols.next_multiple_of(BLOCK);
    moment.each(|i, j| {
        f32::from_le_bytes(moment.bytes[i * moment.row_bytes() + first_byte..].as_chunks().0[j / BLOCK]).into()
    })
}

/// For each element, the largest magnitude in its block.
fn block_maxima(values: &[f64], cols: usize) -> Vec<f64> {
    let blocks = values.chunks(cols).flat_map(|row| row.chunks(BLOCK));
    blocks.flat_map(|block| vec![block.iter().fold(0.0, |largest, x| x.abs().max(largest)); block.len()]).collect()
}

fn pairwise(a: &[f64], b: &[f64], f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()
}

pub fn adamw8(rig: &Rig) {
    for ref case @ Case { ref metrics, ref weight, ref grad, .. } in Case::all(rig) {
        let size = if case.step == 1 { 0.0 } else { case.size };
        let m = &moment(rig, weight, size, || (rig.int(0..=254) as u8).wrapping_sub(127));
        let v = &moment(rig, weight, size * size, || rig.int(100..=255) as u8);
        let [new_weight, new_m, new_v] = case.adamw(
            &pairwise(&signed_codes(m), &scales(m), |code, scale| scale * code * code.abs() / (127.0 * 127.0)),
            &pairwise(&unsigned_codes(v), &scales(v), |code, scale| scale * (code / 255.0).powi(4)),
        );
        let [m_scales, v_scales] = [&new_m, &new_v].map(|moment| block_maxima(moment, weight.cols));
        let m_code = |m: f64, scale: f64| if m == 0.0 { 0.0 } else { 127.0 * (m.abs() / scale).sqrt().copysign(m) };
        let v_code = |v: f64, scale: f64| if v == 0.0 { 0.0 } else { (255.0 * (v / scale).powf(0.25)).max(1.0) };
        let codes = |moment, read, codes| Expected { read, rounding: 0.51, ..case.unless_skipped(moment, codes, 0.0) };
        let expected = [
            case.unless_skipped(weight, new_weight, 5e-6),
            case.cleared(),
            codes(m, signed_codes, pairwise(&new_m, &m_scales, m_code)),
            codes(v, unsigned_codes, pairwise(&new_v, &v_scales, v_code)),
            Expected { read: scales, magnitude: case.size, ..case.unless_skipped(m, m_scales, 2e-6) },
            Expected { read: scales, magnitude: 0.0, ..case.unless_skipped(v, v_scales, 5e-6) },
        ];
        rig.check(Op::AdamW8 { metrics, weight, grad, m, v }, &expected);
    }
}

pub fn sgd(rig: &Rig) {
    for ref case @ Case { ref metrics, ref weight, ref grad, .. } in Case::all(rig) {
        let moved = |weight, grad| weight - LEARNING_RATE * (grad * CLIP_FACTOR + WEIGHT_DECAY * weight);
        let want = pairwise(&weight.values, &grad.values, moved);
        rig.check(Op::Sgd { metrics, weight, grad }, &[case.unless_skipped(weight, want, 1e-6), case.cleared()]);
    }
}

pub fn ema(rig: &Rig) {
    for ref case @ Case { ref metrics, ref weight, .. } in Case::all(rig) {
        let (average, decay) = (&rig.uniform(weight.rows, weight.cols, 1.0), 0.9);
        let want = pairwise(&average.values, &weight.values, |old, new| old + (1.0 - f64::from(decay)) * (new - old));
        rig.check(Op::Ema { metrics, weight, average, decay }, &[case.unless_skipped(average, want, 1e-6)]);
    }
}
