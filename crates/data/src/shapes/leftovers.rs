//! Fields beside a row's shape that hold its real prompt or answer, and so cannot be passed over.

use serde_json::Value;

use super::fields::Fields;
use super::names::{COMPLETIONS, PROMPTS};
use super::pair::answer_turns;
use crate::Message;
use crate::error::Fault;

/// Without these, an answer is a bare number or a conclusion. Where they belong in it is the user's to say.
const PARTS: &[&str] =
    &["choices", "options", "reasoning", "reasoning_content", "thinking", "rationale", "chain_of_thought", "cot"];
/// Beside a text, these are what a model would be trained to say of it.
const LABELS: &[&str] = &[
    "label",
    "labels",
    "label_text",
    "label_name",
    "class",
    "sentiment",
    "intent",
    "emotion",
    "summary",
    "translation",
];
/// So are these if the row has nothing else. Among other fields they only describe a document.
const LONE_LABELS: &[&str] = &["category", "topic", "tag", "rating"];

pub(super) fn check_parts(row: &Fields) -> Result<(), Fault> {
    let next_step = "Move its text into the prompt, the answer or a message's `reasoning_content`; or, to leave it \
        out, name the columns to train on with flags such as --completion-column";
    match row.filled().find(|(name, _)| PARTS.contains(name)) {
        Some((name, _)) => Err(Fault::new(format!("`{name}` in this row would not be trained"), next_step)),
        None => Ok(()),
    }
}

/// An answer beside a conversation ends it, unless it is a copy from the last turn.
pub(super) fn beside_turns(messages: &mut Vec<Message>, row: &mut Fields) -> Result<(), Fault> {
    let outside = |name: &str| {
        let next_step = "Move it into the messages, or train on them alone with --messages-column";
        Fault::new(format!("`{name}` is not part of this row's conversation"), next_step)
    };
    let is_unasked = messages.iter().find(|message| message.role != "system").is_none_or(Message::is_answer);
    if let Some((name, _)) = prompts(row).next().filter(|_| is_unasked) {
        return Err(outside(name));
    }
    if let Some(last) = messages.last().filter(|last| last.is_answer()) {
        let mut answers = row.filled().filter(|(name, _)| COMPLETIONS.contains(name));
        return answers
            .find(|(_, answer)| !holds(&last.content, answer))
            .map_or(Ok(()), |(name, _)| Err(outside(name)));
    }
    if let Some((name, answer)) = row.one_of(COMPLETIONS)? {
        messages.extend(answer_turns(&name, answer)?);
    }
    Ok(())
}

/// A text beside a label may be its prompt. Beside a prompt, it is either both halves joined, or only the answer.
pub(super) fn beside_text(text_name: &str, text: &Value, row: &Fields) -> Result<(), Fault> {
    let is_lone = row.filled().filter(|(name, _)| !["", "id", "idx", "index"].contains(name)).count() == 1;
    let label = row.first(COMPLETIONS).or(row.first(LABELS)).or(row.first(LONE_LABELS).filter(|_| is_lone));
    if let Some((name, _)) = label {
        let next_step = format!(
            "To train the model to answer with it, give --prompt-column {text_name} --completion-column {name}; to \
             train on the text alone, --text-column {text_name}"
        );
        return Err(Fault::new(
            format!("`{name}` stands beside `{text_name}` and no prompt, and would be left out"),
            next_step,
        ));
    }
    let Some((name, _)) = prompts(row).find(|(_, prompt)| !holds(text.as_str().unwrap_or_default(), prompt)) else {
        return Ok(());
    };
    let next_step = match text_name {
        "text" => "If `text` is the answer, give --completion-column text; to train on it alone, --text-column text",
        _ => "If it is the answer, name it with --completion-column; to train on it alone, with --text-column",
    };
    Err(Fault::new(format!("`{text_name}` does not contain `{name}`, which would be left out"), next_step))
}

/// A number or an object under a name such as `user` is a note.
fn prompts(row: &Fields) -> impl Iterator<Item = (&str, &Value)> {
    let is_prompt = |name: &str| PROMPTS.contains(&name) || name == "input";
    row.filled().filter(move |(name, value)| is_prompt(name) && (value.is_string() || value.is_array()))
}

fn holds(text: &str, part: &Value) -> bool {
    match part {
        Value::String(part) => text.contains(part.trim()),
        other => text.contains(&other.to_string()),
    }
}
