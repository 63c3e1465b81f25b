//! The kernels that only the tuner or mixed precision picks, against the same references as the portable ones.

use willfit_gpu::{Choices, Kind};
use willfit_graph::{DType, Op, Transpose};

use crate::device::{adapter, variant};
use crate::matmul::{multiply, product};
use crate::rig::{Rig, WEIGHT_TYPES};
use crate::tensor::{Tensor, table};
use crate::{attention, loss, norm};

fn rig(test: &str, choices: Choices) -> Rig {
    Rig::new(test, vec![variant(choices)]).variant(choices.narrows())
}

/// A card may lack cooperative matrices, and then has nothing here to test. The software driver must have them.
fn cooperative(test: &str) -> Vec<Rig> {
    let all = Choices::every(&adapter(), true).into_iter().filter(Choices::narrows);
    let rigs: Vec<_> = all.map(|choices| rig(test, choices)).collect();
    assert!(!rigs.is_empty() || adapter().info().kind != Kind::Software, "this lavapipe is too old; use Mesa 26");
    rigs
}

#[test]
fn every_tiling() {
    for choices in Choices::every(&adapter(), true) {
        let rig = &rig("tilings", choices);
        for shape in [(33, 33, 33), (131, 197, 75), (9, 70, 301)] {
            product(rig, Transpose::Nn, DType::Bf16, shape, Some(7));
            product(rig, Transpose::Tn, DType::F32, shape, None);
        }
    }
}

#[test]
fn cooperative_products_widen_every_weight_type() {
    for rig in cooperative("types").iter().take(1) {
        WEIGHT_TYPES.into_iter().for_each(|dtype| product(rig, Transpose::Nt, dtype, (70, 131, 203), None));
    }
}

/// Rows of 1e-12 beside rows of 1e12, a row that starts with zeros, and one with an outlier late in its sum.
#[test]
fn cooperative_products_keep_f32s_range() {
    let (m, n, k) = (70, 67, 150);
    for rig in &cooperative("range") {
        let size = |line: usize| [1e-12, 1.0, 7e4, 1e12][line % 4];
        let a = &Tensor::new(
            m,
            &table(k, m, |step, row| match (row, step) {
                (5, ..100) => 0.0,
                (68, 140) => 1e-6,
                _ => size(row) * rig.signed(),
            }),
        );
        let (b, c) = (&Tensor::new(n, &table(k, n, |_, col| size(col) * rig.signed())), &Tensor::nan(m, n));
        let op = Op::Matmul { a, b, c, transpose: Transpose::Tn, scale: 1.0, accumulate: false };
        let ([got], want) = (rig.run(op, [c]), multiply(a, b, Transpose::Tn));
        for (row, col) in (0..m * n).map(|index| (index / n, index % n)) {
            let squares: f64 = (0..k).map(|step| (a.at(step, row) * b.at(step, col)).powi(2)).sum();
            let (got, want) = (got.at(row, col), want[row * n + col]);
            assert!((got - want).abs() <= 2e-3 * squares.sqrt(), "[{row}, {col}] is {got}, not {want}");
        }
    }
}

#[test]
fn cooperative_attention() {
    for rig in cooperative("attention").iter().take(1) {
        attention::attention(rig);
        attention::attention_backward(rig);
        attention::attention_range(rig);
    }
}

#[test]
fn attention_by_rows() {
    let rig = &rig("rows", Choices::every(&adapter(), false)[0]);
    attention::attention(rig);
    attention::attention_backward(rig);
}

#[test]
fn subgroup_reductions() {
    let rig = &rig("subgroups", Choices::every(&adapter(), false)[0]);
    norm::rms_norm(rig);
    norm::rms_norm_backward(rig);
    loss::loss_stats(rig);
}
