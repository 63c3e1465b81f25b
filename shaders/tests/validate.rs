//! Every kernel is valid WGSL with no optional feature, fits WebGPU's default limits and translates for each back end.

use naga::back::{hlsl, msl, pipeline_constants::process_overrides, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ShaderStage};
use willfit_graph::{DType, MAX_HEAD_DIM, Transpose};
use willfit_shaders::{Kernel, Tiling};

fn kernels() -> Vec<Kernel> {
    use Kernel::*;
    let mut kernels = vec![Fill, Copy, Gather, GatherBackward, EmbedBackward, BiasBackward, Rope, AttentionStats];
    kernels.extend([RmsNorm, RmsNormBackward, RmsNormWeightBackward, Gated, GatedBackward, Probe]);
    kernels.extend([Dropout, Rescale, MagnitudeBackward]);
    kernels.extend([LossStats, LossSum, LossBackward, SumSquares, Clip, AdamW, AdamW8, Sgd, Ema]);
    for b in [DType::F32, DType::Bf16, DType::F16, DType::Int8, DType::Nf4] {
        kernels.extend([Embed { table: b }, RowNorms { weight: b }]);
        for tiling in [Tiling::Wide, Tiling::Deep, Tiling::Vector] {
            kernels.extend([Transpose::Nt, Transpose::Nn].map(|transpose| Matmul { tiling, transpose, b }));
        }
    }
    kernels.extend([Tiling::Wide, Tiling::Deep].map(|tiling| Matmul {
        tiling,
        transpose: Transpose::Tn,
        b: DType::F32,
    }));
    for head_dim in (4..=MAX_HEAD_DIM).step_by(4) {
        kernels.extend([Attention { head_dim }, AttentionDq { head_dim }, AttentionDkv { head_dim }]);
    }
    kernels
}

#[test]
fn every_kernel_is_portable() {
    for kernel in kernels() {
        let shader = kernel.shader();
        let source = &shader.source;
        let module = naga::front::wgsl::parse_str(source)
            .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(source)));
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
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
        assert!(workgroup_bytes <= 16 << 10, "{kernel:?} takes {workgroup_bytes} bytes of workgroup memory");
        assert!(invocations <= 256, "{kernel:?} has {invocations} invocations");

        spv::write_vec(&module, &info, &spv::Options::default(), None)
            .unwrap_or_else(|error| panic!("{kernel:?} as SPIR-V: {error}"));
        let options = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (_, metal) = msl::write_string(&module, &info, &options, &Default::default())
            .unwrap_or_else(|error| panic!("{kernel:?} as MSL: {error}"));
        assert!(metal.entry_point_names.iter().all(Result::is_ok), "{kernel:?}: {:?}", metal.entry_point_names);
        let direct3d = hlsl::Writer::new(String::new(), &Default::default(), &Default::default())
            .write(&module, &info, None)
            .unwrap_or_else(|error| panic!("{kernel:?} as HLSL: {error}"));
        assert!(direct3d.entry_point_names.iter().all(Result::is_ok), "{kernel:?}: {:?}", direct3d.entry_point_names);
    }
}
