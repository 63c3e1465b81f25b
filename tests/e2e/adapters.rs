//! Adapters that start from nothing, and adapters that are saved and read back.

use std::fs;

use pollster::block_on;
use willfit_train::{Settings, Task};

use crate::fixture::{self, CPU, Fixture, GPU, Outcome};
use crate::{assert_close, with};

const VARIANTS: [&str; 6] = [
    "",
    "rslora = true",
    "dora = true; quantize = 'nf4'",
    "dora = true; lora_dropout = 0.3",
    "train_head = true",
    "train_embeddings = true; targets = 'down_proj'",
];

/// A tied model, with no adapter.
fn bare(changes: &str) -> Settings {
    let mut settings = with(&Fixture::new("llama3").settings, changes);
    settings.adapter = None;
    settings
}

/// Then what it saves, read back with no other setting of the adapter's, has the loss that the run ended with.
fn starts_as_its_base(variant: &str, device: &str) {
    let mut base = bare(device);
    base.quantize = bare(variant).quantize;
    let mut settings = with(&base, variant);
    settings.eval_data.clone_from(&settings.data);
    let mut run = fixture::start(&settings, Task::Train);
    let before = block_on(run.evaluate()).unwrap().loss;
    assert_close(&format!("{variant}: the untrained loss"), before, fixture::loss(&base), 1e-6);

    Outcome::of(&mut run);
    let after = block_on(run.evaluate()).unwrap().loss;
    assert!(after < before - 0.01, "{variant}: the loss went from {before} to {after}");
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in fixture::saved(&mut run) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    base.adapter = Some(folder.path().display().to_string());
    assert_close(&format!("{variant}: the saved adapter's loss"), fixture::loss(&base), after, 1e-6);
}

#[test]
fn a_fresh_adapter_changes_nothing_and_a_saved_one_loses_nothing() {
    VARIANTS.iter().for_each(|variant| starts_as_its_base(variant, CPU));
}

#[test]
fn a_fresh_dora_adapter_changes_nothing_on_the_gpu() {
    starts_as_its_base("dora = true", GPU);
}

#[test]
fn dropout_changes_with_the_seed_and_the_step() {
    // Nothing is learnt and every step has the same rows, so only the masks differ.
    let losses = |seed: u32| {
        let (outcome, _) = Fixture::new("dropout").train(&format!("lr = 0.0; batch = 9; steps = 2; seed = {seed}"));
        outcome.steps.into_iter().map(|[loss, _]| loss)
    };
    let mut all: Vec<f64> = losses(0).chain(losses(1)).collect();
    all.sort_by(f64::total_cmp);
    assert!(all.windows(2).all(|pair| pair[1] - pair[0] > 1e-5), "{all:?}");
}

#[test]
fn the_last_weights_are_saved_beside_their_average() {
    let fixture = Fixture::new("ema");
    let mut run = fixture::start(&fixture.settings, Task::Train);
    Outcome::of(&mut run);
    let latest = fixture::tensors(&fixture::saved(&mut run)["without-ema/adapter_model.safetensors"]);
    assert!(latest == fixture.train("ema = 0.0").0.tensors);
}
