//! A model's forward pass: an embedding, one layer that repeats, and a head.

use crate::{Activation, DType, Dropout, Heads, Norm};

/// An index into [`Graph::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamId(pub usize);

/// A node's output, `[tokens, cols]`; an index into [`Graph::layer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub(crate) usize);

#[derive(Clone, Debug, PartialEq)]
pub enum ParamKind {
    /// A layer's projection, `[out, in]`.
    Matrix,
    /// The embedding or the head, `[vocabulary, width]`.
    Table,
    /// A norm's weight or a bias, `[1, cols]`, and the value at which it changes nothing.
    Vector { neutral: f32 },
    /// The adapter's `[rank, in]`.
    LoraA,
    /// The adapter's `[out, rank]`.
    LoraB,
    /// DoRA's length for each output, `[1, out]`.
    Magnitude,
    /// The norms of the rows of DoRA's adapted weight, which the program derives.
    RowNorms,
    /// Each layer's RoPE frequencies, as [`Op::Rope`](crate::Op::Rope) takes them.
    Frequencies(Vec<Vec<u32>>),
}

#[derive(Clone, Debug)]
pub struct Param {
    /// The checkpoint's name, or for an adapter its module's, with `*` for the layer's number.
    pub name: String,
    pub kind: ParamKind,
    pub rows: u32,
    pub cols: u32,
    pub dtype: DType,
    pub trained: bool,
    pub per_layer: bool,
    /// Whether an adapter holds it: the low-rank matrices, and the tables trained beside them.
    pub in_adapter: bool,
}

impl Param {
    pub fn name_in(&self, layer: u32) -> String {
        self.name.replace('*', &layer.to_string())
    }

    /// Whether the base model's checkpoint holds it.
    pub fn is_base(&self) -> bool {
        matches!(self.kind, ParamKind::Matrix | ParamKind::Table | ParamKind::Vector { .. })
    }

    /// As a checkpoint states it.
    pub fn shape(&self) -> Vec<usize> {
        match self.kind {
            ParamKind::Vector { .. } | ParamKind::Magnitude => vec![self.cols as usize],
            _ => vec![self.rows as usize, self.cols as usize],
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    pub cols: u32,
    pub kind: NodeKind,
}

/// `onto`, and the `x` of `Bias` and `Rope`, are overwritten in place, so nothing else may use them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NodeKind {
    Input,
    /// `onto + scale * x · weightᵀ`.
    Linear {
        x: Value,
        weight: ParamId,
        scale: f32,
        onto: Option<Value>,
    },
    Bias {
        x: Value,
        bias: ParamId,
    },
    /// Over each run of columns as wide as `weight`: the whole row, or one head.
    Norm {
        x: Value,
        weight: ParamId,
        norm: Norm,
    },
    Rope {
        x: Value,
        frequencies: ParamId,
    },
    /// Only in training.
    Dropout {
        x: Value,
        dropout: Dropout,
    },
    Rescale {
        x: Value,
        magnitude: ParamId,
        norms: ParamId,
    },
    /// Attention's second output.
    LogSumExp,
    Attention {
        q: Value,
        k: Value,
        v: Value,
        lse: Value,
        heads: Heads,
    },
    Gated {
        gate: Value,
        up: Value,
        activation: Activation,
    },
    Residual {
        x: Value,
        branch: Value,
    },
}

impl NodeKind {
    /// The values and the parameter that it reads.
    pub fn inputs(self) -> (Vec<Value>, Option<ParamId>) {
        match self {
            Self::Input | Self::LogSumExp => (vec![], None),
            Self::Linear { x, weight, onto, .. } => ([x].into_iter().chain(onto).collect(), Some(weight)),
            Self::Bias { x, bias: param } | Self::Norm { x, weight: param, .. } => (vec![x], Some(param)),
            Self::Dropout { x, .. } => (vec![x], None),
            Self::Rescale { x, magnitude, .. } => (vec![x], Some(magnitude)),
            Self::Rope { x, frequencies } => (vec![x], Some(frequencies)),
            Self::Attention { q, k, v, .. } => (vec![q, k, v], None),
            Self::Gated { gate, up, .. } => (vec![gate, up], None),
            Self::Residual { x, branch } => (vec![x, branch], None),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Embedding {
    pub table: ParamId,
    pub scale: f32,
}

/// The last norm and the projection onto the vocabulary.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub norm_weight: ParamId,
    pub norm: Norm,
    pub table: ParamId,
    pub softcap: Option<f32>,
}

/// The parameters of one projection that DoRA adapts.
#[derive(Clone, Copy, Debug)]
pub struct Dora {
    pub weight: ParamId,
    pub a: ParamId,
    pub b: ParamId,
    pub scale: f32,
    pub magnitude: ParamId,
    pub norms: ParamId,
}

/// Made by a [`Builder`](crate::Builder).
#[derive(Clone, Debug)]
pub struct Graph {
    pub params: Vec<Param>,
    pub embedding: Embedding,
    pub head: Head,
    pub doras: Vec<Dora>,
    /// In order of computation, from the layer's input to its output.
    pub(crate) layer: Vec<Node>,
    /// Each layer's sliding window.
    pub windows: Vec<Option<u32>>,
    /// Mixed precision: what the backward pass needs is kept as bf16, and products may round their inputs to f16.
    pub mixed: bool,
}

impl Graph {
    pub fn layers(&self) -> u32 {
        self.windows.len() as u32
    }

    pub fn param(&self, id: ParamId) -> &Param {
        &self.params[id.0]
    }

    pub fn vocabulary(&self) -> u32 {
        self.param(self.embedding.table).rows
    }

    pub fn width(&self) -> u32 {
        self.layer[0].cols
    }

    /// Every stored tensor: each parameter, with each layer that has one of it.
    pub fn instances(&self) -> impl Iterator<Item = (ParamId, &Param, u32)> {
        self.params.iter().enumerate().flat_map(|(id, param)| {
            (0..if param.per_layer { self.layers() } else { 1 }).map(move |layer| (ParamId(id), param, layer))
        })
    }

    pub fn count_parameters(&self, counted: impl Fn(&Param) -> bool) -> u64 {
        let sizes = self.instances().filter(|(_, param, _)| counted(param));
        sizes.map(|(_, param, _)| u64::from(param.rows) * u64::from(param.cols)).sum()
    }

    /// For planning only: the graph of a trainer that keeps every attention probability of rows this long, and
    /// not just each softmax's sum. No executor can run it.
    pub fn with_whole_scores(mut self, row_tokens: u32) -> Self {
        for node in self.layer.iter_mut().filter(|node| matches!(node.kind, NodeKind::LogSumExp)) {
            (node.name, node.cols) =
                ("attention probabilities".to_owned(), node.cols.saturating_mul(row_tokens).min(1 << 30));
        }
        self
    }

    pub(crate) fn has_dropout(&self) -> bool {
        self.layer.iter().any(|node| matches!(node.kind, NodeKind::Dropout { .. }))
    }

    /// The layer's attention node, with its keys and values.
    pub(crate) fn attention(&self) -> [Value; 3] {
        let found = self.layer.iter().enumerate().find_map(|(index, node)| match node.kind {
            NodeKind::Attention { k, v, .. } => Some([Value(index), k, v]),
            _ => None,
        });
        found.expect("the builder insists on one attention a layer")
    }
}
