//! CSV and TSV as spreadsheets save them. A cell is always text, so `007` stays `007`.

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::{Cursor, Item, Raw, Splitter, is_line_end, utf8};
use crate::Columns;
use crate::error::{Fault, excerpt};
use crate::shapes::{NAME_COLUMNS, plain_name};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// For a table of one column, whose delimiter cannot be told: a byte that UTF-8 never has.
const NO_DELIMITER: u8 = 0xff;
/// How many rows of titles and notes may stand above the header.
const MAX_ROWS_ABOVE: usize = 50;
const QUOTE_CELLS: &str =
    "Put quotes around a cell that holds a quote, a line break or the separator, and double its own";

pub(super) struct Table {
    delimiter: u8,
    names: Vec<String>,
    /// Bytes still to pass over: the header and all above it.
    header_end: usize,
    /// Typed by hand as `a, b`, so the spaces are not part of the cells.
    spaced: bool,
}

impl Table {
    /// The header is the first row that names columns to train on, under the delimiter that gives it the most cells.
    pub fn new(head: &[u8], columns: &Columns) -> Result<Self, Fault> {
        let header = |delimiter| {
            records(head, delimiter).take(MAX_ROWS_ABOVE + 1).find_map(|(record, header_end)| {
                let cells: Vec<_> = record.iter().map(str::from_utf8).collect::<Result<_, _>>().ok()?;
                let names: Vec<_> = cells.iter().map(|cell| plain_name(cell.trim().trim_matches('"'))).collect();
                let spaced = cells.len() > 1 && cells[1..].iter().all(|cell| cell.starts_with(' '));
                let spaced = spaced && !cells[0].starts_with(' ');
                let delimiter = if names.len() == 1 { NO_DELIMITER } else { delimiter };
                columns.recognise(cells.iter().map(|cell| cell.trim().trim_matches('"'))).then_some(Self {
                    delimiter,
                    names,
                    header_end,
                    spaced,
                })
            })
        };
        let headers = DELIMITERS.into_iter().filter_map(header);
        if let Some(table) = headers.min_by_key(|table| (table.header_end, usize::MAX - table.names.len())) {
            return Ok(table);
        }
        let first = utf8(first_line(head))?;
        let cause = format!("no header names {}; the first line is `{}`", columns.wanted(), excerpt(first));
        Err(Fault::new(cause, NAME_COLUMNS))
    }

    /// `None` for a row that holds no data.
    fn row(&self, record: &ByteRecord, source: &[u8]) -> Result<Option<Vec<(String, Value)>>, Fault> {
        let mut cells = record.iter().map(utf8).collect::<Result<Vec<_>, _>>()?;
        let is_blank = |cell: &&str| cell.trim().is_empty();
        let is_header = cells.iter().zip(&self.names).all(|(cell, name)| cell.len() < 100 && plain_name(cell) == *name);
        if cells.iter().all(is_blank) || is_header && cells.len() == self.names.len() {
            return Ok(None);
        }
        if !quotes_are_sound(&cells, source) {
            return Err(Fault::new("a cell's quote is never closed, or text follows its closing quote", QUOTE_CELLS));
        }
        if self.spaced {
            if cells.iter().any(|cell| cell.starts_with(" \"")) {
                return Err(Fault::new("a space stands before a cell's quote", "Remove the spaces after separators"));
            }
            cells.iter_mut().skip(1).for_each(|cell| *cell = cell.strip_prefix(' ').unwrap_or(cell));
        }
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < named || !cells.iter().skip(self.names.len()).all(is_blank) {
            let cause =
                format!("the header has {named} cells, and `{}` has {}", excerpt(utf8(source)?.trim()), cells.len());
            return Err(Fault::new(cause, QUOTE_CELLS));
        }
        let field =
            |(name, cell): (&String, &str)| (name.clone(), cell.replace("\r\n", "\n").replace('\r', "\n").into());
        Ok(Some(self.names.iter().zip(cells).map(field).collect()))
    }
}

impl Splitter for Table {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        cursor.advance(std::mem::take(&mut self.header_end));
        let start = cursor.at;
        let mut found: Vec<_> = records(cursor.rest(), self.delimiter).collect();
        if !cursor.at_end {
            found.pop(); // it may go on in the next piece
        }
        for (record, end) in found {
            cursor.skip(is_line_end);
            let length = (start + end).saturating_sub(cursor.at);
            if let Some(row) = self.row(&record, &cursor.rest()[..length]).transpose() {
                items.push(Item { line: Some(cursor.line), row: None, raw: row.map_or_else(Raw::Bad, Raw::Fields) });
            }
            cursor.advance(length);
        }
        cursor.skip(is_line_end);
        Ok(())
    }
}

/// A spreadsheet saves tab-delimited text as `.txt`.
pub(super) fn starts_with_tabbed_header(head: &[u8], columns: &Columns) -> bool {
    let line = utf8(first_line(head)).unwrap_or_default();
    line.trim().contains('\t') && columns.recognise(line.split('\t'))
}

fn first_line(head: &[u8]) -> &[u8] {
    head.trim_ascii_start().split(|&byte| is_line_end(byte)).next().unwrap_or_default()
}

/// Each record, and the offset of its end. Reading a slice with no rule on lengths cannot fail.
fn records(bytes: &[u8], delimiter: u8) -> impl Iterator<Item = (ByteRecord, usize)> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes);
    std::iter::from_fn(move || {
        let mut record = ByteRecord::new();
        reader.read_byte_record(&mut record).ok()?.then(|| (record, reader.position().byte() as usize))
    })
}

/// The csv crate takes any quoting: it reads `"Hi" he said` without its quotes, and an unclosed quote swallows the
/// rows below. So the cells are written back and compared with their source.
fn quotes_are_sound(cells: &[&str], mut source: &[u8]) -> bool {
    cells.iter().all(|cell| {
        let quoted = source.starts_with(b"\"").then(|| format!("\"{}\"", cell.replace('"', "\"\"")));
        let rest = source.strip_prefix(quoted.as_deref().unwrap_or(cell).as_bytes());
        source = rest.and_then(|rest| rest.get(1..)).unwrap_or_default();
        rest.is_some()
    })
}
