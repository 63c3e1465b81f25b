//! One line of JSON to a row of a known shape. What would change the training is never ignored.

use serde_json::{Map, Value};

use crate::error::{Fault, excerpt};
use crate::{Message, Row, UNTRAINED};

pub(crate) const ACCEPTED: &str = r#"Use a .txt or .md file, or JSON Lines with one whole row on each line: {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}, {"text": "..."} or {"input_ids": [...], "labels": [...]}"#;

/// Shapes that are recognised by any one of these fields, and not read.
const OTHER_SHAPES: [(&str, &[&str]); 3] = [
    ("a ShareGPT row", &["conversations"]),
    ("an Alpaca row", &["instruction", "output"]),
    ("a prompt and completion row", &["completion", "response", "answer"]),
];
/// Fields of a row that other trainers act on. Any other extra field is taken for a note, such as an id or a source.
const UNSUPPORTED: &[&str] = &[
    "assistant_masks",
    "audio",
    "chat_template_kwargs",
    "completion_mask",
    "documents",
    "functions",
    "history",
    "image",
    "images",
    "position_ids",
    "sample_weight",
    "seq_lengths",
    "system",
    "system_prompt",
    "tools",
    "videos",
    "weights",
];
/// The spellings of "train this" on a row or a turn.
const FLAGS: [&str; 5] = ["weight", "loss", "train", "trainable", "loss_mask"];

pub(crate) enum Record {
    Chat(Vec<Message>),
    Text(String),
    Tokens(Row),
}

impl Record {
    pub fn parse(line: &str) -> Result<Self, Fault> {
        let mut row = match serde_json::from_str(line) {
            Ok(Value::Object(row)) => row,
            _ if line.trim_start().starts_with('[') => return Err(not_read("a JSON array")),
            Ok(other) => return Err(Fault::new(format!("{} is not a JSON object", excerpt(other)), ACCEPTED)),
            Err(error) => {
                let error = error.to_string().replace("line 1 ", "");
                return Err(Fault::new(format!("this line is not valid JSON: {error}"), ACCEPTED));
            }
        };
        // Tables fill the columns that a row lacks with null.
        row.retain(|_, value| !value.is_null());
        // A label that is true or false marks an answer as good or bad.
        if row.contains_key("chosen") || row.contains_key("rejected") || row.get("label").is_some_and(Value::is_boolean)
        {
            return Err(Fault::new(
                "this is a preference row (`chosen` and `rejected`, or `label`), and willfit does not train on preferences",
                "To train on the preferred answers alone, write them as `messages` rows without those fields",
            ));
        }
        let record = if let Some(ids) = row.remove("input_ids") {
            Self::Tokens(tokens(&ids, row.remove("labels"), row.remove("attention_mask"))?)
        } else if let Some(messages) = row.get("messages") {
            Self::Chat(conversation(messages)?)
        } else {
            Self::Text(text(&row)?)
        };
        let changes_training = |name: &str, value: &Value| match name {
            "labels" | "attention_mask" => !is_empty(value),
            _ if FLAGS.contains(&name) => !says(value, true),
            _ => UNSUPPORTED.contains(&name) && !is_empty(value),
        };
        match row.iter().find(|(name, value)| changes_training(name, value)) {
            Some((name, _)) => Err(unsupported("this row", name)),
            None => Ok(record),
        }
    }
}

pub(crate) fn not_read(what: &str) -> Fault {
    Fault::new(format!("this is {what}, which willfit does not read"), ACCEPTED)
}

fn unsupported(owner: &str, field: &str) -> Fault {
    Fault::new(
        format!("`{}` in {owner} could change what is trained, and is not supported", excerpt(field)),
        "Remove the field, move its text into a message's `content`, or use `input_ids` and `labels` rows",
    )
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Whether a flag, written as a boolean or as 0 or 1, has this value.
fn says(flag: &Value, expected: bool) -> bool {
    flag == expected || flag.as_f64() == Some(expected.into())
}

fn text(row: &Map<String, Value>) -> Result<String, Fault> {
    for (shape, fields) in OTHER_SHAPES {
        if let Some(field) = fields.iter().find(|&&field| row.contains_key(field)) {
            return Err(not_read(&format!("{shape} (it has `{field}`)")));
        }
    }
    match row.get("text") {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(other) => Err(Fault::new(format!("`text` is {}, not a string", excerpt(other)), ACCEPTED)),
        None if row.is_empty() => Err(Fault::new("this row has no fields, or only null ones", ACCEPTED)),
        None => {
            let fields = excerpt(Value::from_iter(row.keys().cloned()));
            Err(Fault::new(format!("this row has no `messages`, `text` or `input_ids`, only {fields}"), ACCEPTED))
        }
    }
}

fn list<'a>(name: &str, value: &'a Value) -> Result<&'a Vec<Value>, Fault> {
    value.as_array().ok_or_else(|| Fault::new(format!("`{name}` is {}, not a list", excerpt(value)), ACCEPTED))
}

fn conversation(messages: &Value) -> Result<Vec<Message>, Fault> {
    list("messages", messages)?.iter().zip(1..).map(|(turn, n)| message(turn, &format!("message {n}"))).collect()
}

fn message(turn: &Value, name: &str) -> Result<Message, Fault> {
    if turn.get("from").is_some() {
        return Err(not_read("a ShareGPT row (its turns have `from`)"));
    }
    let role = match turn["role"].as_str() {
        Some(role @ ("system" | "user" | "assistant")) => role,
        Some(role) => {
            let cause = format!("{name} has the role `{}`, which is not supported", excerpt(role));
            return Err(Fault::new(cause, "Use `system`, `user` or `assistant`"));
        }
        None => return Err(Fault::new(format!("{name} has no `role`"), ACCEPTED)),
    };
    let Some(content) = turn.get("content").or(turn.get("tool_calls")) else {
        return Err(Fault::new(format!("{name} has no `content`"), ACCEPTED));
    };
    // A template may act on any field of a turn, so here there are no harmless extras.
    for (field, value) in turn.as_object().into_iter().flatten() {
        let is_default = FLAGS.contains(&field.as_str()) && says(value, role == "assistant");
        if !(field == "role" || field == "content" || is_empty(value) || is_default) {
            return Err(unsupported(name, field));
        }
    }
    let found = match content {
        Value::String(content) => return Ok(Message::new(role, content)),
        Value::Array(_) => "a list of typed parts, which is not supported".into(),
        other => excerpt(other),
    };
    Err(Fault::new(format!("`content` of {name} is {found}"), "Write it as one string"))
}

fn tokens(ids: &Value, labels: Option<Value>, attention_mask: Option<Value>) -> Result<Row, Fault> {
    let ids: Vec<u32> = integers("input_ids", ids, |id| id >= 0)?.into_iter().map(i32::cast_unsigned).collect();
    let same_length = |name: &str, length: usize| {
        let cause = format!("`{name}` has {length} entries and `input_ids` has {}", ids.len());
        if length == ids.len() { Ok(()) } else { Err(Fault::new(cause, "Give one for each token, not shifted")) }
    };
    if let Some(mask) = attention_mask {
        let mask = list("attention_mask", &mask)?;
        same_length("attention_mask", mask.len())?;
        if let Some(at) = mask.iter().position(|entry| !says(entry, true)) {
            let cause = format!("`attention_mask[{at}]` is {}, and hiding tokens is not supported", excerpt(&mask[at]));
            return Err(Fault::new(cause, "Tokenise without padding: rows may differ in length"));
        }
    }
    let Some(labels) = labels else { return Ok(Row::all_trained(ids)) };
    let labels = integers("labels", &labels, |label| label >= 0 || label == UNTRAINED)?;
    same_length("labels", labels.len())?;
    Ok(Row::new(ids, labels))
}

fn integers(name: &str, values: &Value, allowed: fn(i32) -> bool) -> Result<Vec<i32>, Fault> {
    let integer = |(at, value): (usize, &Value)| {
        value.as_i64().and_then(|n| i32::try_from(n).ok()).filter(|&n| allowed(n)).ok_or_else(|| {
            let cause = format!("`{name}[{at}]` is {}, not a token id", excerpt(value));
            Fault::new(cause, "Use whole numbers from 0, and -100 in `labels` where nothing is trained")
        })
    };
    list(name, values)?.iter().enumerate().map(integer).collect()
}
