//! A list of turns, as OpenAI's format or ShareGPT writes them.

use serde_json::Value;

use super::fields::{Fields, is_empty};
use super::{FLAGS, list, says, string, tools, unsupported};
use crate::Message;
use crate::error::{Fault, excerpt};
use crate::template::python_json;

const MAX_MESSAGES: usize = 2000;
const ROLE: &[&str] = &["role", "from"];
const CONTENT: &[&str] = &["content", "value", "text"];
const WRITE_TURNS: &str = r#"Write a message as {"role": "user", "content": "..."}"#;

pub(super) fn messages(name: &str, turns: Value) -> Result<Vec<Message>, Fault> {
    let turns = list(name, turns)?;
    if turns.len() > MAX_MESSAGES {
        let cause = format!("`{name}` has {} messages, over the limit of {MAX_MESSAGES}", turns.len());
        return Err(Fault::new(cause, "Split the conversation"));
    }
    turns.into_iter().zip(1..).map(|(turn, number)| message(turn, &format!("message {number}"))).collect()
}

/// Whether a prompt or a completion is a list of messages, which in a table's cell is a string.
pub(super) fn is_turns(value: &Value) -> bool {
    let is_turn = |turn: &Value| turn.get("role").is_some() || turn.get("from").and(turn.get("value")).is_some();
    let are_turns = |turns: Vec<Value>| !turns.is_empty() && turns.iter().all(is_turn);
    match value {
        Value::String(text) => text.trim_start().starts_with('[') && serde_json::from_str(text).is_ok_and(are_turns),
        other => other.is_array(),
    }
}

/// Alpaca's earlier exchanges, as pairs of strings.
pub(super) fn history(field: Option<(String, Value)>) -> Result<Vec<Message>, Fault> {
    let Some((name, pairs)) = field else { return Ok(Vec::new()) };
    let pairs: Vec<[String; 2]> = serde_json::from_value(list(&name, pairs)?.into())
        .map_err(|_| Fault::new("`history` is not a list of pairs", r#"Write it as [["question", "answer"], ...]"#))?;
    let turns = |[asked, answer]: &[String; 2]| [Message::new("user", asked), Message::new("assistant", answer)];
    Ok(pairs.iter().flat_map(turns).collect())
}

fn message(turn: Value, name: &str) -> Result<Message, Fault> {
    let lacks = |what| Fault::new(format!("{name} has no `{what}`"), WRITE_TURNS);
    let Value::Object(mut turn) = turn else { return Err(lacks("role")) };
    // Whitespace is content here, though `Fields` takes it for nothing.
    let written =
        CONTENT.iter().find_map(|&field| turn.get_mut(field).filter(|text| text.is_string()).map(Value::take));
    let mut turn = Fields::new(turn);
    let spelt = string("role", turn.one_of(ROLE)?.ok_or_else(|| lacks("role"))?.1)?;
    let speaker = spelt.trim().to_lowercase();
    let role = match speaker.as_str() {
        "system" | "developer" => "system",
        "user" | "human" => "user",
        "assistant" | "gpt" | "chatgpt" | "model" | "bot" | "function_call" => "assistant",
        "tool" | "function" | "observation" | "ipython" => "tool",
        _ => {
            let cause = format!("{name} has the role `{}`, which is not supported", excerpt(spelt));
            return Err(Fault::new(cause, "Use `system`, `user`, `assistant` or `tool`"));
        }
    };
    let mut message = Message::new(role, "");
    let mut content = written.or(turn.one_of(CONTENT)?.map(|(_, content)| content));
    let mut calls = turn.one_of(&["tool_calls", "function_call"])?.map(|(_, calls)| calls);
    if speaker == "function_call" && calls.is_none() {
        calls = content.take();
    }
    message.tool_calls = calls.map_or(Ok(Vec::new()), |calls| tools::calls(name, calls))?;
    let reasoning = turn.one_of(&["reasoning_content", "reasoning", "thinking"])?;
    message.reasoning_content = reasoning.map(|(field, text)| string(&field, text)).transpose()?;
    message.content = match content {
        None if !message.tool_calls.is_empty() || role == "tool" && turn.lists_any(CONTENT) => String::new(),
        None if turn.lists_any(CONTENT) => {
            return Err(Fault::new(format!("`content` of {name} is null or an empty list"), "Write it as one string"));
        }
        None => return Err(lacks("content")),
        Some(Value::Array(parts)) if role != "tool" || parts.iter().all(|part| part["type"] == "text") => {
            parts.iter().map(|part| text_part(part, name)).collect::<Result<_, _>>()?
        }
        Some(result) if role == "tool" && !result.is_string() => python_json(&result, None).unwrap_or_default(),
        Some(text) => string(&format!("content` of `{name}"), text)?,
    };
    if !message.is_answer() && !message.tool_calls.is_empty() {
        return Err(Fault::new(format!("{name} calls tools, but is not the assistant's"), "Change its `role`"));
    }
    for (field, value) in turn.filled() {
        match says(value).filter(|_| FLAGS.contains(&field)) {
            Some(false) => message.trained = false,
            Some(true) if message.is_answer() => {}
            _ if FLAGS.contains(&field) || ["image", "images", "audio"].contains(&field) => {
                return Err(unsupported(name, field));
            }
            // As in transformers, the template sees any other field, such as `name` or `tool_call_id`.
            _ => drop(message.others.insert(field.into(), value.clone())),
        }
    }
    Ok(message)
}

fn text_part<'a>(part: &'a Value, name: &str) -> Result<&'a str, Fault> {
    let kind = &part["type"];
    let is_text = is_empty(kind) || ["text", "input_text", "output_text"].iter().any(|text| kind == text);
    part.as_str().or(part["text"].as_str().filter(|_| is_text)).ok_or_else(|| {
        let cause = format!("{name} has a part that is not text: {}", excerpt(part));
        Fault::new(cause, r#"Keep only parts such as {"type": "text", "text": "..."}"#)
    })
}
