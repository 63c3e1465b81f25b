//! Messages, with the fields of the row that belong to them: a system message, tools and the template's options.

use serde_json::{Map, Value};

use super::columns::Columns;
use super::fields::{Fields, decoded, is_empty, says, string};
use super::names::{SYSTEMS, TOOLS};
use super::record::Record;
use super::{tools, turns};
use crate::error::{Fault, excerpt};
use crate::message::Conversation;
use crate::{Message, TemplateOptions};

/// Adds what stands beside the messages.
pub(super) fn chat(mut messages: Vec<Message>, row: &mut Fields, columns: &Columns) -> Result<Record, Fault> {
    turns::check_count("this conversation", messages.len(), "messages")?;
    turns::check_count(
        "this conversation",
        messages.iter().map(|message| message.tool_calls.len()).sum(),
        "tool calls",
    )?;
    let system = match &columns.system {
        Some(name) => Some(row.named(name)?).filter(|(_, system)| !is_empty(system)),
        None => row.one_of(SYSTEMS)?,
    };
    if let Some((name, system)) = system {
        let system = string(&name, system)?;
        match messages.first().filter(|first| first.role == "system") {
            None => messages.insert(0, Message::new("system", &system)),
            Some(first) if first.content == system => {}
            Some(_) => return Err(Fault::new(format!("`{name}` differs from the system message"), "Keep only one")),
        }
    }
    let tools = row.one_of(TOOLS)?.map(|(_, tools)| tools::definitions(tools)).transpose()?.flatten();
    let only_last = switch(row, "only_last")?.unwrap_or(false);
    let options = template_options(row)?;
    let conversation = Conversation { messages, tools, only_last, options };
    let trains = conversation.messages.iter().any(|message| message.trained) && !conversation.has_empty_answer();
    Ok(if trains { Record::Chat(conversation) } else { Record::Nothing })
}

fn template_options(row: &mut Fields) -> Result<TemplateOptions, Fault> {
    let mut options =
        match row.one_of(&["chat_template_kwargs"])?.map(|(name, given)| decoded(&name, given)).transpose()? {
            None => Map::new(),
            Some(Value::Object(options)) => options,
            Some(other) => {
                let cause = format!("`chat_template_kwargs` is {}, not an object", excerpt(other));
                return Err(Fault::new(cause, r#"Write it as {"enable_thinking": false}"#));
            }
        };
    // Arrow gives each row every option that any row has, as null.
    options.retain(|_, value| !value.is_null());
    if let Some(thinks) = switch(row, "enable_thinking")? {
        options.entry("enable_thinking").or_insert(thinks.into());
    }
    TemplateOptions::new(options)
}

fn switch(row: &mut Fields, name: &str) -> Result<Option<bool>, Fault> {
    let unclear = || Fault::new(format!("`{name}` is not true or false"), "Correct it");
    row.one_of(&[name])?.map(|(_, flag)| says(&flag).ok_or_else(unclear)).transpose()
}
