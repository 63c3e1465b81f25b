//! Puts a pipeline's source together.

use std::fmt;

use willfit_ops::{DType, Transpose};

use crate::{Bindings, Kernel, Scan, Side, Style, Tiling, is_written_by_row};

/// A kernel for operands of these types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Pipeline {
    pub kernel: Kernel,
    pub types: Bindings<DType>,
}

/// What it takes to compile a [`Pipeline`].
pub struct Shader {
    pub source: String,
    pub entry_point: &'static str,
}

macro_rules! wgsl {
    ($($name:literal),+) => { concat!($(include_str!(concat!("../", $name, ".wgsl"))),+) };
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let types: Vec<_> = self.types.iter().flatten().map(|dtype| dtype.name()).collect();
        write!(f, "{:?} on {}", self.kernel, types.join(", "))
    }
}

impl Pipeline {
    pub fn shader(self) -> Shader {
        self.shader_for(false)
    }

    /// The same arithmetic either way, but a software driver is kept from unrolling some loops.
    pub fn shader_for(self, software: bool) -> Shader {
        let (entry_point, own_files) = self.files();
        let mut source = String::new();
        if let Some((side, _)) = self.kernel.cooperative() {
            source += "enable f16;\nenable wgpu_cooperative_matrix;\n";
            source += match side {
                Side::Sixteen => wgsl!("cooperative/side16", "cooperative/memory", "cooperative/stash"),
                Side::Eight => wgsl!("cooperative/side8", "cooperative/memory_scalar"),
                Side::Emulated => wgsl!("cooperative/emulated", "cooperative/stash"),
            };
            source += wgsl!("cooperative/slab", "cooperative/sums");
        }
        if matches!(self.kernel, Kernel::Matmul { tiling: Tiling::Narrow, .. }) {
            source += "enable f16;\n";
        }
        source += &self.constants(software);
        source += wgsl!("common", "formats");
        if self.types.contains(&Some(DType::Nf4)) {
            source += wgsl!("operands/nf4_levels");
        }
        if self.types.contains(&Some(DType::Fp4)) {
            source += wgsl!("operands/fp4_levels");
        }
        if self.types.iter().any(|dtype| matches!(dtype, Some(DType::Fp8 | DType::Ggml(_)))) {
            source += wgsl!("operands/codes");
        }
        for line in own_files.concat().replace("ENTRY", entry_point).lines() {
            source += &self.operand(line).unwrap_or_else(|| line.to_owned());
            source.push('\n');
        }
        Shader { source, entry_point }
    }

    /// What a line such as `#quads 2 y` stands for; see `operands/f32.wgsl`.
    fn operand(self, line: &str) -> Option<String> {
        let words: Vec<_> = line.strip_prefix('#')?.split(' ').collect();
        let [access, binding, name, ..] = words[..] else { panic!("{line} needs a binding and a name") };
        let dtype = self.types[binding.parse::<usize>().expect("a binding is a number")];
        let template = match (access, dtype) {
            ("tiles", _) => wgsl!("operands/tiles"),
            ("quads", None) => wgsl!("operands/absent"),
            ("quads", Some(DType::F32)) => wgsl!("operands/f32"),
            ("quads", Some(DType::Bf16)) => wgsl!("operands/bf16"),
            ("quads", Some(DType::F16)) => wgsl!("operands/f16"),
            ("quads", Some(DType::Half)) => wgsl!("operands/half"),
            ("quads", Some(DType::Int8)) => wgsl!("operands/int8"),
            ("quads", Some(DType::Nf4 | DType::Fp4)) => wgsl!("operands/nf4"),
            ("quads", Some(DType::Fp8)) => wgsl!("operands/fp8", "operands/coded"),
            ("quads", Some(DType::Ggml(_))) => wgsl!("operands/ggml", "operands/coded"),
            ("octets", Some(DType::F32)) => wgsl!("cooperative/operands/f32"),
            ("octets", Some(DType::Bf16)) => wgsl!("cooperative/operands/bf16"),
            ("octets", Some(DType::F16)) => wgsl!("cooperative/operands/f16"),
            ("octets", Some(DType::Half)) => wgsl!("cooperative/operands/half"),
            ("octets", Some(DType::Int8)) => wgsl!("cooperative/operands/int8"),
            ("octets", Some(DType::Nf4 | DType::Fp4)) => wgsl!("cooperative/operands/nf4"),
            ("octets", Some(DType::Fp8)) => wgsl!("operands/fp8", "cooperative/operands/coded"),
            ("octets", Some(DType::Ggml(_))) => wgsl!("operands/ggml", "cooperative/operands/coded"),
            _ => panic!("{self}: nothing reads `{line}` as {dtype:?}"),
        };
        Some(template.replace("NAME", name).replace("BINDING", binding).replace("KIND", dtype.map_or("", DType::name)))
    }

    /// They are written into the source because they size arrays, which an override cannot do for registers.
    fn constants(self, software: bool) -> String {
        let number = |name, value: u32| format!("const {name} = {value}u;\n");
        let flag = |name, value: bool| format!("const {name} = {value};\n");
        let threads = self.kernel.cooperative().map(|(_, threads)| number("THREADS", threads)).unwrap_or_default();
        match self.kernel {
            Kernel::Matmul { tiling, transpose, .. } | Kernel::ExpertMatmul { tiling, transpose } => [
                threads,
                number("TILE", tiling.tile().0),
                flag("RAGGED_RANK", matches!(self.kernel, Kernel::Matmul { ragged_rank: true, .. })),
                flag("A_TRANSPOSED", transpose == Transpose::Tn),
                flag("B_TRANSPOSED", transpose == Transpose::Nt),
            ]
            .concat(),
            Kernel::Attention { head_dim, capped, .. }
            | Kernel::AttentionDq { head_dim, capped, .. }
            | Kernel::AttentionDkv { head_dim, capped, .. } => {
                [threads, number("HEAD_DIM", head_dim), flag("CAPPED", capped), flag("IN_SOFTWARE", software)].concat()
            }
            _ => threads,
        }
    }

    /// The entry point, and the files that make it.
    fn files(self) -> (&'static str, Vec<&'static str>) {
        let by_row = |output: usize| self.types[output].is_some_and(is_written_by_row);
        let each = |output| if by_row(output) { wgsl!("each_row") } else { wgsl!("each_quad") };
        let reduce = |subgroups| if subgroups { wgsl!("reduce_subgroups") } else { wgsl!("reduce") };
        let (entry_point, file) = match self.kernel {
            Kernel::Matmul { tiling, transpose, .. } | Kernel::ExpertMatmul { tiling, transpose } => {
                return self.product(tiling, transpose);
            }
            Kernel::Attention { style, .. } => return ("attention", attention(style, false)),
            Kernel::AttentionDq { style, .. } => return ("attention_dq", attention(style, true)),
            Kernel::AttentionDkv { style, .. } => return ("attention_dkv", attention(style, true)),

            Kernel::Copy => return ("copy", vec![wgsl!("reduce", "copy"), each(1)]),
            Kernel::Dropout => return ("dropout", vec![wgsl!("reduce", "dropout"), each(2)]),
            Kernel::RopeInto => return ("rope_into", vec![wgsl!("reduce", "rope"), each(3)]),
            Kernel::Gated => return ("gated", vec![wgsl!("reduce", "activation", "gated"), each(2)]),
            Kernel::LossBackwardInto => return ("loss_backward_into", vec![wgsl!("reduce", "loss"), each(4)]),

            Kernel::RmsNorm { subgroups } => return ("rms_norm", vec![reduce(subgroups), wgsl!("norm")]),
            Kernel::RmsNormBackward { subgroups } => {
                return ("rms_norm_backward", vec![reduce(subgroups), wgsl!("norm")]);
            }
            Kernel::LossStats { subgroups } => return ("loss_stats", vec![reduce(subgroups), wgsl!("loss")]),

            Kernel::Combine => return ("combine", vec![wgsl!("experts/combine"), each(2)]),
            Kernel::Route => ("route", wgsl!("reduce", "experts/route")),
            Kernel::RouteBackward => ("route_backward", wgsl!("reduce", "experts/route")),
            Kernel::SortSlots if self.types[2].is_some() => ("sort_and_count_slots", wgsl!("experts/sort")),
            Kernel::SortSlots => ("sort_slots", wgsl!("experts/sort")),
            Kernel::ExpertGated => ("expert_gated", wgsl!("reduce", "activation", "experts/gated")),
            Kernel::ExpertGatedBackward => ("expert_gated_backward", wgsl!("reduce", "activation", "experts/gated")),
            Kernel::SinkBackward => ("sink_backward", wgsl!("reduce", "attention/sinks")),
            Kernel::Remember => ("remember", wgsl!("cached/place", "cached/remember")),
            Kernel::CachedAttention => ("cached_attention", wgsl!("reduce", "cached/place", "cached/attention")),
            Kernel::ConvolveStep => ("convolve_step", wgsl!("cached/place", "cached/convolve")),
            Kernel::DeltaStep => ("delta_step", wgsl!("cached/place", "cached/delta")),
            Kernel::Choose => ("choose", wgsl!("reduce", "choose")),
            Kernel::Fill => ("fill", wgsl!("fill")),
            Kernel::Multiply => ("multiply", wgsl!("multiply")),
            Kernel::Peak => ("find_peak", wgsl!("peak")),
            Kernel::Gather => ("gather", wgsl!("gather")),
            Kernel::GatherBackward => ("gather_backward", wgsl!("gather")),
            Kernel::Embed => ("embed", wgsl!("reduce", "embed")),
            Kernel::EmbedBackward => ("embed_backward", wgsl!("reduce", "embed")),
            Kernel::BiasBackward => ("bias_backward", wgsl!("reduce", "columns")),
            Kernel::RowNorms => ("row_norms", wgsl!("reduce", "dora")),
            Kernel::Rescale => ("rescale", wgsl!("reduce", "dora")),
            Kernel::MagnitudeBackward => ("magnitude_backward", wgsl!("reduce", "columns")),
            Kernel::Center => ("center", wgsl!("reduce", "norm")),
            Kernel::RmsNormWeightBackward => ("rms_norm_weight_backward", wgsl!("reduce", "columns")),
            Kernel::Delta { stage, side } => return delta(stage, side),
            Kernel::Convolve => ("convolve", wgsl!("convolve")),
            Kernel::ConvolveBackward => ("convolve_backward", wgsl!("convolve")),
            Kernel::ConvolveWeightBackward => ("convolve_weight_backward", wgsl!("convolve")),
            Kernel::Rope => ("rope", wgsl!("rope")),
            Kernel::AttentionStats => ("attention_stats", wgsl!("attention/stats")),
            Kernel::Activate => ("plain_activation", wgsl!("activation", "activate")),
            Kernel::GatedBackward => ("gated_backward", wgsl!("reduce", "activation", "gated", "gated_backward")),
            Kernel::GatedBackwardInto => {
                ("gated_backward_into", wgsl!("reduce", "activation", "gated", "gated_backward"))
            }
            Kernel::LossSum => ("loss_sum", wgsl!("reduce", "loss")),
            Kernel::LossBackward => ("loss_backward", wgsl!("reduce", "loss")),
            Kernel::SquaredError => ("squared_error", wgsl!("squared_error")),
            Kernel::SumSquares => ("sum_squares", wgsl!("reduce", "clip")),
            Kernel::Clip => ("clip_gradients", wgsl!("reduce", "clip")),
            Kernel::AdamW => ("adamw", wgsl!("update")),
            Kernel::AdamW8 => ("adamw8", wgsl!("update")),
            Kernel::Sgd => ("sgd", wgsl!("update")),
            Kernel::Ema => ("ema", wgsl!("update")),
            Kernel::Probe => ("probe", wgsl!("probe")),
        };
        (entry_point, vec![file])
    }

    fn product(self, tiling: Tiling, transpose: Transpose) -> (&'static str, Vec<&'static str>) {
        let of_experts = matches!(self.kernel, Kernel::ExpertMatmul { .. });
        let adapted = self.types[3].is_some() && !of_experts;
        let rows = if of_experts { wgsl!("matmul/experts") } else { wgsl!("matmul/whole") };
        let (entry_point, file) = match tiling {
            Tiling::Wide { .. } => ("matmul_wide", wgsl!("matmul/wide")),
            Tiling::Narrow => ("matmul_narrow", wgsl!("matmul/narrow")),
            Tiling::Deep { .. } => ("matmul_deep", wgsl!("matmul/deep")),
            Tiling::Strip => ("matmul_strip", wgsl!("matmul/strip")),
            Tiling::Vector => ("matmul_vector", wgsl!("matmul/vector")),
            Tiling::Cooperative { .. } => ("matmul_cooperative", wgsl!("matmul/cooperative")),
        };
        let sides = match (tiling, transpose, adapted) {
            (Tiling::Cooperative { .. }, Transpose::Tn, _) => wgsl!("matmul/cooperative_steps"),
            (Tiling::Cooperative { .. }, _, false) => wgsl!("matmul/cooperative_plain"),
            (Tiling::Cooperative { .. }, _, true) => wgsl!("matmul/cooperative_adapted"),
            (_, _, false) => wgsl!("matmul/blocks", "matmul/plain"),
            (_, _, true) => wgsl!("matmul/blocks", "matmul/adapted"),
        };
        (entry_point, vec![wgsl!("matmul/product"), rows, sides, file])
    }
}

fn attention(style: Style, backward: bool) -> Vec<&'static str> {
    let shared = match style {
        Style::Tiles => wgsl!("attention/tiles", "attention/products"),
        Style::Rows => wgsl!("attention/tiles"),
        Style::Cooperative { .. } => wgsl!("attention/cooperative/tiles", "attention/cooperative/queries"),
    };
    let pass = match (style, backward) {
        (Style::Tiles, false) => wgsl!("attention/forward"),
        (Style::Tiles, true) => wgsl!("attention/backward"),
        (Style::Rows, _) => wgsl!("attention/rows"),
        (Style::Cooperative { .. }, false) => wgsl!("attention/cooperative/forward"),
        (Style::Cooperative { .. }, true) => wgsl!("attention/cooperative/backward"),
    };
    vec![wgsl!("attention/mask"), shared, pass]
}

fn delta(stage: Scan, side: Option<Side>) -> (&'static str, Vec<&'static str>) {
    let products = if side.is_some() { wgsl!("delta/cooperative") } else { wgsl!("delta/products") };
    let (entry_point, file) = match stage {
        Scan::Prepare => ("delta_prepare", wgsl!("delta/prepare")),
        Scan::Forward => ("delta_scan", wgsl!("delta/scan")),
        Scan::States => ("delta_states", wgsl!("delta/scan")),
        Scan::Back => ("delta_scan_back", wgsl!("delta/scan")),
        Scan::Gradients => ("delta_gradients", wgsl!("delta/gradients")),
    };
    (entry_point, vec![wgsl!("delta/tiles", "delta/chunks"), products, file])
}
