//! The name by which `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES` may pick a card.

#[cfg(not(any(windows, target_os = "linux")))]
pub fn query(_: &wgpu::Adapter) -> Option<String> {
    None
}

#[cfg(any(windows, target_os = "linux"))]
pub fn query(adapter: &wgpu::Adapter) -> Option<String> {
    use crate::AdapterInfo;

    let info = adapter.get_info();
    let id = match info.vendor {
        AdapterInfo::NVIDIA => {
            let hex = format!("{:032x}", u128::from_be_bytes(vulkan_uuid(adapter)?));
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        // ROCm's is the chip's serial number, which Vulkan does not give.
        AdapterInfo::AMD => {
            std::fs::read_to_string(format!("/sys/bus/pci/devices/{}/unique_id", info.device_pci_bus_id)).ok()?
        }
        _ => return None,
    };
    Some(format!("GPU-{}", id.trim()))
}

#[cfg(any(windows, target_os = "linux"))]
#[expect(unsafe_code, reason = "wgpu has no query for it")]
fn vulkan_uuid(adapter: &wgpu::Adapter) -> Option<[u8; 16]> {
    use ash::vk;

    // SAFETY: the handle is only queried, never destroyed.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = hal.shared_instance();
    let version = instance.instance_api_version().min(hal.physical_device_capabilities().properties().api_version);
    if version < vk::API_VERSION_1_1 {
        return None;
    }
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
    // SAFETY: `hal` keeps the device and its instance alive, and the call and the structure are part of Vulkan 1.1.
    unsafe { instance.raw_instance().get_physical_device_properties2(hal.raw_physical_device(), &mut properties) };
    Some(ids.device_uuid)
}
