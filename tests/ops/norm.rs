//! RMS normalisation.

use willfit_ops::{DType, Norm, Op};

use crate::rig::{Expected, Rig, expect};
use crate::tensor::{Tensor, dot, table};

/// Each with the size of its inputs: ordinary, so small that epsilon counts, and a residual stream's outliers.
const NORMS: [(Norm, f64); 3] = [
    (Norm { epsilon: 1e-5, weight_offset: 0.0 }, 1.0),
    (Norm { epsilon: 1e-6, weight_offset: 1.0 }, 1e-3),
    (Norm { epsilon: 1e-6, weight_offset: 1.0 }, 3e4),
];

fn inverse_rms(x: &Tensor, norm: Norm) -> Vec<f64> {
    table(x.rows, 1, |i, _| (dot(x.row(i), x.row(i)) / x.cols as f64 + f64::from(norm.epsilon)).powf(-0.5))
}

pub fn rms_norm(rig: &Rig) {
    for ((rows, cols), &(norm, size)) in rig.shapes_with_tall().into_iter().zip(NORMS.iter().cycle()) {
        let (x, weight, y) = (&rig.uniform(rows, cols, size), &rig.uniform(1, cols, 1.0), &Tensor::nan(rows, cols));
        let (y, saved) = (&rig.stored(DType::Half, y.clone()), &y.stored_as(DType::Bf16));
        let inverse = inverse_rms(x, norm);
        let want = y.each(|i, j| x.at(i, j) * inverse[i] * (weight.at(0, j) + f64::from(norm.weight_offset)));
        let saved = rig.narrow.then_some(saved);
        let mut expected = vec![expect(y, want, 5e-6)];
        expected.extend(saved.map(|saved| expect(saved, x.values.clone(), 0.0)));
        rig.check(Op::RmsNorm { x, weight, y, saved, norm }, &expected);
    }
}

pub fn rms_norm_backward(rig: &Rig) {
    for ((rows, cols), &(norm, size)) in rig.shapes_with_tall().into_iter().zip(NORMS.iter().cycle()) {
        let (x, weight, dy) =
            (&rig.uniform(rows, cols, size), &rig.uniform(1, cols, 1.0), &rig.uniform(rows, cols, size));
        let x = &rig.stored(DType::Bf16, x.clone());
        let inverse = inverse_rms(x, norm);
        let scaled = |i, j| dy.at(i, j) * (weight.at(0, j) + f64::from(norm.weight_offset));
        let mean = table(rows, 1, |i, _| (0..cols).map(|j| scaled(i, j) * x.at(i, j)).sum::<f64>() / cols as f64);
        for accumulate in [false, true] {
            let (dx, inverse_rms) = (&rig.output(rows, cols, accumulate), &Tensor::nan(rows, 1));
            let old = |i, j| if accumulate { dx.at(i, j) } else { 0.0 };
            let want =
                dx.each(|i, j| old(i, j) + inverse[i] * scaled(i, j) - inverse[i].powi(3) * x.at(i, j) * mean[i]);
            rig.check(
                Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate },
                &[expect(dx, want, 2e-5), Expected { magnitude: 0.0, ..expect(inverse_rms, inverse.clone(), 5e-6) }],
            );
        }
    }
}

pub fn rms_norm_weight_backward(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (x, dy) = (&rig.stored(DType::Bf16, rig.uniform(rows, cols, 1.0)), &rig.uniform(rows, cols, 1.0));
        let (inverse_rms, d_weight) = (&rig.uniform(rows, 1, 1.0), &rig.uniform(1, cols, 1.0));
        let term = |i, j| dy.at(i, j) * x.at(i, j) * inverse_rms.at(i, 0);
        let want = d_weight.each(|_, j| d_weight.at(0, j) + (0..rows).map(|i| term(i, j)).sum::<f64>());
        rig.check(Op::RmsNormWeightBackward { x, dy, inverse_rms, d_weight }, &[expect(d_weight, want, 1e-5)]);
    }
}

pub fn rms_norm_gradient(rig: &Rig) {
    for (rows, cols, weight_offset) in [(9, 6, 0.0), (5, 301, 1.0)] {
        let norm = Norm { epsilon: 0.01, weight_offset };
        let (x, weight, dy) =
            (&rig.uniform(rows, cols, 1.0), &rig.uniform(1, cols, 1.0), &rig.uniform(rows, cols, 1.0));
        let (dx, inverse_rms, d_weight) =
            (&Tensor::nan(rows, cols), &Tensor::nan(rows, 1), &Tensor::full(1, cols, 0.0));
        let [dx, inverse_rms] = &rig
            .run(Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate: false }, [dx, inverse_rms]);
        let [d_weight] = &rig.run(Op::RmsNormWeightBackward { x, dy, inverse_rms, d_weight }, [d_weight]);
        let loss = |x: &Tensor, weight: &Tensor| {
            let y = &Tensor::nan(rows, cols);
            dot(&rig.run(Op::RmsNorm { x, weight, y, saved: None, norm }, [y])[0].values, &dy.values)
        };
        rig.check_gradient("x", x, dx, |x| loss(x, weight));
        rig.check_gradient("weight", weight, d_weight, |weight| loss(x, weight));
    }
}

pub fn center(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        let x = &Tensor::new(cols, &table(rows, cols, |i, _| (i % 3) as f64 + rig.signed()));
        let mean = table(rows, 1, |i, _| x.row(i).iter().sum::<f64>() / cols as f64);
        for accumulate in [false, true] {
            let y = &rig.output(rows, cols, accumulate);
            let want = y.each(|i, j| x.at(i, j) - mean[i] + if accumulate { y.at(i, j) } else { 0.0 });
            rig.check(Op::Center { x, y, accumulate }, &[expect(y, want, 5e-6)]);
        }
    }
}

pub fn center_gradient(rig: &Rig) {
    let (rows, cols) = (9, 6);
    let center = |x: &Tensor| {
        let y = &Tensor::nan(rows, cols);
        let [y] = rig.run(Op::Center { x, y, accumulate: false }, [y]);
        y
    };
    let (x, dy) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0));
    rig.check_gradient("x", x, &center(dy), |x| dot(&center(x).values, &dy.values));
}
