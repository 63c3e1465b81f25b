//! One type is the TOML file, the flags and the record of a run.

mod check;
mod choices;
mod file;
mod size;

pub use choices::*;
use file::{names, paths};
use serde::{Deserialize, Serialize};
pub use size::Size;
use willfit_formats::AdapterConfig;
use willfit_graph::Lora;

/// What to do. A field that is `None` or empty takes its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "flags", derive(clap::Args), command(about = None, long_about = None))]
#[non_exhaustive]
pub struct Settings {
    /// A hub id, a folder, or a built-in size such as llama-3.1-8b
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model"))]
    pub model: Option<String>,
    /// Use seeded random weights and download none; without --data, random rows too
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model"))]
    pub random_weights: bool,
    /// A hub id, folder or file, when the model has no tokenizer beside it
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model"))]
    pub tokenizer: Option<String>,
    /// Start from this PEFT adapter; its config gives the rank, alpha and targets
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model", value_name = "DIR"))]
    pub adapter: Option<String>,
    /// Store the frozen weights as none, bf16, int8 or nf4 (default: none)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model", value_name = "TYPE"))]
    pub quantize: Option<Quantize>,
    /// The longest row (default: 2048, or the model's limit if that is less)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model", value_name = "TOKENS"))]
    pub max_length: Option<u32>,
    /// For random weights, adapters, the order of rows and sampling (default: 0)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Model", value_name = "N"))]
    pub seed: Option<u64>,

    /// Files or folders of rows
    #[serde(deserialize_with = "paths")]
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "PATH", num_args = 1..))]
    pub data: Vec<String>,
    /// The column that holds each conversation, if it has an unusual name
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "NAME"))]
    pub messages_column: Option<String>,
    /// The column that holds each prompt
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "NAME"))]
    pub prompt_column: Option<String>,
    /// The column that holds each answer
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "NAME"))]
    pub completion_column: Option<String>,
    /// The column that holds each system message
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "NAME"))]
    pub system_column: Option<String>,
    /// The column that holds plain text, all of it trained
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data", value_name = "NAME"))]
    pub text_column: Option<String>,
    /// Leave out, and name, the rows that cannot be read, instead of stopping
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Data"))]
    pub skip_bad_rows: bool,

    /// lora or full (default: lora)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub method: Option<Method>,
    /// The adapter's rank (default: 16)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "N"))]
    pub rank: Option<u32>,
    /// The adapter is scaled by alpha / rank (default: twice the rank)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub alpha: Option<f64>,
    /// all-linear, or a list such as q_proj,v_proj (default: all-linear)
    #[serde(deserialize_with = "names")]
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "LIST", value_delimiter = ','))]
    pub targets: Vec<String>,
    /// The share of the adapter's inputs to drop in training (default: 0)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub lora_dropout: Option<f64>,
    /// Scale the adapter by alpha over the square root of the rank
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub rslora: bool,
    /// Also train each output's magnitude (DoRA)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub dora: bool,
    /// Train the embedding table in full beside the adapter
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub train_embeddings: bool,
    /// Train the head in full beside the adapter
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub train_head: bool,
    /// adamw, adamw8bit or sgd (default: adamw)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "NAME"))]
    pub optimizer: Option<Optimizer>,
    /// Save a moving average of the trained weights, such as 0.99; 0 is none (default: 0)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "DECAY"))]
    pub ema: Option<f64>,
    /// The peak learning rate (default: 3e-4 for lora, 2e-5 for full)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub lr: Option<f64>,
    /// cosine, linear or constant (default: cosine)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "NAME"))]
    pub schedule: Option<Schedule>,
    /// Steps over which the rate rises (default: 5% of them, at most 100)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "STEPS"))]
    pub warmup: Option<u32>,
    /// On every trained weight (default: 0)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub weight_decay: Option<f64>,
    /// The largest global gradient norm; 0 is no limit (default: 1)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub clip: Option<f64>,
    /// Rows in one optimizer step (default: 4)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "ROWS"))]
    pub batch: Option<u32>,
    /// Train for this many steps, instead of a number of epochs
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "N"))]
    pub steps: Option<u32>,
    /// Passes over the data (default: 3)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "X"))]
    pub epochs: Option<f64>,
    /// Take the rows in the order of their files
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training"))]
    pub no_shuffle: bool,
    /// Pin recomputation: auto, none, layers, nested, or a number of layers (default: auto)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Training", value_name = "WHAT"))]
    pub recompute: Option<Recompute>,

    /// Held-out rows, whose loss is measured during the run
    #[serde(deserialize_with = "paths")]
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "PATH", num_args = 1..))]
    pub eval_data: Vec<String>,
    /// Hold out this share of --data instead, such as 0.05
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "SHARE"))]
    pub eval_split: Option<f64>,
    /// Validate and sample every N steps (default: after each epoch)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "N"))]
    pub eval_every: Option<u32>,
    /// Stop after N validations in a row with no better loss
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "N"))]
    pub patience: Option<u32>,
    /// Show the answer to this prompt before, during and after training; may be repeated
    #[serde(deserialize_with = "paths")]
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "PROMPT"))]
    pub sample: Vec<String>,
    /// Write a checkpoint every N steps, instead of by the clock
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "N"))]
    pub save_every: Option<u32>,
    /// Minutes between checkpoints (default: 15)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "X"))]
    pub save_minutes: Option<f64>,
    /// How many checkpoints to keep, besides the best (default: 2)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints", value_name = "N"))]
    pub keep_checkpoints: Option<u32>,
    /// Go on from the last checkpoint in --out, or start if there is none
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Validation and checkpoints"))]
    pub resume: bool,

    /// auto, gpu, cpu, or a number from `willfit devices` (default: auto)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory"))]
    pub device: Option<Device>,
    /// auto, f32 or mixed (default: auto)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory"))]
    pub precision: Option<Precision>,
    /// Do not time kernels to find the fastest
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory"))]
    pub no_tune: bool,
    /// The device's budget, such as 20GiB (default: what is free, less a reserve)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "SIZE"))]
    pub memory: Option<Size>,
    /// The host's budget (default: what is free, less a reserve)
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "SIZE"))]
    pub host_memory: Option<Size>,
    /// Plan for a known card, such as rtx-4090; `willfit devices` lists them
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "NAME"))]
    pub gpu: Option<String>,
    /// What may be kept on the host: auto, none, or some of activations,optimizer,weights (default: auto)
    #[serde(deserialize_with = "names")]
    #[cfg_attr(
        feature = "flags",
        arg(long, help_heading = "Device and memory", value_name = "LIST", value_delimiter = ','),
        arg(action = clap::ArgAction::Set)
    )]
    pub offload: Vec<Offload>,
    /// What must be kept on the host, even with room to spare
    #[serde(deserialize_with = "names")]
    #[cfg_attr(
        feature = "flags",
        arg(long, help_heading = "Device and memory", value_name = "LIST", value_delimiter = ',')
    )]
    pub pin_offload: Vec<Offload>,
    /// Pin the room for packed rows in one forward and backward pass
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "N"))]
    pub micro_batch_tokens: Option<u32>,
    /// Pin the number of tokens that go through a layer at once
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "N"))]
    pub block_tokens: Option<u32>,
    /// Keep every buffer below this size, for a driver that promises more than it can do
    #[cfg_attr(feature = "flags", arg(long, help_heading = "Device and memory", value_name = "SIZE"))]
    pub buffer_limit: Option<Size>,
}

/// The defaults. Those that depend on the model or the data are filled in when they are known.
impl Settings {
    pub(crate) fn is_full(&self) -> bool {
        self.method == Some(Method::Full)
    }

    pub(crate) fn rank(&self) -> u32 {
        self.rank.unwrap_or(16)
    }

    pub(crate) fn alpha(&self) -> f64 {
        self.alpha.unwrap_or(2.0 * f64::from(self.rank()))
    }

    pub(crate) fn targets(&self) -> Vec<String> {
        let given = self.targets.iter().map(|target| target.trim().to_owned());
        if self.targets.is_empty() { vec![willfit_graph::ALL_LINEAR.to_owned()] } else { given.collect() }
    }

    /// The adapter that these settings describe, on no base.
    pub(crate) fn adapter_config(&self) -> AdapterConfig {
        AdapterConfig {
            rank: self.rank() as usize,
            alpha: self.alpha(),
            targets: self.targets(),
            base_model: None,
            dropout: self.lora_dropout.unwrap_or_default(),
            rslora: self.rslora,
            dora: self.dora,
            embeddings: self.train_embeddings,
            head: self.train_head,
        }
    }

    pub(crate) fn lora(&self) -> Lora {
        let config = self.adapter_config();
        let (tables, AdapterConfig { alpha, targets, dropout, rslora, dora, .. }) = (config.tables(), config);
        Lora { rank: self.rank(), alpha, targets, dropout, rslora, dora, tables }
    }

    pub(crate) fn ema(&self) -> Option<f64> {
        self.ema.filter(|&decay| decay > 0.0)
    }

    pub(crate) fn lr(&self) -> f64 {
        self.lr.unwrap_or(if self.is_full() { 2e-5 } else { 3e-4 })
    }

    pub(crate) fn warmup(&self, steps: u32) -> u32 {
        self.warmup.unwrap_or((steps / 20).min(100))
    }

    pub(crate) fn clip(&self) -> f64 {
        self.clip.unwrap_or(1.0)
    }

    pub(crate) fn batch(&self) -> u32 {
        self.batch.unwrap_or(4)
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn save_seconds(&self) -> f64 {
        60.0 * self.save_minutes.unwrap_or(15.0)
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn keep_checkpoints(&self) -> u32 {
        self.keep_checkpoints.unwrap_or(2)
    }

    pub(crate) fn steps(&self, rows: usize) -> u32 {
        let per_epoch = rows.div_ceil(self.batch() as usize) as f64;
        self.steps.unwrap_or((self.epochs.unwrap_or(3.0) * per_epoch).ceil() as u32)
    }

    pub(crate) fn max_length(&self, max_positions: Option<u32>) -> u32 {
        self.max_length.unwrap_or(max_positions.unwrap_or(u32::MAX).clamp(2, 2048))
    }

    /// With the training defaults written out, so that a run's record means the same after a default changes.
    pub(crate) fn spelt_out(&self, steps: u32) -> Self {
        let lora = !self.is_full();
        Self {
            method: Some(self.method.unwrap_or_default()),
            quantize: Some(self.quantize.unwrap_or_default()),
            seed: Some(self.seed.unwrap_or_default()),
            rank: lora.then(|| self.rank()),
            alpha: lora.then(|| self.alpha()),
            targets: if lora { self.targets() } else { Vec::new() },
            optimizer: Some(self.optimizer.unwrap_or_default()),
            lr: Some(self.lr()),
            schedule: Some(self.schedule.unwrap_or_default()),
            warmup: Some(self.warmup(steps)),
            weight_decay: Some(self.weight_decay.unwrap_or_default()),
            clip: Some(self.clip()),
            batch: Some(self.batch()),
            steps: Some(steps),
            epochs: None,
            ..self.clone()
        }
    }

    /// For a step counted from 1. Neither the first step nor the last is wasted on a rate of zero.
    pub(crate) fn learning_rate(&self, step: u32, steps: u32) -> f64 {
        let warmup = self.warmup(steps);
        if step <= warmup {
            return self.lr() * f64::from(step) / f64::from(warmup);
        }
        let progress = f64::from(step - 1 - warmup) / f64::from(steps - warmup);
        let share = match self.schedule.unwrap_or_default() {
            Schedule::Constant => 1.0,
            Schedule::Linear => 1.0 - progress,
            Schedule::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * progress).cos(),
        };
        self.lr() * share
    }
}
