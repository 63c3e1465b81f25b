//! Weights on their way in and out, a bounded piece at a time.

mod inventory;
mod load;
mod naming;
mod save;
mod state;

use std::ops::Range;

pub(crate) use inventory::Stored;
pub(crate) use load::{Hashes, Loader};
pub(crate) use naming::{Naming, is_vocabulary, stored_name};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use save::append_zeros;
pub(crate) use save::{Version, write_safetensors};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use state::Whole;
pub(crate) use state::{clear_gradients, swap_average};
use willfit_graph::{Part, Program};
use willfit_ops::DType;

/// The most of a weight that is in host memory at once, in each of its two forms, unless one row is larger.
pub(crate) const PIECE_BYTES: u64 = 4 << 20;

/// Cuts a parameter's parts into pieces, and gives each piece's rows within its part.
fn pieces(program: &Program, parts: &[Part]) -> Vec<(Part, Range<u32>)> {
    let cut = |&part: &Part| {
        let tensor = program.tensor(part.tensor);
        cut_rows(tensor.rows, tensor.cols).map(move |rows| (part, rows))
    };
    parts.iter().flat_map(cut).collect()
}

fn cut_rows(rows: u32, cols: u32) -> impl Iterator<Item = Range<u32>> {
    let step = (PIECE_BYTES / DType::F32.row_bytes(cols.max(20))).max(1) as u32;
    (0..rows).step_by(step as usize).map(move |first| first..rows.min(first + step))
}
