//! A row's or a turn's fields by name, and their values as JSON files and tables spell them.

use serde_json::Value;

use super::NAME_COLUMNS;
use crate::containers::MAX_NESTING;
use crate::error::{Fault, excerpt};

/// A field is taken out as it is used, so that what is left can be checked.
pub(super) struct Fields {
    names: Vec<String>,
    values: Vec<Value>,
}

impl Fields {
    pub fn new(fields: impl IntoIterator<Item = (String, Value)>) -> Self {
        let (names, values) = fields.into_iter().map(|(name, value)| (plain_name(&name), value)).unzip();
        Self { names, values }
    }

    /// Tables fill the columns that a row lacks with null or nothing, so an empty field counts as absent.
    pub fn filled(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.names.iter().map(String::as_str).zip(&self.values).filter(|(_, value)| !is_empty(value))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.filled().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        self.filled().any(|(name, _)| names.contains(&name))
    }

    /// Even if it is empty.
    pub fn lists_any(&self, names: &[&str]) -> bool {
        self.names.iter().any(|name| names.contains(&name.as_str()))
    }

    /// Takes the field with any of these names. Two that differ are not chosen between.
    pub fn one_of(&mut self, names: &[&str]) -> Result<Option<(String, Value)>, Fault> {
        let mut found: Option<(String, Value)> = None;
        for (name, value) in self.names.iter().zip(&mut self.values) {
            if !names.contains(&name.as_str()) || is_empty(value) {
                continue;
            }
            let value = value.take();
            match &found {
                Some((first, other)) if *other != value => {
                    let cause = format!("there is both `{first}` and `{name}`, and either could be meant");
                    return Err(Fault::new(cause, "Remove one, or choose with a flag such as --completion-column"));
                }
                _ => found = found.or(Some((name.clone(), value))),
            }
        }
        Ok(found)
    }

    /// Takes a column that the user named, which may be empty but must be there.
    pub fn named(&mut self, given: &str) -> Result<(String, Value), Fault> {
        let name = plain_name(given);
        if !self.lists_any(&[&name]) {
            return Err(self.lacks(&format!("column `{}`", excerpt(given))));
        }
        Ok(self.one_of(&[&name])?.unwrap_or((name, Value::Null)))
    }

    pub fn lacks(&self, what: &str) -> Fault {
        let names = excerpt(Value::from(self.names.clone()));
        Fault::new(format!("this row has no {what}; its fields are {names}"), NAME_COLUMNS)
    }
}

/// `System Prompt` is `system_prompt`.
pub(crate) fn plain_name(name: &str) -> String {
    name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_lowercase().replace([' ', '-'], "_")
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(object) => object.is_empty(),
        _ => false,
    }
}

/// A flag written as a boolean or as 0 or 1, in quotes or not.
pub(super) fn says(flag: &Value) -> Option<bool> {
    let word = flag.as_str().map_or_else(|| flag.to_string(), |word| word.trim().to_lowercase());
    match word.as_str() {
        "true" | "1" | "1.0" => Some(true),
        "false" | "0" | "0.0" => Some(false),
        _ => None,
    }
}

/// A whole number has one spelling. `1.50` has lost its zero by now, so it is refused.
pub(super) fn string(name: &str, value: Value) -> Result<String, Fault> {
    match value {
        Value::String(text) => Ok(text),
        Value::Null => Ok(String::new()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        other => Err(Fault::new(format!("`{name}` is {}, not a string", excerpt(other)), "Write it as one string")),
    }
}

/// A string is decoded once, since a table's cell can hold a list or an object only as JSON.
pub(super) fn decoded(name: &str, value: Value) -> Result<Value, Fault> {
    let Value::String(text) = value else { return Ok(value) };
    let is_python = text.trim_start().trim_start_matches(['[', '{', '(']).starts_with('\'');
    serde_json::from_str(&text).map_err(|error| match is_python {
        true => printed_by_python(name),
        false => invalid_json(&format!("`{name}`, a string,"), &error),
    })
}

/// A prompt, an answer or a text. pandas writes a list of messages to CSV as Python prints it, which is none of them.
pub(super) fn wording(name: &str, value: Value) -> Result<String, Fault> {
    let text = string(name, value)?;
    let has = |keys: [&str; 2]| keys.iter().all(|key| text.contains(key));
    let are_turns =
        text.trim_start().starts_with("[{'") && (has(["'role':", "'content':"]) || has(["'from':", "'value':"]));
    if are_turns { Err(printed_by_python(name)) } else { Ok(text) }
}

fn printed_by_python(name: &str) -> Fault {
    Fault::new(
        format!("`{name}` is a list or an object as Python prints it, not JSON"),
        r#"Save the table with to_json(path, orient="records", lines=True) in place of to_csv"#,
    )
}

pub(super) fn list(name: &str, value: Value) -> Result<Vec<Value>, Fault> {
    match decoded(name, value)? {
        Value::Array(list) => Ok(list),
        Value::Null => Ok(Vec::new()),
        other => Err(Fault::new(format!("`{name}` is {}, not a list", excerpt(other)), "Write it as a JSON list")),
    }
}

pub(crate) fn invalid_json(what: &str, error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    // The parser counts from the start of the row, not of the file.
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    if cause.starts_with("recursion limit") {
        return Fault::new(format!("{what} nests {MAX_NESTING} or more levels deep"), "Flatten it");
    }
    let at = if error.line() == 1 { format!(" at its byte {}", error.column()) } else { String::new() };
    Fault::new(
        format!("{what} is not valid JSON: {cause}{at}"),
        "Correct it: JSON has double quotes, and no comments, NaN, trailing commas or line breaks inside strings",
    )
}
