//! JSON Lines, a JSON array, objects printed one after another over several lines, and one object that holds the rows.

mod columns;
mod document;
mod entries;
mod lines;
mod sequence;
mod syntax;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use self::document::Document;
use self::entries::Entries;
use self::lines::Lines;
use self::sequence::{Array, Values};
use self::syntax::{first_line, value_length};
use super::cursor::{Splitter, is_line_end};
use crate::Columns;
use crate::shapes::names::{ROLE, plain_name};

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
