//! What a program knows of the other processes that share its steps.

use std::ops::Range;

/// One of several ranks. Each holds all the weights, and a shard of every gradient, moment and average.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Rank {
    pub index: u32,
    pub count: u32,
}

impl Rank {
    /// The room in each rank's shard of a tensor. The last ranks may leave some of it, or all, unused.
    pub fn shard_rows(self, rows: u32) -> u32 {
        rows.div_ceil(self.count)
    }

    /// The rows of a tensor that this rank updates.
    pub fn owned(self, rows: u32) -> Range<u32> {
        let start = |index: u32| rows.min(index * self.shard_rows(rows));
        start(self.index)..start(self.index + 1)
    }
}

/// Where a shard stands in its bucket, which has one block for each rank. A bucket leaves when its blocks are full,
/// and travels while the program goes on, until the next bucket starts or the phase ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offset_bytes: u64,
    pub block_bytes: u64,
}
