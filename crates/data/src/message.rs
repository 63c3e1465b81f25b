//! A conversation, as a chat template sees it.

use serde::Serialize;
use serde_json::{Map, Value};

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
        }
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.role == "assistant"
    }
}

pub(crate) struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Option<Value>,
    /// The row asks that only its last message be trained.
    pub only_last: bool,
}

impl Conversation {
    pub fn exchange(prompt: &str, answer: &str) -> Self {
        let messages = vec![Message::new("user", prompt), Message::new("assistant", answer)];
        Self { messages, tools: None, only_last: false }
    }

    /// Its first `count` messages, of which only the last may be trained.
    pub fn training_last_of(&self, count: usize) -> Self {
        let mut messages = self.messages[..count].to_vec();
        messages.iter_mut().rev().skip(1).for_each(|message| message.trained = false);
        Self { messages, tools: self.tools.clone(), only_last: true }
    }

    pub fn set_system(&mut self, content: &str) {
        self.messages.retain(|message| message.role != "system");
        self.messages.insert(0, Message::new("system", content));
    }
}
