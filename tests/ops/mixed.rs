//! Whole runs in mixed precision, against the same runs in f32 on the CPU.

use std::fs;
use std::path::Path;

use half::bf16;
use safetensors::SafeTensors;
use willfit_train::{Device, Method, Offload, Precision, Recompute, Settings, Setup, StepMetrics, Task};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/llama");

fn settings(steps: u32) -> Settings {
    let mut settings = Settings::default();
    settings.model = Some(format!("{FIXTURE}/model"));
    settings.data = vec![format!("{FIXTURE}/rows.jsonl")];
    (settings.steps, settings.batch, settings.lr) = (Some(steps), Some(1), Some(1e-3));
    settings
}

fn train(settings: &Settings, device: Device, precision: Precision) -> Vec<StepMetrics> {
    let mut settings = settings.clone();
    (settings.device, settings.precision) = (Some(device), Some(precision));
    pollster::block_on(async {
        let mut run = Setup::new(settings, Task::Train, drop).await.unwrap().start_with(true).await.unwrap();
        assert_eq!(run.plan().precision, precision);
        let mut steps = Vec::new();
        while let Some(step) = run.step().await.unwrap() {
            steps.push(step);
        }
        steps
    })
}

/// Returns f32's steps.
fn assert_follows_f32(settings: &Settings, device: Device) -> Vec<StepMetrics> {
    let (exact, mixed) = (train(settings, Device::Cpu, Precision::F32), train(settings, device, Precision::Mixed));
    for (exact, mixed) in exact.iter().zip(&mixed) {
        assert!((mixed.loss / exact.loss - 1.0).abs() < 0.01, "{mixed:?} strays from {exact:?}");
    }
    let error = (mixed[0].grad_norm / exact[0].grad_norm - 1.0).abs();
    assert!(error > 0.0 && error < 0.01, "the gradient's norm is off by {error}");
    exact
}

#[test]
fn a_hundred_steps_stay_within_one_percent() {
    let steps = assert_follows_f32(&settings(100), Device::Gpu);
    let epoch = |first: usize| steps[first..first + 9].iter().map(|step| step.loss).sum::<f64>();
    assert!(epoch(90) < 0.9 * epoch(0), "a run that learns nothing shows nothing: {steps:?}");
}

#[test]
fn narrow_activations_pass_through_every_lever() {
    for (recompute, offloaded) in [(Recompute::Some(1), false), (Recompute::Some(1), true), (Recompute::Nested, true)] {
        for method in [Method::Lora, Method::Full] {
            let mut settings = settings(3);
            (settings.recompute, settings.block_tokens, settings.method) = (Some(recompute), Some(16), Some(method));
            settings.lora_dropout = (method == Method::Lora).then_some(0.1);
            settings.pin_offload.extend(offloaded.then_some(Offload::Activations));
            assert_follows_f32(&settings, Device::Cpu);
        }
    }
}

/// Keeps the function, but makes the values and the MLP's activations 2²⁴ times as large, and their gradients as much
/// smaller.
fn rescale(bytes: &mut [u8]) {
    let (header_bytes, header) = SafeTensors::read_metadata(bytes).unwrap();
    for (name, info) in header.tensors() {
        let exponents = [("v_proj", 24), ("o_proj", -24), ("up_proj", 24), ("down_proj", -24)];
        let Some((_, exponent)) = exponents.into_iter().find(|(module, _)| name.contains(module)) else { continue };
        assert_eq!(info.dtype, safetensors::Dtype::BF16);
        for value in bytes[8 + header_bytes..][info.data_offsets.0..info.data_offsets.1].as_chunks_mut().0 {
            *value = bf16::from_f32(bf16::from_le_bytes(*value).to_f32() * 2f32.powi(exponent)).to_le_bytes();
        }
    }
}

#[test]
fn huge_activations_and_tiny_gradients_train() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(Path::new(FIXTURE).join("model")).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(file.path()).unwrap();
        if file.path().extension().is_some_and(|extension| extension == "safetensors") {
            rescale(&mut bytes);
        }
        fs::write(folder.path().join(file.file_name()), bytes).unwrap();
    }
    let mut settings = settings(9);
    settings.targets = ["q_proj", "k_proj", "gate_proj"].map(String::from).to_vec();
    settings.model = Some(folder.path().to_str().unwrap().to_owned());
    assert_follows_f32(&settings, Device::Gpu);
}
