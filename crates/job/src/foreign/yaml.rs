//! YAML to values, and the `${a.b}` references that torchtune's files make to their own keys.

use serde_json::Value;

use super::MAX_BYTES;
use super::keys::{MAX_REFUSED, shortened};
use crate::{Error, Result};

/// Of references within references and of lists and maps, together. It also ends a circle.
const MAX_DEPTH: u32 = 80;

pub(super) fn parse(text: &str) -> Result<Value> {
    let budget = serde_saphyr::budget! { max_total_scalar_bytes: 4 * MAX_BYTES };
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false, budget: budget }).map_err(
        |error| {
            let cause = shortened(&error.to_string());
            Error::bad_input("the YAML", cause, "Write one `key: value` a line, each key once, indented with spaces")
        },
    )
}

/// Gives the keys whose references could not be resolved, and why. Those keep their text.
pub(super) fn resolve(values: &mut Value) -> Vec<(String, String)> {
    let mut resolver = Resolver { root: &values.clone(), bytes_left: 4 * MAX_BYTES };
    let mut unresolved = Vec::new();
    let mut waiting = vec![(String::new(), values)];
    while let Some((key, value)) = waiting.pop() {
        match value {
            Value::Object(map) => waiting.extend(map.iter_mut().map(|(name, value)| (joined(&key, name), value))),
            Value::Array(list) => {
                waiting
                    .extend(list.iter_mut().zip(0..).map(|(value, index)| (joined(&key, &index.to_string()), value)));
            }
            _ => match resolver.value(value, 0) {
                Ok(resolved) => *value = resolved,
                Err(why) => unresolved.push((key, why)),
            },
        }
    }
    unresolved.reverse();
    unresolved.truncate(MAX_REFUSED);
    unresolved
}

pub(super) fn joined(key: &str, name: &str) -> String {
    if key.is_empty() { shortened(name) } else { shortened(&format!("{key}.{name}")) }
}

/// The JSON pointer of a key such as `dataset.0.source`.
pub(super) fn pointer(key: &str) -> String {
    format!("/{}", key.replace('.', "/"))
}

struct Resolver<'a> {
    root: &'a Value,
    bytes_left: usize,
}

impl Resolver<'_> {
    fn value(&mut self, value: &Value, depth: u32) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err("its references go round in a circle".to_owned());
        }
        if depth > 0 {
            let size_bytes = size_of::<Value>() + value.as_str().map_or(0, str::len);
            self.spend(size_bytes)?;
        }
        match value {
            Value::String(text) => self.text(text, depth),
            Value::Array(list) => list.iter().map(|item| self.value(item, depth + 1)).collect(),
            Value::Object(map) => {
                self.spend(map.keys().map(String::len).sum())?;
                map.iter().map(|(name, item)| Ok((name.clone(), self.value(item, depth + 1)?))).collect()
            }
            _ => Ok(value.clone()),
        }
    }

    fn spend(&mut self, size_bytes: usize) -> Result<(), String> {
        self.bytes_left = self.bytes_left.saturating_sub(size_bytes);
        if self.bytes_left == 0 { Err("the file's references grow past 4 MiB".to_owned()) } else { Ok(()) }
    }

    /// A reference that stands alone keeps its value's type.
    fn text(&mut self, text: &str, depth: u32) -> Result<Value, String> {
        let (mut resolved, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or("a `${` is never closed")?;
            let target = self.root.pointer(&pointer(name.trim()));
            let target = target
                .ok_or_else(|| format!("`${{{}}}` is no key of this file; write its value out", shortened(name)))?;
            let value = self.value(target, depth + 1)?;
            if text.len() == name.len() + "${}".len() {
                return Ok(value);
            }
            resolved += before;
            resolved += &value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            rest = after;
        }
        Ok((resolved + rest).into())
    }
}
