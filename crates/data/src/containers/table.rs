//! CSV and TSV as spreadsheets save them. A cell is always text, so `007` stays `007`.

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::header::Header;
use super::{Cursor, Item, Raw, Splitter, is_line_end, utf8};
use crate::error::{Fault, excerpt};
use crate::shapes::plain_name;

const QUOTE_CELLS: &str =
    "Put quotes around a cell that holds a quote, a line break or the separator, and double its own";
const NAME_OR_QUOTE: &str = "Name the column in the header, or put quotes around a cell that holds the separator";

pub(super) struct Table {
    header: Header,
    /// Bytes still to pass over: the header and all above it.
    header_end: usize,
}

impl Table {
    pub fn new(header: Header) -> Self {
        Self { header_end: header.end, header }
    }

    /// `None` for a row that holds no data.
    fn row(&self, record: &ByteRecord, source: &[u8]) -> Result<Option<Vec<(String, Value)>>, Fault> {
        let Header { names, spaced, .. } = &self.header;
        let mut cells = record.iter().map(utf8).collect::<Result<Vec<_>, _>>()?;
        let is_blank = |cell: &&str| cell.trim().is_empty();
        let is_header = cells.iter().zip(names).all(|(cell, name)| cell.len() < 100 && plain_name(cell) == *name);
        if cells.iter().all(is_blank) || is_header && cells.len() == names.len() {
            return Ok(None);
        }
        if !quotes_are_sound(&cells, source) {
            return Err(Fault::new("a cell's quote is never closed, or text follows its closing quote", QUOTE_CELLS));
        }
        if *spaced {
            if cells.iter().any(|cell| cell.starts_with(" \"")) {
                return Err(Fault::new("a space stands before a cell's quote", "Remove the spaces after separators"));
            }
            cells.iter_mut().skip(1).for_each(|cell| *cell = cell.strip_prefix(' ').unwrap_or(cell));
        }
        let named = self.header.width();
        if cells.len() < named || !cells.iter().skip(names.len()).all(is_blank) {
            let cause =
                format!("the header has {named} cells, and `{}` has {}", excerpt(utf8(source)?.trim()), cells.len());
            return Err(Fault::new(cause, QUOTE_CELLS));
        }
        // Columns before the first name are an index, as pandas writes it.
        let mut columns = names.iter().zip(&cells).skip_while(|(name, _)| name.is_empty());
        if let Some((_, cell)) = columns.find(|(name, cell)| name.is_empty() && !is_blank(cell)) {
            return Err(Fault::new(format!("`{}` is in a column with no name", excerpt(cell.trim())), NAME_OR_QUOTE));
        }
        let field =
            |(name, cell): (&String, &str)| (name.clone(), cell.replace("\r\n", "\n").replace('\r', "\n").into());
        Ok(Some(names.iter().zip(cells).map(field).collect()))
    }
}

impl Splitter for Table {
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault> {
        cursor.advance(std::mem::take(&mut self.header_end));
        let start = cursor.at;
        let mut found: Vec<_> = records(cursor.rest(), self.header.delimiter).collect();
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

/// Each record, and the offset of its end. Reading a slice with no rule on lengths cannot fail.
pub(super) fn records(bytes: &[u8], delimiter: u8) -> impl Iterator<Item = (ByteRecord, usize)> {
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
