//! JSON Lines, a JSON array, and objects printed one after another over several lines.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use super::{BOM, Cursor, Item, Raw, Splitter, is_line_end};
use crate::Columns;
use crate::error::Fault;
use crate::shapes::invalid_json;

pub(super) fn splitter(head: &[u8]) -> Box<dyn Splitter> {
    let head = head.trim_ascii_start();
    let line = first_line(head);
    let is_whole_line = serde_json::from_slice::<IgnoredAny>(line).is_ok();
    match head.first() {
        // Lines that are each a list of messages.
        Some(b'[') if is_whole_line && !head[line.len()..].trim_ascii().is_empty() => Box::new(Lines),
        Some(b'[') => Box::new(Values { array: Some(Array::Unopened), rows: 0 }),
        _ if line.trim_ascii() == b"{" || matches!(value_length(head), Ok(length) if length > line.len()) => {
            Box::new(Values { array: None, rows: 0 })
        }
        _ => Box::new(Lines),
    }
}

/// Whether this is JSON data, whatever the file is called: an object with known names, or one that no prose follows.
pub(super) fn starts_with_a_row(head: &[u8], columns: &Columns) -> bool {
    let head = &head[head.iter().take_while(|&&byte| byte == b'[' || byte.is_ascii_whitespace()).count()..];
    let mut rows = Deserializer::from_slice(head).into_iter::<Map<String, Value>>();
    let Some(Ok(row)) = rows.next() else { return false };
    let next = head[rows.byte_offset()..].trim_ascii_start().first();
    columns.recognise(row.keys().map(String::as_str)) || matches!(next, None | Some(b'{' | b',' | b']'))
}

fn first_line(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| is_line_end(byte)).unwrap_or(bytes.len())]
}

fn value_length(bytes: &[u8]) -> serde_json::Result<usize> {
    let mut values = Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

/// A damaged line spoils no other, so it can be skipped.
struct Lines;

impl Splitter for Lines {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        loop {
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
    }
}

/// Only the syntax says where a row ends, so an error in it ends the reading.
struct Values {
    array: Option<Array>,
    rows: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Array {
    Unopened,
    Open,
    Closed,
}

impl Splitter for Values {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        loop {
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
                    // A number that a piece cuts short is a syntax error at the very end, not an early end.
                    Err(error) if !cursor.at_end && (error.is_eof() || ends_at(&error, cursor.rest())) => return Ok(()),
                    Err(error) => {
                        cursor.line += error.line().saturating_sub(1);
                        return Err(invalid_json(&format!("row {}", self.rows + 1), &error));
                    }
                },
            }
            cursor.advance(1);
        }
    }
}

fn ends_at(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.zip(1..).last().is_some_and(|(line, number)| number == error.line() && error.column() >= line.len())
}
