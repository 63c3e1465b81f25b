//! Finds the machine's adapters and describes them.

use serde::Serialize;
use willfit_ops::Limits;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AdapterKind {
    Discrete,
    Integrated,
    /// What a browser reports for any hardware.
    Other,
    Virtual,
    Software,
}

/// What an adapter offers beyond WebGPU's core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Features {
    pub f16: bool,
    pub subgroups: bool,
    /// Of a shape and type that the kernels use.
    pub cooperative_matrices: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AdapterInfo {
    pub name: String,
    /// "vulkan", "metal", "dx12" or "webgpu".
    pub backend: &'static str,
    pub kind: AdapterKind,
    pub driver: String,
    /// The PCI ids of its maker and its model.
    pub vendor: u32,
    pub model: u32,
    /// These two tell equal cards apart. Only Vulkan gives them.
    pub pci_address: Option<String>,
    /// As CUDA and ROCm write it.
    pub uuid: Option<String>,
    /// The adapter's own, capped at [`Limits::NATIVE`].
    pub limits: Limits,
    pub features: Features,
    /// A browser tells neither figure.
    pub total_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// What the driver says that this process holds.
    pub used_bytes: Option<u64>,
}

impl AdapterInfo {
    pub const AMD: u32 = 0x1002;
    pub const NVIDIA: u32 = 0x10de;
}

/// One device, seen through one graphics API.
#[derive(Clone, Debug)]
pub struct Adapter(pub(crate) wgpu::Adapter);

/// Every adapter, best first. A card that two APIs reach is listed for each, Vulkan first.
pub async fn adapters() -> Vec<Adapter> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    if cfg!(target_arch = "wasm32") {
        // A browser shows one adapter, and on a laptop the weaker unless it is asked.
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        return instance.request_adapter(&options).await.into_iter().map(Adapter).collect();
    }
    let mut adapters: Vec<_> =
        instance.enumerate_adapters(wgpu::Backends::PRIMARY).await.into_iter().map(Adapter).collect();
    adapters.sort_by_cached_key(|adapter| (adapter.kind(), adapter.0.get_info().backend == wgpu::Backend::Dx12));
    adapters
}

impl Adapter {
    /// Asks the driver afresh, so `free_bytes` is current.
    pub fn info(&self) -> AdapterInfo {
        let (info, limits, features) = (self.0.get_info(), self.0.limits(), self.0.features());
        let memory = crate::memory::query(&self.0);
        // On DX12, wgpu gives every card the address of the first of its model.
        let has_address = info.backend == wgpu::Backend::Vulkan && !info.device_pci_bus_id.is_empty();
        AdapterInfo {
            // A browser may keep it to itself.
            name: if info.name.is_empty() { "WebGPU".to_owned() } else { info.name },
            backend: info.backend.to_str(),
            kind: self.kind(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            vendor: info.vendor,
            model: info.device,
            pci_address: has_address.then_some(info.device_pci_bus_id),
            uuid: crate::uuid::query(&self.0),
            limits: Limits {
                binding_bytes: limits.max_storage_buffer_binding_size.min(Limits::NATIVE.binding_bytes),
                buffer_bytes: limits.max_buffer_size.min(Limits::NATIVE.buffer_bytes),
            },
            features: Features {
                f16: features.contains(wgpu::Features::SHADER_F16),
                subgroups: features.contains(wgpu::Features::SUBGROUP),
                cooperative_matrices: self.matrix_side().is_some(),
            },
            total_bytes: memory.map(|memory| memory.total_bytes),
            free_bytes: memory.and_then(|memory| memory.free_bytes),
            used_bytes: memory.and_then(|memory| memory.used_bytes),
        }
    }

    pub(crate) fn kind(&self) -> AdapterKind {
        match self.0.get_info().device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::VirtualGpu => AdapterKind::Virtual,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
            wgpu::DeviceType::Other => AdapterKind::Other,
        }
    }
}
