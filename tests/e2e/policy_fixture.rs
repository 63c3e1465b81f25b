//! The policies that tests/reference/policies.py writes, and how a run is held against one.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use pollster::block_on;
use safetensors::SafeTensors;
use serde_json::Value;
use tempfile::TempDir;
use willfit_models::PolicyRow;
use willfit_train::{Run, Settings, Setup, Task};

use crate::fixture::{self, CPU, Tensors, distance};
use crate::{assert_close, with};

/// So large that a weight's rounding is nothing beside its update, which then gives the gradient.
const LEARNING_RATE: f32 = 1024.0;
const ADAPTER: &str = "adapter_model.safetensors";

/// What is trained.
#[derive(Clone, Copy)]
pub struct Job {
    pub changes: &'static str,
    /// The variant of the reference that has its figures.
    variant: &'static str,
    /// Parts of the names in that variant which this job leaves alone.
    frozen: &'static [&'static str],
}

pub const FULL: Job = Job { changes: "method = 'full'", variant: "full", frozen: &[] };
pub const FULL_EXPERT: Job = Job {
    changes: "method = 'full'; expert_only = true",
    frozen: &["vision_tower", "multi_modal_projector", "language_model", "lm_head"],
    ..FULL
};
pub const LORA: Job = Job { changes: "", variant: "lora", frozen: &["vision_tower", "multi_modal_projector"] };
pub const LORA_VISION: Job = Job { changes: "train_vision = true", frozen: &[], ..LORA };
pub const LORA_EXPERT: Job = Job { changes: "expert_only = true", variant: "expert", frozen: &[] };

/// Errors relative to the reference. The last two are the largest of any tensor or row.
pub struct Errors {
    loss: f64,
    gradients: f64,
    actions: f64,
}

impl fmt::Display for Errors {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { loss, gradients, actions } = self;
        write!(formatter, "off by {loss:.1e} in the loss, {gradients:.1e} in a gradient, {actions:.1e} in actions")
    }
}

pub struct Policy {
    folder: PathBuf,
    job: Job,
    expected: Value,
    pub rows: Vec<PolicyRow>,
    /// One step of SGD on all the rows.
    pub settings: Settings,
    adapter: TempDir,
}

fn norm(values: &[f32]) -> f64 {
    distance(values, &vec![0.0; values.len()])
}

fn read_rows(folder: &Path, described: &[Value]) -> Vec<PolicyRow> {
    let tensors = fixture::tensors(&fs::read(folder.join("rows.safetensors")).unwrap());
    let row = |(index, row): (usize, &Value)| {
        let own = |name: &str| tensors[name].chunks(tensors[name].len() / described.len()).nth(index).unwrap().to_vec();
        let images = own("images");
        PolicyRow {
            images: images.chunks(images.len() / 2).map(<[f32]>::to_vec).collect(),
            ids: serde_json::from_value(row["ids"].clone()).unwrap(),
            prompt_tokens: row["prompt_tokens"].as_u64().unwrap() as usize,
            state: own("state"),
            actions: own("actions"),
            noise: own("noise"),
            time: row["time"].as_f64().unwrap() as f32,
        }
    };
    described.iter().enumerate().map(row).collect()
}

/// By their names without the wrappers in which PEFT, openpi and transformers differ.
fn unwrapped(file: &[u8]) -> Tensors {
    const WRAPPERS: [&str; 5] = ["base_model", "model", "paligemma_with_expert", "paligemma", "vision_model"];
    let short = |name: String| {
        let parts: Vec<_> = name.split('.').filter(|part| !WRAPPERS.contains(part)).collect();
        parts.join(".").replace("language_model.embed_tokens", "lm_head")
    };
    fixture::tensors(file).into_iter().map(|(name, values)| (short(name), values)).collect()
}

pub fn trained_tensors(run: &mut Run) -> Tensors {
    let files = fixture::saved(run);
    unwrapped(files.get(ADAPTER).unwrap_or_else(|| &files["model.safetensors"]))
}

impl Policy {
    pub fn new(name: &str, job: Job) -> Self {
        Self::at(fixture::path("policies").join(name), job)
    }

    pub fn at(folder: PathBuf, job: Job) -> Self {
        let expected = fixture::read_json(&folder.join("expected.json"));
        let rows = read_rows(&folder, expected["rows"].as_array().unwrap());
        let plain = "schedule = 'constant'; warmup = 0; no_shuffle = true; precision = 'f32'; no_tune = true";
        let sgd = format!("optimizer = 'sgd'; lr = {LEARNING_RATE:?}; weight_decay = 0.0; clip = 0.0; steps = 1");
        let changes = format!("{CPU}; {plain}; {sgd}; batch = {}; {}", rows.len(), job.changes);
        let mut settings = with(&Settings::default(), &changes);
        settings.model = Some(folder.join("model").display().to_string());
        let mut policy = Self { folder, job, expected, rows, settings, adapter: tempfile::tempdir().unwrap() };
        if job.variant != FULL.variant {
            policy.adopt_the_reference_factors();
        }
        policy
    }

    /// Saves a fresh adapter, and puts the reference's A and B in the place of its own.
    fn adopt_the_reference_factors(&mut self) {
        let shape = format!("rank = {}; alpha = {}.0", self.expected["rank"], self.expected["alpha"]);
        let mut files = fixture::saved(&mut self.start(&shape));
        let factors = fs::read(self.folder.join("factors.safetensors")).unwrap();
        let [factors, fresh] = [&factors, &files[ADAPTER]].map(|file| SafeTensors::deserialize(file).unwrap());
        let tensors = fresh.iter().map(|(name, own)| match name.contains(".lora_") {
            true => (name, factors.tensor(name).unwrap()),
            false => (name, own),
        });
        files.insert(ADAPTER.to_owned(), safetensors::serialize(tensors, None).unwrap());
        files.into_iter().for_each(|(name, bytes)| fs::write(self.adapter.path().join(name), bytes).unwrap());
        self.settings.adapter = Some(self.adapter.path().display().to_string());
    }

    pub fn setup(&self, changes: &str, task: Task) -> Setup {
        block_on(Setup::with_policy_rows(with(&self.settings, changes), task, self.rows.clone())).unwrap()
    }

    /// Its memory starts as NaN.
    pub fn start(&self, changes: &str) -> Run {
        block_on(self.setup(changes, Task::Train).start_with(true)).unwrap()
    }

    fn loss(&self) -> f64 {
        self.expected[self.job.variant]["loss"].as_f64().unwrap()
    }

    /// The held-out loss and the actions must be the reference's within `tolerance`. Gives the actions' error.
    #[track_caller]
    pub fn assert_predicts(&self, run: &mut Run, tolerance: f64, what: &str) -> f64 {
        let what = format!("{}, {}, {what}", self.folder.display(), self.job.changes);
        let (held_out, actions) = (block_on(run.evaluate()).unwrap().loss, self.action_error(run, &what));
        assert_close(&format!("{what}: the held-out loss"), held_out, self.loss(), tolerance);
        assert!(actions <= tolerance, "{what}: the actions are off by {actions}");
        actions
    }

    /// So must the step's loss and gradients.
    #[track_caller]
    pub fn assert_matches(&self, mut run: Run, tolerance: f64, what: &str) -> Errors {
        let actions = self.assert_predicts(&mut run, tolerance, what);
        let what = format!("{}, {}, {what}", self.folder.display(), self.job.changes);
        let before = trained_tensors(&mut run);
        let trained = block_on(run.step()).unwrap().unwrap().loss;
        assert_close(&format!("{what}: the step's loss"), trained, self.loss(), tolerance);

        let errors = self.gradient_errors(&before, &trained_tensors(&mut run), &what);
        let wrong: Vec<_> = errors.iter().filter(|(_, error)| error.is_nan() || *error > tolerance).collect();
        assert!(wrong.is_empty(), "{what}: these gradients are off by {wrong:#?}");
        let gradients = errors.into_iter().map(|(_, error)| error).fold(0.0, f64::max);
        Errors { loss: (trained / self.loss() - 1.0).abs(), gradients, actions }
    }

    /// pi0-FAST's greedy ids must be equal.
    fn action_error(&self, run: &mut Run, what: &str) -> f64 {
        let sampled = self.expected[self.job.variant]["sampled"].as_array().unwrap();
        let error = |(row, expected): (&PolicyRow, &Value)| {
            if let Ok(ids) = serde_json::from_value::<Vec<u32>>(expected.clone()) {
                assert_eq!(block_on(run.act_ids(row, ids.len())).unwrap(), ids, "{what}: the greedy ids");
                return 0.0;
            }
            let actions: Vec<f32> = serde_json::from_value(expected.clone()).unwrap();
            distance(&block_on(run.act(row)).unwrap(), &actions) / norm(&actions)
        };
        self.rows.iter().zip(sampled).map(error).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap()
    }

    /// For each tensor that the job trains. Any other must not have moved.
    fn gradient_errors(&self, before: &Tensors, after: &Tensors, what: &str) -> Vec<(String, f64)> {
        let mut expected = unwrapped(&fs::read(self.folder.join(format!("{}.safetensors", self.job.variant))).unwrap());
        expected.retain(|name, _| !self.job.frozen.iter().any(|part| name.contains(part)));
        for (name, values) in after.iter().filter(|(name, _)| !expected.contains_key(*name)) {
            assert!(*values == before[name], "{what}: {name} should be frozen");
        }
        let error = |(name, gradient): (&String, &Vec<f32>)| {
            let found: Vec<_> = match after.get(name) {
                Some(after) => before[name].iter().zip(after).map(|(old, new)| (old - new) / LEARNING_RATE).collect(),
                None => vec![0.0; gradient.len()],
            };
            // A softmax ignores the keys' bias, so its gradient is rounding alone, and has to be small beside another.
            let size = norm(&expected[&name.replace("k_proj.bias", "q_proj.bias")]);
            (name.clone(), distance(&found, gradient) / size.max(f64::MIN_POSITIVE))
        };
        expected.iter().map(error).collect()
    }
}
