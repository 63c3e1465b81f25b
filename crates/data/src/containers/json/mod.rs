//! JSON Lines, a JSON array, objects printed one after another over several lines, and one object that holds the rows.

mod columns;
mod document;
mod entries;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use self::document::Document;
use self::entries::Entries;
use super::{BOM, Cursor, Item, PIECE_ROWS, Raw, Splitter, is_line_end};
use crate::Columns;
use crate::error::Fault;
use crate::shapes::names::{ROLE, plain_name};
use crate::values::invalid_json;

/// Of a text's first lines, which tell whether it is rows.
const SAMPLE_LINES: usize = 20;

pub(super) fn splitter(head: &[u8], columns: &Columns) -> Box<dyn Splitter> {
    let head = head.trim_ascii_start();
    let line = first_line(head);
    let is_conversation = || {
        let first = Entries::of(line, 0).next(line).filter(|first| first.opening(line) == b'{');
        serde_json::from_slice::<IgnoredAny>(line).is_ok()
            && first.is_none_or(|first| first.names(line).iter().any(|name| ROLE.contains(&name.as_str())))
    };
    let rows: Box<dyn Splitter> = match head.first() {
        // Lines that are each a list of messages.
        Some(b'[') if !head[line.len()..].trim_ascii().is_empty() && is_conversation() => Box::new(Lines),
        Some(b'[') => Box::new(Values { array: Some(Array::Unopened), rows: 0, is_member: false }),
        _ if line.trim_ascii() == b"{" || matches!(value_length(head), Ok(length) if length > line.len()) => {
            Box::new(Values { array: None, rows: 0, is_member: false })
        }
        _ => Box::new(Lines),
    };
    if head.starts_with(b"{") { Box::new(Document { undecided: Some(columns.clone()), splitter: rows }) } else { rows }
}

/// Whether this is JSON data, whatever the file is called: an object with known names, or one that no prose follows.
pub(super) fn starts_with_a_row(head: &[u8], columns: &Columns) -> bool {
    let head = &head[head.iter().take_while(|&&byte| byte == b'[' || byte.is_ascii_whitespace()).count()..];
    let mut rows = Deserializer::from_slice(head).into_iter::<Map<String, Value>>();
    let Some(Ok(row)) = rows.next() else { return false };
    let next = head[rows.byte_offset()..].trim_ascii_start().first();
    columns.recognise(row.keys().map(String::as_str)) || matches!(next, None | Some(b'{' | b',' | b']'))
}

/// Whether a text was meant as JSON rows, though it does not start with a sound one: it opens as an object does, or
/// most of its first lines are objects.
pub(super) fn has_flawed_rows(head: &[u8], columns: &Columns) -> bool {
    let opened = &head[head.iter().take_while(|&&byte| byte == b'[' || byte.is_ascii_whitespace()).count()..];
    let lines = head.split(|&byte| is_line_end(byte)).map(<[u8]>::trim_ascii);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with(b"```")).take(SAMPLE_LINES));
    let is_row = |line: &[u8]| opens_an_object(line, columns) && (line.ends_with(b"}") || line.ends_with(b"},"));
    let rows = Vec::from_iter(lines.iter().filter(|line| is_row(line)));
    let is_known = |line: &[u8]| {
        serde_json::from_slice(line.strip_suffix(b",").unwrap_or(line))
            .is_ok_and(|row: Map<String, Value>| columns.recognise(row.keys().map(String::as_str)))
    };
    opens_an_object(opened, columns) && value_length(opened).is_err()
        || 2 * rows.len() > lines.len() && (is_row(lines[0]) || rows.iter().any(|line| is_known(line)))
}

/// With a key in any kind of quotes, or a bare one that rows have.
fn opens_an_object(bytes: &[u8], columns: &Columns) -> bool {
    const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
    let Some(rest) = bytes.strip_prefix(b"{").map(<[u8]>::trim_ascii_start) else { return false };
    let start = String::from_utf8_lossy(first_line(&rest[..rest.len().min(100)]));
    start.split_once(':').is_some_and(|(key, _)| key.starts_with(QUOTES) || columns.leads(&plain_name(key)))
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

/// Only the syntax says where a row ends, so an error in it ends the reading.
struct Values {
    array: Option<Array>,
    rows: usize,
    /// Whether the array is in an object, whose reader takes over at its end.
    is_member: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Array {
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

/// A number that a piece cuts short is a syntax error at the very end, not an early end.
fn is_cut_short(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let last_line = || bytes.split(|&byte| byte == b'\n').zip(1..).last();
    error.is_eof() || last_line().is_some_and(|(line, number)| number == error.line() && error.column() >= line.len())
}
