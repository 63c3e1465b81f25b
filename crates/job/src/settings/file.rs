//! Settings as text: the TOML file and the command line.

use std::sync::LazyLock;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::Settings;
use crate::error::did_you_mean;
use crate::{Error, Result};

/// A file may state it as `version`. One that does not is of version 1.
const VERSION: i64 = 1;

/// The flag that sets a key.
pub fn flag_of(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// A value as it is typed after its flag.
pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Settings {
    /// Reads a settings file. `name` is what errors call it.
    pub fn from_toml(name: &str, text: &str) -> Result<Self> {
        let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let line = 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
            let next_step = "Write each setting as `key = value`, with text in quotes (single ones for a Windows path)";
            Error::bad_input(format!("{name}:{line}"), error.message().trim(), next_step)
        })?;
        if let Some(version) = table.remove("version").filter(|version| version.as_integer() != Some(VERSION)) {
            let cause = format!("`version` is {version}, and this willfit reads version {VERSION}");
            return Err(Error::bad_input(name, cause, "Update willfit"));
        }
        let known = Self::default().fields();
        for (key, value) in &table {
            if !known.contains_key(key) {
                let nearest = did_you_mean(&key.replace('-', "_"), known.keys().map(String::as_str));
                let next_step =
                    nearest.unwrap_or("The keys are the flags of `willfit plan`, with underscores".to_owned());
                return Err(Error::bad_input(name, format!("there is no setting `{key}`"), next_step));
            }
            // One at a time, so that the message can name the key.
            Self::deserialize(toml::Table::from_iter([(key.clone(), value.clone())])).map_err(|error| {
                Error::bad_input(name, format!("`{key}` is {value}: {}", error.message()), "Correct its value")
            })?;
        }
        Self::deserialize(table).map_err(|error| Error::bad_input(name, error.message(), "Correct the file"))
    }

    /// A settings file with the fields that are set.
    pub fn to_toml(&self) -> String {
        let lines = self
            .given()
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key} = {}\n", toml::Value::try_from(value).ok()?)));
        format!("version = {VERSION}\n{}", lines.collect::<String>())
    }

    /// For another trainer's LoRA job that a flag turns into a full one.
    #[doc(hidden)]
    pub fn forget_adapter(&mut self) {
        (self.rank, self.alpha, self.lora_dropout, self.quantize) = (None, None, None, None);
        (self.dora, self.rslora, self.train_embeddings, self.train_head, self.train_vision) = Default::default();
        self.targets.clear();
    }

    /// These settings with the fields that `other` sets taken from it.
    #[must_use]
    pub fn overridden_by(&self, other: &Self) -> Self {
        macro_rules! merged {
            ($($option:ident)*; $($list:ident)*; $($switch:ident)*) => {
                Self {
                    $($option: other.$option.clone().or(self.$option.clone()),)*
                    $($list: if other.$list.is_empty() { &self.$list } else { &other.$list }.clone(),)*
                    $($switch: self.$switch || other.$switch,)*
                }
            };
        }
        let mut merged = merged!(
            resize model tokenizer adapter quantize max_length seed method rank alpha optimizer ema lr schedule warmup
            weight_decay clip batch steps epochs recompute device precision memory host_memory gpu micro_batch_tokens
            block_tokens buffer_limit messages_column prompt_column completion_column system_column text_column
            prompt_template chat_template_kwargs
            balance_loss lora_dropout eval_split eval_every patience save_every save_minutes keep_checkpoints data_slice
            eval_slice system_prompt default_prompt horizon action_dim norm_stats state_column action_column
            action_tokenizer beta1 beta2 epsilon start_lr final_lr warmup_share pack epoch_steps gpus resident_layers objective beta loss_type desirable_weight
            undesirable_weight generations scale_rewards predictions max_tokens temperature top_k top_p min_p
            reward_seconds answers_at_once;
            hub_commits data eval_data targets sample offload pin_offload cameras delta_mask data_weights reward
            reward_weights metric held_rows;
            random_weights no_shuffle skip_bad_rows rslora dora train_embeddings train_head resume no_tune resident_head
            alpaca_prompt train_on_prompt split_answers no_eos train_vision expert_only aloha no_augment no_state
            text_lines no_inherit mask_truncated generate
        );
        let is_replaced = |held: &&super::HeldRows| other.held_rows.iter().any(|new| new.path == held.path);
        merged.held_rows =
            self.held_rows.iter().filter(|held| !is_replaced(held)).chain(&other.held_rows).cloned().collect();
        // Each pair is two ways to say one thing.
        if other.steps.is_some() || other.epochs.is_some() {
            (merged.steps, merged.epochs) = (other.steps, other.epochs);
        }
        if other.warmup.is_some() || other.warmup_share.is_some() {
            (merged.warmup, merged.warmup_share) = (other.warmup, other.warmup_share);
        }
        if other.save_every.is_some() || other.save_minutes.is_some() {
            (merged.save_every, merged.save_minutes) = (other.save_every, other.save_minutes);
        }
        if other.eval_split.is_some() || !other.eval_data.is_empty() {
            (merged.eval_split, merged.eval_data) = (other.eval_split, other.eval_data.clone());
            merged.eval_slice.clone_from(&other.eval_slice);
        }
        // These describe the data that they came with.
        if !other.data.is_empty() && !self.data.is_empty() {
            (merged.data_slice, merged.data_weights) = (other.data_slice.clone(), other.data_weights.clone());
        }
        merged
    }

    /// The command-line words for the fields that are set, not quoted for any shell.
    pub fn to_flags(&self) -> Vec<String> {
        let mut words = Vec::new();
        for (key, value) in self.given() {
            let flag = flag_of(&key);
            // On its own, a value with a dash in front would be taken for a flag.
            let mut give = |value: String| match value.starts_with('-') {
                true => words.push(format!("{flag}={value}")),
                false => words.extend([flag.clone(), value]),
            };
            match &value {
                Value::Bool(_) => words.push(flag),
                Value::Array(items)
                    if !matches!(key.as_str(), "data" | "eval_data" | "sample" | "reward" | "metric") =>
                {
                    give(items.iter().map(word).collect::<Vec<_>>().join(","));
                }
                Value::Array(items) => items.iter().map(word).for_each(give),
                _ => give(word(&value)),
            }
        }
        words
    }

    fn fields(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(fields)) => fields,
            _ => unreachable!("a struct of plain fields is a JSON object"),
        }
    }

    #[doc(hidden)]
    pub fn given(&self) -> Map<String, Value> {
        static UNSET: LazyLock<Map<String, Value>> = LazyLock::new(|| Settings::default().fields());
        self.fields().into_iter().filter(|(key, value)| UNSET[key] != *value).collect()
    }
}

/// Text, or a table that becomes its JSON.
pub(super) fn object_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.as_ref().map(word))
}

/// A list, or one item alone.
pub(super) fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    list(deserializer, |text| vec![text.into()])
}

/// A list, or its items in one string with commas, as on the command line.
pub(super) fn names<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    list(deserializer, |text| text.split(',').map(Value::from).collect())
}

/// The same for numbers.
pub(super) fn numbers<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    list(deserializer, |text| text.split(',').map(|item| item.parse().unwrap_or_else(|_| item.into())).collect())
}

fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
    split: fn(&str) -> Vec<Value>,
) -> Result<Vec<T>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    serde_json::from_value(value.as_str().map(split).map_or(value, Value::Array)).map_err(D::Error::custom)
}
