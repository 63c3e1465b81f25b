//! The bytes that a step moves in ops other than products and attention, all of which are bound by memory.

use willfit_graph::{Feed, Offload, Phase};
use willfit_ops::{Matrix, Op, Random};
use willfit_plan::{Action, Plan};

use crate::problem::{self, built_in};

/// Of a step of four rows of 2,048 tokens. Each operand counts once, though some kernels read a row twice.
fn moved_bytes(plan: &Plan) -> u64 {
    let (program, mut bytes) = (&plan.program, 0);
    let mut feed = Feed::default();
    let rows = plan.levers.micro_batch_tokens / 2048;
    (0..rows).for_each(|_| feed.push_row(&[1; 2048], &[1; 2048], Random::new(0)));
    assert!(program.mixed && plan.levers.offload == Offload::NONE && 4_u32.is_multiple_of(rows));
    let passes = [Phase::Forward, Phase::Loss, Phase::Backward].map(|phase| (phase, u64::from(4 / rows)));
    for (phase, times) in passes.into_iter().chain([(Phase::Update, 1), (Phase::Derive, 1)]) {
        for action in plan.walk(phase, &feed) {
            let Action::Run(_, op) = action else { continue };
            let size = |matrix: &Matrix| u64::from(matrix.rows) * matrix.dtype.row_bytes(matrix.cols);
            // What is changed in place, or added to, is both read and written.
            let again = match &op {
                Op::Matmul { .. } | Op::AdaptedMatmul { .. } | Op::Attention { .. } | Op::AttentionBackward { .. } => {
                    continue;
                }
                // A lookup touches few of the table's rows.
                Op::Embed { y, first_id, .. } => {
                    bytes += times * u64::from(*first_id == 0) * size(y);
                    continue;
                }
                Op::Copy { y, accumulate: true, .. } | Op::Rope { y, into: None, .. } => size(y),
                Op::RmsNormBackward { dx, accumulate: true, .. } => size(dx),
                Op::GatedBackward { gate, up, .. } => size(gate) + size(up),
                Op::LossBackward { logits, into: None, .. } => size(logits),
                Op::AdamW { weight, .. } => 4 * size(weight),
                _ => 0,
            };
            bytes += times * (op.operands().into_iter().map(size).sum::<u64>() + again);
        }
    }
    bytes
}

#[test]
fn mixed_precision_moves_half_the_bytes_of_narrowing_in_passes_of_its_own() {
    /// By the same count, with f32 from op to op and a pass to narrow and to widen each saved value (commit 2856055).
    const WITH_PASSES_BYTES: u64 = 134_771_480_080;
    let job = "precision = 'mixed'; batch = 4; max_length = 2048; gpu = 'rtx-4090'; memory = '23GiB'";
    let bytes = moved_bytes(&problem::solve(&built_in("llama-3.2-1b"), &problem::settings(job)).choice.plan);
    println!("{bytes} bytes");
    assert!(2 * bytes <= WITH_PASSES_BYTES, "{bytes}");
}
