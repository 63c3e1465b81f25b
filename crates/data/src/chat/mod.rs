//! A conversation to text, and where in that text the assistant speaks.

mod answers;
mod probes;

use std::ops::Range;

use serde_json::json;

use self::answers::shows;
pub(crate) use self::answers::{THINK, THOUGHT};
use self::probes::{Located, locate, mark, suited, value};
use crate::error::Fault;
use crate::message::Conversation;
use crate::template::{OTHER_TEMPLATE, Template, check_text_size};
use crate::{Message, TemplateOptions};

/// For models with no template: ordinary words and the model's own EOS, since a frozen head cannot learn chat tokens.
pub(crate) const PLAIN_FORMAT: &str = "{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content }}\
    {% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}\
    {% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";

pub(crate) struct Rendering {
    pub text: String,
    /// The bytes of `text` to train.
    pub trained: Vec<Range<usize>>,
    /// Parts of those that flags leave out. A token that touches one is not trained.
    pub excluded: Vec<Range<usize>>,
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
    pub prompt_differs: bool,
    pub ids_made_up: bool,
}

pub(crate) struct Chat {
    pub template: Template,
    /// The tokens that can end a turn, longest first.
    pub added_tokens: Vec<(String, u32)>,
    /// Those of them that are known to.
    pub stop_tokens: Vec<(String, u32)>,
    /// Whether the template is for a model that reasons between `<think>` tags.
    pub reasons: bool,
}

impl Chat {
    pub fn render(&self, conversation: &Conversation) -> Result<Rendering, Fault> {
        let Conversation { tools, options, .. } = conversation;
        let renderer = self.template.renderer(tools.as_ref(), options);
        let messages = suited(&renderer, &conversation.messages)?;
        let values: Vec<_> = messages.iter().map(value).collect();
        let mut text = renderer.render(&values, false)?;
        if tools.is_some() && self.template.renderer(None, options).attempt(&values, false)?.as_ref() == Some(&text) {
            return Err(Fault::new("the chat template has no place for `tools`", OTHER_TEMPLATE));
        }
        let mut trained = renderer.tagged_spans(&values, &text)?;
        let tagged = !trained.is_empty();
        let merged = conversation.messages.len() - messages.len();
        let mut changes = Changes { system_merged: merged > 0, ..Changes::default() };
        let (mut excluded, mut terminator, mut previous_end) = (Vec::new(), None, 0);
        for (index, message) in messages.iter().enumerate().filter(|(_, message)| message.is_answer()) {
            let fault = |what, next_step| Fault::new(format!("message {}: {what}", index + merged + 1), next_step);
            let rewritten = || fault("the chat template leaves out or rewrites part of this answer", OTHER_TEMPLATE);
            let Located { span: mut answer, mut follows_prompt } =
                locate(&renderer, &self.stop_tokens, &messages, &values, index, &text)?.ok_or_else(rewritten)?;
            // Templates may trim an answer and drop its reasoning. Any other loss is refused.
            let shown = &text[answer.clone()];
            // Some generation prompts open the reasoning themselves.
            let shows_content = shows(shown, message.content.trim_start().trim_start_matches(THINK));
            if !shows_content && !message.content.rsplit_once(THOUGHT).is_some_and(|(_, reply)| shows(shown, reply)) {
                return Err(rewritten());
            }
            let mut loses_reasoning =
                !shows_content || message.reasoning_content.as_deref().is_some_and(|thought| !shows(shown, thought));
            let rest = text[answer.end..].trim_start();
            let unended = "the chat template ends this answer with no token that the model could stop on";
            let ending = self.added_tokens.iter().find(|(token, _)| rest.starts_with(token));
            let (token, id) = ending.ok_or_else(|| fault(unended, OTHER_TEMPLATE))?;
            let mut end = text.len() - rest.len() + token.len();
            let is_last = index + 1 == messages.len();
            // The template shows every answer as history. The last is put as the model would write it in use.
            if message.trained && is_last && loses_reasoning && (self.reasons || !shows_content) {
                let prompt = renderer.render(&values[..index], true)?;
                if !prompt.starts_with(&text[..previous_end]) {
                    return Err(rewritten());
                }
                let next_step =
                    "Turn it on with the template's option, such as --chat-template-kwargs enable_thinking=true";
                let written = answers::with_reasoning(&prompt, message, shown).ok_or_else(|| {
                    fault("this answer has reasoning, which the generation prompt turns off", next_step)
                })?;
                answer = prompt.len()..prompt.len() + written.len();
                text = [prompt.as_str(), &written, token].concat();
                check_text_size(text.len())?;
                (end, loses_reasoning, follows_prompt) = (text.len(), false, true);
                trained.retain(|span| span.start < previous_end);
                trained.push(answer.clone());
            }
            if message.trained {
                changes.reasoning_dropped |= loses_reasoning;
                changes.prompt_differs = is_last && !follows_prompt;
                let unplaced = "the chat template rewrites this answer, so the parts not to train cannot be found";
                let parts = answers::excluded(message, &text[answer.clone()], loses_reasoning)
                    .ok_or_else(|| fault(unplaced, "Flag the whole message instead"))?;
                excluded.extend(parts.into_iter().map(|part| answer.start + part.start..answer.start + part.end));
                // Generation tags say what is trained, but a model must learn to stop even if they omit the terminator.
                trained.push(if tagged { answer.end } else { answer.start }..end);
            } else {
                trained.retain(|span| span.end <= answer.start || end <= span.start);
            }
            (terminator, previous_end) = (Some(*id), end);
        }
        Ok(Rendering { text, trained, excluded, terminator, changes })
    }

    /// The text that the next answer continues, with the system message where training put it.
    pub fn prompt(&self, messages: &[Message]) -> Result<String, Fault> {
        let renderer = self.template.renderer(None, &TemplateOptions::default());
        let answered = [messages, &[Message::new("assistant", "")]].concat();
        let messages = suited(&renderer, &answered)?;
        renderer.render(&Vec::from_iter(messages[..messages.len() - 1].iter().map(value)), true)
    }

    /// What stands between a question and its answer, short of any reasoning.
    pub fn answer_opening(&self) -> Option<String> {
        let prompt = self.prompt(&[Message::new("user", &mark(0))]).ok()?;
        let opening = prompt.rsplit_once(&mark(0))?.1.split(THINK).next()?.trim();
        (!opening.is_empty()).then(|| opening.to_owned())
    }

    /// Whether the template has a place for a call's id, and leaves it blank if there is none.
    pub fn leaves_ids_blank(&self) -> bool {
        let mut calling = Conversation::exchange("a", "");
        calling.messages[1].tool_calls.push(json!({"type": "function", "function": {"name": "f", "arguments": {}}}));
        calling.messages.push(Message::new("tool", "b"));
        let with_ids = calling.with_call_ids();
        let id = with_ids.calls().find_map(|call| call["id"].as_str()).unwrap_or_default();
        let (Ok(bare), Ok(filled)) = (self.render(&calling), self.render(&with_ids)) else { return false };
        filled.text.contains(id)
            && [filled.text.replace(id, ""), filled.text.replace(&format!("\"{id}\""), "null")].contains(&bare.text)
    }
}
