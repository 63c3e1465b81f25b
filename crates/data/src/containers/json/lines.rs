//! JSON Lines.

use super::syntax::first_line;
use crate::containers::cursor::{Cursor, Splitter, is_line_end};
use crate::containers::raw::{Item, PIECE_ROWS, Raw};
use crate::encoding::BOM;
use crate::error::Fault;

/// A damaged line spoils no other, so it can be skipped.
pub(super) struct Lines;

impl Splitter for Lines {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while items.len() < PIECE_ROWS {
            cursor.skip(is_line_end);
            let line = first_line(cursor.rest());
            if line.is_empty() || line.len() == cursor.rest().len() && !cursor.at_end {
                return Ok(());
            }
            // Joined files have a mark at each joint, and lines pasted from an array have commas.
            let row = line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end();
            if !row.is_empty() {
                let raw = Raw::Json(row.strip_suffix(b",").unwrap_or(row).to_vec());
                items.push(Item { line: Some(cursor.line), row: None, raw });
            }
            cursor.advance(line.len());
        }
        Ok(())
    }
}
