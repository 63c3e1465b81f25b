//! The stages of a forward pass, the streams between them, and what is made of the last stream.

use willfit_ops::Norm;

use crate::{Input, LaneId, NetId, ParamId, StreamId};

/// Values that pass from stage to stage: f32, with a row for each token of a lane.
#[derive(Clone, Debug)]
pub struct Stream {
    pub name: String,
    pub lane: LaneId,
    pub cols: u32,
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// `to[i] = scale * table[token i's id]`.
    Lookup {
        table: ParamId,
        scale: f32,
        to: StreamId,
    },
    /// Takes each token through a net once. It keeps nothing, so the backward pass computes its values again.
    Map {
        net: NetId,
        from: Option<StreamId>,
        to: StreamId,
    },
    Stack(Stack),
    /// Copies another lane's rows to the places that the feed names.
    Place {
        from: StreamId,
        to: StreamId,
    },
}

/// Layers that change one stream in place. A lane has at most one stack.
#[derive(Clone, Debug)]
pub struct Stack {
    pub stream: StreamId,
    /// A net for each kind of layer. Each knows its layers, and together they have every layer once.
    pub kinds: Vec<NetId>,
    /// Each layer's sliding window.
    pub windows: Vec<Option<u32>>,
}

impl Stack {
    pub fn depth(&self) -> u32 {
        self.windows.len() as u32
    }
}

impl Stage {
    /// The stream that it starts from. Its nets may read others besides.
    pub fn input(&self) -> Option<StreamId> {
        match *self {
            Self::Lookup { .. } => None,
            Self::Map { from, .. } => from,
            Self::Stack(Stack { stream: from, .. }) | Self::Place { from, .. } => Some(from),
        }
    }

    pub fn output(&self) -> StreamId {
        match *self {
            Self::Lookup { to, .. } | Self::Map { to, .. } | Self::Place { to, .. } => to,
            Self::Stack(Stack { stream, .. }) => stream,
        }
    }

    pub fn nets(&self) -> &[NetId] {
        match self {
            Self::Lookup { .. } | Self::Place { .. } => &[],
            Self::Map { net, .. } => std::slice::from_ref(net),
            Self::Stack(stack) => &stack.kinds,
        }
    }
}

/// The last norm and the projection onto the vocabulary.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub norm_weight: ParamId,
    pub norm: Norm,
    pub table: ParamId,
    /// Multiplies the logits, before any cap.
    pub scale: f32,
    pub softcap: Option<f32>,
}

/// What a model predicts from its last stream, and the loss of that prediction.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    /// The next token, with the cross entropy as its loss. The feed gives each trained position's target and weight.
    Logits { from: StreamId, head: Head },
    /// A net's values, with their squared distance from `target` as the loss. `weight` is one column wide.
    Regression { from: StreamId, net: NetId, target: Input, weight: Input },
}

impl Output {
    pub fn input(self) -> StreamId {
        match self {
            Self::Logits { from, .. } | Self::Regression { from, .. } => from,
        }
    }

    pub fn net(self) -> Option<NetId> {
        match self {
            Self::Logits { .. } => None,
            Self::Regression { net, .. } => Some(net),
        }
    }
}
