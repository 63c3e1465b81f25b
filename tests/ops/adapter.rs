//! Dropout, and DoRA's magnitudes.

use willfit_ops::{DType, Dropout, NoiseKey, Op, SMALLEST_NORM};

use crate::rig::{Expected, Rig, WEIGHT_TYPES, expect};
use crate::tensor::{Tensor, dot};

fn keys(rig: &Rig, rows: usize) -> Vec<NoiseKey> {
    let word = || rig.int(0..=u32::MAX as usize) as u32;
    (0..rows).map(|_| [word(), word(), 0, 0]).collect()
}

/// MurmurHash3's finaliser, in 64-bit arithmetic.
fn hash(word: u64) -> u64 {
    let round = |word: u64, shift: u32, factor: u64| (word ^ word >> shift) * factor % (1 << 32);
    round(round(round(word % (1 << 32), 16, 0x85eb_ca6b), 13, 0xc2b2_ae35), 16, 1)
}

pub fn dropout(rig: &Rig) {
    for ((rows, cols), &probability) in rig.shapes().into_iter().zip([0.1, 0.5, 0.9].iter().cycle()) {
        let (keys, stream) = (keys(rig, rows), rig.int(0..=1 << 20) as u32);
        let (noise, x) = (&Tensor::records(&keys), &rig.stored(DType::Half, rig.uniform(rows, cols, 1.0)));
        let dropped = |i: usize, j: usize| {
            let bits = hash(hash(j as u64 + u64::from(keys[i][0])) ^ hash(u64::from(keys[i][1]) + u64::from(stream)));
            let kept = bits as f64 / 2f64.powi(32) >= f64::from(probability);
            if kept { x.at(i, j) / (1.0 - f64::from(probability)) } else { 0.0 }
        };
        for (remainder, accumulate) in [(false, false), (false, true), (true, false)] {
            let y = &rig.stored(if accumulate { DType::Bf16 } else { DType::Half }, rig.output(rows, cols, accumulate));
            let dropout = Dropout { probability, stream, remainder };
            let fresh = |i, j| if remainder { x.at(i, j) - dropped(i, j) } else { dropped(i, j) };
            let want = y.each(|i, j| fresh(i, j) + if accumulate { y.at(i, j) } else { 0.0 });
            rig.check(Op::Dropout { noise, x, y, dropout, accumulate }, &[expect(y, want, 5e-6)]);
        }
    }
}

/// Also that it keeps the stated share, independently from stream to stream.
pub fn dropout_gradient(rig: &Rig) {
    let (rows, cols) = (100, 403);
    let (noise, y) = (&Tensor::records(&keys(rig, rows)), &Tensor::nan(rows, cols));
    let apply = |x: &Tensor, stream| {
        let dropout = Dropout { probability: 0.3, stream, remainder: false };
        let [y] = rig.run(Op::Dropout { noise, x, y, dropout, accumulate: false }, [y]);
        y
    };
    let (x, dy) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0));
    rig.check_gradient("x", x, &apply(dy, 1), |x| dot(&apply(x, 1).values, &dy.values));

    let [first, second] = [1, 2].map(|stream| apply(&Tensor::full(rows, cols, 0.7), stream).values);
    let count = (rows * cols) as f64;
    // Four standard deviations.
    for (share, want) in [(dot(&first, &first) / count, 0.7), (dot(&first, &second) / count, 0.49)] {
        assert!((share - want).abs() < 0.01, "{share} of the elements were kept, not {want}");
    }
}

pub fn row_norms(rig: &Rig) {
    for ((rows, cols), &dtype) in rig.shapes().into_iter().zip(WEIGHT_TYPES.iter().cycle()) {
        let (weight, norms) = (&rig.weight(dtype, rows, cols), &Tensor::nan(1, rows));
        // The last row cancels.
        let delta =
            &Tensor::new(cols, &weight.each(|i, j| if i + 1 == rows { -weight.at(i, j) } else { rig.signed() }));
        let norm = |i| (0..cols).map(|j| (weight.at(i, j) + delta.at(i, j)).powi(2)).sum::<f64>().sqrt();
        let want = norms.each(|_, i| norm(i).max(SMALLEST_NORM.into()));
        // A device may fuse a quantised weight's scale into the sum, which then does not cancel exactly.
        let magnitude = if dtype.is_quantised() { 1.0 } else { 0.0 };
        rig.check(Op::RowNorms { weight, delta, norms }, &[Expected { magnitude, ..expect(norms, want, 1e-5) }]);
    }
}

pub fn rescale(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (x, dy, y) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0), &Tensor::nan(rows, cols));
        let (magnitude, norms) = (&rig.uniform(1, cols, 2.0), &rig.uniform(1, cols, 3.0));
        let want = y.each(|i, j| x.at(i, j) * magnitude.at(0, j) / norms.at(0, j));
        rig.check(Op::Rescale { x, magnitude, norms, y }, &[expect(y, want, 5e-6)]);

        let d_magnitude = &rig.uniform(1, cols, 1.0);
        let sum = |j| (0..rows).map(|i| x.at(i, j) * dy.at(i, j)).sum::<f64>();
        let want = d_magnitude.each(|_, j| d_magnitude.at(0, j) + sum(j) / norms.at(0, j));
        rig.check(Op::MagnitudeBackward { x, dy, norms, d_magnitude }, &[expect(d_magnitude, want, 1e-4)]);
    }
}

pub fn rescale_gradient(rig: &Rig) {
    let (rows, cols) = (7, 37);
    let (x, dy, magnitude) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0), &rig.uniform(1, cols, 1.0));
    let (norms, y, d_magnitude) = (&Tensor::full(1, cols, 1.5), &Tensor::nan(rows, cols), &Tensor::full(1, cols, 0.0));
    let apply = |x: &Tensor, magnitude: &Tensor| rig.run(Op::Rescale { x, magnitude, norms, y }, [y]);
    let [dx] = &apply(dy, magnitude);
    let [d_magnitude] = &rig.run(Op::MagnitudeBackward { x, dy, norms, d_magnitude }, [d_magnitude]);
    rig.check_gradient("x", x, dx, |x| dot(&apply(x, magnitude)[0].values, &dy.values));
    rig.check_gradient("magnitude", magnitude, d_magnitude, |magnitude| {
        dot(&apply(x, magnitude)[0].values, &dy.values)
    });
}
