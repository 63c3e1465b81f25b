//! What a message says, and which of that is trained.

use serde::Deserialize;
use serde_json::Value;

use super::fields::{Fields, list, says, string, unsupported};
use super::names::FLAGS;
use super::tools;
use crate::Message;
use crate::error::{Fault, excerpt};

pub(super) const CONTENT: &[&str] = &["content", "value", "text"];
/// Axolotl's ranges of characters.
const DETAILS: &[&str] = &["train_detail", "train_details", "training_detail"];

/// Takes the flags of a turn or of a part. `None` if it has none; one that is off outweighs the others.
pub(super) fn take_flag(fields: &mut Fields, owner: &str, is_answer: bool) -> Result<Option<bool>, Fault> {
    // torchtune's `masked` says the opposite, and its false is a mere default.
    let is_masked = fields.get("masked").and_then(says);
    let mut is_trained = is_masked.and_then(|is_masked| is_masked.then_some(false));
    if is_masked.is_some() {
        fields.one_of(&["masked"])?;
    }
    while let Some((name, value)) = fields.first_of(FLAGS) {
        let Some(flag) = says(&value) else {
            let cause = format!("`{name}` in {owner} is {}, and willfit does not weight tokens", excerpt(value));
            return Err(Fault::new(cause, "Give 1 or true to train it, and 0 or false not to"));
        };
        if flag && !is_answer {
            return Err(trains_a_prompt(&name, owner));
        }
        is_trained = Some(flag && is_trained != Some(false));
    }
    Ok(is_trained)
}

fn trains_a_prompt(field: &str, owner: &str) -> Fault {
    let cause = format!("`{field}` in {owner} asks to train what is not the assistant's");
    Fault::new(cause, "Remove the flag; --train-on-prompt trains every prompt")
}

/// Joins the text of typed parts, as OpenAI, Axolotl and LLaMA-Factory write them.
pub(super) fn add_parts(message: &mut Message, parts: Vec<Value>, name: &str) -> Result<(), Fault> {
    for (part, number) in parts.into_iter().zip(1..) {
        let (owner, shown) = (format!("part {number} of {name}"), excerpt(&part));
        let not_text = || {
            let cause = format!("{name} has a part that is not text: {shown}");
            Fault::new(cause, r#"Keep only parts such as {"type": "text", "text": "..."}"#)
        };
        let mut part = match part {
            Value::Object(part) => Fields::new(part),
            text @ Value::String(_) => Fields::new([("text".to_owned(), text)]),
            _ => return Err(not_text()),
        };
        let is_trained = take_flag(&mut part, &owner, message.is_answer())? != Some(false);
        let kind = part.one_of(&["type"])?.map_or(Ok("text".into()), |(_, kind)| string("type", kind))?;
        let Some((_, Value::String(text))) = part.content(&["text", "value", "content", "thinking"]) else {
            return Err(not_text());
        };
        match kind.as_str() {
            "text" | "input_text" | "output_text" => {
                let start = message.content.len();
                message.content += &text;
                message.untrained.extend((!is_trained && !text.is_empty()).then_some(start..message.content.len()));
            }
            "reasoning" | "thinking" | "tool_call" if !is_trained => return Err(unsupported(&owner, "train")),
            "reasoning" | "thinking" => *message.reasoning_content.get_or_insert_default() += &text,
            "tool_call" => message.tool_calls.extend(tools::calls(name, text.into())?),
            _ => return Err(not_text()),
        }
        message.unknown_keys.extend(part.filled().map(|(key, _)| key.to_owned()));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Detail {
    begin_offset: usize,
    /// Inclusive.
    end_offset: usize,
    train: bool,
}

/// Leaves untrained the characters that are in no range to train.
pub(super) fn take_details(message: &mut Message, turn: &mut Fields, owner: &str) -> Result<(), Fault> {
    let Some((name, details)) = turn.one_of(DETAILS)? else { return Ok(()) };
    let details: Option<Vec<Detail>> = serde_json::from_value(list(&name, details)?.into()).ok();
    let details = details.filter(|details| details.iter().all(|detail| detail.begin_offset <= detail.end_offset));
    let mut details = details.ok_or_else(|| {
        let next_step = r#"Write each as {"begin_offset": 0, "end_offset": 8, "train": false}"#;
        Fault::new(format!("`{name}` in {owner} is not a list of ranges"), next_step)
    })?;
    details.retain(|detail| detail.train);
    if !details.is_empty() && !message.is_answer() {
        return Err(trains_a_prompt(&name, owner));
    }
    details.sort_by_key(|detail| detail.begin_offset);
    let mut details = details.into_iter().peekable();
    for (number, (at, character)) in message.content.char_indices().enumerate() {
        while details.next_if(|detail| detail.end_offset < number).is_some() {}
        if details.peek().is_none_or(|detail| number < detail.begin_offset) {
            let start = message.untrained.pop_if(|last| last.end == at).map_or(at, |last| last.start);
            message.untrained.push(start..at + character.len_utf8());
        }
    }
    Ok(())
}
