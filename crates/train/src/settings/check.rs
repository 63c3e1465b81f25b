//! Refuses settings that are out of range or contradict each other.

use super::{Offload, Quantize, Settings};
use crate::{Error, Result};

/// Twice the longest context in use.
const MAX_TOKENS: u32 = 1 << 21;
const MAX_RANK: u32 = 4096;
const MAX_BATCH: u32 = 1 << 20;
/// A dispatch over more tokens would outlast a driver's patience.
const MAX_BLOCK_TOKENS: u32 = 16_384;
const MIN_BUFFER_BYTES: u64 = 4 << 10;

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        let clash = |flags: &str, cause: &str, next_step: &str| Err(Error::bad_input(flags, cause, next_step));
        if self.steps.is_some() && self.epochs.is_some() {
            return clash("--steps and --epochs", "both set the length of the run", "Give only one");
        }
        if self.save_every.is_some() && self.save_minutes.is_some() {
            return clash("--save-every and --save-minutes", "both say when to save", "Give only one");
        }
        if self.eval_split.is_some() && !self.eval_data.is_empty() {
            return clash("--eval-split and --eval-data", "both choose the held-out rows", "Give only one");
        }
        let holds_out = self.eval_split.is_some() || !self.eval_data.is_empty();
        if self.patience.is_some() && !holds_out {
            return clash("--patience", "there are no held-out rows to judge by", "Add --eval-data or --eval-split");
        }
        if self.eval_every.is_some() && !holds_out && self.sample.is_empty() {
            return clash("--eval-every", "there is nothing to do then", "Add --eval-data, --eval-split or --sample");
        }
        if self.is_full() {
            let lora_only = [
                ("--rank", self.rank.is_some()),
                ("--alpha", self.alpha.is_some()),
                ("--targets", !self.targets.is_empty()),
                ("--lora-dropout", self.lora_dropout.is_some()),
                ("--rslora", self.rslora),
                ("--dora", self.dora),
                ("--train-embeddings", self.train_embeddings),
                ("--train-head", self.train_head),
                ("--adapter", self.adapter.is_some()),
                ("--quantize", self.quantize.unwrap_or_default() != Quantize::None),
                ("--pin-offload weights", self.pin_offload.contains(&Offload::Weights)),
            ];
            if let Some((flag, _)) = lora_only.iter().find(|(_, given)| *given) {
                let cause = "--method full has no adapter and no frozen weights";
                return clash(flag, cause, "Leave it out, or use --method lora");
            }
        }
        let is_list = |list: &[Offload]| !list.contains(&Offload::Auto) && !list.contains(&Offload::None);
        if self.offload.len() > 1 && !is_list(&self.offload) {
            return clash("--offload", "auto and none stand alone", "Give one of them, or a list");
        }
        if !is_list(&self.pin_offload) {
            return clash("--pin-offload", "it takes only a list", "Name some of activations,optimizer,weights");
        }
        let permitted = |what| matches!(self.offload[..], [] | [Offload::Auto]) || self.offload.contains(what);
        if let Some(what) = self.pin_offload.iter().find(|what| !permitted(what)) {
            return clash(
                "--pin-offload",
                &format!("--offload does not permit {what}"),
                "Add it there, or leave it out",
            );
        }
        Ok(())
    }

    fn check_ranges(&self) -> Result<()> {
        let counts = [
            ("--max-length", self.max_length, 2, MAX_TOKENS),
            ("--rank", self.rank, 1, MAX_RANK),
            ("--batch", self.batch, 1, MAX_BATCH),
            ("--steps", self.steps, 1, i32::MAX as u32),
            ("--eval-every", self.eval_every, 1, i32::MAX as u32),
            ("--patience", self.patience, 1, i32::MAX as u32),
            ("--save-every", self.save_every, 1, i32::MAX as u32),
            ("--keep-checkpoints", self.keep_checkpoints, 1, i32::MAX as u32),
            ("--micro-batch-tokens", self.micro_batch_tokens, 2, MAX_TOKENS),
            ("--block-tokens", self.block_tokens, 1, MAX_BLOCK_TOKENS),
        ];
        for (flag, value, least, most) in counts {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                return Err(out_of_range(flag, value, &format!("from {least} to {most}")));
            }
        }
        let numbers = [
            ("--alpha", self.alpha, f64::MIN_POSITIVE..1e6, "above 0, below a million"),
            ("--epochs", self.epochs, f64::MIN_POSITIVE..1e6, "above 0, below a million"),
            ("--lr", self.lr, 0.0..1e6, "from 0, below a million"),
            ("--weight-decay", self.weight_decay, 0.0..1e6, "from 0, below a million"),
            ("--clip", self.clip, 0.0..1e30, "from 0, which turns clipping off"),
            ("--lora-dropout", self.lora_dropout, 0.0..1.0, "from 0, below 1"),
            ("--eval-split", self.eval_split, f64::MIN_POSITIVE..1.0, "above 0, below 1"),
            ("--save-minutes", self.save_minutes, f64::MIN_POSITIVE..1e6, "above 0, below a million"),
            ("--ema", self.ema, 0.0..1.0, "from 0, below 1"),
        ];
        for (flag, value, range, wanted) in numbers {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return Err(out_of_range(flag, value, wanted));
            }
        }
        if let Some(seed) = self.seed.filter(|&seed| i64::try_from(seed).is_err()) {
            return Err(out_of_range("--seed", seed, "below 2^63, so that a settings file can hold it"));
        }
        match self.buffer_limit.filter(|size| size.0 < MIN_BUFFER_BYTES) {
            Some(size) => Err(out_of_range("--buffer-limit", size, "from 4KiB")),
            None => Ok(()),
        }
    }
}

fn out_of_range(flag: &str, value: impl std::fmt::Display, wanted: &str) -> Error {
    Error::bad_input(flag, format!("{value} is out of range"), format!("Give a number {wanted}"))
}
