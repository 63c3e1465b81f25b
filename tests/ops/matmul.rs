//! Products, in each transposition and weight type.

use willfit_graph::{DType, Op, Transpose};

use crate::rig::{Rig, WEIGHT_TYPES, expect};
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

fn products(rig: &Rig, transpose: Transpose, dtypes: &[DType]) {
    for &dtype in dtypes {
        let random = (0..6).map(|_| (rig.int(1..=140), rig.int(1..=200), rig.int(1..=200)));
        for (m, n, k) in EDGES.into_iter().chain(random) {
            let a = &if transpose == Transpose::Tn { rig.uniform(k, m, 1.0) } else { rig.uniform(m, k, 1.0) };
            let b = &if transpose == Transpose::Nt { rig.weight(dtype, n, k) } else { rig.weight(dtype, k, n) };
            let term = |i, j, p| match transpose {
                Transpose::Nt => a.at(i, p) * b.at(j, p),
                Transpose::Nn => a.at(i, p) * b.at(p, j),
                Transpose::Tn => a.at(p, i) * b.at(p, j),
            };
            let scale = 1.5 / (k as f32).sqrt();
            let product = table(m, n, |i, j| (0..k).map(|p| term(i, j, p)).sum());
            for accumulate in [false, true] {
                let c = &rig.output(m, n, accumulate);
                let old = |i, j| if accumulate { c.at(i, j) } else { 0.0 };
                let want = c.each(|i, j| old(i, j) + f64::from(scale) * product[i * n + j]);
                rig.check(Op::Matmul { a, b, c, transpose, scale, accumulate }, &[expect(c, want, 1e-5)]);
            }
        }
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

/// `Nn` and `Tn` are the backward pass of `Nt`.
pub fn matmul_gradient(rig: &Rig) {
    let (m, n, k) = (21, 70, 37);
    let product = |a: &Tensor, b: &Tensor, transpose, rows, cols| {
        let c = &Tensor::nan(rows, cols);
        let [c] = rig.run(Op::Matmul { a, b, c, transpose, scale: 0.5, accumulate: false }, [c]);
        c
    };
    let (x, weight, dy) = (&rig.uniform(m, k, 1.0), &rig.uniform(n, k, 1.0), &rig.uniform(m, n, 1.0));
    let loss = |x: &Tensor, weight: &Tensor| dot(&product(x, weight, Transpose::Nt, m, n).values, &dy.values);
    rig.check_gradient("x", x, &product(dy, weight, Transpose::Nn, m, k), |x| loss(x, weight));
    rig.check_gradient("weight", weight, &product(dy, x, Transpose::Tn, n, k), |weight| loss(x, weight));
}
