//! Activations, gated and plain.

use std::f64::consts::PI;

use willfit_ops::{Activation, DType, Op};

use crate::rig::{Rig, expect};
use crate::tensor::{Tensor, dot, table};

const ACTIVATIONS: [Activation; 2] = [Activation::Silu, Activation::GeluTanh];

/// The activation's value and slope at `x`.
fn activate(activation: Activation, x: f64) -> (f64, f64) {
    match activation {
        Activation::Silu => {
            let sigmoid = 1.0 / (1.0 + (-x).exp());
            (x * sigmoid, sigmoid * (1.0 + x * (1.0 - sigmoid)))
        }
        Activation::Sigmoid => (1.0 / (1.0 + (-x).exp()), 0.25 / (x / 2.0).cosh().powi(2)),
        Activation::Softplus => (x.exp().ln_1p(), 1.0 / (1.0 + (-x).exp())),
        Activation::Exp => (x.exp(), x.exp()),
        Activation::GeluTanh => {
            let root = (2.0 / PI).sqrt();
            let tanh = (root * (x + 0.044715 * x.powi(3))).tanh();
            let inner_slope = root * (1.0 + 3.0 * 0.044715 * x * x);
            (0.5 * x * (1.0 + tanh), 0.5 * (1.0 + tanh) + 0.5 * x * (1.0 - tanh * tanh) * inner_slope)
        }
    }
}

/// Mostly ordinary values, with some that overflow a naive `exp` or `tanh`.
fn gates(rig: &Rig, rows: usize, cols: usize) -> Tensor {
    Tensor::new(cols, &table(rows, cols, |_, _| rig.signed() * [0.0, 1.0, 4.0, 4.0, 15.0, 200.0, 1e5][rig.int(0..=6)]))
}

pub fn gated(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        for activation in ACTIVATIONS {
            let [gate, up] =
                &[gates(rig, rows, cols), rig.uniform(rows, cols, 1.0)].map(|x| rig.stored(DType::Bf16, x));
            let y = &rig.stored(DType::Half, Tensor::nan(rows, cols));
            let want = y.each(|i, j| activate(activation, gate.at(i, j)).0 * up.at(i, j));
            rig.check(Op::Gated { gate, up, y, activation }, &[expect(y, want, 5e-6)]);
        }
    }
}

pub fn other_activations(rig: &Rig) {
    for (activation, bound) in [(Activation::Sigmoid, 200.0), (Activation::Softplus, 200.0), (Activation::Exp, 3.0)] {
        let x = &Tensor::new(37, &table(9, 37, |_, _| bound * rig.signed().powi(5)));
        let (y, dy) = (&Tensor::nan(9, 37), &rig.uniform(9, 37, 1.0));
        rig.check(
            Op::Activate { x, y, activation },
            &[expect(y, x.each(|i, j| activate(activation, x.at(i, j)).0), 5e-6)],
        );
        let want = x.each(|i, j| dy.at(i, j) * activate(activation, x.at(i, j)).1);
        rig.check(Op::ActivateBackward { x, dy, activation }, &[expect(x, want, 5e-6)]);
    }
}

pub fn gated_backward(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        for activation in ACTIVATIONS {
            let inputs = [gates(rig, rows, cols), rig.uniform(rows, cols, 1.0), rig.uniform(rows, cols, 1.0)];
            let [gate, up, dy] = &inputs.map(|x| rig.stored(DType::Bf16, x));
            let d_gate = gate.each(|i, j| dy.at(i, j) * up.at(i, j) * activate(activation, gate.at(i, j)).1);
            let d_up = up.each(|i, j| dy.at(i, j) * activate(activation, gate.at(i, j)).0);
            if let [Some(a), Some(b), Some(y)] = &[gate; 3].map(|like| rig.output_for(like)) {
                let value = y.each(|i, j| activate(activation, gate.at(i, j)).0 * up.at(i, j));
                let expected = [expect(a, d_gate, 2e-5), expect(b, d_up, 5e-6), expect(y, value, 5e-6)];
                let into = |y| Op::GatedBackwardInto { gate, up, dy, d_gate: a, d_up: b, y, activation };
                rig.check(into(Some(y)), &expected);
                rig.check(into(None), &expected[..2]);
                continue;
            }
            let expected = [expect(gate, d_gate, 2e-5), expect(up, d_up, 5e-6)];
            rig.check(Op::GatedBackward { gate, up, dy, activation }, &expected);
        }
    }
}

pub fn gated_gradient(rig: &Rig) {
    let (rows, cols) = (7, 45);
    for activation in ACTIVATIONS {
        let (gate, up, dy) =
            (&rig.uniform(rows, cols, 4.0), &rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0));
        let [d_gate, d_up] = &rig.run(Op::GatedBackward { gate, up, dy, activation }, [gate, up]);
        let loss = |gate: &Tensor, up: &Tensor| {
            let y = &Tensor::nan(rows, cols);
            dot(&rig.run(Op::Gated { gate, up, y, activation }, [y])[0].values, &dy.values)
        };
        rig.check_gradient("gate", gate, d_gate, |gate| loss(gate, up));
        rig.check_gradient("up", up, d_up, |up| loss(gate, up));
    }
}

pub fn activate_plain(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        for activation in ACTIVATIONS {
            let (x, y, dy) = (&gates(rig, rows, cols), &Tensor::nan(rows, cols), &rig.uniform(rows, cols, 1.0));
            let want = y.each(|i, j| activate(activation, x.at(i, j)).0);
            rig.check(Op::Activate { x, y, activation }, &[expect(y, want, 5e-6)]);
            let dx = x.each(|i, j| dy.at(i, j) * activate(activation, x.at(i, j)).1);
            rig.check(Op::ActivateBackward { x, dy, activation }, &[expect(x, dx, 2e-5)]);
        }
    }
}

pub fn activate_gradient(rig: &Rig) {
    let (rows, cols) = (7, 45);
    for activation in ACTIVATIONS {
        let (x, y, dy) = (&rig.uniform(rows, cols, 4.0), &Tensor::nan(rows, cols), &rig.uniform(rows, cols, 1.0));
        let [dx] = &rig.run(Op::ActivateBackward { x, dy, activation }, [x]);
        rig.check_gradient("x", x, dx, |x| dot(&rig.run(Op::Activate { x, y, activation }, [y])[0].values, &dy.values));
    }
}
