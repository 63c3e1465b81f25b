//! A long text's tokens with their offsets, a window at a time.
//!
//! The library takes some hundred bytes of memory for each byte that it is given. Windows overlap, and are joined at a
//! token that both have, so the tokens are those of the whole text.

use super::files::failed;
use crate::error::Fault;
use crate::text::PASSAGE_BYTES;

const OVERLAP_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Token {
    pub id: u32,
    /// In bytes of the whole text.
    pub start: usize,
    pub end: usize,
}

pub(super) fn each_token(inner: &tokenizers::Tokenizer, text: &str, mut take: impl FnMut(Token)) -> Result<(), Fault> {
    let window = |from: usize| {
        let to = text.floor_char_boundary(from + PASSAGE_BYTES);
        let encoding = inner.encode(&text[from..to], false).map_err(failed)?;
        let token = |(&id, &(start, end)): (&u32, &(usize, usize))| Token { id, start: from + start, end: from + end };
        Ok((Vec::from_iter(encoding.get_ids().iter().zip(encoding.get_offsets()).map(token)), to))
    };
    let (mut tokens, mut to) = window(0)?;
    while to < text.len() {
        // The next window starts between two tokens, and not inside a character that takes several.
        let is_start = |&at: &usize| {
            (to - PASSAGE_BYTES / 2..=to - OVERLAP_BYTES).contains(&tokens[at - 1].end)
                && tokens[at - 1].end <= tokens[at].start
        };
        let (before, from) =
            (1..tokens.len()).rfind(is_start).map_or((tokens.len(), to), |at| (at, tokens[at - 1].end));
        let (mut next, next_to) = window(text.floor_char_boundary(from))?;
        // Near its ends a window lacks context, so the seam is in the middle of the overlap.
        let middle = to - OVERLAP_BYTES / 2..to - OVERLAP_BYTES / 4;
        let mut candidates = next.iter().enumerate().filter(|(_, token)| middle.contains(&token.start));
        let seam = candidates.find_map(|(at, token)| Some((tokens[before..].iter().position(|own| own == token)?, at)));
        // Only a run of one character throughout the overlap can leave the two with no token in common.
        let (shared, skipped) = seam.unwrap_or((0, 0));
        tokens.drain(..before + shared).for_each(&mut take);
        next.drain(..skipped);
        (tokens, to) = (next, next_to);
    }
    tokens.into_iter().for_each(take);
    Ok(())
}
