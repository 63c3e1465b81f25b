//! A table as one JSON object: a list for each column, or what pandas' `to_json` writes. It is in memory whole, as text.

use serde_json::Value;

use super::entries::{Entries, Entry, MAX_MEMBERS};
use crate::Columns;
use crate::containers::cursor::{Cursor, Splitter};
use crate::containers::raw::{Item, PIECE_ROWS, Raw};
use crate::error::{Fault, excerpt};
use crate::shapes::names::ROLE;

const BY_ROW: &str = r#"Give every column a cell for each row, or save the table with to_json(path, orient="records")"#;

pub(super) struct ByColumn {
    layout: Layout,
    rows: usize,
}

enum Layout {
    /// `{"a": [1, 2]}`, or pandas' default: `{"a": {"0": 1, "1": 2}}`.
    Columns(Vec<(String, Entries)>),
    /// pandas' `index`: `{"0": {"a": 1}, "1": {"a": 2}}`.
    Index(Entries),
    /// pandas' `split`: `{"columns": ["a"], "data": [[1], [2]]}`.
    Split(Vec<String>, Entries),
}

impl ByColumn {
    /// `None` if the object, which must be sound, is a single row.
    pub fn of(text: &[u8], members: &[Entry], columns: &Columns) -> Result<Option<Self>, Fault> {
        let leading = Vec::from_iter(members.iter().filter(|member| columns.leads(&member.name())));
        let is_row = |names: Vec<String>| columns.recognise(names.iter().map(String::as_str));
        let list = |key: &str| members.iter().find(|member| member.key == key && member.opening(text) == b'[');
        let names = list("columns").and_then(|names| serde_json::from_slice(&text[names.value.clone()]).ok());
        let layout = if let Some((names, rows)) = names.zip(list("data")).filter(|_| leading.is_empty()) {
            Layout::Split(names, rows.entries(text))
        } else if leading.is_empty() {
            let are_objects = members.iter().all(|member| member.opening(text) == b'{');
            if !are_objects || !members.first().is_some_and(|first| is_row(first.names(text))) {
                return Ok(None);
            }
            Layout::Index(Entries::of(text, 0))
        } else if are_lists(text, &leading, columns) || are_indexed(text, &leading, members) {
            if members.len() == MAX_MEMBERS {
                let cause = format!("this table has {MAX_MEMBERS} or more columns");
                return Err(Fault::new(cause, "Keep only the columns to train on"));
            }
            Layout::Columns(members.iter().map(|member| (member.key.clone(), member.entries(text))).collect())
        } else {
            return Ok(None);
        };
        Ok(Some(Self { layout, rows: 0 }))
    }

    /// As a JSON object.
    fn next_row(&mut self, text: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let number = self.rows + 1;
        match &mut self.layout {
            Layout::Index(rows) => Ok(rows.next(text).map(|row| text[row.value].to_vec())),
            Layout::Split(names, rows) => {
                let Some(cells) = rows.next(text).map(|row| row.entries(text).some(text)) else { return Ok(None) };
                if cells.len() != names.len() {
                    let cause = format!("row {number} has {} cells for {} columns", cells.len(), names.len());
                    return Err(Fault::new(cause, BY_ROW));
                }
                Ok(Some(object(text, names.iter().zip(&cells))))
            }
            Layout::Columns(columns) => {
                let cells = Vec::from_iter(columns.iter_mut().map(|(name, cells)| (&*name, cells.next(text))));
                let Some((lead, key)) = cells.iter().find_map(|(name, cell)| Some((name, &cell.as_ref()?.key))) else {
                    return Ok(None);
                };
                if let Some((name, _)) =
                    cells.iter().find(|(_, cell)| cell.as_ref().is_none_or(|cell| cell.key != *key))
                {
                    let (name, lead) = (excerpt(name), excerpt(lead));
                    return Err(Fault::new(format!("`{name}` has no cell to match row {number} of `{lead}`"), BY_ROW));
                }
                Ok(Some(object(text, cells.iter().filter_map(|(name, cell)| Some((*name, cell.as_ref()?))))))
            }
        }
    }
}

impl Splitter for ByColumn {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        while items.len() < PIECE_ROWS
            && let Some(row) = self.next_row(cursor.rest())?
        {
            self.rows += 1;
            items.push(Item { line: None, row: Some(self.rows), raw: Raw::Json(row) });
        }
        Ok(())
    }
}

/// A row's own lists hold messages, pairs of strings or token ids. A column holds strings, or such lists.
fn are_lists(text: &[u8], leading: &[&Entry], columns: &Columns) -> bool {
    let is_column = |list: &&Entry| {
        list.first(text).is_some_and(|cell| match cell.opening(text) {
            b'[' if columns.holds_turns(&list.name()) => {
                cell.first(text).is_some_and(|turn| turn.opening(text) != b'"')
            }
            opening => matches!(opening, b'[' | b'"'),
        })
    };
    leading.iter().all(|list| list.opening(text) == b'[') && leading.iter().any(is_column)
}

/// Whether every member is an object, and their keys are an index and not the fields of a message or of a prompt.
fn are_indexed(text: &[u8], leading: &[&Entry], members: &[Entry]) -> bool {
    let first_key = |member: &Entry| member.first(text).map(|cell| cell.key);
    let Some(key) = first_key(leading[0]) else { return false };
    let is_shared = members.len() > 1 && members.iter().all(|member| first_key(member).as_ref() == Some(&key));
    let is_message = leading[0].names(text).iter().any(|name| ROLE.contains(&name.as_str()));
    members.iter().all(|member| member.opening(text) == b'{')
        && (key.parse::<i64>().is_ok() || is_shared && !is_message)
}

fn object<'a>(text: &[u8], cells: impl Iterator<Item = (&'a String, &'a Entry)>) -> Vec<u8> {
    let member = |(name, cell): (&String, &Entry)| {
        [Value::from(name.as_str()).to_string().as_bytes(), b":", &text[cell.value.clone()]].concat()
    };
    [&b"{"[..], &Vec::from_iter(cells.map(member)).join(&b','), b"}"].concat()
}
