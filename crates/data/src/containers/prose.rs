//! A file that is one text, of any length, or a text a line.

use super::cursor::{Cursor, Splitter, is_line_end};
use super::raw::{Item, PIECE_ROWS, Raw};
use crate::encoding::{checked_text, utf8};
use crate::error::Fault;
use crate::text::{PASSAGE_BYTES, Passage, passage_length};

#[derive(Default)]
pub(super) struct Prose {
    /// The last character so far.
    before: Option<char>,
    is_done: bool,
}

impl Splitter for Prose {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while !self.is_done && (cursor.at_end || cursor.rest().len() > PASSAGE_BYTES) {
            let length = passage_length(cursor.rest());
            let text = match checked_text(&cursor.rest()[..length]) {
                Ok(text) => text.replace("\r\n", "\n").replace('\r', "\n"),
                Err((offset, fault)) => {
                    cursor.advance(offset);
                    return Err(fault);
                }
            };
            cursor.advance(length);
            let is_last = cursor.rest().is_empty();
            let before = std::mem::replace(&mut self.before, text.chars().next_back());
            items.push(Item { line: None, row: None, raw: Raw::Passage(Passage { before, text, is_last }) });
            self.is_done = is_last;
        }
        Ok(())
    }
}

pub(super) struct Lines;

impl Splitter for Lines {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while items.len() < PIECE_ROWS {
            cursor.skip(is_line_end);
            let rest = cursor.rest();
            let last = (cursor.at_end && !rest.is_empty()).then_some(rest.len());
            let Some(length) = rest.iter().position(|&byte| is_line_end(byte)).or(last) else { return Ok(()) };
            let text = utf8(&rest[..length])?.to_owned();
            let raw = Raw::Passage(Passage { before: None, text, is_last: true });
            items.push(Item { line: Some(cursor.line), row: None, raw });
            cursor.advance(length);
        }
        Ok(())
    }
}
