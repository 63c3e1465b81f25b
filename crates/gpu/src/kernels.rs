//! Pipelines and bind groups, each made the first time it is needed.

use std::collections::HashMap;
use std::num::NonZeroU64;

use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePipeline};
use willfit_ops::Region;
use willfit_shaders::{Bindings, PARAMS_BINDING, Pipeline};

use crate::arena::Arena;
use crate::lower::{Dispatch, PARAMS_BYTES};

pub struct Kernels {
    device: wgpu::Device,
    /// Every dispatch's `Params`, at a dynamic offset.
    pub uniform: wgpu::Buffer,
    /// By which bindings are in use, so that kernels with the same operands share a bind group.
    layouts: HashMap<Bindings<()>, BindGroupLayout>,
    pub pipelines: HashMap<Pipeline, ComputePipeline>,
    pub bind_groups: HashMap<Bindings<Region>, BindGroup>,
}

impl Kernels {
    pub fn new(device: wgpu::Device, uniform: wgpu::Buffer) -> Self {
        Self { device, uniform, layouts: HashMap::new(), pipelines: HashMap::new(), bind_groups: HashMap::new() }
    }

    pub fn prepare(&mut self, dispatch: &Dispatch, arena: &Arena) -> (ComputePipeline, BindGroup) {
        let Self { device, uniform, .. } = self;
        let used = dispatch.bindings.map(|region| region.map(drop));
        let layout = self.layouts.entry(used).or_insert_with(|| create_layout(device, used));
        let pipeline =
            self.pipelines.entry(dispatch.pipeline).or_insert_with(|| compile(device, dispatch.pipeline, layout));
        let bind_group = self.bind_groups.entry(dispatch.bindings).or_insert_with(|| {
            let entry = |binding, (buffer, offset), size_bytes| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer,
                    offset,
                    size: NonZeroU64::new(size_bytes),
                }),
            };
            let operands =
                numbered(dispatch.bindings).map(|(i, region)| entry(i, arena.locate(region), region.size_bytes));
            let entries: Vec<_> = operands.chain([entry(PARAMS_BINDING, (uniform, 0), PARAMS_BYTES)]).collect();
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        (pipeline.clone(), bind_group.clone())
    }
}

fn numbered<T>(bindings: Bindings<T>) -> impl Iterator<Item = (u32, T)> {
    (0..).zip(bindings).filter_map(|(binding, used)| Some((binding, used?)))
}

/// Inputs are writable too, because one dispatch may not bind a buffer both ways.
fn create_layout(device: &wgpu::Device, used: Bindings<()>) -> BindGroupLayout {
    let entry = |binding, ty, has_dynamic_offset| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
        count: None,
    };
    let operands = numbered(used).map(|(i, ())| entry(i, BufferBindingType::Storage { read_only: false }, false));
    let entries: Vec<_> = operands.chain([entry(PARAMS_BINDING, BufferBindingType::Uniform, true)]).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

fn compile(device: &wgpu::Device, pipeline: Pipeline, layout: &BindGroupLayout) -> ComputePipeline {
    let shader = pipeline.shader_for(device.adapter_info().device_type == wgpu::DeviceType::Cpu);
    let label = Some(shader.entry_point);
    let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(shader.source.into()) };
    // The counter that wgpu would add to each loop keeps drivers from unrolling it.
    let mut checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // Between matrix instructions, the checks would be half of all the others.
    checks.bounds_checks = pipeline.kernel.cooperative().is_none();
    #[expect(unsafe_code)]
    // SAFETY: every loop in the kernels counts up to a size of its operands, or halves down to 0, so each one ends.
    // The cooperative kernels index workgroup memory by constants and their own place alone, and their operands by
    // rows and columns that they hold to the operand's layout, which the plan has put inside its binding.
    // An expert's rows come from the list that the sort has just written, of slots that exist.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(layout)],
        immediate_size: 0,
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module: &module,
        entry_point: label,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            // No kernel reads workgroup memory that it has not written.
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    })
}
