//! A conversation to text, and where in that text the assistant speaks.
//!
//! Searching for an answer would also find it in a question, and rendering turn by turn fails on templates that
//! rewrite history. So the conversation is rendered whole, and again with one answer swapped for a stand-in:
//! what stands before and after the stand-in locates that answer.

use std::borrow::Cow;
use std::ops::Range;

use minijinja::Value;
use minijinja::value::Serde;
use serde_json::json;

use crate::Message;
use crate::error::Fault;
use crate::message::Conversation;
use crate::template::{OTHER_TEMPLATE, Renderer, Template};

/// For models with no template: ordinary words and the model's own EOS, since a frozen head cannot learn chat tokens.
pub(crate) const PLAIN_FORMAT: &str = "{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content }}\
    {% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}\
    {% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";
/// Between a tool call's last argument and the end of its turn there are only brackets, tags and an id.
const MAX_CALL_ENDING_BYTES: usize = 256;

pub(crate) struct Rendering {
    pub text: String,
    /// The bytes of `text` to train.
    pub trained: Vec<Range<usize>>,
    /// The token that ends the last answer.
    pub terminator: Option<u32>,
    pub changes: Changes,
}

/// Where a row's tokens are not simply its messages.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub system_merged: bool,
    pub reasoning_dropped: bool,
    pub answers_untrained: bool,
}

pub(crate) struct Chat {
    pub template: Template,
    /// The tokens that can end a turn, longest first.
    pub added_tokens: Vec<(String, u32)>,
    /// Those of them that are known to.
    pub stop_tokens: Vec<(String, u32)>,
}

impl Chat {
    pub fn render(&self, conversation: &Conversation) -> Result<Rendering, Fault> {
        let renderer = self.template.renderer(conversation.tools.as_ref());
        let messages = suited(&renderer, &conversation.messages)?;
        let values: Vec<_> = messages.iter().map(value).collect();
        let text = renderer.render(&values, false)?;
        if conversation.tools.is_some() && self.template.renderer(None).attempt(&values, false)?.as_ref() == Some(&text)
        {
            return Err(Fault::new("the chat template has no place for `tools`", OTHER_TEMPLATE));
        }
        let mut trained = renderer.tagged_spans(&values, &text)?;
        let tagged = !trained.is_empty();
        let merged = conversation.messages.len() - messages.len();
        let mut changes = Changes { system_merged: merged > 0, ..Changes::default() };
        let mut terminator = None;
        for (index, message) in messages.iter().enumerate().filter(|(_, message)| message.is_answer()) {
            let fault = |what| Fault::new(format!("message {}: {what}", index + merged + 1), OTHER_TEMPLATE);
            let rewritten = || fault("the chat template leaves out or rewrites part of this answer");
            let answer =
                locate(&renderer, &self.stop_tokens, &messages, &values, index, &text)?.ok_or_else(rewritten)?;
            // Templates may trim an answer, and drop its reasoning once it is history. Any other loss is refused.
            let shows = |part: &str| shows(&text[answer.clone()], part);
            // Some generation prompts open the reasoning themselves.
            let shows_content = shows(message.content.trim_start().trim_start_matches("<think>"));
            let reply = message.content.rsplit_once("</think>").filter(|_| index + 1 < messages.len());
            if !shows_content && !reply.is_some_and(|(_, reply)| shows(reply)) {
                return Err(rewritten());
            }
            let rest = text[answer.end..].trim_start();
            let unended = || fault("the chat template ends this answer with no token that the model could stop on");
            let (token, id) =
                self.added_tokens.iter().find(|(token, _)| rest.starts_with(token)).ok_or_else(unended)?;
            let end = text.len() - rest.len() + token.len();
            if message.trained {
                changes.reasoning_dropped |= !shows_content || !message.reasoning_content.as_deref().is_none_or(shows);
                // Generation tags say what is trained, but a model must learn to stop even if they omit the terminator.
                trained.push(if tagged { answer.end } else { answer.start }..end);
            } else {
                trained.retain(|span| span.end <= answer.start || end <= span.start);
            }
            terminator = Some(*id);
        }
        Ok(Rendering { text, trained, terminator, changes })
    }

    /// The text that the next answer continues, with the system message where training put it.
    pub fn prompt(&self, messages: &[Message]) -> Result<String, Fault> {
        let renderer = self.template.renderer(None);
        let answered = [messages, &[Message::new("assistant", "")]].concat();
        let messages = suited(&renderer, &answered)?;
        renderer.render(&Vec::from_iter(messages[..messages.len() - 1].iter().map(value)), true)
    }
}

/// The conversation in a form that the template shows in full. A system message that it refuses or drops is put at
/// the start of the first user turn.
fn suited<'a>(renderer: &Renderer, messages: &'a [Message]) -> Result<Cow<'a, [Message]>, Fault> {
    let Err(fault) = shows_all(renderer, messages) else { return Ok(messages.into()) };
    match messages {
        [system, user, rest @ ..] if system.role == "system" && user.role == "user" && !fault.is_fatal() => {
            let gap = if system.content.is_empty() { "" } else { "\n\n" };
            let first = Message { content: format!("{}{gap}{}", system.content, user.content), ..user.clone() };
            let merged = [&[first], rest].concat();
            shows_all(renderer, &merged).map(|()| merged.into()).map_err(|_| fault)
        }
        _ => Err(fault),
    }
}

fn shows_all(renderer: &Renderer, messages: &[Message]) -> Result<(), Fault> {
    let probe: Vec<_> = messages.iter().enumerate().map(|(index, message)| stand_in(message, index)).collect();
    let text = renderer.render(&Vec::from_iter(probe.iter().map(value)), false)?;
    for (message, number) in probe.iter().zip(1..) {
        let mut names = message.tool_calls.iter().filter_map(|call| call["function"]["name"].as_str());
        if !names.all(|name| text.contains(name)) {
            let cause = format!("the chat template has no place for the tool calls of message {number}");
            return Err(Fault::new(cause, OTHER_TEMPLATE));
        }
        if !text.contains(&message.content) {
            let part = if message.tool_calls.is_empty() { "" } else { "the text beside the tool calls of " };
            return Err(Fault::new(
                format!("the chat template leaves out {part}message {number} ({})", message.role),
                "Move its text into another message, or give --tokenizer a folder with another chat_template.jinja",
            ));
        }
    }
    Ok(())
}

/// The bytes of `text` from where the model starts to write the answer at `index` up to its terminator.
fn locate(
    renderer: &Renderer,
    stop_tokens: &[(String, u32)],
    messages: &[Message],
    values: &[Value],
    index: usize,
    text: &str,
) -> Result<Option<Range<usize>>, Fault> {
    let swapped = |index: usize| {
        let mut values = values.to_vec();
        values[index] = value(&stand_in(&messages[index], index));
        values
    };
    let probed = renderer.attempt(&swapped(index), false)?.unwrap_or_default();
    let (Some((before, _)), Some((_, mut after))) = (probed.split_once(&mark(index)), probed.rsplit_once(&mark(index)))
    else {
        return Ok(None);
    };
    if !messages[index].tool_calls.is_empty() {
        // Calls go on after their last argument, and not to any added token: `</tool_call>` is one.
        let stop = stop_tokens.iter().filter_map(|(token, _)| after.find(token)).min();
        after = &after[stop.filter(|&stop| stop <= MAX_CALL_ENDING_BYTES).unwrap_or(after.len())..];
    }
    // The model writes all that follows the generation prompt, such as the empty reasoning of Qwen3's last turn.
    let mut lead = None;
    if index > 0 {
        let prompt = renderer.attempt(&values[..index], true)?;
        lead =
            prompt.filter(|prompt| before.starts_with(prompt) && text.starts_with(prompt)).map(|prompt| prompt.len());
    }
    if index > 0 && lead.is_none() {
        // Later turns have changed the history, as when Mistral moves the tools. How the prompt ends still holds.
        let prompt = renderer.attempt(&swapped(index - 1)[..index], true)?.unwrap_or_default();
        let ending = prompt.rsplit_once(&mark(index - 1)).map(|(_, ending)| ending);
        let endings = ending.into_iter().flat_map(|ending| [Some(ending), ending.split("<think>").next()]);
        lead = endings.flatten().find_map(|ending| Some(before.rfind(ending)? + ending.len()));
    }
    let start = lead.or(messages[index].tool_calls.is_empty().then_some(before.len()));
    let start = start.filter(|&start| text.starts_with(&before[..start]));
    Ok(start.zip(text.strip_suffix(after)).map(|(start, head)| start..head.len()).filter(|span| span.start <= span.end))
}

/// Whether `text` has all of `part`, whitespace aside.
fn shows(text: &str, part: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    text.contains(part.trim()) || squeeze(text).contains(&squeeze(part))
}

fn value(message: &Message) -> Value {
    Value::from(Serde(message))
}

/// A message of the same form, each part of which starts and ends with the mark of `index`.
fn stand_in(message: &Message, index: usize) -> Message {
    let part = |number: usize| format!("{0}{number}{0}", mark(index));
    let mut tool_calls = message.tool_calls.clone();
    for (call, number) in tool_calls.iter_mut().zip(2..) {
        let function = &mut call["function"];
        function["name"] = part(number).into();
        if function["arguments"] != json!({}) {
            function["arguments"] = json!({ part(number): part(number) });
        }
    }
    let only_calls = !tool_calls.is_empty() && message.content.trim().is_empty();
    Message {
        role: message.role.clone(),
        content: if only_calls { String::new() } else { part(0) },
        reasoning_content: message.reasoning_content.as_ref().map(|_| part(1)),
        tool_calls,
        others: message.others.clone(),
        trained: message.trained,
    }
}

/// Text that no template trims or escapes and that no conversation holds, being between Unicode noncharacters.
fn mark(index: usize) -> String {
    format!("\u{fdd2}{index}\u{fdd3}")
}
