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
}

impl Conversation {
    pub fn exchange(prompt: &str, answer: &str) -> Self {
        Self { messages: vec![Message::new("user", prompt), Message::new("assistant", answer)], tools: None }
    }
}
