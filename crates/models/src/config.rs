//! Typed access to a `config.json`, with errors that name the key.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use willfit_ops::DType;

/// Of parameters. It is over twice the largest released dense model, and bounds the time that planning takes.
pub(crate) const MAX_BILLIONS: u64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not a JSON object; use the config.json that transformers saved with the model")]
    NotAnObject,
    #[error("`{0}` is missing; use the file that came with the model")]
    Missing(String),
    #[error("`{key}` is {value}, but must be {wanted}; correct it, or fetch the file again")]
    Invalid { key: String, value: String, wanted: String },
    #[error("`{key}` is {value}, which willfit does not implement; {advice}")]
    Unsupported { key: String, value: String, advice: String },
    #[error("its sizes come to {0} billion parameters, and at most {MAX_BILLIONS} billion can be planned; check them")]
    TooLarge(u64),
}

impl ConfigError {
    /// The same fault, in the object under `parent`.
    pub(crate) fn within(self, parent: &str) -> Self {
        self.renamed(|key| format!("{parent}.{key}"))
    }

    pub(crate) fn renamed(mut self, rename: impl Fn(&str) -> String) -> Self {
        if let Self::Missing(key) | Self::Invalid { key, .. } | Self::Unsupported { key, .. } = &mut self {
            *key = rename(key);
        }
        self
    }
}

pub(crate) struct Config<'a>(pub &'a Map<String, Value>);

impl<'a> Config<'a> {
    pub fn new(json: &'a Value) -> Result<Self, ConfigError> {
        json.as_object().map(Self).ok_or(ConfigError::NotAnObject)
    }

    /// `default` when the key is absent, and `None` when it is null: transformers tells the two apart.
    pub fn nullable<T: DeserializeOwned>(&self, key: &str, default: Option<T>) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.0.get(key) else { return Ok(default) };
        serde_json::from_value(value.clone()).map_err(|error| {
            let message = error.to_string();
            self.invalid(key, message.rsplit("expected ").next().unwrap_or_default())
        })
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T, ConfigError> {
        Ok(self.nullable(key, None)?.unwrap_or(default))
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, ConfigError> {
        self.nullable(key, None)?.ok_or_else(|| ConfigError::Missing(key.to_owned()))
    }

    /// A count from 1 to `most`. Without a default, the key is required.
    pub fn count(&self, key: &str, default: Option<u32>, most: u32) -> Result<u32, ConfigError> {
        let wanted = || self.invalid(key, &format!("a whole number from 1 to {most}"));
        let count = self.nullable(key, None).map_err(|_| wanted())?.or(default);
        let count = count.ok_or_else(|| ConfigError::Missing(key.to_owned()))?;
        if (1..=most).contains(&count) { Ok(count) } else { Err(wanted()) }
    }

    /// A number above zero, or null.
    pub fn positive(&self, key: &str, default: Option<f64>) -> Result<Option<f64>, ConfigError> {
        match self.nullable(key, default) {
            Ok(number) if number.is_none_or(|number| number > 0.0 && (number as f32).is_normal()) => Ok(number),
            _ => Err(self.invalid(key, "a number above 0")),
        }
    }

    /// From the first of `keys` that is there. The weights' own headers have the last word.
    pub fn stored_as(&self, keys: &[&str], usual: DType) -> Result<DType, ConfigError> {
        let Some(key) = keys.iter().find(|key| self.0.contains_key(**key)) else { return Ok(usual) };
        match self.nullable::<String>(key, None)?.as_deref() {
            None | Some("auto") => Ok(usual),
            Some("bfloat16") => Ok(DType::Bf16),
            Some("float16") => Ok(DType::F16),
            Some("float32") => Ok(DType::F32),
            Some(_) => Err(self.unsupported(key, "use a copy of the model in bfloat16, float16 or float32")),
        }
    }

    /// Refuses an option that changes the maths, unless it is absent, null or at its harmless value.
    pub fn refuse_unless(&self, key: &str, harmless: Value, advice: &str) -> Result<(), ConfigError> {
        let is_harmless = |value: &Value| {
            value.is_null() || *value == harmless || value.as_f64().is_some_and(|n| Some(n) == harmless.as_f64())
        };
        if self.0.get(key).is_none_or(is_harmless) { Ok(()) } else { Err(self.unsupported(key, advice)) }
    }

    /// Refuses the `count` read from `key` unless a run of that many columns ends on 16 bytes, as the parts of a fused
    /// projection must.
    pub fn in_fours(&self, key: &str, count: u32) -> Result<u32, ConfigError> {
        let advice = "in this family it must be a multiple of 4";
        if count.is_multiple_of(4) { Ok(count) } else { Err(self.unsupported(key, advice)) }
    }

    pub fn invalid(&self, key: &str, wanted: &str) -> ConfigError {
        ConfigError::Invalid { key: key.to_owned(), value: self.quote(key), wanted: wanted.to_owned() }
    }

    pub fn unsupported(&self, key: &str, advice: &str) -> ConfigError {
        ConfigError::Unsupported { key: key.to_owned(), value: self.quote(key), advice: advice.to_owned() }
    }

    fn quote(&self, key: &str) -> String {
        match self.0.get(key) {
            None => "absent".to_owned(),
            Some(Value::Object(_) | Value::Array(_)) => "set".to_owned(),
            Some(value) => value.to_string().chars().take(60).collect(),
        }
    }
}
