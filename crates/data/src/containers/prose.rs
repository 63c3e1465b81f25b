//! A file that is one text, of any length.

use super::{Cursor, Item, Raw, Splitter, not_utf8};
use crate::error::Fault;
use crate::text::{PASSAGE_BYTES, Passage, passage_length};

#[derive(Default)]
pub(super) struct Prose {
    /// The last character so far.
    before: Option<char>,
}

impl Splitter for Prose {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while cursor.at_end || cursor.rest().len() > PASSAGE_BYTES {
            let length = passage_length(cursor.rest());
            let text = match str::from_utf8(&cursor.rest()[..length]) {
                Ok(text) => text.replace("\r\n", "\n").replace('\r', "\n"),
                Err(error) => {
                    cursor.advance(error.valid_up_to());
                    return Err(not_utf8());
                }
            };
            cursor.advance(length);
            let is_last = cursor.rest().is_empty();
            let before = std::mem::replace(&mut self.before, text.chars().next_back());
            items.push(Item { line: None, row: None, raw: Raw::Passage(Passage { before, text, is_last }) });
            if is_last {
                break;
            }
        }
        Ok(())
    }
}
