//! Products, in each transposition and weight type.

use std::iter::zip;

use willfit_ops::{DType, Op, Transpose};

use crate::rig::{Expected, Rig, WEIGHT_TYPES, expect};
use crate::tensor::{Tensor, dot, table};

/// `(m, n, k)`: single rows as in sampling, an adapter's thin sides, long sums, whole tiles and several tiles.
const EDGES: [(usize, usize, usize); 13] = [
    (1, 1, 1),
    (1, 331, 203),
    (3, 130, 576),
    (150, 6, 97),
    (150, 97, 6),
    (6, 97, 150),
    (70, 16, 576),
    (16, 200, 513),
    (131, 1, 65),
    (5, 7, 9001),
    (67, 69, 2051),
    (128, 128, 64),
    (261, 1100, 131),
];

/// With a `rank`, the product has an adapter.
pub fn product(rig: &Rig, transpose: Transpose, dtype: DType, (m, n, k): (usize, usize, usize), rank: Option<usize>) {
    let sides = |dtype, k| {
        let a = if transpose == Transpose::Tn { rig.uniform(k, m, 1.0) } else { rig.uniform(m, k, 1.0) };
        (a, if transpose == Transpose::Nt { rig.weight(dtype, n, k) } else { rig.weight(dtype, k, n) })
    };
    let ((a, b), adapter) = (&sides(dtype, k), &rank.map(|rank| sides(DType::F32, rank)));
    let a = &rig.stored(DType::Half, a.clone());
    let peak = (rig.narrow && transpose != Transpose::Tn).then(|| peak_of(b));
    let peak = peak.as_ref();
    // One kind of product for each type of output.
    let output = if transpose == Transpose::Nn { DType::Bf16 } else { DType::F32 };
    let scale = 1.5 / (k as f32).sqrt();
    let side = |x: &Tensor| if rig.bf16_products { x.clone().stored_as(DType::Bf16) } else { x.clone() };
    let multiply = |a, b| multiply(&side(a), &side(b), transpose);
    let mut sums = multiply(a, b);
    match adapter {
        None => sums.iter_mut().for_each(|sum| *sum *= f64::from(scale)),
        Some((thin, factor)) => {
            zip(&mut sums, multiply(thin, factor)).for_each(|(sum, more)| *sum += f64::from(scale) * more);
        }
    }
    for accumulate in [false, true] {
        let c = &rig.stored(output, rig.output(m, n, accumulate));
        let want = c.each(|i, j| sums[i * n + j] + if accumulate { c.at(i, j) } else { 0.0 });
        let (op, magnitude) = match adapter {
            None => (Op::Matmul { a, b, c, peak, transpose, scale, accumulate }, 1.0),
            Some((thin, factor)) => {
                (Op::AdaptedMatmul { a, b, c, thin, factor, peak, transpose, scale, accumulate }, (k as f64).sqrt())
            }
        };
        rig.check(op, &[Expected { magnitude, ..expect(c, want, 1e-5) }]);
    }
}

pub fn peak_of(weight: &Tensor) -> Tensor {
    Tensor::full(1, 1, weight.values.iter().fold(0.0, |peak, value| value.abs().max(peak)))
}

pub fn multiply(a: &Tensor, b: &Tensor, transpose: Transpose) -> Vec<f64> {
    match transpose {
        Transpose::Nt => table(a.rows, b.rows, |i, j| dot(a.row(i), b.row(j))),
        Transpose::Nn => table(a.rows, b.cols, |i, j| (0..a.cols).map(|p| a.at(i, p) * b.at(p, j)).sum()),
        Transpose::Tn => table(a.cols, b.cols, |i, j| (0..a.rows).map(|p| a.at(p, i) * b.at(p, j)).sum()),
    }
}

fn products(rig: &Rig, transpose: Transpose, dtypes: &[DType]) {
    for &dtype in dtypes {
        let random = (0..6).map(|_| (rig.int(1..=140), rig.int(1..=200), rig.int(1..=200)));
        EDGES.into_iter().chain(random).for_each(|shape| product(rig, transpose, dtype, shape, None));
    }
}

pub fn matmul_nt(rig: &Rig) {
    products(rig, Transpose::Nt, &WEIGHT_TYPES);
}

pub fn matmul_nn(rig: &Rig) {
    products(rig, Transpose::Nn, &WEIGHT_TYPES);
}

pub fn matmul_tn(rig: &Rig) {
    products(rig, Transpose::Tn, &[DType::F32]);
}

pub fn adapted_matmul(rig: &Rig) {
    for (transpose, dtype) in [(Transpose::Nt, DType::Bf16), (Transpose::Nn, DType::Nf4)] {
        for (shape, &rank) in zip(EDGES, [16, 1, 7, 70].iter().cycle()) {
            product(rig, transpose, dtype, shape, Some(rank));
        }
    }
}

/// The last shape is more than the CPU widens at once.
pub fn narrow_matmul(rig: &Rig) {
    for shape in [(3, 130, 75), (150, 6, 97), (70, 97, 150), (1100, 5, 1000)] {
        product(rig, Transpose::Nt, DType::Bf16, shape, None);
        product(rig, Transpose::Nn, DType::Nf4, shape, Some(7));
        product(rig, Transpose::Tn, DType::Half, shape, None);
    }
}

/// `Nn` and `Tn` are the backward pass of `Nt`.
pub fn matmul_gradient(rig: &Rig) {
    let (m, n, k) = (21, 70, 37);
    let product = |a: &Tensor, b: &Tensor, transpose, rows, cols| {
        let c = &Tensor::nan(rows, cols);
        let [c] = rig.run(Op::Matmul { a, b, c, peak: None, transpose, scale: 0.5, accumulate: false }, [c]);
        c
    };
    let (x, weight, dy) = (&rig.uniform(m, k, 1.0), &rig.uniform(n, k, 1.0), &rig.uniform(m, n, 1.0));
    let loss = |x: &Tensor, weight: &Tensor| dot(&product(x, weight, Transpose::Nt, m, n).values, &dy.values);
    rig.check_gradient("x", x, &product(dy, weight, Transpose::Nn, m, k), |x| loss(x, weight));
    rig.check_gradient("weight", weight, &product(dy, x, Transpose::Tn, n, k), |weight| loss(x, weight));
}
