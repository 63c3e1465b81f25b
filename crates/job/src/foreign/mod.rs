//! The YAML files of torchtune and mistral-finetune, as willfit's settings.
//!
//! Every key ends in one of three ways: it is honoured, it is reported as having no effect, or it is refused.

mod keys;
mod mistral;
mod overrides;
mod torchtune;
mod torchtune_data;
mod yaml;

use serde_json::Value;

use self::keys::Keys;
use crate::{Error, Result, Settings};

/// Hundreds of times the size of a real file.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trainer {
    Torchtune,
    MistralFinetune,
}

impl Trainer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torchtune => "torchtune",
            Self::MistralFinetune => "mistral-finetune",
        }
    }

    fn of(values: &Value) -> Option<Self> {
        let top = values.as_object()?;
        let has_any = |keys: &[&str]| keys.iter().any(|&key| top.contains_key(key));
        if top.values().any(|value| value.get("_component_").is_some()) {
            Some(Self::Torchtune)
        } else {
            (has_any(&["model_id_or_path"]) || has_any(&["seq_len"]) && has_any(&["lora", "optim", "run_dir"]))
                .then_some(Self::MistralFinetune)
        }
    }
}

/// Another trainer's job. Keys are written as paths, such as `optim.lr`, and each comes with the reason.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub trainer: Trainer,
    /// The parsed file, with its `${}` references resolved.
    pub values: Value,
    pub settings: Settings,
    /// The model's size, if the file implies one.
    pub built_in: Option<&'static str>,
    /// The file's own output folder.
    pub out: Option<String>,
    pub no_effect: Vec<(String, String)>,
    /// Honoured, though not quite as that trainer would.
    pub differs: Vec<(String, String)>,
    pub refused: Vec<(String, String)>,
}

/// `None` if the text is neither trainer's YAML. A file that lacks keys is read as far as it goes.
/// `overrides` are as `tune run` takes them, and references follow them.
pub fn read(text: &str, overrides: &[&str]) -> Result<Option<Foreign>> {
    if !["_component_", "model_id_or_path", "seq_len"].iter().any(|key| text.contains(key)) {
        return Ok(None);
    }
    if text.len() > MAX_BYTES {
        let cause = format!("it is over the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Error::bad_input("the YAML", cause, "Give the config alone"));
    }
    let mut values = yaml::parse(text)?;
    let Some(trainer) = Trainer::of(&values) else { return Ok(None) };
    let mut refused = overrides::apply(&mut values, overrides);
    if trainer == Trainer::Torchtune {
        refused.extend(yaml::resolve(&mut values));
    }
    let foreign = Foreign {
        trainer,
        values,
        settings: Settings::default(),
        built_in: None,
        out: None,
        no_effect: Vec::new(),
        differs: Vec::new(),
        refused,
    };
    let mut keys = Keys::new(foreign);
    match trainer {
        Trainer::Torchtune => torchtune::read(&mut keys),
        Trainer::MistralFinetune => mistral::read(&mut keys),
    }
    Ok(Some(keys.finish()))
}
