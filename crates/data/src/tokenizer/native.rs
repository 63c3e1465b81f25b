//! The files that models' makers ship: SentencePiece, Mistral's Tekken, and Llama 3's tiktoken ranks.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use kitoken::{Definition, InsertionPosition, Kitoken, Regex, SpecialTokenKind, Split, SplitBehavior};
use serde::Deserialize;

use super::TokenizerFiles;
use super::files::{failed, unreadable};
use crate::error::Fault;
use crate::{Row, UNTRAINED};

/// A tiktoken file holds only ranks. Llama 3's code adds the split, and 256 special tokens after the last rank.
const LLAMA_RANKS: usize = 128_000;
const LLAMA_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const LLAMA_TOKENS: [(&str, u32); 8] = [
    ("<|begin_of_text|>", 0),
    ("<|end_of_text|>", 1),
    ("<|finetune_right_pad_id|>", 4),
    ("<|start_header_id|>", 6),
    ("<|end_header_id|>", 7),
    ("<|eom_id|>", 8),
    ("<|eot_id|>", 9),
    ("<|python_tag|>", 10),
];
const LLAMA_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}\
    <|start_header_id|>{{ message.role }}<|end_header_id|>{{ '\\n\\n' + message.content | trim }}<|eot_id|>\
    {% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>{{ '\\n\\n' }}{% endif %}";

pub(super) struct Native {
    /// Knows no control tokens, so that text never turns into one.
    inner: Kitoken,
    /// The control tokens, and those that text may hold. Longest first.
    pub added_tokens: Vec<(String, u32)>,
    controls: HashMap<u32, String>,
    control_starts: HashSet<char>,
    known_ids: HashSet<u32>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub template: Option<&'static str>,
    /// Mistral's name for the chat format, if the file has one.
    pub version: Option<String>,
}

#[derive(Deserialize)]
struct Tekken {
    config: TekkenConfig,
}

#[derive(Deserialize)]
struct TekkenConfig {
    version: Option<String>,
}

impl Native {
    pub fn load(files: &TokenizerFiles) -> Result<Self, Fault> {
        let (name, bytes) = (&files.name, &files.tokenizer);
        if files.is_tekken() {
            let definition = Definition::from_tekken_slice(bytes).map_err(|error| unreadable(name, error))?;
            let Tekken { config } = serde_json::from_slice(bytes).map_err(|error| unreadable(name, error))?;
            return Ok(Self { version: config.version, ..Self::new(name, definition, Vec::new())? });
        }
        if let Ok(definition) = Definition::from_tiktoken_slice(bytes) {
            return Self::llama(name, definition);
        }
        let neither = |_| unreadable(name, "it is not a sound SentencePiece model or tiktoken file");
        let definition = Definition::from_sentencepiece_slice(bytes).map_err(neither)?;
        let version = name.rsplit_once(".model.").map(|(_, version)| version.to_owned());
        Ok(Self { version, ..Self::new(name, definition, Vec::new())? })
    }

    fn llama(name: &str, mut definition: Definition) -> Result<Self, Fault> {
        let ranks = definition.model.vocab().len();
        if !(256..=LLAMA_RANKS).contains(&ranks) {
            return Err(unreadable(name, format!("it has {ranks} tiktoken ranks, so it is not Llama 3's")));
        }
        let pattern = Regex::new(LLAMA_SPLIT).map_err(failed)?.into();
        definition.config.split = vec![Split::Pattern { pattern, behavior: SplitBehavior::Isolate }];
        definition.specials.clear();
        let first = ranks as u32;
        let controls = LLAMA_TOKENS.map(|(token, offset)| (token.to_owned(), first + offset));
        let native = Self::new(name, definition, controls.into())?;
        Ok(Self { bos: Some(first), eos: Some(first + 1), template: Some(LLAMA_TEMPLATE), ..native })
    }

    fn new(name: &str, mut definition: Definition, mut added_tokens: Vec<(String, u32)>) -> Result<Self, Fault> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // SentencePiece gives a token that it does without the id -1.
        definition.specials.retain(|token| token.id != u32::MAX && !token.bytes.is_empty());
        let controls = definition.specials.extract_if(.., |token| token.kind == SpecialTokenKind::Control);
        added_tokens.extend(controls.map(|token| (text(&token.bytes), token.id)));
        let controls = added_tokens.iter().map(|(token, id)| (*id, token.clone())).collect();
        let control_starts = added_tokens.iter().filter_map(|(token, _)| token.chars().next()).collect();
        let in_text = definition.specials.iter().filter(|token| token.kind == SpecialTokenKind::Priority);
        added_tokens.extend(in_text.map(|token| (text(&token.bytes), token.id)));
        added_tokens.sort_by_key(|(token, _)| Reverse(token.len()));
        let [bos, eos] = [InsertionPosition::SequenceStart, InsertionPosition::SequenceEnd].map(|position| {
            let named = definition.config.templates.iter().find(|template| template.position == position)?;
            added_tokens.iter().find(|(token, _)| *token == named.content).map(|(_, id)| *id)
        });
        let ordinary = definition.model.vocab().iter().map(|token| token.id);
        let known_ids = ordinary.chain(definition.specials.iter().map(|token| token.id)).collect();
        let inner = Kitoken::from_definition(definition).map_err(|error| unreadable(name, error))?;
        Ok(Self { inner, added_tokens, controls, control_starts, known_ids, bos, eos, template: None, version: None })
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.added_tokens.iter().find(|(own, _)| own == token).map(|(_, id)| *id)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.controls.contains_key(&id)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Fault> {
        self.inner.encode(text, &[SpecialTokenKind::Priority][..]).map_err(failed)
    }

    /// The text between two control tokens is encoded on its own.
    pub fn encode_formatted(&self, text: &str) -> Result<Vec<u32>, Fault> {
        let (mut ids, mut done) = (Vec::new(), 0);
        for (at, _) in text.match_indices(|first| self.control_starts.contains(&first)) {
            let is_here = |(token, id): &&(String, u32)| text[at..].starts_with(token) && self.is_control(*id);
            if let Some((token, id)) = self.added_tokens.iter().find(is_here).filter(|_| at >= done) {
                ids.extend(self.encode(&text[done..at])?);
                ids.push(*id);
                done = at + token.len();
            }
        }
        ids.extend(self.encode(&text[done..])?);
        Ok(ids)
    }

    /// The library gives no offsets. But a run of spans ends with its turn, where the text can be cut, and the tokens
    /// before it are those shared with the text before it.
    pub fn labelled(&self, text: &str, sorted_spans: Vec<Range<usize>>) -> Result<Row, Fault> {
        let (mut ids, mut labels, mut done) = (Vec::new(), Vec::new(), 0);
        let mut spans = sorted_spans.into_iter().peekable();
        while let Some(Range { start, mut end }) = spans.next() {
            while let Some(next) = spans.next_if(|next| next.start <= end) {
                end = end.max(next.end);
            }
            let (before, turn) = (self.encode_formatted(&text[done..start])?, self.encode_formatted(&text[done..end])?);
            let shared = before.iter().zip(&turn).take_while(|(a, b)| a == b).count();
            labels.resize(ids.len() + shared, UNTRAINED);
            labels.extend(turn[shared..].iter().map(|id| id.cast_signed()));
            ids.extend(turn);
            done = end;
        }
        ids.extend(self.encode_formatted(&text[done..])?);
        labels.resize(ids.len(), UNTRAINED);
        Ok(Row::new(ids, labels))
    }

    /// An id that only the model's table has is left out, as transformers leaves it.
    pub fn decode(&self, ids: &[u32]) -> Result<String, Fault> {
        let mut text = String::new();
        for run in ids.split_inclusive(|&id| self.is_control(id)) {
            let ordinary: Vec<_> = run.iter().copied().filter(|id| self.known_ids.contains(id)).collect();
            text += &String::from_utf8_lossy(&self.inner.decode(ordinary, true).map_err(failed)?);
            text.extend(run.last().and_then(|id| self.controls.get(id)).map(String::as_str));
        }
        Ok(text)
    }
}
