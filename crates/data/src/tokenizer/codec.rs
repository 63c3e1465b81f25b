//! Text to ids and back, by either library.

use std::ops::Range;

use tokenizers::{
    AddedToken, DecodeStream, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper,
};

use super::TokenizerFiles;
use super::files::{failed, unreadable};
use super::mistral::Mistral;
use super::native::Native;
use super::windows::{Token, each_token};
use crate::error::Fault;
use crate::{Place, Result, Row, UNTRAINED};

pub(super) enum Codec {
    Transformers(Box<tokenizers::Tokenizer>),
    Native(Box<Native>),
}

impl Codec {
    pub fn load(files: &TokenizerFiles) -> Result<Self, Fault> {
        if !files.is_transformers() {
            return Ok(Self::Native(Box::new(Native::load(files)?)));
        }
        let mut inner = tokenizers::Tokenizer::from_bytes(&files.tokenizer).map_err(broken)?;
        inner.with_padding(None).with_truncation(None).map_err(broken)?;
        Ok(Self::Transformers(Box::new(inner)))
    }

    /// The token that it starts a text with, and its EOS if the file itself names one.
    pub fn ends(&self) -> Result<(Option<u32>, Option<u32>), Fault> {
        match self {
            Self::Native(native) => Ok((native.bos, native.eos)),
            Self::Transformers(inner) => {
                let first = inner.encode("a", true).map_err(broken)?;
                Ok(((first.get_special_tokens_mask().first() == Some(&1)).then(|| first.get_ids()[0]), None))
            }
        }
    }

    /// A named token is matched whole in text, even if tokenizer.json has it only in the vocabulary.
    pub fn match_whole<'a>(&mut self, named: impl Iterator<Item = &'a String>) -> Result<(), Fault> {
        let Self::Transformers(inner) = self else { return Ok(()) };
        let added = inner.get_added_vocabulary().get_vocab();
        let unlisted = named.filter(|&token| !added.contains_key(token) && inner.token_to_id(token).is_some());
        let unlisted: Vec<_> = unlisted.map(|token| AddedToken::from(token, true)).collect();
        inner.add_special_tokens(unlisted).map(drop).map_err(broken)
    }

    pub fn mistral(&self) -> Option<Mistral<'_>> {
        let Self::Native(native) = self else { return None };
        Mistral::of(native)
    }

    /// The chat template that goes with the file's format.
    pub fn template(&self) -> Option<&'static str> {
        let Self::Native(native) = self else { return None };
        native.template
    }

    pub fn added_tokens(&self) -> Vec<(String, u32)> {
        match self {
            Self::Native(native) => native.added_tokens.clone(),
            Self::Transformers(inner) => {
                inner.get_added_tokens_decoder().into_iter().map(|(id, token)| (token.content, id)).collect()
            }
        }
    }

    /// Of an added token, at least.
    pub fn token(&self, id: u32) -> Option<String> {
        match self {
            Self::Native(native) => native.added_tokens.iter().find(|added| added.1 == id).map(|added| added.0.clone()),
            Self::Transformers(inner) => inner.id_to_token(id),
        }
    }

    /// Of an added token, at least.
    pub fn id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Native(native) => native.id(token),
            Self::Transformers(inner) => inner.token_to_id(token),
        }
    }

    pub fn is_special(&self, token: &str) -> bool {
        match self {
            Self::Native(native) => native.id(token).is_some_and(|id| native.is_control(id)),
            Self::Transformers(inner) => inner.get_added_vocabulary().is_special_token(token),
        }
    }

    /// A user's text. Each library has its own rule for a special token that is spelt out in it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Fault> {
        match self {
            Self::Native(native) => native.encode(text),
            Self::Transformers(inner) => Ok(inner.encode_fast(text, false).map_err(failed)?.get_ids().to_vec()),
        }
    }

    /// Text from a template, whose special tokens are meant.
    pub fn encode_formatted(&self, text: &str) -> Result<Vec<u32>, Fault> {
        match self {
            Self::Native(native) => native.encode_formatted(text),
            Self::Transformers(_) => self.encode(text),
        }
    }

    /// Tokenises formatted text, and trains each token that touches a span to train and none that is excluded.
    pub fn labelled(&self, text: &str, mut spans: Vec<Range<usize>>, excluded: &[Range<usize>]) -> Result<Row, Fault> {
        spans.sort_by_key(|span| span.start);
        let inner = match self {
            Self::Native(native) => return native.labelled(text, spans),
            Self::Transformers(inner) => inner,
        };
        let (mut ids, mut labels) = (Vec::new(), Vec::new());
        let (mut spans, mut excluded) = (spans.iter().peekable(), excluded.iter().peekable());
        each_token(inner, text, |Token { id, start, end }| {
            let [is_trained, is_excluded] = [&mut spans, &mut excluded].map(|spans| {
                while spans.next_if(|span| span.end <= start).is_some() {}
                spans.peek().is_some_and(|span| span.start < end)
            });
            ids.push(id);
            labels.push(if is_trained && !is_excluded { id.cast_signed() } else { UNTRAINED });
        })?;
        Ok(Row::new(ids, labels))
    }

    /// Whether it tells where each token is in the text, without which only whole answers can be marked.
    pub fn has_offsets(&self) -> bool {
        matches!(self, Self::Transformers(_))
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, Fault> {
        match self {
            Self::Native(native) => native.decode(ids),
            Self::Transformers(inner) => inner.decode(ids, false).map_err(failed),
        }
    }
}

/// Decodes an answer as its tokens arrive.
pub struct StreamDecoder<'a> {
    origin: &'a str,
    stream: Stream<'a>,
}

enum Stream<'a> {
    Transformers(
        &'a tokenizers::Tokenizer,
        DecodeStream<'a, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>,
    ),
    /// The ids so far, and how many bytes of their text have been given out.
    Native(&'a Native, Vec<u32>, usize),
}

impl<'a> StreamDecoder<'a> {
    pub(super) fn new(codec: &'a Codec, origin: &'a str) -> Self {
        let stream = match codec {
            Codec::Transformers(inner) => Stream::Transformers(inner, inner.decode_stream(false)),
            Codec::Native(native) => Stream::Native(native, Vec::new(), 0),
        };
        Self { origin, stream }
    }

    /// The text that this token completes: empty while a character still lacks bytes.
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.stream.push(id).map_err(|fault| fault.at(Place::whole(self.origin)))
    }
}

impl Stream<'_> {
    fn push(&mut self, id: u32) -> Result<String, Fault> {
        match self {
            Self::Native(native, ids, given_bytes) => {
                ids.push(id);
                let text = native.decode(ids)?;
                let new = text.trim_end_matches(char::REPLACEMENT_CHARACTER).get(*given_bytes..).unwrap_or_default();
                *given_bytes += new.len();
                Ok(new.to_owned())
            }
            Self::Transformers(inner, stream) => {
                if let Ok(text) = stream.step(id) {
                    return Ok(text.unwrap_or_default());
                }
                // A model can write bytes that never become a character. That is no reason to end its answer.
                *stream = inner.decode_stream(false);
                Ok(format!("{}{}", char::REPLACEMENT_CHARACTER, stream.step(id).map_err(failed)?.unwrap_or_default()))
            }
        }
    }
}

fn broken(error: tokenizers::Error) -> Fault {
    unreadable("tokenizer.json", error)
}
