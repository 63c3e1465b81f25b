//! Rotary positions.

use std::f64::consts::TAU;

use willfit_ops::{DType, Op, Token};

use crate::rig::{Rig, expect};
use crate::tensor::{Tensor, dot};

const TURN: f64 = (1u64 << 32) as f64;

/// The operands `tokens` and `frequencies`, and the angle in radians for each token and pair.
fn angles(rig: &Rig, count: usize, head_dim: usize) -> (Tensor, Tensor, impl Fn(usize, usize) -> f64) {
    let positions = [131_072, 0, 1].into_iter().chain((0..).map(|_| rig.int(0..=131_072) as u32));
    let tokens: Vec<_> = positions.take(count).map(|position| Token { position, ..Token::default() }).collect();
    let pairs = head_dim / 2;
    let frequencies: Vec<_> =
        (0..pairs).map(|j| (5e5f64.powf(-(j as f64) / pairs as f64) / TAU * TURN) as u32).collect();
    let mut bytes = bytemuck::cast_slice(&frequencies).to_vec();
    bytes.resize(DType::U32.row_bytes(pairs as u32) as usize, 0);
    (Tensor::records(&tokens), Tensor::from_bytes(DType::U32, pairs, bytes), move |i, j| {
        f64::from(tokens[i].position) * f64::from(frequencies[j]) / TURN * TAU
    })
}

pub fn rope(rig: &Rig) {
    for head_dim in [4, 16, 20, 64, 72, 128, 256] {
        for (count, inverse) in [(1, false), (rig.int(2..=300), false), (rig.int(2..=300), true)] {
            let (tokens, frequencies, angle) = &angles(rig, count, head_dim);
            let (y, half) = (&rig.uniform(count, rig.int(1..=5) * head_dim, 1.0), head_dim / 2);
            let want = y.each(|i, j| {
                let (sin, cos) = (angle(i, j % half) * if inverse { -1.0 } else { 1.0 }).sin_cos();
                y.at(i, j) * cos + sin * if j % head_dim < half { -y.at(i, j + half) } else { y.at(i, j - half) }
            });
            let into = rig.output_for(y);
            let into = into.as_ref();
            rig.check(Op::Rope { tokens, frequencies, y, into, inverse }, &[expect(into.unwrap_or(y), want, 1e-5)]);
        }
    }
}

pub fn rope_gradient(rig: &Rig) {
    let (count, head_dim, cols) = (13, 72, 3 * 72);
    let (tokens, frequencies, _) = &angles(rig, count, head_dim);
    let dy = &rig.uniform(count, cols, 1.0);
    let [dx] = rig.run(Op::Rope { tokens, frequencies, y: dy, into: None, inverse: true }, [dy]);
    rig.check_gradient("x", &rig.uniform(count, cols, 1.0), &dx, |y| {
        dot(&rig.run(Op::Rope { tokens, frequencies, y, into: None, inverse: false }, [y])[0].values, &dy.values)
    });
}
