//! A conversation, as a chat template sees it.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::TemplateOptions;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    // Templates ask whether these are defined, so an empty one must be absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tool_calls: Vec<Value>,
    #[serde(flatten)]
    pub(crate) others: Map<String, Value>,
    /// Only ever an answer.
    #[serde(skip)]
    pub(crate) trained: bool,
    /// An answer that a flag leaves untrained, even if prompts are trained.
    #[serde(skip)]
    pub(crate) is_excluded: bool,
    /// The bytes of `content` that flags leave untrained.
    #[serde(skip)]
    pub(crate) untrained: Vec<Range<usize>>,
    /// Of the message and of its parts.
    #[serde(skip)]
    pub(crate) unknown_keys: Vec<String>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            reasoning_content: None,
            tool_calls: Vec::new(),
            others: Map::new(),
            trained: role == "assistant",
            is_excluded: false,
            untrained: Vec::new(),
            unknown_keys: Vec::new(),
        }
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.role == "assistant"
    }
}

#[derive(Clone, Default)]
pub(crate) struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Option<Value>,
    /// The row asks that only its last message be trained.
    pub only_last: bool,
    pub options: TemplateOptions,
}

impl Conversation {
    pub fn exchange(prompt: &str, answer: &str) -> Self {
        let messages = vec![Message::new("user", prompt), Message::new("assistant", answer)];
        Self { messages, ..Self::default() }
    }

    /// Its first `count` messages, of which only the last may be trained.
    pub fn training_last_of(&self, count: usize) -> Self {
        let mut messages = self.messages[..count].to_vec();
        messages.iter_mut().rev().skip(1).for_each(|message| message.trained = false);
        Self { messages, tools: self.tools.clone(), only_last: true, options: self.options.clone() }
    }

    /// With no flag leaving anything out. `None` if none does.
    pub fn without_exclusions(&self) -> Option<Self> {
        let excludes = |message: &Message| message.is_excluded || !message.untrained.is_empty();
        let mut all = self.messages.iter().any(excludes).then(|| self.clone())?;
        for message in all.messages.iter_mut().filter(|message| message.is_answer()) {
            message.trained |= message.is_excluded;
            message.untrained.clear();
        }
        Some(all)
    }

    /// Whether it would teach the model to stop without a word. Reasoning may stand alone before more of the answer.
    pub fn has_empty_answer(&self) -> bool {
        self.messages.iter().enumerate().any(|(index, message)| {
            let goes_on = self.messages.get(index + 1).is_some_and(Message::is_answer);
            let is_silent = message.content.trim().is_empty() && message.tool_calls.is_empty();
            message.trained && is_silent && !(message.reasoning_content.is_some() && goes_on)
        })
    }

    pub fn calls(&self) -> impl Iterator<Item = &Value> {
        self.messages.iter().flat_map(|message| &message.tool_calls)
    }

    /// With a new id on each tool call and on its result. A result that names no call answers the first that waits.
    pub fn with_call_ids(&self) -> Self {
        let mut with_ids = self.clone();
        // The ids follow from the conversation, so that they differ between rows and repeat between runs.
        let mut hash = xxh3_64(serde_json::to_string(&self.messages).unwrap_or_default().as_bytes());
        let mut waiting: Vec<(Value, String)> = Vec::new();
        for message in &mut with_ids.messages {
            if !message.tool_calls.is_empty() {
                waiting.clear();
            }
            for call in &mut message.tool_calls {
                hash = xxh3_64_with_seed(b"call", hash);
                let id = call_id(hash);
                waiting.push((call.clone(), id.clone()));
                call["id"] = id.into();
            }
            if message.role == "tool" && !waiting.is_empty() {
                let place = |key: &str, of_call: fn(&Value) -> &Value| {
                    let wanted = message.others.get(key)?;
                    waiting.iter().position(|(call, _)| of_call(call) == wanted)
                };
                let at = place("tool_call_id", |call| &call["id"]).or(place("name", |call| &call["function"]["name"]));
                message.others.insert("tool_call_id".into(), waiting.remove(at.unwrap_or(0)).1.into());
            }
        }
        with_ids
    }

    pub fn set_system(&mut self, content: &str) {
        self.messages.retain(|message| message.role != "system");
        self.messages.insert(0, Message::new("system", content));
    }
}

/// Nine letters and digits, which Mistral's templates insist on.
fn call_id(hash: u64) -> String {
    const SYMBOLS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    (0..9).map(|place| char::from(SYMBOLS[(hash / 62_u64.pow(place) % 62) as usize])).collect()
}
