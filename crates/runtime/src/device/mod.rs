//! Finds the devices, and picks one.

mod choice;
#[cfg(not(target_arch = "wasm32"))]
pub mod journal;
pub mod ops;
pub mod tuning;

use choice::{PassedOver, Standing};
use serde::Serialize;
use willfit_cpu::CpuExecutor;
use willfit_gpu::{Adapter, AdapterKind};
use willfit_job::event::Events;
use willfit_job::host_memory::host_memory;
use willfit_job::planning::{Hardware, Totals};
use willfit_job::{Device, Result};
use willfit_ops::Limits;
use willfit_plan::{CARDS, Rates, cards_named};

/// A device that willfit can train on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What selects it as the `device` setting.
    pub device: Device,
    /// As its driver gives it.
    pub name: String,
    /// `vulkan`, `metal`, `dx12`, `webgpu` or `cpu`.
    pub backend: &'static str,
    /// `discrete`, `integrated`, `virtual`, `software`, `other` or `cpu`.
    pub kind: &'static str,
    /// Its name and version.
    pub driver: String,
    /// `None` where the driver does not say.
    pub total_bytes: Option<u64>,
    /// `None` where the driver does not say.
    pub free_bytes: Option<u64>,
    /// The most that one kernel can see of a tensor.
    pub binding_bytes: u64,
    /// The largest single allocation.
    pub buffer_bytes: u64,
    /// Some of `f16`, `subgroups` and `cooperative-matrices`; for the CPU, `bf16`.
    pub features: Vec<&'static str>,
    /// Such as `0000:01:00.0`. It tells equal cards apart, where the driver gives it.
    pub pci_address: Option<String>,
    /// As `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES` takes it.
    pub uuid: Option<String>,
    /// Why `auto` does not take it, in the list that [`devices`] gives.
    pub passed_over: Option<String>,
}

/// The GPU adapters, best first, and then the CPU.
pub async fn devices() -> Vec<DeviceInfo> {
    let adapters = willfit_gpu::adapters().await;
    let reasons = Standing::of(&Vec::from_iter(adapters.iter().map(Adapter::info)), variable).passed_over;
    let describe = |((number, adapter), reason): (_, Option<PassedOver>)| DeviceInfo {
        passed_over: reason.map(|reason| reason.to_string()),
        ..Chosen::Gpu(number, adapter).info()
    };
    (0..).zip(adapters).zip(reasons).map(describe).chain([Chosen::Cpu.info()]).collect()
}

/// What a run on this device of [`devices`] is planned for.
pub async fn usual_hardware(device: Device) -> Result<Hardware> {
    Ok(Chosen::pick(device, 0, &Events(std::sync::Arc::new(drop))).await?.hardware())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// For a machine that has a GPU which [`devices`] does not list: its name, the likely cause and the fix.
pub async fn unreachable_gpu() -> Option<String> {
    let adapters = willfit_gpu::adapters().await;
    if adapters.iter().any(is_hardware) { None } else { willfit_gpu::unreachable_gpu() }
}

fn is_hardware(adapter: &Adapter) -> bool {
    adapter.info().kind != AdapterKind::Software
}

pub enum Chosen {
    Cpu,
    Gpu(u32, Adapter),
}

impl Chosen {
    /// The ranks on a machine take its best kind of adapter in turn; `turn` is this one's.
    pub async fn pick(wanted: Device, turn: usize, events: &Events) -> Result<Self> {
        if wanted == Device::Cpu {
            return Ok(Self::Cpu);
        }
        let adapters = willfit_gpu::adapters().await;
        let has_hardware = adapters.iter().any(is_hardware);
        let unreachable = if has_hardware { None } else { willfit_gpu::unreachable_gpu() };
        if let Some(diagnosis) = &unreachable {
            events.warn(format!("THE GPU IS NOT BEING USED. {diagnosis}"));
        }
        if wanted == Device::Auto && !has_hardware {
            let why = if unreachable.is_some() { "Until then" } else { "No GPU was found, so" };
            events.note(format!("{why} willfit uses the CPU."));
            return Ok(Self::Cpu);
        }
        let infos = Vec::from_iter(adapters.iter().map(Adapter::info));
        let number = Standing::of(&infos, variable).pick(&infos, wanted, turn, events)?;
        Ok(number.map_or(Self::Cpu, |number| Self::Gpu(number as u32, adapters[number].clone())))
    }

    pub fn info(&self) -> DeviceInfo {
        let Self::Gpu(number, adapter) = self else {
            let memory = host_memory();
            return DeviceInfo {
                device: Device::Cpu,
                name: format!("CPU ({})", CpuExecutor::description()),
                backend: "cpu",
                kind: "cpu",
                driver: String::new(),
                total_bytes: memory.map(|memory| memory.total_bytes),
                free_bytes: memory.map(|memory| memory.free_bytes),
                binding_bytes: Limits::NATIVE.binding_bytes,
                buffer_bytes: Limits::NATIVE.buffer_bytes,
                features: Vec::from_iter(CpuExecutor::has_bf16_products().then_some("bf16")),
                pci_address: None,
                uuid: None,
                passed_over: None,
            };
        };
        let info = adapter.info();
        let has = &info.features;
        let features =
            [("f16", has.f16), ("subgroups", has.subgroups), ("cooperative-matrices", has.cooperative_matrices)];
        DeviceInfo {
            device: Device::Numbered(*number),
            name: info.name.clone(),
            backend: info.backend,
            kind: match info.kind {
                AdapterKind::Discrete => "discrete",
                AdapterKind::Integrated => "integrated",
                AdapterKind::Virtual => "virtual",
                AdapterKind::Software => "software",
                AdapterKind::Other => "other",
            },
            driver: info.driver.clone(),
            total_bytes: info.total_bytes,
            free_bytes: info.free_bytes,
            binding_bytes: info.limits.binding_bytes,
            buffer_bytes: info.limits.buffer_bytes,
            features: features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect(),
            pci_address: info.pci_address.clone(),
            uuid: info.uuid.clone(),
            passed_over: None,
        }
    }

    pub fn hardware(&self) -> Hardware {
        let info = self.info();
        let threads = rayon::current_num_threads() as u32;
        let (mut rates, unified) = match self {
            Self::Cpu => (Rates::cpu(threads, CpuExecutor::has_bf16_products()), true),
            Self::Gpu(_, adapter) => match adapter.info().kind {
                AdapterKind::Software => (Rates::software(threads), true),
                AdapterKind::Integrated => (rates_by_name(&info.name).unwrap_or(Rates::gpu(3.0, 100.0)), true),
                _ => (rates_by_name(&info.name).unwrap_or(Hardware::TYPICAL_RATES), false),
            },
        };
        if let Self::Gpu(_, adapter) = self {
            rates.has_matrix_units = is_hardware(adapter) && adapter.info().features.cooperative_matrices;
            rates.measured_flops_per_second =
                [false, true].map(|mixed| tuning::cached(adapter, mixed)?.flops_per_second);
        }
        let host = host_memory();
        Hardware {
            limits: Limits { binding_bytes: info.binding_bytes, buffer_bytes: info.buffer_bytes },
            rates,
            staged: !matches!(self, Self::Cpu),
            unified,
            free_bytes: info.free_bytes.or(info.total_bytes),
            host_free_bytes: host.map(|memory| memory.free_bytes),
            totals: Totals {
                device_bytes: info.total_bytes.filter(|_| matches!(info.kind, "discrete" | "integrated")),
                host_bytes: host.map(|memory| memory.machine_bytes),
                on_windows: cfg!(windows),
            },
            name: info.name,
            sharing: None,
        }
    }
}

/// The known card that has the most words of its name, sizes aside, in the adapter's.
fn rates_by_name(adapter: &str) -> Option<Rates> {
    if let Some(card) = cards_named(adapter).first() {
        return Some(card.rates);
    }
    let adapter = adapter.to_lowercase();
    let has = |word: &str| adapter.split(|c: char| !c.is_alphanumeric()).any(|own| own == word);
    let words = |name: &'static str| name.split('-').filter(|word| !word.ends_with("gb"));
    let matching = CARDS.iter().filter(|card| words(card.name).all(has));
    matching.max_by_key(|card| words(card.name).count()).map(|card| card.rates)
}
