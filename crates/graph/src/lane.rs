//! Lanes, and what the host feeds to their tokens.

/// An index into [`Graph::lanes`](crate::Graph::lanes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId(pub usize);

/// Every graph has this lane, and a language model has no other. The levers count its tokens.
pub const TEXT: LaneId = LaneId(0);

/// One kind of token in a micro-batch, with its own count in each row. Each lane is cut into blocks on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub name: &'static str,
    /// What the names of its tensors start with.
    pub prefix: &'static str,
    /// The most tokens that one row has in it. It is 0 in a graph with only text, whose rows may have any length.
    pub row_tokens: u32,
    /// A row's tokens form this many sequences that do not attend to each other.
    pub sequences: u32,
}

impl Lane {
    /// The only lane of a language model.
    pub const PLAIN_TEXT: Self = Self { name: "Text", prefix: "", row_tokens: 0, sequences: 1 };

    pub fn sequence_tokens(self) -> u32 {
        self.row_tokens / self.sequences
    }

    /// How many rows of the full length fit in room for this many of its tokens. At least one does.
    pub fn rows_in(self, tokens: u32) -> u32 {
        (tokens / self.row_tokens).max(1)
    }
}

/// Floats that the host feeds, with a row for each token of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub lane: LaneId,
    pub name: &'static str,
}
