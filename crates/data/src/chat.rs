//! A conversation to text, and where in that text the assistant speaks.
//!
//! Searching for an answer would also find it in a question, and rendering turn by turn fails on templates that
//! rewrite history. So the conversation is rendered whole, and again with one answer swapped for a placeholder:
//! what stands before and after the placeholder locates that answer.

use std::ops::Range;

use serde::Serialize;

use crate::error::Fault;
use crate::template::{OTHER_TEMPLATE, Template};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.role == "assistant"
    }
}

/// For models with no template: ordinary words and the model's own EOS, since a frozen head cannot learn chat tokens.
pub(crate) const PLAIN_FORMAT: &str = "{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content }}\
    {% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}\
    {% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";

pub(crate) struct Rendering {
    pub text: String,
    /// The bytes of `text` to train.
    pub trained: Vec<Range<usize>>,
    /// The token that ends the last answer.
    pub terminator: Option<u32>,
    pub system_merged: bool,
}

pub(crate) struct Chat {
    pub template: Template,
    /// The tokens that can end a turn, longest first.
    pub added_tokens: Vec<(String, u32)>,
}

impl Chat {
    pub fn render(&self, original: &[Message]) -> Result<Rendering, Fault> {
        let messages = self.suited(original)?;
        let text = self.template.render(&messages, false)?;
        let mut trained = self.template.tagged_spans(&messages, &text)?;
        let tagged = !trained.is_empty();
        let mut terminator = None;
        let merged = original.len() - messages.len();
        for index in (0..messages.len()).filter(|&index| messages[index].is_answer()) {
            let fault = |what| Fault::new(format!("message {}: {what}", index + merged + 1), OTHER_TEMPLATE);
            let answer = self
                .locate(&messages, index, &text)
                .ok_or_else(|| fault("the chat template leaves out or rewrites part of this answer"))?;
            let rest = text[answer.end..].trim_start();
            let (token, id) =
                (self.added_tokens.iter().find(|(token, _)| rest.starts_with(token))).ok_or_else(|| {
                    fault("the chat template ends this answer with no token that the model could stop on")
                })?;
            // Generation tags say what is trained, but a model must learn to stop even if they omit the terminator.
            trained.push(if tagged { answer.end } else { answer.start }..text.len() - rest.len() + token.len());
            terminator = Some(*id);
        }
        Ok(Rendering { text, trained, terminator, system_merged: merged > 0 })
    }

    /// The text that the next answer continues, with the system message where training put it.
    pub fn prompt(&self, messages: &[Message]) -> Result<String, Fault> {
        let mut messages = self.suited(&[messages, &[Message::new("assistant", "")]].concat())?;
        messages.pop();
        self.template.render(&messages, true)
    }

    /// The conversation in a form that the template shows in full. A system message that it refuses or drops is put
    /// at the start of the first user turn.
    fn suited(&self, messages: &[Message]) -> Result<Vec<Message>, Fault> {
        let Err(fault) = self.shows_all(messages) else { return Ok(messages.to_vec()) };
        match messages {
            [system, user, rest @ ..] if system.role == "system" && user.role == "user" => {
                let first = Message::new("user", &format!("{}\n\n{}", system.content, user.content));
                let merged = [&[first], rest].concat();
                self.shows_all(&merged).map(|()| merged).map_err(|_| fault)
            }
            _ => Err(fault),
        }
    }

    fn shows_all(&self, messages: &[Message]) -> Result<(), Fault> {
        let probe: Vec<_> = messages.iter().zip(0..).map(|(m, i)| Message::new(&m.role, &placeholder(i))).collect();
        let text = self.template.render(&probe, false)?;
        match probe.iter().position(|message| !text.contains(&message.content)) {
            None => Ok(()),
            Some(index) => Err(Fault::new(
                format!("the chat template leaves out message {} ({})", index + 1, messages[index].role),
                "Move its text into another message, or give --tokenizer a folder with another chat_template.jinja",
            )),
        }
    }

    /// The bytes of `text` that the model would write for the answer at `index`, less the terminator.
    fn locate(&self, messages: &[Message], index: usize, text: &str) -> Option<Range<usize>> {
        let mut probe = messages.to_vec();
        probe[index].content = placeholder(index);
        let probed = self.template.render(&probe, false).ok()?;
        let (before, after) = probed.split_once(&probe[index].content)?;
        let end = text.strip_suffix(after)?.len();
        // The model writes all that follows the generation prompt, such as the empty reasoning of Qwen3's last turn.
        let prompt = self.template.render(&messages[..index], true).ok();
        let prompt = prompt.filter(|prompt| index > 0 && before.starts_with(prompt));
        let start = [prompt.as_deref(), Some(before)].into_iter().flatten().find(|lead| text.starts_with(lead))?.len();

        // Templates may trim an answer, and drop its reasoning once it is history. Any other loss is refused.
        let is_history = index + 1 < messages.len();
        let content = messages[index].content.as_str();
        let kept = content.rsplit_once("</think>").filter(|_| is_history).map_or(content, |(_, reply)| reply);
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        squeeze(text.get(start..end)?).contains(&squeeze(kept)).then_some(start..end)
    }
}

/// Text that no template trims or escapes and that no conversation holds, being between Unicode noncharacters.
fn placeholder(index: usize) -> String {
    format!("\u{fdd2}{index}\u{fdd3}")
}
