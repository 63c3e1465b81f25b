//! The settings of the kind of model, and of the method, that are not in use. They come back when that one does.

use std::collections::HashMap;

use willfit_train::{Method, Settings};

use super::names::control;
use crate::fields;

/// These say where a run happens and what it reads, so they hold for any model.
const FOR_ANY_MODEL: [&str; 14] = [
    "model",
    "adapter",
    "data",
    "eval_data",
    "random_weights",
    "resume",
    "gpu",
    "gpus",
    "memory",
    "host_memory",
    "device",
    "precision",
    "buffer_limit",
    "no_tune",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Models { is_policy: bool },
    Method { is_policy: bool, is_full: bool },
}

/// Keys and texts.
#[derive(Default)]
pub struct SetAside(HashMap<Owner, Vec<(String, String)>>);

impl SetAside {
    /// `settings` has just been given a model of the other kind.
    pub fn switch_model(&mut self, settings: &mut Settings, is_policy: bool) {
        let owners = [!is_policy, is_policy].map(|is_policy| Owner::Models { is_policy });
        self.swap(settings, owners, |key, _| !FOR_ANY_MODEL.contains(&key));
    }

    /// `settings` has just been given the other method.
    pub fn switch_method(&mut self, settings: &mut Settings, is_policy: bool) {
        let (is_full, expert_only) = (settings.is_full(), settings.expert_only);
        let needs_lora = |key: &str, text: &str| {
            let passes = |method| {
                let mut alone = Settings::default();
                (alone.method, alone.expert_only) = (Some(method), expert_only);
                fields::set(&mut alone, key, text).is_ok() && alone.check().is_ok()
            };
            key == "train_vision" || passes(Method::Lora) && !passes(Method::Full)
        };
        let owners = [!is_full, is_full].map(|is_full| Owner::Method { is_policy, is_full });
        // A rate that suits one method is about fifteen times off for the other.
        self.swap(settings, owners, |key, text| key == "lr" || is_full && needs_lora(key, text));
    }

    fn swap(&mut self, settings: &mut Settings, [old, new]: [Owner; 2], is_own: impl Fn(&str, &str) -> bool) {
        let returning = self.0.remove(&new).unwrap_or_default();
        let mut leaving = fields::texts(settings);
        leaving
            .retain(|(key, text)| !text.is_empty() && (is_own(key, text) || returning.iter().any(|it| it.0 == *key)));
        leaving.iter().for_each(|(key, _)| fields::reset(settings, key));
        for (key, text) in returning {
            fields::set(settings, &key, &text).expect("a setting's own text parses");
        }
        // Some may be there still, if a suggestion or a reset made the last switch.
        let kept = self.0.entry(old).or_default();
        kept.retain(|(key, _)| leaving.iter().all(|it| it.0 != *key));
        kept.extend(leaving);
    }

    /// What to say under the control of this key, so that nothing leaves unseen.
    pub fn remark(&self, key: &str, settings: &Settings, is_policy: bool) -> Option<String> {
        let (owner, name, for_policy) = match (key, !settings.is_full()) {
            ("model", _) if is_policy => (Owner::Models { is_policy: false }, "language models", false),
            ("model", _) => (Owner::Models { is_policy: true }, "robot policies", true),
            ("method", is_full) => {
                (Owner::Method { is_policy, is_full }, if is_full { "Full" } else { "LoRA" }, is_policy)
            }
            _ => return None,
        };
        let controls = self.0.get(&owner)?.iter().filter_map(|(key, _)| control(key, for_policy));
        let labels: Vec<_> = controls.map(|field| field.label).collect();
        (!labels.is_empty()).then(|| format!("Kept for {name}: {}.", labels.join(", ")))
    }
}
