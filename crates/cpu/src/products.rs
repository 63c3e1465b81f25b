//! Hands a product to the kernel that suits its operands' types.

use willfit_ops::{DType, Transpose};

use crate::bf16::Bf16Units;
use crate::linear::{self, FEW_ROWS, Term};
use crate::memory::Operand;
use crate::narrow::in_f32;
use crate::view::pieces;
use crate::weights::Weights;

/// `c = Σ terms`, or `+=`. With `units`, products that have a `Half` side round both sides to bf16.
pub fn multiply<const N: usize>(
    units: Option<Bf16Units>,
    terms: [Term<Weights>; N],
    mut c: Operand,
    transpose: Transpose,
    accumulate: bool,
) {
    let is_mixed = [terms[0].a.dtype, terms[0].b.dtype].contains(&DType::Half);
    // Sampling waits for memory, so it would gain nothing.
    let is_sampling = transpose == Transpose::Nt && c.matrix.rows as usize <= FEW_ROWS;
    let units = units.filter(|_| is_mixed && !is_sampling);
    if transpose == Transpose::Tn {
        return weight_gradient(units, terms[0], c, accumulate);
    }
    if let Some(units) = units {
        return units.matmul(&terms, &mut c, transpose, accumulate);
    }
    in_f32(terms.map(|term| term.a), [&mut c], accumulate, |_, a, [c]| {
        let terms: [_; N] = std::array::from_fn(|i| Term { a: a[i], b: terms[i].b, scale: terms[i].scale });
        linear::matmul(&terms, c, transpose, accumulate);
    });
}

/// `Tn`, whose steps are tokens. They are taken a run at a time, which bounds the copy of `a`.
fn weight_gradient(units: Option<Bf16Units>, Term { a, b, scale }: Term<Weights>, mut c: Operand, accumulate: bool) {
    const RUN_STEPS: usize = 4096;
    if let Some(units) = units {
        for steps in pieces(0..a.rows, RUN_STEPS) {
            let term = Term { a: a.some_rows(&steps), b: b.some_rows(&steps), scale };
            units.matmul(&[term], &mut c, Transpose::Tn, accumulate || steps.start > 0);
        }
        return;
    }
    let mut c = c.view_mut();
    in_f32([a], [], false, |steps, [a], []| {
        let term = Term { a, b: b.some_rows(&steps), scale };
        linear::matmul(&[term], c.whole(), Transpose::Tn, accumulate || steps.start > 0);
    });
}
