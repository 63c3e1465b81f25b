//! Lets the f32 kernels work on narrow operands, a bounded run of rows at a time.

use std::ops::Range;

use half::bf16;
use willfit_graph::DType;

use crate::memory::Operand;
use crate::threads::{for_rows, for_rows_costing};
use crate::view::{View, ViewMut, pieces};
use crate::weights::Weights;

/// The f32 copies of one call's rows. Attention nests two calls.
pub const RUN_BYTES: usize = 4 << 20;

/// Calls `work` with ranges of rows, and with those rows of each operand in f32. Unless `accumulate`, narrow outputs
/// start as anything.
pub fn in_f32<const I: usize, const O: usize>(
    inputs: [Weights; I],
    outputs: [&mut Operand; O],
    accumulate: bool,
    mut work: impl FnMut(Range<usize>, [View; I], [ViewMut; O]),
) {
    let narrow_cols = |rows: Weights| if rows.view().is_some() { 0 } else { rows.cols };
    let input_cols = inputs.map(narrow_cols);
    let output_cols = outputs.each_ref().map(|output| narrow_cols(output.rows()));
    let (rows, row_floats) = (inputs[0].rows, input_cols.iter().chain(&output_cols).sum::<usize>());
    let run_rows = (RUN_BYTES / 4).checked_div(row_floats).unwrap_or(rows).clamp(1, rows);
    let mut input_copies = input_cols.map(|cols| vec![0.0; run_rows * cols]);
    let mut output_copies = output_cols.map(|cols| vec![0.0; run_rows * cols]);
    let mut outputs: Vec<_> = outputs.into_iter().zip(&mut output_copies).collect();

    for run in pieces(0..rows, run_rows) {
        let mut sources = inputs.iter().zip(&mut input_copies);
        let views = std::array::from_fn(|_| {
            let (input, copy) = sources.next().expect("there are I");
            match input.view() {
                Some(view) => view.part(run.clone(), 0..input.cols),
                None => {
                    widen(*input, &run, copy);
                    View::new(copy, run.len(), input.cols, input.cols)
                }
            }
        });
        let mut sinks = outputs.iter_mut();
        let results = std::array::from_fn(|_| {
            let (output, copy) = sinks.next().expect("there are O");
            let cols = output.matrix.cols as usize;
            if copy.is_empty() {
                return output.part(&run).view_mut();
            }
            if accumulate {
                widen(output.rows(), &run, copy);
            }
            ViewMut::new(copy, run.len(), cols, cols)
        });
        work(run.clone(), views, results);
        for (output, copy) in outputs.iter_mut().filter(|(_, copy)| !copy.is_empty()) {
            let cols = output.matrix.cols as usize;
            narrow(View::new(copy, run.len(), cols, cols), output.part(&run));
        }
    }
}

fn widen(from: Weights, rows: &Range<usize>, to: &mut [f32]) {
    for_rows(
        [ViewMut::new(to, rows.len(), from.cols, from.cols)],
        #[inline(always)]
        |i, [to]| from.widen(rows.start + i, 0, to),
    );
}

fn narrow(from: View, to: Operand) {
    let dtype = to.matrix.dtype;
    for_rows_costing(
        from.cols(),
        [to.words_mut()],
        #[inline(always)]
        |i, [words]| {
            if dtype == DType::Half {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
                let (codes, tail) = bytes.split_at_mut(bytes.len() - DType::EXPONENT_BYTES as usize);
                let [low, high] = DType::encode_half(from.row(i), codes);
                tail[..4].copy_from_slice(&[low, high, 0, 0]);
            } else {
                for (code, &value) in bytemuck::cast_slice_mut::<f32, bf16>(words).iter_mut().zip(from.row(i)) {
                    *code = bf16::from_f32(value);
                }
            }
        },
    );
}
