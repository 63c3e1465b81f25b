//! A piece of a forward pass over one run of tokens: a layer that repeats, or what stands before or after the layers.

use willfit_ops::{Activation, Dropout, Heads, Norm};

use crate::{ParamId, Signal};

/// A node's output, `[tokens, cols]`; an index into its net's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub usize);

/// Every net's first node.
pub const INPUT: Value = Value(0);

/// A run of tokens that is cut into blocks on its own. A language model has only `Text`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// What the decoder reads, with a policy's image tokens among it.
    Text,
    /// What the vision tower reads.
    Patches,
    /// What the action expert reads. These also attend to their row's text.
    Actions,
}

impl Lane {
    /// What the names of its tensors start with.
    pub fn label(self) -> &'static str {
        match self {
            Self::Text => "",
            Self::Patches => "vision ",
            Self::Actions => "expert ",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Net {
    pub lane: Lane,
    /// In order of computation, from the input to the output.
    pub nodes: Vec<Node>,
    /// How often it repeats, each time with weights of its own.
    pub layers: u32,
    pub params: Vec<ParamId>,
}

impl Net {
    pub fn output(&self) -> Value {
        Value(self.nodes.len() - 1)
    }

    pub fn width(&self) -> u32 {
        self.nodes[self.output().0].cols
    }

    pub fn find(&self, wanted: impl Fn(NodeKind) -> bool) -> Option<Value> {
        self.nodes.iter().position(|node| wanted(node.kind)).map(Value)
    }

    /// A layer's attention node, with its keys and values.
    pub fn attention(&self) -> [Value; 3] {
        let found = self.nodes.iter().enumerate().find_map(|(index, node)| match node.kind {
            NodeKind::Attention { k, v, .. } => Some([Value(index), k, v]),
            _ => None,
        });
        found.expect("the builder insists on one attention a layer")
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub cols: u32,
    pub kind: NodeKind,
}

/// `onto`, and the `x` of `Bias`, `Rope` and `Sum`, are overwritten in place, so nothing else may use them.
#[derive(Clone, Copy, Debug)]
pub enum NodeKind {
    Input,
    /// The expert's embedding of time, which all its adaptive norms share.
    Condition,
    Fed(Signal),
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
        weight: Option<ParamId>,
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
    Center {
        x: Value,
    },
    Activate {
        x: Value,
        activation: Activation,
    },
    /// A view of some of `x`, from this column on.
    Columns {
        x: Value,
        first: u32,
    },
    /// Side by side.
    Joined {
        left: Value,
        right: Value,
    },
    /// `a * (b + offset)`. A `b` that is fed may be one column wide.
    Product {
        a: Value,
        b: Value,
        offset: f32,
    },
    Sum {
        x: Value,
        other: Value,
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
            Self::Input | Self::Condition | Self::Fed(_) | Self::LogSumExp => (vec![], None),
            Self::Linear { x, weight, onto, .. } => ([x].into_iter().chain(onto).collect(), Some(weight)),
            Self::Bias { x, bias } => (vec![x], Some(bias)),
            Self::Norm { x, weight, .. } => (vec![x], weight),
            Self::Dropout { x, .. } | Self::Center { x } | Self::Activate { x, .. } | Self::Columns { x, .. } => {
                (vec![x], None)
            }
            Self::Rescale { x, magnitude, .. } => (vec![x], Some(magnitude)),
            Self::Rope { x, frequencies } => (vec![x], Some(frequencies)),
            Self::Attention { q, k, v, .. } => (vec![q, k, v], None),
            Self::Gated { gate: a, up: b, .. }
            | Self::Joined { left: a, right: b }
            | Self::Product { a, b, .. }
            | Self::Sum { x: a, other: b }
            | Self::Residual { x: a, branch: b } => (vec![a, b], None),
        }
    }
}
