//! The WGSL kernels. Internal to willfit: no stable API.
//!
//! A kernel's source is a few files joined end to end, starting with `common.wgsl`, and specialised by override
//! constants. Sizes and offsets are data, so a model needs only a few dozen pipelines.

use willfit_graph::{DType, Transpose};

/// Where `common.wgsl` binds the uniform. Operands are bound from 0.
pub const PARAMS_BINDING: u32 = 15;

/// How a product is shared out among workgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiling {
    Wide,
    Deep,
    /// Not for [`Transpose::Tn`].
    Vector,
}

impl Tiling {
    /// The rows and columns of the output that a workgroup owns.
    pub fn tile(self) -> (u32, u32) {
        match self {
            Self::Wide => (64, 64),
            Self::Deep => (16, 16),
            Self::Vector => (1, 16),
        }
    }
}

/// One pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Fill,
    Copy,
    Gather,
    GatherBackward,
    Embed { table: DType },
    EmbedBackward,
    Matmul { tiling: Tiling, transpose: Transpose, b: DType },
    BiasBackward,
    Dropout,
    RowNorms { weight: DType },
    Rescale,
    MagnitudeBackward,
    RmsNorm,
    RmsNormBackward,
    RmsNormWeightBackward,
    Rope,
    Attention { head_dim: u32 },
    AttentionStats,
    AttentionDq { head_dim: u32 },
    AttentionDkv { head_dim: u32 },
    Gated,
    GatedBackward,
    LossStats,
    LossSum,
    LossBackward,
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
        let loader = match self {
            Self::Embed { table: dtype } | Self::RowNorms { weight: dtype } | Self::Matmul { b: dtype, .. } => {
                loader(dtype)
            }
            Self::EmbedBackward | Self::Rescale => loader(DType::F32),
            _ => "",
        };
        let constants = match self {
            Self::Matmul { transpose, .. } => vec![
                ("A_TRANSPOSED", f64::from(transpose == Transpose::Tn)),
                ("B_TRANSPOSED", f64::from(transpose == Transpose::Nt)),
            ],
            Self::Attention { head_dim } | Self::AttentionDq { head_dim } | Self::AttentionDkv { head_dim } => {
                vec![("HEAD_DIM", f64::from(head_dim))]
            }
            _ => Vec::new(),
        };
        Shader { source: [wgsl!("common"), loader, family].concat(), entry_point, constants }
    }

    fn entry(self) -> (&'static str, &'static str) {
        match self {
            Self::Fill => ("fill", wgsl!("fill")),
            Self::Copy => ("copy", wgsl!("copy")),
            Self::Gather => ("gather", wgsl!("copy")),
            Self::GatherBackward => ("gather_backward", wgsl!("copy")),
            Self::Embed { .. } => ("embed", wgsl!("reduce", "embed")),
            Self::EmbedBackward => ("embed_backward", wgsl!("reduce", "embed")),
            Self::Matmul { tiling: Tiling::Wide, .. } => ("matmul_wide", wgsl!("matmul/operands", "matmul/wide")),
            Self::Matmul { tiling: Tiling::Deep, .. } => ("matmul_deep", wgsl!("matmul/operands", "matmul/deep")),
            Self::Matmul { tiling: Tiling::Vector, .. } => ("matmul_vector", wgsl!("matmul/operands", "matmul/vector")),
            Self::BiasBackward => ("bias_backward", wgsl!("reduce", "columns")),
            Self::Dropout => ("dropout", wgsl!("dropout")),
            Self::RowNorms { .. } => ("row_norms", wgsl!("reduce", "dora")),
            Self::Rescale => ("rescale", wgsl!("reduce", "dora")),
            Self::MagnitudeBackward => ("magnitude_backward", wgsl!("reduce", "columns")),
            Self::RmsNorm => ("rms_norm", wgsl!("reduce", "norm")),
            Self::RmsNormBackward => ("rms_norm_backward", wgsl!("reduce", "norm")),
            Self::RmsNormWeightBackward => ("rms_norm_weight_backward", wgsl!("reduce", "columns")),
            Self::Rope => ("rope", wgsl!("rope")),
            Self::Attention { .. } => ("attention", wgsl!("attention/tiles", "attention/forward")),
            Self::AttentionStats => ("attention_stats", wgsl!("attention/stats")),
            Self::AttentionDq { .. } => ("attention_dq", wgsl!("attention/tiles", "attention/backward")),
            Self::AttentionDkv { .. } => ("attention_dkv", wgsl!("attention/tiles", "attention/backward")),
            Self::Gated => ("gated", wgsl!("gated")),
            Self::GatedBackward => ("gated_backward", wgsl!("gated")),
            Self::LossStats => ("loss_stats", wgsl!("reduce", "loss")),
            Self::LossSum => ("loss_sum", wgsl!("reduce", "loss")),
            Self::LossBackward => ("loss_backward", wgsl!("reduce", "loss")),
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
