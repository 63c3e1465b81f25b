//! The causal convolution, over packed rows and in ranges of tokens.

use std::ops::Range;

use willfit_ops::{Op, Token};

use crate::rig::{Rig, expect};
use crate::tensor::Tensor;

const ROW_LENGTHS: [u32; 6] = [37, 1, 2, 90, 3, 17];
const COUNT: usize = 150;

/// Gives `check` each case's taps, width, block of tokens and range of inputs. It also gets every term of the sum, as
/// the block's row, the tap and the range's row.
fn each_case(check: impl Fn(u32, usize, &Tensor, &Range<usize>, &[[usize; 3]])) {
    let mut tokens = Vec::new();
    for length in ROW_LENGTHS {
        let first_key = tokens.len() as u32;
        tokens.extend((0..length).map(|position| Token {
            id: 0,
            position,
            first_key,
            end_key: first_key + position + 1,
        }));
    }
    for (taps, cols) in [(1, 4), (3, 37), (4, 300)] {
        for (block, inputs) in
            [(0..COUNT, 0..COUNT), (41..97, 0..41), (41..97, 41..97), (38..39, 0..39), (60..61, 58..59)]
        {
            let mut terms = Vec::new();
            for (row, token) in block.clone().enumerate() {
                let lags =
                    (0..taps).filter(|&lag| lag <= tokens[token].position as usize && inputs.contains(&(token - lag)));
                terms.extend(lags.map(|lag| [row, taps - 1 - lag, token - lag - inputs.start]));
            }
            check(taps as u32, cols, &Tensor::records(&tokens).block(&block), &inputs, &terms);
        }
    }
}

/// The filter, the range of inputs and the block of outputs, all random.
fn operands(rig: &Rig, taps: u32, cols: usize, tokens: &Tensor, inputs: &Range<usize>) -> [Tensor; 3] {
    let weight = rig.uniform(1, cols * taps as usize, 1.0);
    [weight, rig.uniform(COUNT, cols, 1.0).block(inputs), rig.uniform(tokens.rows, cols, 1.0)]
}

pub fn convolve(rig: &Rig) {
    each_case(|taps, cols, tokens, inputs, terms| {
        let [weight, x, y] = &operands(rig, taps, cols, tokens, inputs);
        let [mut d_weight, mut dx, mut sums] = [weight, x, y].map(|start| start.values.clone());
        for (&[row, tap, input], col) in terms.iter().flat_map(|term| (0..cols).map(move |col| (term, col))) {
            let place = col * taps as usize + tap;
            sums[row * cols + col] += weight.at(0, place) * x.at(input, col);
            dx[input * cols + col] += weight.at(0, place) * y.at(row, col);
            d_weight[place] += x.at(input, col) * y.at(row, col);
        }
        // Each op adds to one of the three, and reads the other two.
        rig.check(Op::Convolve { tokens, weight, x, y, taps }, &[expect(y, sums, 1e-5)]);
        rig.check(Op::ConvolveBackward { tokens, weight, dx: x, dy: y, taps }, &[expect(x, dx, 1e-5)]);
        let op = Op::ConvolveWeightBackward { tokens, d_weight: weight, x, dy: y, taps };
        rig.check(op, &[expect(weight, d_weight, 1e-5)]);
    });
}
