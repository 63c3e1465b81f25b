//! The entries of a JSON list or object as ranges of its text, so that nothing has to be parsed to be passed over.

use std::ops::Range;

use super::syntax::value_length;
use crate::shapes::plain_name;

/// Of an object's members, when its form is being told.
pub(super) const MAX_MEMBERS: usize = 2000;

pub(super) struct Entry {
    /// Empty in a list.
    pub key: String,
    /// To the end of the text, if the value is broken or cut short.
    pub value: Range<usize>,
}

impl Entry {
    pub fn name(&self) -> String {
        plain_name(&self.key)
    }

    /// `[` for a list, `{` for an object, `"` for a string.
    pub fn opening(&self, text: &[u8]) -> u8 {
        text[self.value.start]
    }

    pub fn entries(&self, text: &[u8]) -> Entries {
        Entries::of(text, self.value.start)
    }

    pub fn first(&self, text: &[u8]) -> Option<Entry> {
        self.entries(text).next(text)
    }

    /// The plain names of an object's members.
    pub fn names(&self, text: &[u8]) -> Vec<String> {
        self.entries(text).some(text).iter().map(Self::name).collect()
    }
}

/// A place among the entries. It checks no commas: that is for whoever parses the text.
pub(super) struct Entries {
    at: usize,
    has_keys: bool,
}

impl Entries {
    /// Of the value that starts at this byte. Any but a list or an object has none.
    pub fn of(text: &[u8], start: usize) -> Self {
        let at = if matches!(text.get(start), Some(b'[' | b'{')) { start + 1 } else { text.len() };
        Self { at, has_keys: text.get(start) == Some(&b'{') }
    }

    /// Of a text that starts after one member of an object.
    pub fn after_member() -> Self {
        Self { at: 0, has_keys: true }
    }

    pub fn next(&mut self, text: &[u8]) -> Option<Entry> {
        self.skip(text, b',');
        let mut key = String::new();
        if self.has_keys {
            let length = value_length(&text[self.at..]).ok()?;
            key = serde_json::from_slice(&text[self.at..][..length]).ok()?;
            self.at += length;
            self.skip(text, b':');
        }
        let start = Some(self.at).filter(|&at| !matches!(text.get(at), None | Some(b']' | b'}')))?;
        self.at = value_length(&text[start..]).map_or(text.len(), |length| start + length);
        Some(Entry { key, value: start..self.at })
    }

    /// The first [`MAX_MEMBERS`].
    pub fn some(mut self, text: &[u8]) -> Vec<Entry> {
        std::iter::from_fn(|| self.next(text)).take(MAX_MEMBERS).collect()
    }

    fn skip(&mut self, text: &[u8], separator: u8) {
        self.at += text[self.at..].iter().take_while(|&&byte| byte == separator || byte.is_ascii_whitespace()).count();
    }
}
