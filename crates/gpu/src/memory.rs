//! How much memory an adapter has. wgpu has no query for it, so each API is asked directly.

#![cfg_attr(not(target_arch = "wasm32"), expect(unsafe_code, reason = "calls the graphics APIs under wgpu"))]

#[derive(Clone, Copy)]
pub struct Memory {
    pub total_bytes: u64,
    pub free_bytes: Option<u64>,
    /// By this process.
    pub used_bytes: Option<u64>,
}

pub fn query(adapter: &wgpu::Adapter) -> Option<Memory> {
    match adapter.get_info().backend {
        #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
        wgpu::Backend::Vulkan => vulkan(adapter),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => dx12(adapter),
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => metal(adapter),
        _ => None,
    }
}

/// The largest heap that is local to the device.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
fn vulkan(adapter: &wgpu::Adapter) -> Option<Memory> {
    use ash::vk;

    // SAFETY: the handle is only queried, never destroyed.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (hal.shared_instance(), hal.raw_physical_device());
    // SAFETY: `device` belongs to `instance`, and `hal` keeps both alive.
    let properties = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    let (index, heap) = heaps
        .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .max_by_key(|(_, heap)| heap.size)?;

    let capabilities = hal.physical_device_capabilities();
    let version = instance.instance_api_version().min(capabilities.properties().api_version);
    let has_budget = version >= vk::API_VERSION_1_1 && capabilities.supports_extension(ash::ext::memory_budget::NAME);
    let figures = has_budget.then(|| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: as above; the call is part of Vulkan 1.1, and the device knows the chained structure.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties) };
        let used_bytes = budget.heap_usage[index];
        (budget.heap_budget[index].saturating_sub(used_bytes).min(heap.size), used_bytes)
    });
    let (free_bytes, used_bytes) = figures.unzip();
    Some(Memory { total_bytes: heap.size, free_bytes, used_bytes })
}

#[cfg(windows)]
fn dx12(adapter: &wgpu::Adapter) -> Option<Memory> {
    use windows::Win32::Graphics::Dxgi::DXGI_MEMORY_SEGMENT_GROUP_LOCAL;

    // SAFETY: the handle is only queried, never destroyed.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    let local = hal.raw_adapter().query_video_memory_info(DXGI_MEMORY_SEGMENT_GROUP_LOCAL).ok()?;
    // SAFETY: `hal` keeps the adapter alive.
    let description = unsafe { hal.as_raw().GetDesc1() }.ok()?;
    // An integrated GPU has next to no memory of its own, and its budget counts what it may borrow.
    let total_bytes = (description.DedicatedVideoMemory as u64).max(local.Budget);
    let free_bytes = Some(local.Budget.saturating_sub(local.CurrentUsage));
    Some(Memory { total_bytes, free_bytes, used_bytes: Some(local.CurrentUsage) })
}

#[cfg(target_vendor = "apple")]
fn metal(adapter: &wgpu::Adapter) -> Option<Memory> {
    use objc2_metal::MTLDevice;

    // SAFETY: the handle is only queried, never destroyed.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let total_bytes = hal.raw_device().recommendedMaxWorkingSetSize();
    let used_bytes = hal.raw_device().currentAllocatedSize() as u64;
    Some(Memory { total_bytes, free_bytes: Some(total_bytes.saturating_sub(used_bytes)), used_bytes: Some(used_bytes) })
}
