//! The plan that is kept beside the current one, also past a reload.

use eframe::Storage;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::planner::Planner;
use crate::question::Question;

/// The number is the version of what is stored.
const KEY: &str = "willfit-pin-1";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub question: Question,
    /// Its model's, which a page could otherwise get again only from the hub or from the user.
    config: Value,
}

impl Pin {
    pub fn new(question: &Question, planner: &Planner) -> Option<Self> {
        Some(Self { question: question.clone(), config: planner.config(question.settings.model.as_ref()?)?.clone() })
    }

    pub fn restore(storage: &dyn Storage, planner: &mut Planner) -> Option<Self> {
        let pin: Self = serde_json::from_str(&storage.get_string(KEY)?).ok()?;
        let model = pin.question.settings.model.clone()?;
        if planner.model(&model).is_none() {
            planner.learn(model, pin.config.clone()).ok()?;
        }
        Some(pin)
    }

    pub fn save(pin: Option<&Self>, storage: &mut dyn Storage) {
        storage.set_string(KEY, serde_json::json!(pin).to_string());
    }
}
