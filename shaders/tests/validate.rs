//! Every kernel is valid WGSL, fits its limits and translates for each back end that has its features. The portable
//! ones need no optional feature, and fit WebGPU's default limits.

use naga::back::{hlsl, msl, pipeline_constants::process_overrides, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ShaderStage};
use willfit_graph::{DType, MAX_HEAD_DIM, Transpose};
use willfit_shaders::{Kernel, Side, Style, Tiling};

const WEIGHT_TYPES: [DType; 5] = [DType::F32, DType::Bf16, DType::F16, DType::Int8, DType::Nf4];

fn products(tiling: Tiling) -> Vec<Kernel> {
    let product = |transpose, b, adapted| Kernel::Matmul { tiling, transpose, b, adapted };
    let mut kernels = Vec::from_iter((tiling != Tiling::Vector).then(|| product(Transpose::Tn, DType::F32, false)));
    for b in WEIGHT_TYPES {
        for adapted in [false, true] {
            kernels.extend([Transpose::Nt, Transpose::Nn].map(|transpose| product(transpose, b, adapted)));
        }
    }
    kernels
}

fn attention(style: Style) -> Vec<Kernel> {
    use Kernel::*;
    let of_size =
        |head_dim| [Attention { head_dim, style }, AttentionDq { head_dim, style }, AttentionDkv { head_dim, style }];
    let most = if style == Style::Rows { Style::ROWS_HEAD_DIM } else { MAX_HEAD_DIM };
    (4..=most).step_by(4).flat_map(of_size).collect()
}

fn reductions(subgroups: bool) -> [Kernel; 3] {
    [Kernel::RmsNorm { subgroups }, Kernel::RmsNormBackward { subgroups }, Kernel::LossStats { subgroups }]
}

#[test]
fn the_portable_kernels_need_no_feature() {
    use Kernel::*;
    let mut kernels = vec![Fill, Copy, Gather, GatherBackward, EmbedBackward, BiasBackward, Rope, AttentionStats];
    kernels.extend([Narrow, Widen, RmsNormWeightBackward, Gated, GatedBackward, Probe]);
    kernels.extend([Dropout, Rescale, MagnitudeBackward, Multiply, Center, Activate, SquaredError]);
    kernels.extend([LossSum, LossBackward, SumSquares, Clip, AdamW, AdamW8, Sgd, Ema]);
    kernels.extend(WEIGHT_TYPES.into_iter().flat_map(|b| [Embed { table: b }, RowNorms { weight: b }]));
    let deep = [8, 16, 32].map(|tile| Tiling::Deep { tile });
    kernels
        .extend([Tiling::Wide { tile: 64 }, Tiling::Strip, Tiling::Vector].into_iter().chain(deep).flat_map(products));
    kernels.extend(attention(Style::Tiles).into_iter().chain(attention(Style::Rows)).chain(reductions(false)));
    validate(kernels, Capabilities::empty(), 16 << 10, &[Backend::Metal, Backend::Direct3d]);
}

#[test]
fn large_tiles_and_subgroups_translate_for_every_back_end() {
    let kernels = [products(Tiling::Wide { tile: 128 }), reductions(true).to_vec()].concat();
    validate(kernels, Capabilities::SUBGROUP, 32 << 10, &[Backend::Metal, Backend::Direct3d]);
}

/// HLSL has no cooperative matrices, and Metal only those of 8 × 8.
#[test]
fn cooperative_kernels_translate_where_they_exist() {
    let features = Capabilities::SUBGROUP | Capabilities::SHADER_FLOAT16 | Capabilities::COOPERATIVE_MATRIX;
    for (side, backends) in [(Side::Eight, &[Backend::Metal][..]), (Side::Sixteen, &[])] {
        let tilings =
            [(4, 128), (8, 256)].map(|(n, threads)| Tiling::Cooperative { side, tile: n * side as u32, threads });
        let kernels = tilings.into_iter().flat_map(products).chain(attention(Style::Cooperative(side)));
        validate(kernels.collect(), features, 32 << 10, backends);
    }
}

/// Besides SPIR-V, which takes every kernel.
#[derive(PartialEq)]
enum Backend {
    Metal,
    Direct3d,
}

fn validate(kernels: Vec<Kernel>, features: Capabilities, most_workgroup_bytes: u32, backends: &[Backend]) {
    for kernel in kernels {
        let shader = kernel.shader();
        let source = &shader.source;
        let module = naga::front::wgsl::parse_str(source)
            .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(source)));
        let info = Validator::new(ValidationFlags::all(), features)
            .subgroup_stages(naga::valid::ShaderStages::COMPUTE)
            .subgroup_operations(naga::valid::SubgroupOperationSet::all())
            .validate(&module)
            .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(source)));
        let constants = shader.constants.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
        let (module, info) =
            process_overrides(&module, &info, Some((ShaderStage::Compute, shader.entry_point)), &constants)
                .unwrap_or_else(|error| panic!("{kernel:?}: {error:?}"));

        let index = module.entry_points.iter().position(|entry| entry.name == shader.entry_point).unwrap();
        let uses = info.get_entry_point(index);
        let used = || module.global_variables.iter().filter(|&(handle, _)| !uses[handle].is_empty()).map(|(_, v)| v);
        let storage_buffers = used().filter(|global| matches!(global.space, AddressSpace::Storage { .. })).count();
        let workgroup_bytes: u32 = used()
            .filter(|global| global.space == AddressSpace::WorkGroup)
            .map(|global| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16))
            .sum();
        let invocations: u32 = module.entry_points[index].workgroup_size.iter().product();
        assert!((1..=8).contains(&storage_buffers), "{kernel:?} binds {storage_buffers} storage buffers");
        assert!(
            workgroup_bytes <= most_workgroup_bytes,
            "{kernel:?} takes {workgroup_bytes} bytes of workgroup memory"
        );
        assert!(invocations <= 256, "{kernel:?} has {invocations} invocations");

        spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)
            .unwrap_or_else(|error| panic!("{kernel:?} as SPIR-V: {error}"));
        if backends.contains(&Backend::Metal) {
            let lang_version = if features.is_empty() { (2, 1) } else { (2, 3) };
            let options = msl::Options { lang_version, ..Default::default() };
            let (_, metal) = msl::write_string(&module, &info, &options, &Default::default())
                .unwrap_or_else(|error| panic!("{kernel:?} as MSL: {error}"));
            assert!(metal.entry_point_names.iter().all(Result::is_ok), "{kernel:?}: {:?}", metal.entry_point_names);
        }
        if backends.contains(&Backend::Direct3d) {
            let hlsl = hlsl::Writer::new(String::new(), &Default::default(), &Default::default())
                .write(&module, &info, None)
                .unwrap_or_else(|error| panic!("{kernel:?} as HLSL: {error}"));
            assert!(hlsl.entry_point_names.iter().all(Result::is_ok), "{kernel:?}: {:?}", hlsl.entry_point_names);
        }
    }
}
