//! A model's tokenizer with its special tokens and chat template.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Map, Value};
use tokenizers::{
    AddedToken, DecodeStream, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper,
};

use crate::chat::{Changes, Chat, PLAIN_FORMAT};
use crate::error::{Fault, excerpt};
use crate::message::Conversation;
use crate::template::{MAX_TEXT_BYTES, OTHER_TEMPLATE, Template};
use crate::text::{TextTokens, passage_length};
use crate::{Message, Place, Result, Row, UNTRAINED};

const REPLACE: &str = "Download the model's tokenizer files again, or name others with --tokenizer";

/// The contents of `tokenizer.json` and of the files beside it.
#[derive(Clone, Default)]
pub struct TokenizerFiles {
    /// The folder or hub id that they came from, for messages.
    pub origin: String,
    pub tokenizer: Vec<u8>,
    pub tokenizer_config: Option<Vec<u8>>,
    pub special_tokens_map: Option<Vec<u8>>,
    /// `chat_template.jinja`
    pub chat_template: Option<Vec<u8>>,
    pub generation_config: Option<Vec<u8>>,
}

pub struct Tokenizer {
    origin: String,
    inner: tokenizers::Tokenizer,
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
        let broken = |error| unreadable("tokenizer.json", error);
        let mut inner = tokenizers::Tokenizer::from_bytes(&files.tokenizer).map_err(broken)?;
        inner.with_padding(None).with_truncation(None).map_err(broken)?;
        let config = object("tokenizer_config.json", &files.tokenizer_config)?;
        let generation = object("generation_config.json", &files.generation_config)?;
        let listed_eos = match generation.get("eos_token_id") {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(ids @ Value::Array(_)) => serde_json::from_value(ids.clone()),
            Some(id) => serde_json::from_value(id.clone()).map(|id: u32| vec![id]),
        };
        let listed_eos = listed_eos.map_err(|error| unreadable("eos_token_id in generation_config.json", error))?;

        let mut named = named_tokens(&config, &object("special_tokens_map.json", &files.special_tokens_map)?);
        let first = inner.encode("a", true).map_err(broken)?;
        let bos = (first.get_special_tokens_mask().first() == Some(&1)).then(|| first.get_ids()[0]);
        for (name, id) in [("bos_token", bos), ("eos_token", listed_eos.first().copied())] {
            if let Some(token) = id.and_then(|id| inner.id_to_token(id)) {
                named.entry(name.into()).or_insert(token);
            }
        }
        // A named token is matched whole in text, even if tokenizer.json has it only in the vocabulary.
        let added = inner.get_added_vocabulary().get_vocab();
        let unlisted = named.values().filter(|&token| !added.contains_key(token) && inner.token_to_id(token).is_some());
        let unlisted: Vec<_> = unlisted.map(|token| AddedToken::from(token, true)).collect();
        inner.add_special_tokens(unlisted).map_err(broken)?;
        let eos = named.get("eos_token").and_then(|token| inner.token_to_id(token));

        let own_template = template_source(files, &config)?;
        let has_template = own_template.is_some();
        let plain_start = if bos.is_some() { "{{ bos_token }}" } else { "" };
        let template_source = own_template.unwrap_or_else(|| format!("{plain_start}{PLAIN_FORMAT}"));
        let added = inner.get_added_tokens_decoder().into_iter().map(|(id, token)| (token.content, id));
        let mut added_tokens: Vec<_> = added.filter(|(token, _)| !token.trim().is_empty()).collect();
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
        Ok(Self { origin, inner, bos, eos, terminator, stop_tokens, has_template, template_source, chat })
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
        let ids = self.chat().and_then(|chat| self.encode(&chat.prompt(messages)?));
        ids.map_err(|fault| fault.at(Place::whole(&self.origin)))
    }

    /// Special tokens are kept.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(|error| failed(error).at(Place::whole(&self.origin)))
    }

    pub fn stream_decoder(&self) -> StreamDecoder<'_> {
        StreamDecoder { tokenizer: self, stream: self.inner.decode_stream(false) }
    }

    /// A conversation with its answers trained.
    pub(crate) fn chat_row(&self, conversation: &Conversation) -> Result<(Row, Changes), Fault> {
        let rendering = self.chat()?.render(conversation)?;
        Ok((self.labelled(&rendering.text, rendering.trained)?, rendering.changes))
    }

    /// A turn each if the model has a template. They are joined as they are if it has none, or if the prompt starts
    /// with a special token and so has been through one.
    pub(crate) fn completion_row(&self, prompt: &str, completion: &str) -> Result<(Row, Changes), Fault> {
        let opens =
            |token: &str| prompt.starts_with(token) && self.inner.get_added_vocabulary().is_special_token(token);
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
        let Row { mut input_ids, mut labels } = self.labelled(&text, vec![trained])?;
        if let Some(bos) = self.bos.filter(|bos| input_ids.first() != Some(bos)) {
            input_ids.insert(0, bos);
            labels.insert(0, UNTRAINED);
        }
        if !self
            .stop_tokens
            .iter()
            .filter_map(|&id| self.inner.id_to_token(id))
            .any(|end| text.trim_end().ends_with(&end))
        {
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
            match self.encode(&[&lead, passage].concat())?.strip_prefix(&*self.encode(&lead)?) {
                Some(own) => ids.extend(own),
                None => ids.extend(self.encode(passage)?),
            }
            (before, text) = (passage.chars().next_back(), rest);
        }
        Ok(TextTokens { ids, is_last, bos: self.bos, eos })
    }

    /// Tokenises once, and trains each token that is at least partly inside a span of bytes.
    fn labelled(&self, text: &str, mut spans: Vec<Range<usize>>) -> Result<Row, Fault> {
        let encoding = self.inner.encode(text, false).map_err(failed)?;
        spans.sort_by_key(|span| span.start);
        let mut spans = spans.into_iter().peekable();
        let label = |(id, &(start, end)): (&u32, &(usize, usize))| {
            while spans.next_if(|span| span.end <= start).is_some() {}
            if spans.peek().is_some_and(|span| span.start < end) { id.cast_signed() } else { UNTRAINED }
        };
        let labels = encoding.get_ids().iter().zip(encoding.get_offsets()).map(label).collect();
        Ok(Row::new(encoding.get_ids().to_vec(), labels))
    }

    fn chat(&self) -> Result<&Chat, Fault> {
        self.chat.as_ref().map_err(|fault| fault.clone().fatal())
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>, Fault> {
        Ok(self.inner.encode_fast(text, false).map_err(failed)?.get_ids().to_vec())
    }
}

/// Decodes an answer as its tokens arrive.
pub struct StreamDecoder<'a> {
    tokenizer: &'a Tokenizer,
    stream:
        DecodeStream<'a, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>,
}

impl StreamDecoder<'_> {
    /// The text that this token completes: empty while a character still lacks bytes.
    pub fn push(&mut self, id: u32) -> Result<String> {
        if let Ok(text) = self.stream.step(id) {
            return Ok(text.unwrap_or_default());
        }
        // A model can write bytes that never become a character. That is no reason to end its answer.
        *self = self.tokenizer.stream_decoder();
        let text = self.stream.step(id).map_err(|error| failed(error).at(Place::whole(&self.tokenizer.origin)))?;
        Ok(format!("{}{}", char::REPLACEMENT_CHARACTER, text.unwrap_or_default()))
    }
}

fn object(name: &str, bytes: &Option<Vec<u8>>) -> Result<Map<String, Value>, Fault> {
    bytes.as_ref().map_or(Ok(Map::new()), |bytes| serde_json::from_slice(bytes).map_err(|e| unreadable(name, e)))
}

/// `bos_token` and its like. As in transformers, the older map wins unless the config lists the added tokens itself.
fn named_tokens(config: &Map<String, Value>, map: &Map<String, Value>) -> BTreeMap<String, String> {
    let last_wins = if config.contains_key("added_tokens_decoder") { [map, config] } else { [config, map] };
    let entries = last_wins.into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let text = |token: &Value| token.get("content").unwrap_or(token).as_str().map(str::to_owned);
    entries.filter_map(|(name, token)| Some((name.clone(), text(token)?))).collect()
}

fn template_source(files: &TokenizerFiles, config: &Map<String, Value>) -> Result<Option<String>, Fault> {
    if let Some(bytes) = &files.chat_template {
        let source = str::from_utf8(bytes).map_err(|error| unreadable("chat_template.jinja", error))?;
        return Ok(Some(source.trim_start_matches('\u{feff}').into()));
    }
    let source = match config.get("chat_template") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(list)) => list.iter().find(|t| t["name"] == "default").and_then(|t| t["template"].as_str()),
        Some(source) => source.as_str(),
    };
    let missing = || Fault::new("chat_template in tokenizer_config.json holds no default template", OTHER_TEMPLATE);
    source.map(|source| Some(source.into())).ok_or_else(missing)
}

fn unreadable(name: &str, error: impl ToString) -> Fault {
    Fault::new(format!("{name} cannot be read: {}", excerpt(error)), REPLACE)
}

fn failed(error: tokenizers::Error) -> Fault {
    Fault::new(format!("the tokenizer fails: {}", excerpt(error)), REPLACE)
}

fn no_eos() -> Fault {
    Fault::new(
        "the tokenizer names no end-of-text token from its vocabulary",
        "Set `eos_token` in a tokenizer_config.json beside tokenizer.json",
    )
    .fatal()
}
