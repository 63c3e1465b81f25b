//! How much memory this machine has, and how much of it is free.

#[derive(Clone, Copy)]
pub struct HostMemory {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// Whatever a container allows of it.
    pub machine_bytes: u64,
}

/// Within the container's limit, if there is one.
#[cfg(not(target_arch = "wasm32"))]
pub fn host_memory() -> Option<HostMemory> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let mut total_bytes = system.total_memory();
    let mut free_bytes = unused_host_bytes(total_bytes, system.available_memory(), system.used_memory());
    let own = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[own]), false, Default::default());
    for limits in
        system.process(own).and_then(sysinfo::Process::cgroup_limits).into_iter().chain(system.cgroup_limits())
    {
        total_bytes = total_bytes.min(limits.total_memory);
        // The group's own figure for free memory counts the page cache as used.
        free_bytes = free_bytes.min(limits.total_memory.saturating_sub(limits.rss));
    }
    (total_bytes > 0).then_some(HostMemory { total_bytes, free_bytes, machine_bytes: system.total_memory() })
}

#[cfg(target_arch = "wasm32")]
pub fn host_memory() -> Option<HostMemory> {
    None
}

/// The host's free memory. macOS calls other programs' active pages available, though it also counts them as used.
pub fn unused_host_bytes(total_bytes: u64, available_bytes: u64, used_bytes: u64) -> u64 {
    available_bytes.min(total_bytes.saturating_sub(used_bytes))
}
