//! Picks the processor's vector instructions at run time.

use pulp::Arch;

use crate::view::View;

/// Runs `work` as compiled for the widest vectors that this processor has. That reaches only the code that is inlined
/// here, so the closure and the functions that it calls are marked `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    Arch::new().dispatch(work)
}

pub fn name() -> &'static str {
    match Arch::new() {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V4(_) => "AVX-512",
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V3(_) => "AVX2",
        Arch::Scalar => "no SIMD",
        _ if cfg!(target_arch = "aarch64") => "NEON",
        _ => "128-bit SIMD",
    }
}

/// `to[col * to_stride + row] = from[row, col]`.
pub fn transpose(from: View, to: &mut [f32], to_stride: usize) {
    let (done_rows, done_cols) = cfg_select! {
        target_arch = "x86_64" => transpose_blocks(from, to, to_stride),
        _ => (0, 0),
    };
    for row in 0..from.rows() {
        for (col, &value) in from.row(row).iter().enumerate().skip(if row < done_rows { done_cols } else { 0 }) {
            to[col * to_stride + row] = value;
        }
    }
}

/// Transposes the whole 8 × 8 blocks in registers, which compilers do not think of. Returns the shape that it covered.
#[cfg(target_arch = "x86_64")]
fn transpose_blocks(from: View, to: &mut [f32], to_stride: usize) -> (usize, usize) {
    use std::array::from_fn;

    let Some(simd) = pulp::x86::V3::try_new() else { return (0, 0) };
    let (row_blocks, col_blocks, avx) = (from.rows() / 8, from.cols() / 8, simd.avx);
    simd.vectorize(
        #[inline(always)]
        || {
            for top in (0..row_blocks).map(|block| 8 * block) {
                let rows: [&[[f32; 4]]; 8] = from_fn(|row| &from.row(top + row).as_chunks().0[..2 * col_blocks]);
                for quad in 0..2 * col_blocks {
                    // Each half of a register holds four columns: of one of the rows 0..4, and of one of 4..8.
                    let [a, b, c, d] = from_fn(|row| bytemuck::cast([rows[row][quad], rows[row + 4][quad]]));
                    let (ac_low, ac_high) = (avx._mm256_unpacklo_ps(a, c), avx._mm256_unpackhi_ps(a, c));
                    let (bd_low, bd_high) = (avx._mm256_unpacklo_ps(b, d), avx._mm256_unpackhi_ps(b, d));
                    let columns: [[f32; 8]; 4] = bytemuck::cast([
                        avx._mm256_unpacklo_ps(ac_low, bd_low),
                        avx._mm256_unpackhi_ps(ac_low, bd_low),
                        avx._mm256_unpacklo_ps(ac_high, bd_high),
                        avx._mm256_unpackhi_ps(ac_high, bd_high),
                    ]);
                    for (col, column) in columns.iter().enumerate() {
                        to[(4 * quad + col) * to_stride + top..][..8].copy_from_slice(column);
                    }
                }
            }
        },
    );
    (8 * row_blocks, 8 * col_blocks)
}
