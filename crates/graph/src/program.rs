//! A whole run as loops over ops, with every tensor that they touch. Nothing here has an address yet.

use std::ops::Range;

use serde::Serialize;
use willfit_ops::{DType, Op};

use crate::{Lane, PolicyShape, Rank, Signal, Slot};

/// An index into [`Program::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorId(pub usize);

/// What a tensor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    FrozenWeights,
    TrainedWeights,
    Gradients,
    Optimizer,
    Ema,
    /// Kept from the forward pass for the backward pass.
    SavedActivations,
    /// As long as the micro-batch, but for one layer at a time: the residual, keys, values and their gradients.
    Stream,
    /// Lives within one token block.
    Scratch,
    Logits,
    /// Keys and values of the tokens sampled so far.
    Cache,
    /// Token ids, masks and metrics.
    Inputs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    Device,
    Host,
}

/// How long a tensor must keep its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// From its first use to its last.
    Uses,
    /// Through the phase that uses it, and into that phase's next run.
    Phase,
    Run,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub role: Role,
    pub space: Space,
    pub scope: Scope,
    pub rows: u32,
    pub cols: u32,
    pub dtype: DType,
    /// The layers that each have a copy.
    pub layers: Option<Range<u32>>,
    /// Whether it has a row for each token of the micro-batch. If so, it may be split between blocks.
    pub by_token: bool,
}

impl Tensor {
    pub fn row_bytes(&self) -> u64 {
        self.dtype.row_bytes(self.cols)
    }

    pub fn copies(&self) -> u32 {
        self.layers.as_ref().map_or(1, |layers| layers.end - layers.start)
    }
}

/// Which rows of a tensor an op works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    All,
    Some {
        first: u32,
        count: u32,
    },
    /// The fed tokens of the current block.
    Block,
    /// The tokens of the current block of keys.
    Keys,
    /// The trained positions of the current tile.
    Tile,
    /// The current run of image tokens, among the patches.
    Image,
    /// Its place in the text.
    ImagePlace,
}

/// Part of a tensor, relative to the enclosing loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub tensor: TensorId,
    pub rows: Rows,
    pub first_col: u32,
    pub cols: u32,
    /// Reads each row as this many rows, one a head.
    pub fold: u32,
}

impl Operand {
    pub(crate) fn columns(self, first_col: u32, cols: u32) -> Self {
        Self { first_col, cols, ..self }
    }

    pub(crate) fn over(self, rows: Rows) -> Self {
        Self { rows, ..self }
    }

    pub(crate) fn folded_to(self, cols: u32) -> Self {
        Self { cols, fold: self.cols / cols, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loop {
    Layers(Range<u32>),
    LayersReversed(Range<u32>),
    /// As `Layers`, around one op that treats all rows alike. Layers whose tensors lie end to end may share a turn,
    /// as one tall operand.
    Stacks(Range<u32>),
    /// Once if the lane has fed tokens, else not at all.
    IfFed(Lane),
    /// The blocks that hold fed tokens.
    Blocks(Lane),
    /// The blocks of keys that the current block can see. Attention inside takes the current layer's window.
    Keys,
    /// The blocks of text that the current block of actions can see.
    TextKeys,
    /// The current block's trained positions, a tile at a time.
    Tiles,
    /// The image tokens, in runs that lie within one block of each lane.
    Images,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are ops")]
pub enum Statement {
    /// Runs where its operands are: all on the device, or all on the host.
    Op(Op<Operand>),
    /// Moves whole rows between device and host, or between ranks.
    Transfer {
        from: Operand,
        to: Operand,
        route: Route,
    },
    Loop(Loop, Vec<Statement>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From the device to the host, or back.
    Copy,
    /// From the device, onto what the host holds.
    Add,
    /// From every rank's device, onto the shard that each holds on its host.
    Scatter(Slot),
    /// From every rank's shard on the host, into the whole on each device.
    Gather(Slot),
    /// Sums a host tensor over the ranks, in place.
    Sum,
}

/// A step runs `Forward`, `Loss` and `Backward` for each micro-batch, then `Update`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Runs once, after the weights are written.
    Loading,
    /// Runs before a forward pass whenever the weights have changed.
    Derive,
    Forward,
    Loss,
    Backward,
    Update,
    Validation,
    Sampling,
}

/// Some rows of a parameter, or the same columns of the logits, as a tensor of their own.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub tensor: TensorId,
    pub first: u32,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub tensors: Vec<Tensor>,
    pub phases: Vec<(Phase, Vec<Statement>)>,
    pub block_tokens: u32,
    pub tile_tokens: u32,
    /// Each decoder layer's sliding window.
    pub windows: Vec<Option<u32>>,
    pub policy: Option<PolicyShape>,
    /// As [`Graph::mixed`](crate::Graph::mixed).
    pub mixed: bool,
    pub rank: Option<Rank>,
    pub ports: Ports,
}

/// The tensors that the host writes and reads.
#[derive(Clone, Debug)]
pub struct Ports {
    /// For each of the graph's parameters.
    pub params: Vec<Vec<Part>>,
    /// For each parameter, the optimizer's first moment; and its second.
    pub moments: [Vec<Vec<Part>>; 2],
    /// For each parameter, its moving average, if it has one.
    pub averages: Vec<Vec<Part>>,
    /// Each part of a weight, a moment or an average, with the rows that it has when it is whole. The order is
    /// the same on every rank.
    pub state: Vec<(TensorId, u32)>,
    /// One for each space that reads them.
    pub tokens: Vec<TensorId>,
    pub targets: TensorId,
    /// Each token's key, when training has dropout.
    pub noise: Option<TensorId>,
    /// The metrics that the loss adds to.
    pub loss: TensorId,
    /// The metrics after an update.
    pub metrics: TensorId,
    /// After sampling, the last token's logits, before any cap.
    pub logits: Vec<Part>,
    /// What a policy is fed besides its text.
    pub signals: Vec<(Signal, TensorId)>,
    /// After sampling, the expert's output.
    pub velocity: Option<TensorId>,
}

impl Program {
    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }

    /// Empty for a phase that the job does not have.
    pub fn phase(&self, phase: Phase) -> &[Statement] {
        self.phases.iter().find(|(found, _)| *found == phase).map_or(&[], |(_, body)| body)
    }
}
