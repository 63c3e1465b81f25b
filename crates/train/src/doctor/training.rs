//! Trains a small model on the device and on the CPU, and holds its plan against the memory that was really taken.

use serde::Serialize;
use serde_json::json;
use willfit_gpu::AdapterKind;
use willfit_job::{Device, Error, Precision, Result, Settings, Size, Task};
use willfit_plan::usable_bytes;
use willfit_runtime::device::Chosen;

use crate::setup::Setup;

/// Each of four random rows comes twice.
const SETTINGS: &str = "
    random_weights = true
    method = 'full'
    steps = 8
    batch = 1
    max_length = 150
    lr = 2e-3
    schedule = 'constant'
    warmup = 0
    no_tune = true
    memory = '1GiB'
    offload = 'none'
    recompute = 'none'
    block_tokens = 256
";
/// Far more than the rows need, which makes a GPU's plan large beside the driver's own memory at no cost in time.
const ROOMY_TOKENS: u32 = 16_384;
/// Of a loss, and of the first gradient's norm.
const LARGEST_GAP: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct Training {
    pub losses: Vec<f64>,
    /// In f32.
    pub cpu_losses: Vec<f64>,
    /// Between those, or between the first gradients' norms, as a share.
    pub largest_gap: f64,
    /// Whether a second run gave the same bits.
    pub repeats: bool,
}

#[derive(Debug, Serialize)]
pub struct Memory {
    pub planned_bytes: u64,
    /// By wgpu's allocator. Metal and the CPU keep no such record.
    pub reserved_bytes: Option<u64>,
    /// What the driver says that the run added, compiled kernels and all. A software driver has no figure of its own.
    pub driver_bytes: Option<u64>,
}

impl Training {
    pub fn faults(&self) -> impl Iterator<Item = String> + use<> {
        let (first, last) = (self.losses[0], self.losses[self.losses.len() - 1]);
        let faults = [
            (
                self.largest_gap > LARGEST_GAP,
                format!("Training strays {:.1}% from the CPU's.", 100.0 * self.largest_gap),
            ),
            (last >= first, format!("The model learns nothing: its loss goes from {first:.3} to {last:.3}.")),
            (!self.repeats, "Two runs with the same settings give different results.".to_owned()),
        ];
        faults.into_iter().filter_map(|(holds, fault)| holds.then_some(fault))
    }
}

impl Memory {
    /// The allocator rounds up to its blocks, and a budget leaves the driver a reserve.
    pub fn faults(&self) -> impl Iterator<Item = String> + use<> {
        let planned_bytes = self.planned_bytes;
        let reserved = self.reserved_bytes.filter(|&bytes| bytes > planned_bytes + planned_bytes / 100 + (16 << 20));
        let used = self.driver_bytes.filter(|&bytes| usable_bytes(bytes) > planned_bytes);
        [("wgpu's allocator", reserved), ("The driver", used)].into_iter().filter_map(move |(who, bytes)| {
            Some(format!(
                "{who} took {} for a plan of {}, so a run that fits may fail.",
                Size(bytes?),
                Size(planned_bytes)
            ))
        })
    }
}

struct Outcome {
    /// Each step's loss and gradient norm.
    steps: Vec<[f64; 2]>,
    memory: Memory,
}

pub async fn train(device: &Chosen, precision: Precision) -> Result<(Training, Memory)> {
    let unwritable = |error| Error::failed("the temporary folder", error, "Set TMPDIR to a folder that can be written");
    let folder = tempfile::tempdir().map_err(unwritable)?;
    let config = json!({"model_type": "llama", "dtype": "bfloat16", "vocab_size": 512, "hidden_size": 128,
        "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1});
    std::fs::write(folder.path().join("config.json"), config.to_string()).map_err(unwritable)?;

    let mut settings = Settings::from_toml("the doctor's run", SETTINGS)?;
    settings.model = Some(folder.path().display().to_string());
    (settings.device, settings.precision) = (Some(Device::Cpu), Some(Precision::F32));
    let on_cpu = run(&settings).await?;
    (settings.device, settings.precision) = (Some(device.info().device), Some(precision));
    settings.micro_batch_tokens = matches!(device, Chosen::Gpu(..)).then_some(ROOMY_TOKENS);
    let (first, second) = (run(&settings).await?, run(&settings).await?);

    let losses = |outcome: &Outcome| Vec::from_iter(outcome.steps.iter().map(|[loss, _]| *loss));
    let pairs = losses(&first).into_iter().zip(losses(&on_cpu)).chain([(first.steps[0][1], on_cpu.steps[0][1])]);
    let training = Training {
        losses: losses(&first),
        cpu_losses: losses(&on_cpu),
        largest_gap: pairs.map(|(found, expected)| (found / expected - 1.0).abs()).fold(0.0, f64::max),
        repeats: first.steps == second.steps,
    };
    Ok((training, first.memory))
}

async fn run(settings: &Settings) -> Result<Outcome> {
    let setup = Setup::new(settings.clone(), Task::Train, drop).await?;
    // Mesa counts memory by Vulkan instance, so it must be the run's own adapter that is asked.
    let adapter = match &setup.device {
        Some(Chosen::Gpu(_, adapter)) if adapter.info().kind != AdapterKind::Software => Some(adapter.clone()),
        _ => None,
    };
    let driver_bytes = || adapter.as_ref()?.info().used_bytes;
    let before_bytes = driver_bytes();
    // Filling the buffers makes a driver that waits for the first touch take its memory.
    let mut run = setup.start_with(true).await?;
    let mut steps = Vec::new();
    while let Some(step) = run.step().await? {
        steps.push([step.loss, step.grad_norm]);
    }
    let memory = Memory {
        planned_bytes: run.plan().device_bytes,
        reserved_bytes: run.measured_device_bytes(),
        driver_bytes: driver_bytes().zip(before_bytes).map(|(now, before)| now.saturating_sub(before)),
    };
    Ok(Outcome { steps, memory })
}
