//! Rotary positions.

use std::f64::consts::TAU;

use willfit_ops::{DType, Op, Rotary, Token};

use crate::rig::{Rig, expect};
use crate::tensor::{Tensor, dot};

const TURN: f64 = (1u64 << 32) as f64;

/// The operands `tokens` and `frequencies`, and for each token and pair its position and its angle in radians.
fn angles(rig: &Rig, count: usize, pairs: usize) -> (Tensor, Tensor, impl Fn(usize, usize) -> (f64, f64)) {
    let positions = [131_072, 0, 1].into_iter().chain((0..).map(|_| rig.int(0..=131_072) as u32));
    let tokens: Vec<_> = positions.take(count).map(|position| Token { position, ..Token::default() }).collect();
    let frequencies: Vec<_> =
        (0..pairs).map(|j| (5e5f64.powf(-(j as f64) / pairs as f64) / TAU * TURN) as u32).collect();
    let mut bytes = bytemuck::cast_slice(&frequencies).to_vec();
    bytes.resize(DType::U32.row_bytes(pairs as u32) as usize, 0);
    (Tensor::records(&tokens), Tensor::from_bytes(DType::U32, pairs, bytes), move |i, j| {
        let position = f64::from(tokens[i].position);
        (position, position * f64::from(frequencies[j]) / TURN * TAU)
    })
}

pub fn rope(rig: &Rig) {
    let whole = [4, 16, 20, 64, 72, 128, 256].map(|head_dim| (head_dim / 2, Rotary::plain(head_dim as u32)));
    let scaled = |head_dim, growth| Rotary { head_dim, amplitude: 1.25, growth };
    let others =
        [(1, scaled(8, None)), (7, scaled(20, None)), (48, scaled(128, None)), (8, scaled(16, Some((0.125, 4096))))];
    for (pairs, rotary) in whole.into_iter().chain(others) {
        for (count, inverse) in [(1, false), (rig.int(2..=300), false), (rig.int(2..=300), true)] {
            let ((tokens, frequencies, angle), head_dim) = (&angles(rig, count, pairs), rotary.head_dim as usize);
            let y = &rig.uniform(count, rig.int(1..=5) * head_dim, 1.0);
            let want = y.each(|i, j| {
                let place = j % head_dim;
                if place >= 2 * pairs {
                    return y.at(i, j);
                }
                let (position, angle) = angle(i, place % pairs);
                let (sin, cos) = if inverse { -angle } else { angle }.sin_cos();
                let growth = rotary.growth.map_or(0.0, |_| 0.125 * (1.0 + (position / 4096.0).floor()).ln());
                let turned =
                    y.at(i, j) * cos + sin * if place < pairs { -y.at(i, j + pairs) } else { y.at(i, j - pairs) };
                f64::from(rotary.amplitude) * (1.0 + growth) * turned
            });
            let into = rig.output_for(y);
            let into = into.as_ref();
            let op = Op::Rope { tokens, frequencies, y, into, rotary, inverse };
            rig.check(op, &[expect(into.unwrap_or(y), want, 1e-5)]);
        }
    }
}

pub fn rope_gradient(rig: &Rig) {
    let (count, cols, rotary) = (13, 3 * 72, Rotary { head_dim: 72, amplitude: 1.25, growth: Some((0.125, 4096)) });
    let (tokens, frequencies, _) = &angles(rig, count, 27);
    let dy = &rig.uniform(count, cols, 1.0);
    let [dx] = rig.run(Op::Rope { tokens, frequencies, y: dy, into: None, rotary, inverse: true }, [dy]);
    rig.check_gradient("x", &rig.uniform(count, cols, 1.0), &dx, |y| {
        let op = Op::Rope { tokens, frequencies, y, into: None, rotary, inverse: false };
        dot(&rig.run(op, [y])[0].values, &dy.values)
    });
}
