//! A model's tokenizer with its special tokens and chat template.

mod codec;
mod files;
mod mistral;
mod native;

use std::cmp::Reverse;

use serde_json::Value;

use self::codec::Codec;
pub use self::codec::StreamDecoder;
pub use self::files::TokenizerFiles;
use self::files::{named_tokens, object, template_source, unreadable};
use crate::chat::{Changes, Chat, PLAIN_FORMAT};
use crate::error::Fault;
use crate::message::Conversation;
use crate::template::{MAX_TEXT_BYTES, Template};
use crate::text::{TextTokens, passage_length};
use crate::{Message, Place, Result, Row, UNTRAINED};

pub struct Tokenizer {
    origin: String,
    codec: Codec,
    /// Only if the tokenizer starts a text with it: many name a BOS that their model never saw there.
    bos: Option<u32>,
    eos: Option<u32>,
    /// The token that ends the assistant's turn.
    terminator: Option<u32>,
    stop_tokens: Vec<u32>,
    has_template: bool,
    template_source: String,
    /// A fault waits for the first conversation, so that a broken template does not stop training on text.
    chat: Result<Chat, Fault>,
}

impl Tokenizer {
    pub fn new(files: &TokenizerFiles) -> Result<Self> {
        Self::load(files).map_err(|fault| fault.at(Place::whole(&files.origin)))
    }

    fn load(files: &TokenizerFiles) -> Result<Self, Fault> {
        let mut codec = Codec::load(files)?;
        let config = object("tokenizer_config.json", &files.tokenizer_config)?;
        let generation = object("generation_config.json", &files.generation_config)?;
        let listed_eos = match generation.get("eos_token_id") {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(ids @ Value::Array(_)) => serde_json::from_value(ids.clone()),
            Some(id) => serde_json::from_value(id.clone()).map(|id: u32| vec![id]),
        };
        let listed_eos = listed_eos.map_err(|error| unreadable("eos_token_id in generation_config.json", error))?;

        let mut named = named_tokens(&config, &object("special_tokens_map.json", &files.special_tokens_map)?);
        let (bos, own_eos) = codec.ends()?;
        for (name, id) in [("bos_token", bos), ("eos_token", own_eos.or(listed_eos.first().copied()))] {
            if let Some(token) = id.and_then(|id| codec.token(id)) {
                named.entry(name.into()).or_insert(token);
            }
        }
        codec.match_whole(named.values())?;
        let eos = named.get("eos_token").and_then(|token| codec.id(token));

        let own_template = match codec.mistral() {
            Some(_) => Some(mistral::TEMPLATE.to_owned()),
            None => template_source(files, &config)?.or(codec.template().map(str::to_owned)),
        };
        let has_template = own_template.is_some();
        let plain_start = if bos.is_some() { "{{ bos_token }}" } else { "" };
        let template_source = own_template.unwrap_or_else(|| format!("{plain_start}{PLAIN_FORMAT}"));
        let mut added_tokens = codec.added_tokens();
        added_tokens.retain(|(token, _)| !token.trim().is_empty());
        added_tokens.sort_by_key(|(token, _)| Reverse(token.len()));
        let mut chat = if has_template || eos.is_some() {
            Template::new(&template_source, &named).map(|template| Chat {
                template,
                added_tokens,
                stop_tokens: Vec::new(),
            })
        } else {
            Err(no_eos())
        };

        let exchange = Conversation::exchange("a", "b");
        let terminator = chat.as_ref().ok().and_then(|chat| chat.render(&exchange).ok()?.terminator);
        let mut stop_tokens: Vec<u32> = listed_eos.into_iter().chain(eos).chain(terminator).collect();
        stop_tokens.sort_unstable();
        stop_tokens.dedup();
        if let Ok(chat) = &mut chat {
            chat.stop_tokens = chat.added_tokens.iter().filter(|(_, id)| stop_tokens.contains(id)).cloned().collect();
        }
        let origin = files.origin.clone();
        Ok(Self { origin, codec, bos, eos, terminator, stop_tokens, has_template, template_source, chat })
    }

    /// False if the model has no chat template, so that conversations take the plain format.
    pub fn has_template(&self) -> bool {
        self.has_template
    }

    /// The Jinja source in use, the plain format's included, for an export to carry.
    pub fn chat_template(&self) -> &str {
        &self.template_source
    }

    /// EOS, those of `generation_config.json`, and the token that ends the assistant's turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// The conversation followed by the generation prompt.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let ids = match self.codec.mistral() {
            Some(mistral) => mistral.row(messages, None).map(|row| row.input_ids),
            None => self.chat().and_then(|chat| self.codec.encode_formatted(&chat.prompt(messages)?)),
        };
        ids.map_err(|fault| fault.at(Place::whole(&self.origin)))
    }

    /// With no BOS or EOS added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.codec.encode(text).map_err(|fault| fault.at(Place::whole(&self.origin)))
    }

    /// The token that starts a text, if there is one.
    pub fn bos(&self) -> Option<u32> {
        self.bos
    }

    pub fn eos(&self) -> Option<u32> {
        self.eos
    }

    /// Special tokens are kept.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.codec.decode(ids).map_err(|fault| fault.at(Place::whole(&self.origin)))
    }

    pub fn stream_decoder(&self) -> StreamDecoder<'_> {
        StreamDecoder::new(&self.codec, &self.origin)
    }

    /// Mistral's format shows the tools only before the last question, so earlier answers would be learnt without them.
    pub(crate) fn trains_only_last(&self, conversation: &Conversation) -> bool {
        conversation.only_last || conversation.tools.is_some() && self.codec.mistral().is_some()
    }

    /// A conversation with its answers trained.
    pub(crate) fn chat_row(&self, conversation: &Conversation) -> Result<(Row, Changes), Fault> {
        if let Some(mistral) = self.codec.mistral() {
            return Ok((mistral.row(&conversation.messages, conversation.tools.as_ref())?, Changes::default()));
        }
        let rendering = self.chat()?.render(conversation)?;
        Ok((self.codec.labelled(&rendering.text, rendering.trained)?, rendering.changes))
    }

    /// A turn each if the model has a template. They are joined as they are if it has none, or if the prompt starts
    /// with a special token and so has been through one.
    pub(crate) fn completion_row(&self, prompt: &str, completion: &str) -> Result<(Row, Changes), Fault> {
        let opens = |token: &str| prompt.starts_with(token) && self.codec.is_special(token);
        let is_formatted = |chat: &Chat| chat.added_tokens.iter().any(|(token, _)| opens(token));
        if self.has_template && !is_formatted(self.chat()?) {
            return self.chat_row(&Conversation::exchange(prompt, completion));
        }
        let text = [prompt, completion].concat();
        if text.len() > MAX_TEXT_BYTES {
            let cause = format!("this prompt and its completion are over the limit of {} MiB", MAX_TEXT_BYTES >> 20);
            return Err(Fault::new(cause, "Shorten them"));
        }
        let trained = prompt.len()..text.len();
        let Row { mut input_ids, mut labels } = self.codec.labelled(&text, vec![trained])?;
        if let Some(bos) = self.bos.filter(|bos| input_ids.first() != Some(bos)) {
            input_ids.insert(0, bos);
            labels.insert(0, UNTRAINED);
        }
        if !self.stop_tokens.iter().filter_map(|&id| self.codec.token(id)).any(|end| text.trim_end().ends_with(&end)) {
            let end = self.terminator.or(self.eos).ok_or_else(no_eos)?;
            input_ids.push(end);
            labels.push(end.cast_signed());
        }
        Ok((Row::new(input_ids, labels), Changes::default()))
    }

    /// A text, or a passage that follows the character `before`.
    pub(crate) fn text_tokens(
        &self,
        mut before: Option<char>,
        mut text: &str,
        is_last: bool,
    ) -> Result<TextTokens, Fault> {
        let eos = self.eos.ok_or_else(no_eos)?;
        let mut ids = Vec::new();
        while !text.is_empty() {
            let (passage, rest) = text.split_at(passage_length(text.as_bytes()));
            // Some tokenizers put a space before a text. The character before the passage takes it, and is dropped.
            let lead = String::from_iter(before);
            match self.codec.encode(&[&lead, passage].concat())?.strip_prefix(&*self.codec.encode(&lead)?) {
                Some(own) => ids.extend(own),
                None => ids.extend(self.codec.encode(passage)?),
            }
            (before, text) = (passage.chars().next_back(), rest);
        }
        Ok(TextTokens { ids, is_last, bos: self.bos, eos })
    }

    fn chat(&self) -> Result<&Chat, Fault> {
        self.chat.as_ref().map_err(|fault| fault.clone().fatal())
    }
}

fn no_eos() -> Fault {
    Fault::new(
        "the tokenizer names no end-of-text token from its vocabulary",
        "Set `eos_token` in a tokenizer_config.json beside tokenizer.json",
    )
    .fatal()
}
