//! The defaults. Those that depend on the model or the data are filled in when they are known.

use willfit_formats::AdapterConfig;
use willfit_graph::Lora;

use super::{Method, Settings};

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
            revision: None,
            dropout: self.lora_dropout.unwrap_or_default(),
            rslora: self.rslora,
            dora: self.dora,
            embeddings: self.train_embeddings,
            head: self.train_head,
            train_vision: self.train_vision,
            expert_only: self.expert_only,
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
        let per_epoch = rows.div_ceil(self.batch() as usize).min(self.epoch_steps.unwrap_or(u32::MAX) as usize) as f64;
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
            warmup: self.cycle_share().is_none().then(|| self.warmup(steps)),
            warmup_share: self.cycle_share(),
            weight_decay: Some(self.weight_decay.unwrap_or_default()),
            clip: Some(self.clip()),
            batch: Some(self.batch()),
            steps: Some(steps),
            epochs: None,
            ..self.clone()
        }
    }
}
