//! Long text. The tokenizer takes some hundred bytes of memory for each byte that it is given, so a text goes to it in
//! passages, and the tokens are joined and split again into rows.

use crate::Row;

pub(crate) const PASSAGE_BYTES: usize = 32 << 10;

pub(crate) struct Passage {
    /// The character before it, unless it starts the text.
    pub before: Option<char>,
    pub text: String,
    pub is_last: bool,
}

/// Cuts before the space that follows a word, where no tokenizer joins the two sides. Text with no spaces is cut at the
/// start of a line, or else between two characters.
pub(crate) fn passage_length(text: &[u8]) -> usize {
    if text.len() <= PASSAGE_BYTES {
        return text.len();
    }
    let last =
        |suits: fn(u8, u8) -> bool| (PASSAGE_BYTES / 2..=PASSAGE_BYTES).rfind(|&at| suits(text[at - 1], text[at]));
    last(|before, next| !before.is_ascii_whitespace() && before != b'>' && next == b' ')
        .or_else(|| last(|before, next| before == b'\n' && !next.is_ascii_whitespace()))
        .or_else(|| last(|before, next| before != b'\r' && next & 0xc0 != 0x80))
        .unwrap_or(PASSAGE_BYTES)
}

/// The tokens of a text, or of a passage of one.
pub(crate) struct TextTokens {
    pub ids: Vec<u32>,
    pub is_last: bool,
    /// Whether it spells out a token that ends it.
    pub is_ended: bool,
    /// Whether it has been through a chat template.
    pub is_chat: bool,
    pub bos: Option<u32>,
    pub eos: u32,
}

/// Makes rows in which every token of a text is trained once.
pub(crate) struct TextRows {
    /// The start of the next row. Empty between texts.
    pending: Vec<u32>,
    no_eos: bool,
}

impl TextRows {
    pub fn new(no_eos: bool) -> Self {
        Self { pending: Vec::new(), no_eos }
    }

    /// Gives the rows a few at a time, so that a long text's are never all in memory. `max_length` is at least 2.
    pub fn push<'a>(&'a mut self, tokens: &'a TextTokens, max_length: usize) -> impl Iterator<Item = Row> + 'a {
        let parts = tokens.ids.chunks(PASSAGE_BYTES).map(|ids| (ids, false)).chain([(&[][..], tokens.is_last)]);
        parts.flat_map(move |(ids, is_last)| self.push_part(tokens, ids, is_last, max_length))
    }

    fn push_part(&mut self, tokens: &TextTokens, ids: &[u32], is_last: bool, max_length: usize) -> Vec<Row> {
        let TextTokens { bos, eos, is_ended, .. } = *tokens;
        let pending = &mut self.pending;
        if pending.is_empty() && ids.first() != bos.as_ref() {
            pending.extend(bos);
        }
        pending.extend(ids);
        if is_last && !self.no_eos && (pending.len() < 2 || !is_ended && pending.last() != Some(&eos)) {
            pending.push(eos);
        }
        // A row's first token is not trained, so each starts with BOS, or else with the token before it.
        let (mut rows, mut start) = (Vec::new(), 0);
        while pending.len() - start > if is_last { 1 } else { max_length } {
            let end = pending.len().min(start.saturating_add(max_length));
            rows.push(Row::all_trained([&[bos.unwrap_or(pending[start])], &pending[start + 1..end]].concat()));
            start = end - 1;
        }
        pending.drain(..if is_last { pending.len() } else { start });
        rows
    }
}
