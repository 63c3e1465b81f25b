//! Functions and sums without calls or branches, so that the loops around them become vector code.

use std::f32::consts::{LOG2_E, TAU};

/// Adding this to a small float rounds it to a whole number, and leaves that number in the sum's low bits.
const ROUND: f32 = (3 << 22) as f32;

/// The low byte of the nearest whole number. A cast would saturate, one element at a time.
#[inline(always)]
pub fn nearest_byte(x: f32) -> u8 {
    (x + ROUND).to_bits() as u8
}

/// The nearest bf16, with ties to even, in the low half.
#[inline(always)]
pub fn bf16_bits(x: f32) -> u32 {
    const QUIET_NAN: u32 = 0x7fc0;
    let bits = x.to_bits();
    if x.is_nan() { QUIET_NAN } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
}

/// `a * b + c`, in one instruction. WebAssembly has none, and would emulate it.
#[inline(always)]
fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { a.mul_add(b, c) } else { a * b + c }
}

/// `coefficients[0] + coefficients[1] * x + ...`
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = multiply_add(sum, x, coefficients[i]);
    }
    sum
}

/// `eˣ = 2ⁿ eʳ`, with `n` whole and `r` small. It is 0 below `e⁻⁶⁰`, which no softmax misses: smaller values would
/// soon be subnormal, and those slow a product a hundredfold.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    /// ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let x = if x > 89.0 { 89.0 } else { x };
    let rounded = multiply_add(x, LOG2_E, ROUND);
    let n = rounded - ROUND;
    let r = multiply_add(n, -LN_2.1, multiply_add(n, -LN_2.0, x));
    let series = polynomial(r, [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0]);
    if x < -60.0 { 0.0 } else { series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23) }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    // Near zero, the formula would cancel.
    let series = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    let formula = 1.0 - 2.0 / (exp(2.0 * x) + 1.0);
    if x.abs() < 0.35 { series } else { formula }
}

/// Bends `x` so that it stays within `±cap`.
#[inline(always)]
pub fn capped(x: f32, cap: f32) -> f32 {
    cap * tanh(x / cap)
}

/// A pass of its own because, within another loop, the compiler works out `tanh` even where there is no cap.
#[inline(always)]
pub fn cap_all(values: &mut [f32], softcap: Option<f32>) {
    let Some(cap) = softcap else { return };
    for value in values {
        *value = capped(*value, cap);
    }
}

/// The cap's slope, `1 - tanh²`, from the value that it gave. Without a cap it is 1.
#[inline(always)]
pub fn cap_slope(capped: f32, softcap: Option<f32>) -> f32 {
    let tanh = capped * softcap.map_or(0.0, f32::recip);
    1.0 - tanh * tanh
}

/// The sine and cosine of an angle in 2⁻³² turns.
#[inline(always)]
pub fn sin_cos(angle: u32) -> (f32, f32) {
    let quarter = angle.wrapping_add(1 << 29) >> 30;
    let x = angle.wrapping_sub(quarter << 30) as i32 as f32 * (TAU / (1u64 << 32) as f32);
    let sin = x * polynomial(x * x, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cos = polynomial(x * x, [1.0, -1.0 / 2.0, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0]);
    let (sin, cos) = if quarter & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    if quarter & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

/// The larger of the two, in one instruction. `f32::max` takes three, for the sake of NaN.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Combines `term` of the inputs' elements at each index. A compiler may not reorder a sum of floats, so this keeps
/// independent lanes, as many on every processor.
#[inline(always)]
pub fn reduce<const N: usize>(
    inputs: [&[f32]; N],
    neutral: f32,
    term: impl Fn([f32; N]) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    const LANES: usize = 32;
    let length = inputs[0].len();
    let chunks = inputs.map(|input| input[..length].as_chunks::<LANES>().0);
    let mut lanes = [neutral; LANES];
    for chunk in 0..length / LANES {
        let chunk = chunks.map(|chunks| &chunks[chunk]);
        for (i, lane) in lanes.iter_mut().enumerate() {
            *lane = combine(*lane, term(chunk.map(|chunk| chunk[i])));
        }
    }
    for half in [16, 8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = combine(lanes[i], lanes[i + half]);
        }
    }
    let mut result = lanes[0];
    for i in length / LANES * LANES..length {
        result = combine(result, term(inputs.map(|input| input[i])));
    }
    result
}

#[inline(always)]
pub fn sum<const N: usize>(inputs: [&[f32]; N], term: impl Fn([f32; N]) -> f32) -> f32 {
    reduce(inputs, 0.0, term, |a, b| a + b)
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum([a, b], |[a, b]| a * b)
}

/// `y += scale * x`.
#[inline(always)]
pub fn add_scaled(y: &mut [f32], scale: f32, x: &[f32]) {
    for (y, x) in y.iter_mut().zip(x) {
        *y += scale * x;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_relative_error(ours: fn(f32) -> f32, exact: fn(f64) -> f64, from: f32, to: f32) -> f64 {
        let points = (0..=200_000).map(|i| from + (to - from) * i as f32 / 200_000.0).filter(|&x| x != 0.0);
        points.map(|x| (f64::from(ours(x)) / exact(x.into()) - 1.0).abs()).max_by(f64::total_cmp).unwrap()
    }

    #[test]
    fn exp_and_tanh_match_f64() {
        assert!(worst_relative_error(exp, f64::exp, -60.0, 88.0) < 4e-7);
        assert!(worst_relative_error(tanh, f64::tanh, -1.0, 1.0) < 1e-6);
        assert!(worst_relative_error(tanh, f64::tanh, -100.0, 100.0) < 1e-6);
    }

    #[test]
    fn extremes_saturate_and_nan_survives() {
        assert_eq!([exp(f32::MIN), exp(f32::NEG_INFINITY), exp(0.0), exp(f32::MAX)], [0.0, 0.0, 1.0, f32::INFINITY]);
        assert_eq!([tanh(f32::MIN), tanh(f32::MAX), sigmoid(f32::MIN), sigmoid(f32::MAX)], [-1.0, 1.0, 0.0, 1.0]);
        assert!(exp(f32::NAN).is_nan() && tanh(f32::NAN).is_nan());
    }

    #[test]
    fn sin_cos_match_f64() {
        for angle in (0..=u32::MAX).step_by(65_537) {
            let exact = (f64::from(angle) / 2f64.powi(32) * std::f64::consts::TAU).sin_cos();
            let (sin, cos) = sin_cos(angle);
            assert!((f64::from(sin) - exact.0).abs() < 2e-7 && (f64::from(cos) - exact.1).abs() < 2e-7, "{angle}");
        }
    }
}
