//! Alpaca, and a prompt with its completion under any of their names.

use serde_json::{Value, json};

use super::conversation::chat;
use super::fields::{Fields, is_empty, wording};
use super::names::{COMPLETIONS, CONTEXTS, MESSAGES, PROMPTS};
use super::record::Record;
use super::{Columns, turns};
use crate::Message;
use crate::error::Fault;
use crate::message::Conversation;

/// Each half is a string or some messages.
pub(super) fn record(row: &mut Fields, columns: &Columns) -> Result<Record, Fault> {
    let named_prompt = match (&columns.prompt_template, columns.prompt.as_ref().or(columns.messages.as_ref())) {
        (Some(template), _) => Some(("--prompt-template".to_owned(), template.fill(row)?.into())),
        (None, name) => name.map(|name| row.named(name)).transpose()?,
    };
    let (answer_name, answer) = match &columns.completion {
        Some(name) => row.named(name)?,
        None if row.lists_any(COMPLETIONS) => row.one_of(COMPLETIONS)?.unwrap_or_default(),
        None => return Err(row.lacks("answer")),
    };
    if is_empty(&answer) {
        return Ok(Record::Nothing);
    }
    let mut is_bare = answer_name == "completion" && !turns::is_turns(&answer);
    let answer = answer_turns(&answer_name, answer)?;
    let asks_too = answer.first().is_some_and(|first| !first.is_answer());
    let expects_prompt = named_prompt.is_some() || row.lists_any(PROMPTS);
    let prompt = match named_prompt {
        Some(named) => Some(named).filter(|(_, prompt)| !is_empty(prompt)),
        None if row.lists_any(PROMPTS) => row.one_of(PROMPTS)?,
        None if row.has_any(&["input"]) => row.one_of(&["input"])?,
        None => row.one_of(MESSAGES)?,
    };
    let mut messages =
        row.one_of(&["history"])?.map_or(Ok(Vec::new()), |(name, pairs)| turns::messages(&name, pairs))?;
    match prompt {
        None if asks_too => {}
        None if expects_prompt => {
            return Err(Fault::new(
                "this row's prompt is empty",
                "Fill it in, or name another column with --prompt-column",
            ));
        }
        None => return Err(row.lacks("prompt")),
        Some((_, Value::String(text))) if columns.prompt_template.is_some() => {
            is_bare = false;
            messages.push(Message::new("user", &text));
        }
        Some((name, prompt)) if prompt.is_array() || turns::is_turns(&prompt) || columns.holds_turns(&name) => {
            is_bare = false;
            let mut asked = turns::messages(&name, prompt)?;
            if columns.holds_turns(&name) && !asks_too {
                remove_copy_of(&answer, &name, &mut asked)?;
            }
            messages.extend(asked.into_iter().map(|message| Message { trained: false, ..message }));
        }
        Some((name, prompt)) => {
            let (prompt, mut inputs) = (wording(&name, prompt)?, Vec::new());
            for context in CONTEXTS {
                inputs.extend(row.one_of(&[context])?.map(|(name, input)| wording(&name, input)).transpose()?);
            }
            is_bare &= name == "prompt" && inputs.is_empty() && !columns.alpaca_prompt;
            let text = if columns.alpaca_prompt {
                alpaca_prompt(&prompt, &inputs)
            } else {
                [vec![prompt], inputs].concat().join("\n\n")
            };
            messages.push(Message::new("user", &text));
        }
    }
    // Preference sets repeat the prompt at the start of `chosen`.
    if asks_too && answer.iter().any(|turn| messages.contains(turn)) {
        messages.clear();
    }
    messages.extend(answer);
    Ok(match chat(messages, row, columns)? {
        Record::Chat(Conversation { mut messages, tools: None, options, .. })
            if is_bare && messages.len() == 2 && options.is_empty() =>
        {
            Record::Completion(messages.remove(0).content, messages.remove(0).content)
        }
        record => record,
    })
}

/// An answer that is neither text, messages nor the parts of a message is trained as JSON text.
pub(super) fn answer_turns(name: &str, answer: Value) -> Result<Vec<Message>, Fault> {
    if turns::is_turns(&answer) {
        turns::messages(name, answer)
    } else if answer.as_array().is_some_and(|parts| parts.iter().all(|part| part["type"] == "text")) {
        turns::messages(name, json!([{"role": "assistant", "content": answer}]))
    } else {
        Ok(vec![Message::new("assistant", &wording(name, answer)?)])
    }
}

/// A conversation that serves as the prompt may end with the answer already, but not with another.
fn remove_copy_of(answer: &[Message], name: &str, asked: &mut Vec<Message>) -> Result<(), Fault> {
    match (asked.pop_if(|last| last.is_answer()), answer) {
        (None, _) => Ok(()),
        (Some(last), [answer]) if last.content.contains(answer.content.trim()) => Ok(()),
        _ => {
            let next_step = "Remove it, or train on the conversation alone with --messages-column";
            Err(Fault::new(format!("`{name}` ends with another answer"), next_step))
        }
    }
}

/// The format that models tuned on Stanford Alpaca's data are prompted in.
pub fn alpaca_prompt(instruction: &str, inputs: &[String]) -> String {
    let (paired, input) = match inputs {
        [] => ("", String::new()),
        _ => {
            (", paired with an input that provides further context", format!("### Input:\n{}\n\n", inputs.join("\n\n")))
        }
    };
    format!(
        "Below is an instruction that describes a task{paired}. Write a response that appropriately completes the \
         request.\n\n### Instruction:\n{instruction}\n\n{input}### Response:\n"
    )
}
