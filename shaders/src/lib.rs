//! The WGSL kernels. Internal to willfit: no stable API.
//!
//! A kernel's source is a few files joined end to end, among them `common.wgsl`, and specialised by override
//! constants. Sizes and offsets are data, so a model needs only a few dozen pipelines.

use serde::{Deserialize, Serialize};
use willfit_graph::{DType, Transpose};

/// Where `common.wgsl` binds the uniform. Operands are bound from 0.
pub const PARAMS_BINDING: u32 = 15;

/// The side of a cooperative matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Side {
    Eight = 8,
    Sixteen = 16,
}

/// How a product is shared out among workgroups. Where there is a `tile`, each owns a square of that side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tiling {
    /// 64, or 128, which needs a little more than 16 KiB of workgroup memory.
    Wide { tile: u32 },
    /// 8, 16 or 32.
    Deep { tile: u32 },
    /// 16 rows of 256.
    Strip,
    /// One row of 16. Not for [`Transpose::Tn`].
    Vector,
    /// Four or eight times `side`. It rounds its inputs to f16.
    Cooperative { side: Side, tile: u32, threads: u32 },
}

impl Tiling {
    /// The rows and columns of the output that a workgroup owns.
    pub fn tile(self) -> (u32, u32) {
        match self {
            Self::Wide { tile } | Self::Deep { tile } | Self::Cooperative { tile, .. } => (tile, tile),
            Self::Strip => (16, 256),
            Self::Vector => (1, 16),
        }
    }
}

/// How attention is shared out among invocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Style {
    Tiles,
    /// Tiles, with their inputs rounded to f16.
    Cooperative(Side),
    /// For heads of up to [`Style::ROWS_HEAD_DIM`].
    Rows,
}

impl Style {
    pub const ROWS_HEAD_DIM: u32 = 64;

    /// The queries or keys that a workgroup owns.
    pub fn rows(self) -> u32 {
        if self == Self::Rows { 64 } else { 32 }
    }
}

/// One pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Fill,
    Copy,
    Multiply,
    Narrow,
    Widen,
    Gather,
    GatherBackward,
    Embed { table: DType },
    EmbedBackward,
    Matmul { tiling: Tiling, transpose: Transpose, b: DType, adapted: bool },
    BiasBackward,
    Dropout,
    RowNorms { weight: DType },
    Rescale,
    MagnitudeBackward,
    Center,
    RmsNorm { subgroups: bool },
    RmsNormBackward { subgroups: bool },
    RmsNormWeightBackward,
    Rope,
    Attention { head_dim: u32, style: Style },
    AttentionStats,
    AttentionDq { head_dim: u32, style: Style },
    AttentionDkv { head_dim: u32, style: Style },
    Activate,
    Gated,
    GatedBackward,
    LossStats { subgroups: bool },
    LossSum,
    LossBackward,
    SquaredError,
    SumSquares,
    Clip,
    AdamW,
    AdamW8,
    Sgd,
    Ema,
    Probe,
}

/// What it takes to compile a [`Kernel`].
pub struct Shader {
    pub source: String,
    pub entry_point: &'static str,
    pub constants: Vec<(&'static str, f64)>,
}

macro_rules! wgsl {
    ($($name:literal),+) => { concat!($(include_str!(concat!("../", $name, ".wgsl"))),+) };
}

impl Kernel {
    pub fn shader(self) -> Shader {
        let (entry_point, family) = self.entry();
        let (mut parts, mut constants, mut matrices) = (vec![wgsl!("common"), family], Vec::new(), None);
        match self {
            Self::Embed { table: dtype } | Self::RowNorms { weight: dtype } => parts.push(loader(dtype)),
            Self::EmbedBackward | Self::Rescale => parts.push(loader(DType::F32)),
            Self::Matmul { tiling, transpose, b, adapted } => {
                let sides = if adapted { wgsl!("matmul/adapted") } else { wgsl!("matmul/plain") };
                parts.extend([loader(b), wgsl!("matmul/operands"), sides]);
                constants.push(("A_TRANSPOSED", f64::from(transpose == Transpose::Tn)));
                constants.push(("B_TRANSPOSED", f64::from(transpose == Transpose::Nt)));
                constants.extend(
                    (!matches!(tiling, Tiling::Strip | Tiling::Vector)).then(|| ("TILE", f64::from(tiling.tile().0))),
                );
                if let Tiling::Cooperative { side, threads, .. } = tiling {
                    constants.push(("THREADS", f64::from(threads)));
                    matrices = Some(side);
                }
            }
            Self::Attention { head_dim, style }
            | Self::AttentionDq { head_dim, style }
            | Self::AttentionDkv { head_dim, style } => {
                parts.extend(match style {
                    Style::Tiles => Some(wgsl!("attention/products")),
                    Style::Cooperative(side) => {
                        matrices = Some(side);
                        Some(wgsl!("attention/cooperative"))
                    }
                    Style::Rows => None,
                });
                constants.push(("HEAD_DIM", f64::from(head_dim)));
            }
            Self::RmsNorm { subgroups } | Self::RmsNormBackward { subgroups } | Self::LossStats { subgroups } => {
                parts.push(if subgroups { wgsl!("reduce_subgroups") } else { wgsl!("reduce") });
            }
            _ => {}
        }
        // It comes first because it enables features.
        let head = match matrices {
            Some(Side::Eight) => wgsl!("cooperative/side8", "cooperative/range"),
            Some(Side::Sixteen) => wgsl!("cooperative/side16", "cooperative/range"),
            None => "",
        };
        Shader { source: head.to_owned() + &parts.concat(), entry_point, constants }
    }

    fn entry(self) -> (&'static str, &'static str) {
        match self {
            Self::Fill => ("fill", wgsl!("fill")),
            Self::Copy => ("copy", wgsl!("copy")),
            Self::Multiply => ("multiply", wgsl!("multiply")),
            Self::Narrow => ("narrow", wgsl!("narrow")),
            Self::Widen => ("widen", wgsl!("narrow")),
            Self::Gather => ("gather", wgsl!("copy")),
            Self::GatherBackward => ("gather_backward", wgsl!("copy")),
            Self::Embed { .. } => ("embed", wgsl!("reduce", "embed")),
            Self::EmbedBackward => ("embed_backward", wgsl!("reduce", "embed")),
            Self::Matmul { tiling, .. } => match tiling {
                Tiling::Wide { .. } => ("matmul_wide", wgsl!("matmul/wide")),
                Tiling::Deep { .. } => ("matmul_deep", wgsl!("matmul/deep")),
                Tiling::Strip => ("matmul_strip", wgsl!("matmul/strip")),
                Tiling::Vector => ("matmul_vector", wgsl!("matmul/vector")),
                Tiling::Cooperative { .. } => ("matmul_cooperative", wgsl!("matmul/cooperative")),
            },
            Self::BiasBackward => ("bias_backward", wgsl!("reduce", "columns")),
            Self::Dropout => ("dropout", wgsl!("dropout")),
            Self::RowNorms { .. } => ("row_norms", wgsl!("reduce", "dora")),
            Self::Rescale => ("rescale", wgsl!("reduce", "dora")),
            Self::MagnitudeBackward => ("magnitude_backward", wgsl!("reduce", "columns")),
            Self::Center => ("center", wgsl!("reduce", "norm")),
            Self::RmsNorm { .. } => ("rms_norm", wgsl!("norm")),
            Self::RmsNormBackward { .. } => ("rms_norm_backward", wgsl!("norm")),
            Self::RmsNormWeightBackward => ("rms_norm_weight_backward", wgsl!("reduce", "columns")),
            Self::Rope => ("rope", wgsl!("rope")),
            Self::Attention { style: Style::Rows, .. } => ("attention", wgsl!("attention/tiles", "attention/rows")),
            Self::AttentionDq { style: Style::Rows, .. } => {
                ("attention_dq", wgsl!("attention/tiles", "attention/rows"))
            }
            Self::AttentionDkv { style: Style::Rows, .. } => {
                ("attention_dkv", wgsl!("attention/tiles", "attention/rows"))
            }
            Self::Attention { .. } => ("attention", wgsl!("attention/tiles", "attention/forward")),
            Self::AttentionStats => ("attention_stats", wgsl!("attention/stats")),
            Self::AttentionDq { .. } => ("attention_dq", wgsl!("attention/tiles", "attention/backward")),
            Self::AttentionDkv { .. } => ("attention_dkv", wgsl!("attention/tiles", "attention/backward")),
            Self::Activate => ("plain", wgsl!("gated")),
            Self::Gated => ("gated", wgsl!("gated")),
            Self::GatedBackward => ("gated_backward", wgsl!("gated")),
            Self::LossStats { .. } => ("loss_stats", wgsl!("loss")),
            Self::LossSum => ("loss_sum", wgsl!("reduce", "loss")),
            Self::LossBackward => ("loss_backward", wgsl!("reduce", "loss")),
            Self::SquaredError => ("squared_error", wgsl!("squared_error")),
            Self::SumSquares => ("sum_squares", wgsl!("reduce", "clip")),
            Self::Clip => ("clip_gradients", wgsl!("reduce", "clip")),
            Self::AdamW => ("adamw", wgsl!("update")),
            Self::AdamW8 => ("adamw8", wgsl!("update")),
            Self::Sgd => ("sgd", wgsl!("update")),
            Self::Ema => ("ema", wgsl!("update")),
            Self::Probe => ("probe", wgsl!("probe")),
        }
    }
}

fn loader(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => wgsl!("weights/f32"),
        DType::Bf16 => wgsl!("weights/bf16"),
        DType::F16 => wgsl!("weights/f16"),
        DType::Int8 => wgsl!("weights/int8"),
        DType::Nf4 => wgsl!("weights/nf4"),
        DType::U32 => unreachable!("u32 is not a weight type"),
    }
}
