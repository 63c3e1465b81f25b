//! AVX-512's bf16 instructions.

#![expect(unsafe_code)]

use std::arch::x86_64::{__m512, _mm512_cvtne2ps_pbh, _mm512_dpbf16_ps, _mm512_permutexvar_epi16};

use bytemuck::cast;

pub const LANES: usize = 16;

/// Sixteen f32 values, or sixteen pairs.
pub type Vector = __m512;

/// Proof that this processor has the instructions, which is what makes each `unsafe` here sound.
#[derive(Clone, Copy)]
pub struct Bf16Units(());

impl Bf16Units {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512bf16");
        found.then_some(Self(()))
    }

    /// As [`crate::simd::vectorised`], with these instructions too.
    #[inline(always)]
    pub(super) fn vectorised(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx512bw,avx512bf16")]
        fn run(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists.
        unsafe { run(work) }
    }

    /// The pairs of neighbours among 32 values.
    #[inline(always)]
    pub(super) fn neighbours(self, [first, second]: [Vector; 2]) -> Vector {
        // SAFETY: `self` exists.
        cast(unsafe { _mm512_cvtne2ps_pbh(second, first) })
    }

    /// The pairs of `even[i]` and `odd[i]`.
    #[inline(always)]
    pub(super) fn interleaved(self, even: Vector, odd: Vector) -> Vector {
        const ORDER: [[u16; 2]; LANES] = {
            let mut order = [[0; 2]; LANES];
            let mut lane = 0;
            while lane < LANES {
                order[lane] = [lane as u16, (LANES + lane) as u16];
                lane += 1;
            }
            order
        };
        // SAFETY: `self` exists.
        cast(unsafe { _mm512_permutexvar_epi16(cast(ORDER), cast(self.neighbours([even, odd]))) })
    }

    /// Adds the two products of `a` with each pair of `b`.
    #[inline(always)]
    pub(super) fn add_products(self, sums: Vector, a: f32, b: Vector) -> Vector {
        // SAFETY: `self` exists.
        unsafe { _mm512_dpbf16_ps(sums, cast([a; LANES]), cast(b)) }
    }
}
