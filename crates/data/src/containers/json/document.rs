//! A file that is one JSON object. It may be a single row, or hold all of the rows.

use serde::de::IgnoredAny;

use super::columns::ByColumn;
use super::entries::{Entries, Entry};
use super::sequence::{Array, Values};
use super::syntax::{is_cut_short, value_length};
use crate::Columns;
use crate::containers::cursor::{Cursor, Splitter};
use crate::containers::raw::{Item, MAX_ROW_BYTES};
use crate::error::{Fault, excerpt};
use crate::shapes::names::{ROLE, SAVED_FILES, is_known};
use crate::values::invalid_json;

pub(super) struct Document {
    /// Until the form is known, for which the first object must be seen whole or be larger than a row.
    pub undecided: Option<Columns>,
    /// Serves a file of rows.
    pub splitter: Box<dyn Splitter>,
}

impl Splitter for Document {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        if let Some(columns) = &self.undecided {
            cursor.skip(|byte| byte.is_ascii_whitespace());
            let text = cursor.rest();
            let length = value_length(text);
            let is_followed = length.as_ref().is_ok_and(|&length| !text[length..].trim_ascii().is_empty());
            let may_go_on =
                !cursor.at_end && !is_followed && length.as_ref().err().is_none_or(|error| is_cut_short(error, text));
            if may_go_on && text.len() <= MAX_ROW_BYTES {
                return Ok(());
            }
            let members = if is_followed { Vec::new() } else { Entries::of(text, 0).some(text) };
            if let Some(at) = list_of_rows(text, &members, columns) {
                let rows = Values { array: Some(Array::Unopened), rows: 0, is_member: true };
                let wrapped = Wrapped { rows, key: members[at].key.clone(), columns: columns.clone(), is_done: false };
                wrapped.check_others(text, &members[..at])?;
                wrapped.check_others(text, &members[at + 1..])?;
                cursor.advance(members[at].value.start);
                self.splitter = Box::new(wrapped);
            } else if may_go_on {
                let cause = format!("this JSON object is over the limit of {} MiB", MAX_ROW_BYTES >> 20);
                let next_step = r#"Put a row on each line, as to_json(path, orient="records", lines=True) does"#;
                return Err(Fault::new(cause, next_step));
            } else if let Some(table) = length.map_or(Ok(None), |_| ByColumn::of(text, &members, columns))? {
                self.splitter = Box::new(table);
            }
            self.undecided = None;
        }
        self.splitter.split(cursor, items)
    }
}

/// Which member holds the rows: the first whose objects have a row's names, or else the only list.
fn list_of_rows(text: &[u8], members: &[Entry], columns: &Columns) -> Option<usize> {
    let is_row = columns.recognise(members.iter().map(|member| member.key.as_str()));
    let known = members.iter().position(|member| match first_names(text, member) {
        // Beside a row's own names, only whole conversations show that this is no row.
        Some(names) if is_row => names.iter().any(|name| columns.holds_turns(name)),
        _ => !is_row && holds_rows(text, member, columns),
    });
    let lists = Vec::from_iter((0..members.len()).filter(|&at| members[at].opening(text) == b'['));
    known.or_else(|| match lists[..] {
        [only] if !is_row && members[only].key != SAVED_FILES => first_names(text, &members[only]).map(|_| only),
        _ => None,
    })
}

fn holds_rows(text: &[u8], member: &Entry, columns: &Columns) -> bool {
    let first = member.first(text).filter(|first| member.opening(text) == b'[' && first.opening(text) == b'[');
    first.and_then(|turns| turns.first(text)).is_some_and(|turn| is_message(&turn.names(text)))
        || first_names(text, member).is_some_and(|names| columns.recognise(names.iter().map(String::as_str)))
}

/// In the first object of a list, unless that is a message.
fn first_names(text: &[u8], list: &Entry) -> Option<Vec<String>> {
    let first = list.first(text).filter(|first| list.opening(text) == b'[' && first.opening(text) == b'{')?;
    Some(first.names(text)).filter(|names| !is_message(names))
}

fn is_message(names: &[String]) -> bool {
    let has = |known: &[&str]| names.iter().any(|name| known.contains(&name.as_str()));
    has(ROLE) && has(&["content", "value", "text"])
}

/// A list of rows under one key, such as `{"version": 1, "data": [...]}`. It may be of any size.
struct Wrapped {
    rows: Values,
    key: String,
    columns: Columns,
    is_done: bool,
}

impl Wrapped {
    /// The object's other members are taken for notes on the data set, unless they could bear on training.
    fn check_others(&self, text: &[u8], others: &[Entry]) -> Result<(), Fault> {
        for other in others {
            let (own, key) = (excerpt(&self.key), excerpt(&other.key));
            if holds_rows(text, other, &self.columns) {
                let next_step = "Save each list in a file of its own, and give those to --data and --eval-data";
                return Err(Fault::new(format!("both `{own}` and `{key}` hold rows"), next_step));
            }
            if is_known(&other.name()) && !matches!(&text[other.value.clone()], b"null" | b"\"\"" | b"[]" | b"{}") {
                let cause = format!("`{key}` stands beside the rows in `{own}`, and would be left out");
                return Err(Fault::new(cause, "Put it in each row, or remove it"));
            }
        }
        Ok(())
    }
}

impl Splitter for Wrapped {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        self.rows.split(cursor, items)?;
        if self.rows.array != Some(Array::Closed) || self.is_done {
            return Ok(());
        }
        let text = cursor.rest();
        self.check_others(text, &Entries::after_member().some(text))?;
        self.is_done = cursor.at_end;
        if self.is_done {
            // The parser is given a stand-in for the part that has been read, on a line of its own.
            let ending = serde_json::from_slice::<IgnoredAny>(&[b"{\"\": []\n", text].concat());
            ending.map_err(|error| invalid_json(&format!("what follows `{}`", excerpt(&self.key)), &error))?;
        }
        Ok(())
    }
}
