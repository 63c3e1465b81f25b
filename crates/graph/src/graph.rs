//! A model's forward pass: an embedding, one layer that repeats, and a head. A robot policy adds a vision tower before
//! them, and may have an action expert in place of the head.

use willfit_ops::{DType, Norm};

use crate::net::NodeKind;
use crate::{Lane, Net, PolicyShape};

/// An index into [`Graph::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub enum ParamKind {
    /// A layer's projection, `[out, in]`.
    Matrix,
    /// The embedding or the head, `[vocabulary, width]`, or the positions of an image's patches.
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
    /// Each layer's RoPE frequencies, as [`Op::Rope`](willfit_ops::Op::Rope) takes them.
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
    /// The layers of its stack, or 1.
    pub copies: u32,
    pub lane: Lane,
    /// Whether an adapter holds it: the low-rank matrices, and whatever is trained in full beside them.
    pub in_adapter: bool,
    /// For a convolution over whole patches, their side.
    pub patch_size: Option<u32>,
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
        let shape = match (&self.kind, self.patch_size) {
            (ParamKind::Vector { .. } | ParamKind::Magnitude, _) => vec![self.cols],
            (_, Some(side)) => vec![self.rows, 3, side, side],
            (_, None) => vec![self.rows, self.cols],
        };
        shape.into_iter().map(|size| size as usize).collect()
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

/// Turns images into tokens for the decoder.
#[derive(Clone, Debug)]
pub struct Tower {
    pub positions: ParamId,
    /// Adds each patch to its position's embedding.
    pub entry: Net,
    pub layer: Net,
    pub exit: Net,
}

/// Gives the velocity of noisy actions. It is as deep as the decoder, and each layer also attends to the keys and
/// values of the decoder's. The decoder never sees it, so the two can run one after the other.
#[derive(Clone, Debug)]
pub struct Expert {
    pub condition: Option<Net>,
    pub entry: Net,
    pub layer: Net,
    pub exit: Net,
}

/// What a robot policy has besides its decoder.
#[derive(Clone, Debug)]
pub struct PolicyParts {
    pub shape: PolicyShape,
    pub tower: Tower,
    pub expert: Option<Expert>,
}

/// Made by a [`Builder`](crate::Builder).
#[derive(Clone, Debug)]
pub struct Graph {
    pub params: Vec<Param>,
    pub embedding: Embedding,
    /// `None` when an expert gives the loss.
    pub head: Option<Head>,
    pub policy: Option<PolicyParts>,
    pub doras: Vec<Dora>,
    pub decoder: Net,
    /// Each decoder layer's sliding window.
    pub windows: Vec<Option<u32>>,
    /// Mixed precision: values pass from op to op in 16 bits. The residual stream, sums and the optimizer stay f32.
    pub mixed: bool,
}

impl Graph {
    pub fn with_policy(self, parts: PolicyParts) -> Self {
        Self { policy: Some(parts), ..self }
    }

    /// The decoder's.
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
        self.decoder.width()
    }

    /// Every stored tensor: each parameter, with each layer that has one of it.
    pub fn instances(&self) -> impl Iterator<Item = (ParamId, &Param, u32)> {
        self.params
            .iter()
            .enumerate()
            .flat_map(|(id, param)| (0..param.copies).map(move |layer| (ParamId(id), param, layer)))
    }

    pub fn count_parameters(&self, counted: impl Fn(&Param) -> bool) -> u64 {
        let sizes = self.instances().filter(|(_, param, _)| counted(param));
        sizes.map(|(_, param, _)| u64::from(param.rows) * u64::from(param.cols)).sum()
    }

    /// For planning only: the graph of a trainer that keeps every attention probability of rows this long, and
    /// not just each softmax's sum. No executor can run it.
    pub fn with_whole_scores(mut self, row_tokens: u32) -> Self {
        let mut stacks = vec![(&mut self.decoder, row_tokens)];
        if let Some(PolicyParts { shape, tower, expert }) = &mut self.policy {
            stacks.push((&mut tower.layer, shape.patches()));
            stacks.extend(expert.as_mut().map(|expert| (&mut expert.layer, row_tokens + shape.action_tokens())));
        }
        for (net, keys) in stacks {
            for node in net.nodes.iter_mut().filter(|node| matches!(node.kind, NodeKind::LogSumExp)) {
                node.name = format!("{}attention probabilities", net.lane.label());
                node.cols = node.cols.saturating_mul(keys).min(1 << 30);
            }
        }
        self
    }

    pub fn nets(&self) -> Vec<&Net> {
        let mut nets = vec![&self.decoder];
        if let Some(PolicyParts { tower, expert, .. }) = &self.policy {
            nets.extend([&tower.entry, &tower.layer, &tower.exit]);
            if let Some(Expert { condition, entry, layer, exit }) = expert {
                nets.extend(condition.iter().chain([entry, layer, exit]));
            }
        }
        nets
    }

    pub fn trains(&self, lane: Lane) -> bool {
        self.params.iter().any(|param| param.trained && param.lane == lane)
    }
}
