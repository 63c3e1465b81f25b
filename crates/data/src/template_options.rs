//! Variables for a chat template, which transformers takes as `chat_template_kwargs`.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::{Fault, excerpt};
use crate::{Place, Result, values};

/// The conversation itself gives these.
const RESERVED: [&str; 4] = ["messages", "tools", "documents", "add_generation_prompt"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct TemplateOptions(Map<String, Value>);

impl TemplateOptions {
    pub(crate) fn new(options: Map<String, Value>) -> Result<Self, Fault> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match options.keys().find(|name| RESERVED.contains(&name.as_str()) || !is_name(name)) {
            None => Ok(Self(options)),
            Some(name) => Err(Fault::new(
                format!("`{}` cannot be an option of the chat template", excerpt(name)),
                "Name one of the template's own variables, such as enable_thinking; `tools` belong beside `messages`",
            )),
        }
    }

    /// A JSON object, or `name=value` pairs between commas, which no shell needs quoted.
    pub fn parse(text: &str) -> Result<Self> {
        let unreadable = || {
            let next_step = r#"Write enable_thinking=false, or a JSON object such as '{"enable_thinking": false}'"#;
            Fault::new(format!("`{}` is neither NAME=VALUE nor a JSON object", excerpt(text)), next_step)
        };
        let options = match values::parse("it", text) {
            Ok(Value::Object(options)) => Some(options),
            _ => text.split(',').map(pair).collect(),
        };
        let options = options.ok_or_else(unreadable).and_then(Self::new);
        options.map_err(|fault| fault.at(Place::whole("--chat-template-kwargs")))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter()
    }

    /// Lines of Jinja that make these the defaults of the template that follows them.
    pub(crate) fn as_defaults(&self) -> String {
        let line =
            |(name, value)| format!("{{% set {name} = {name} if {name} is defined else {} %}}\n", literal(value));
        self.iter().map(line).collect()
    }
}

fn pair(text: &str) -> Option<(String, Value)> {
    let (name, value) = text.split_once('=')?;
    // Python's `False` as a string would be true.
    let value = match value.trim().to_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "none" => Value::Null,
        _ => values::parse("", value).unwrap_or_else(|_| value.trim().into()),
    };
    Some((name.trim().to_owned(), value))
}

/// Jinja writes values as JSON does, but for null.
fn literal(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(literal)).join(", ")),
        Value::Object(object) => {
            let member = |(key, value): (&String, &Value)| format!("{}: {}", Value::from(key.as_str()), literal(value));
            format!("{{ {} }}", Vec::from_iter(object.iter().map(member)).join(", "))
        }
        other => other.to_string(),
    }
}
