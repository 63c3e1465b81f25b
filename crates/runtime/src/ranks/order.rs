//! What the leader can ask of the other ranks.

use serde::{Deserialize, Serialize};

/// A few rows of a weight, a moment or an average, named alike on every rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    /// An index into the program's `ports.state`.
    pub state: usize,
    pub layer: u32,
    pub first_row: u32,
    pub rows: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// A resumed run keeps the warm-up that it began with, which only the leader has read.
    Step {
        steps_done: u32,
        warmup: Option<u32>,
    },
    Validate,
    Measure {
        step: u32,
    },
    SwapAverage,
    Read(Piece),
    Write(Piece),
    Leave,
}
