//! Ops that move or add whole rows.

use willfit_ops::{DType, Op, Target};

use crate::rig::{Expected, KEPT, Rig, WEIGHT_TYPES, expect};
use crate::tensor::{Tensor, dot};

pub fn fill(rig: &Rig) {
    let read = |y: &Tensor| y.bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect();
    for (rows, cols) in rig.shapes_with_tall() {
        for (dtype, value) in WEIGHT_TYPES.map(|dtype| (dtype, 0.0)).into_iter().chain([(DType::F32, -1e30)]) {
            let y = &Tensor::from_bytes(dtype, cols, vec![0x55; rows * dtype.row_bytes(cols as u32) as usize]);
            let words = vec![f64::from(value); y.bytes.len() / 4];
            rig.check(Op::Fill { y, value }, &[Expected { read, ..expect(y, words, 0.0) }]);
        }
    }
}

pub fn copy(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        for accumulate in [false, true] {
            let (x, y) = (&rig.uniform(rows, cols, 1.0), &rig.output(rows, cols, accumulate));
            let want = y.each(|i, j| x.at(i, j) + if accumulate { y.at(i, j) } else { 0.0 });
            rig.check(Op::Copy { x, y, accumulate }, &[expect(y, want, 1e-7)]);
        }
    }
}

/// About half of `0..rows`, in no order, and the operand that names them.
fn targets(rig: &Rig, rows: usize) -> (Vec<usize>, Tensor) {
    let mut picked: Vec<usize> = (0..rows).collect();
    picked.sort_by_cached_key(|_| rig.int(0..=rows));
    picked.truncate(rows.div_ceil(2));
    let targets: Vec<_> =
        picked.iter().map(|&row| Target { row: row as u32, id: 77, weight: 1.0, padding: 0 }).collect();
    (picked, Tensor::records(&targets))
}

pub fn gather(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (picked, targets) = &targets(rig, rows);
        let (x, y) = (&rig.uniform(rows, cols, 1.0), &Tensor::nan(picked.len(), cols));
        rig.check(Op::Gather { targets, x, y }, &[expect(y, y.each(|i, j| x.at(picked[i], j)), 0.0)]);
    }
}

pub fn gather_backward(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (picked, targets) = &targets(rig, rows);
        let (dy, dx) = (&rig.uniform(picked.len(), cols, 1.0), &rig.uniform(rows, cols, 1.0));
        let want = dx.each(|row, j| picked.iter().position(|&from| from == row).map_or(KEPT, |i| dy.at(i, j)));
        rig.check(Op::GatherBackward { targets, dy, dx }, &[expect(dx, want, 0.0)]);
    }
}

pub fn gather_gradient(rig: &Rig) {
    let (rows, cols) = (19, 37);
    let (picked, targets) = &targets(rig, rows);
    let (dy, dx) = (&rig.uniform(picked.len(), cols, 1.0), &Tensor::full(rows, cols, 0.0));
    let [dx] = rig.run(Op::GatherBackward { targets, dy, dx }, [dx]);
    rig.check_gradient("x", &rig.uniform(rows, cols, 1.0), &dx, |x| {
        let y = &Tensor::nan(dy.rows, cols);
        dot(&rig.run(Op::Gather { targets, x, y }, [y])[0].values, &dy.values)
    });
}

pub fn bias(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        let (bias, y) = (&rig.uniform(1, cols, 1.0), &rig.uniform(rows, cols, 1.0));
        rig.check(Op::Bias { bias, y }, &[expect(y, y.each(|i, j| y.at(i, j) + bias.at(0, j)), 1e-7)]);
    }
}

pub fn bias_backward(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (dy, d_bias) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(1, cols, 1.0));
        let want = d_bias.each(|_, j| d_bias.at(0, j) + (0..rows).map(|i| dy.at(i, j)).sum::<f64>());
        rig.check(Op::BiasBackward { dy, d_bias }, &[expect(d_bias, want, 2e-5)]);
    }
}

pub fn bias_gradient(rig: &Rig) {
    let (rows, cols) = (19, 37);
    let (y, dy, d_bias) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0), &Tensor::full(1, cols, 0.0));
    let [d_bias] = rig.run(Op::BiasBackward { dy, d_bias }, [d_bias]);
    rig.check_gradient("bias", &rig.uniform(1, cols, 1.0), &d_bias, |bias| {
        dot(&rig.run(Op::Bias { bias, y }, [y])[0].values, &dy.values)
    });
}

/// To each narrow type and back. Each row has a size of its own.
pub fn convert(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        // The second and third lie halfway between two bf16, and the last two between two f16.
        let special = [1.0 - 1e-7, 1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, 1.0 + 1.0 / 2048.0, 1.0 + 3.0 / 2048.0];
        let value = |i: usize| {
            let size = [1.0, 1e-30, 1e30, 0.0][i / cols % 4];
            special.get(i).copied().filter(|_| i < cols).unwrap_or(size * rig.signed())
        };
        let (x, wide) = (&Tensor::new(cols, &Vec::from_iter((0..rows * cols).map(value))), &Tensor::nan(rows, cols));
        for (dtype, fraction_bits) in [(DType::Bf16, 7.0), (DType::Half, 10.0)] {
            let want = x.each(|i, j| {
                let unit = (x.at(i, j).abs().max(1e-300).log2().floor() - fraction_bits).exp2();
                (x.at(i, j) / unit).round_ties_even() * unit
            });
            let y = &wide.stored_as(dtype);
            // The rig allows a narrow output its rounding, so it is widened again to be compared exactly.
            for rig in rig.each_device() {
                let [narrow] = &rig.run(Op::Copy { x, y, accumulate: false }, [y]);
                rig.check(Op::Copy { x: narrow, y: wide, accumulate: false }, &[expect(wide, want.clone(), 0.0)]);
            }
        }
    }
}

pub fn peak(rig: &Rig) {
    for ((rows, cols), &dtype) in rig.shapes().into_iter().zip(WEIGHT_TYPES.iter().cycle()) {
        let (x, peak) = (&rig.weight(dtype, rows, cols), &Tensor::full(1, 1, rig.signed().abs() * 1.5));
        let want = x.values.iter().fold(peak.at(0, 0), |peak, value| value.abs().max(peak));
        rig.check(Op::Peak { x, peak }, &[expect(peak, vec![want], 1e-6)]);
    }
}

pub fn multiply(rig: &Rig) {
    for (rows, cols) in rig.shapes_with_tall() {
        for (b_cols, offset, accumulate) in [(cols, 1.0, false), (cols, 0.0, true), (1, 0.0, false), (1, -0.5, true)] {
            let (a, b) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, b_cols, 1.0));
            let y = &rig.output(rows, cols, accumulate);
            let old = |i, j| if accumulate { y.at(i, j) } else { 0.0 };
            let want = y.each(|i, j| old(i, j) + a.at(i, j) * (b.at(i, j % b_cols) + f64::from(offset)));
            rig.check(Op::Multiply { a, b, y, offset, accumulate }, &[expect(y, want, 5e-7)]);
        }
    }
}
