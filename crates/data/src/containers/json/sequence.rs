//! Values one after another, in an array or not.

use super::syntax::{is_cut_short, value_length};
use crate::containers::cursor::{Cursor, Splitter};
use crate::containers::raw::{Item, PIECE_ROWS, Raw};
use crate::error::Fault;
use crate::values::invalid_json;

/// Only the syntax says where a row ends, so an error in it ends the reading.
pub(super) struct Values {
    pub array: Option<Array>,
    pub rows: usize,
    /// Whether the array is in an object, whose reader takes over at its end.
    pub is_member: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Array {
    Unopened,
    Open,
    Closed,
}

impl Splitter for Values {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while items.len() < PIECE_ROWS && !(self.is_member && self.array == Some(Array::Closed)) {
            cursor.skip(|byte| byte.is_ascii_whitespace() || byte == b',');
            match (self.array, cursor.rest().first()) {
                (Some(Array::Open), None) if cursor.at_end => {
                    return Err(Fault::new("the file ends before its array does", "Check that it was copied whole"));
                }
                (_, None) => return Ok(()),
                (Some(Array::Unopened), _) => self.array = Some(Array::Open),
                (Some(Array::Open), Some(b']')) => self.array = Some(Array::Closed),
                (Some(Array::Closed), _) => {
                    return Err(Fault::new("there is more after the array", "Put all the rows in one array"));
                }
                _ => match value_length(cursor.rest()) {
                    Ok(length) => {
                        self.rows += 1;
                        let raw = Raw::Json(cursor.rest()[..length].to_vec());
                        items.push(Item { line: Some(cursor.line), row: Some(self.rows), raw });
                        cursor.advance(length);
                        continue;
                    }
                    Err(error) if !cursor.at_end && is_cut_short(&error, cursor.rest()) => return Ok(()),
                    Err(error) => {
                        cursor.line += error.line().saturating_sub(1);
                        return Err(invalid_json(&format!("row {}", self.rows + 1), &error));
                    }
                },
            }
            cursor.advance(1);
        }
        Ok(())
    }
}
