//! What a row's fields mean. What would change the training is never ignored.

mod fields;
mod leftovers;
mod tokens;
mod tools;
mod turns;

use serde_json::Value;

use self::fields::{Fields, list, says, string, wording};
pub(crate) use self::fields::{invalid_json, plain_name};
use crate::containers::utf8;
use crate::error::{Fault, excerpt};
use crate::message::Conversation;
use crate::{Message, Row};

pub(crate) const NAME_COLUMNS: &str = "Call the columns `messages`, `prompt` and `completion`, or `text`; or name \
    yours with --messages-column, --prompt-column and --completion-column, or --text-column";

const MESSAGES: &[&str] = &["messages", "conversations", "conversation", "interactions"];
const PROMPTS: &[&str] = &["instruction", "prompt", "question", "query", "problem", "user", "human"];
/// Material for the prompt, as in Alpaca. On its own, `input` is the prompt.
const CONTEXTS: [&str; 2] = ["input", "context"];
const COMPLETIONS: &[&str] = &["output", "completion", "response", "answer", "solution", "target", "assistant"];
const SYSTEMS: &[&str] = &["system", "system_prompt", "system_message"];
const TEXTS: &[&str] = &["text", "content"];
/// Fields of a row that other trainers act on. Any other extra field is taken for a note, such as an id or a source.
const UNSUPPORTED: &[&str] = &[
    "assistant_masks",
    "attention_mask",
    "audio",
    "chat_template_kwargs",
    "completion_mask",
    "documents",
    "functions",
    "history",
    "image",
    "images",
    "labels",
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

/// The user's own names for columns. Each replaces the usual names for its part.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub messages: Option<String>,
    pub prompt: Option<String>,
    pub completion: Option<String>,
    pub system: Option<String>,
    pub text: Option<String>,
    /// Joins a prompt and its input in Stanford Alpaca's words, instead of by an empty line.
    pub alpaca_prompt: bool,
    /// Each line of a plain text file is a row.
    pub text_lines: bool,
}

impl Columns {
    /// Those that say what to train on.
    fn chosen(&self) -> impl Iterator<Item = &String> {
        [&self.messages, &self.prompt, &self.completion, &self.text].into_iter().flatten()
    }

    /// Whether these are the names of a row's fields.
    pub(crate) fn recognise<'a>(&self, names: impl Iterator<Item = &'a str>) -> bool {
        let names: Vec<_> = names.map(plain_name).collect();
        let any = |known: &[&str]| names.iter().any(|name| known.contains(&name.as_str()));
        if self.chosen().next().is_some() {
            return self.chosen().any(|name| names.contains(&plain_name(name)));
        }
        any(MESSAGES)
            || any(TEXTS)
            || any(&["input_ids", "chosen"])
            || (any(PROMPTS) || any(&["input"])) && any(COMPLETIONS)
    }

    pub(crate) fn wanted(&self) -> String {
        self.chosen().next().map_or("columns to train on".into(), |name| format!("the column `{}`", excerpt(name)))
    }
}

/// The names of a row's filled fields that are no part of what is trained.
pub(crate) type Unused = Vec<String>;

pub(crate) enum Record {
    Chat(Conversation),
    /// Strings called `prompt` and `completion`, which may be a question and its answer or two halves of a text.
    Completion(String, String),
    Text(String),
    Tokens(Row),
    /// Its answer or its text is empty.
    Nothing,
}

impl Record {
    pub fn from_json(bytes: &[u8], columns: &Columns) -> Result<(Self, Unused), Fault> {
        match serde_json::from_str(utf8(bytes)?).map_err(|error| invalid_json("this row", &error))? {
            Value::Object(row) => Self::from_fields(row, columns),
            turns @ Value::Array(_) => Self::from_fields([("messages".into(), turns)], columns),
            other => Err(Fault::new(format!("{} is not a JSON object", excerpt(other)), "Write each row as one")),
        }
    }

    pub fn from_fields(
        row: impl IntoIterator<Item = (String, Value)>,
        columns: &Columns,
    ) -> Result<(Self, Unused), Fault> {
        let mut row = Fields::new(row);
        let is_chosen = columns.chosen().next().is_some();
        // A label that is true or false marks an answer as good or bad.
        let is_text = row.has_any(TEXTS) && !row.has_any(COMPLETIONS) && !row.has_any(MESSAGES);
        let is_rated = row.get("label").and_then(says).is_some() && !is_text;
        let chose_answer = columns.messages.is_some() || columns.completion.is_some() || columns.text.is_some();
        if !chose_answer && (row.has_any(&["chosen", "rejected"]) || is_rated) {
            return Err(Fault::new(
                "this is a preference row (`chosen` and `rejected`, or `label`), and willfit does not train on preferences",
                "To train on the preferred answers alone, name their column with --completion-column or --messages-column",
            ));
        }
        let record = if let Some(name) = &columns.text {
            text(row.named(name)?)?
        } else if let Some(name) = &columns.messages {
            let (name, turns) = row.named(name)?;
            chat(turns::messages(&name, turns)?, &mut row, columns)?
        } else if is_chosen {
            pair(&mut row, columns)?
        } else {
            recognised(&mut row, columns)?
        };
        if matches!(record, Self::Nothing) {
            return Ok((record, Unused::new()));
        }
        if !is_chosen && !matches!(record, Self::Tokens(_)) {
            leftovers::check_parts(&row)?;
        }
        let changes_training = |name: &str, value: &Value| match FLAGS.contains(&name) {
            true => says(value) != Some(true),
            false => UNSUPPORTED.contains(&name),
        };
        // Whoever names the columns has said what the rest are not. A missing picture would still spoil the row.
        let applies = |name: &str| !is_chosen || ["image", "images", "audio", "videos"].contains(&name);
        if let Some((name, _)) = row.filled().find(|(name, value)| applies(name) && changes_training(name, value)) {
            return Err(unsupported("this row", name));
        }
        let unused = row.filled().map(|(name, _)| name).filter(|name| !["", "id"].contains(name));
        Ok((record, unused.map(excerpt).collect()))
    }
}

fn recognised(row: &mut Fields, columns: &Columns) -> Result<Record, Fault> {
    let has_pair = row.lists_any(COMPLETIONS) && (row.has_any(PROMPTS) || row.has_any(&["input"]));
    if let Some((_, ids)) = row.one_of(&["input_ids"])? {
        Ok(Record::Tokens(tokens::row(ids, row)?))
    } else if let Some((name, turns)) = row.one_of(MESSAGES)? {
        let mut messages = turns::messages(&name, turns)?;
        leftovers::beside_turns(&mut messages, row)?;
        chat(messages, row, columns)
    } else if has_pair || row.has_any(COMPLETIONS) {
        pair(row, columns)
    } else if row.has_any(&["role"]) && row.has_any(TEXTS) {
        Err(Fault::new("this row is a single message", "Put each conversation's messages in one row's `messages` list"))
    } else if let Some(field) = row.one_of(TEXTS)? {
        leftovers::beside_text(&field.0, &field.1, row)?;
        text(field)
    } else if [MESSAGES, COMPLETIONS, TEXTS, &["input_ids"]].into_iter().any(|names| row.lists_any(names)) {
        Ok(Record::Nothing)
    } else {
        Err(row.lacks("field to train on"))
    }
}

fn text((name, value): (String, Value)) -> Result<Record, Fault> {
    let text = wording(&name, value)?;
    Ok(if text.trim().is_empty() { Record::Nothing } else { Record::Text(text) })
}

/// Alpaca, and a prompt with its completion under any of their names: two strings, or two lists of messages.
fn pair(row: &mut Fields, columns: &Columns) -> Result<Record, Fault> {
    let named_prompt = columns.prompt.as_ref().map(|name| row.named(name)).transpose()?;
    let (answer_name, answer) = match &columns.completion {
        Some(name) => row.named(name)?,
        None if row.lists_any(COMPLETIONS) => row.one_of(COMPLETIONS)?.unwrap_or_default(),
        None => return Err(row.lacks("answer")),
    };
    if fields::is_empty(&answer) {
        return Ok(Record::Nothing);
    }
    let prompt = match named_prompt {
        None if row.lists_any(PROMPTS) => row.one_of(PROMPTS)?,
        None => row.one_of(&["input"])?,
        named => named.filter(|(_, prompt)| !fields::is_empty(prompt)),
    };
    let (prompt_name, prompt) = prompt.ok_or_else(|| match columns.prompt.is_some() || row.lists_any(PROMPTS) {
        true => Fault::new("this row's prompt is empty", "Fill it in, or name another column with --prompt-column"),
        false => row.lacks("prompt"),
    })?;
    let mut messages = turns::history(row.one_of(&["history"])?)?;
    let are_strings = !turns::is_turns(&prompt) && !turns::is_turns(&answer);
    let mut is_bare = are_strings && prompt_name == "prompt" && answer_name == "completion";
    if turns::is_turns(&prompt) {
        let asked = turns::messages(&prompt_name, prompt)?;
        messages.extend(asked.into_iter().map(|message| Message { trained: false, ..message }));
    } else {
        let mut parts = vec![wording(&prompt_name, prompt)?];
        for name in CONTEXTS {
            parts.extend(row.one_of(&[name])?.map(|(_, context)| string(name, context)).transpose()?);
        }
        is_bare &= parts.len() == 1 && !columns.alpaca_prompt;
        let text = if columns.alpaca_prompt { alpaca_prompt(&parts[0], &parts[1..]) } else { parts.join("\n\n") };
        messages.push(Message::new("user", &text));
    }
    if turns::is_turns(&answer) {
        let answer = turns::messages(&answer_name, answer)?;
        // Preference sets repeat the prompt at the start of `chosen`.
        if answer.first().is_some_and(|first| !first.is_answer()) && answer.iter().any(|turn| messages.contains(turn)) {
            messages.clear();
        }
        messages.extend(answer);
    } else {
        messages.push(Message::new("assistant", &wording(&answer_name, answer)?));
    }
    Ok(match chat(messages, row, columns)? {
        Record::Chat(Conversation { mut messages, tools: None, .. }) if is_bare && messages.len() == 2 => {
            Record::Completion(messages.remove(0).content, messages.remove(0).content)
        }
        record => record,
    })
}

/// The format that models tuned on Stanford Alpaca's data are prompted in.
fn alpaca_prompt(instruction: &str, inputs: &[String]) -> String {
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

/// Adds what stands beside the messages.
fn chat(mut messages: Vec<Message>, row: &mut Fields, columns: &Columns) -> Result<Record, Fault> {
    let system = match &columns.system {
        Some(name) => Some(row.named(name)?).filter(|(_, system)| !fields::is_empty(system)),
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
    let tools =
        row.one_of(&["tools", "available_tools"])?.map(|(_, tools)| tools::definitions(tools)).transpose()?.flatten();
    let only_last = match row.one_of(&["only_last"])? {
        Some((_, flag)) => says(&flag).ok_or_else(|| Fault::new("`only_last` is not true or false", "Correct it"))?,
        None => false,
    };
    let trains = messages.iter().any(|message| message.trained);
    Ok(if trains { Record::Chat(Conversation { messages, tools, only_last }) } else { Record::Nothing })
}

fn unsupported(owner: &str, field: &str) -> Fault {
    Fault::new(
        format!("`{}` in {owner} could change what is trained, and is not supported", excerpt(field)),
        "Remove the field, move its text into a message's `content`, or use `input_ids` and `labels` rows",
    )
}
