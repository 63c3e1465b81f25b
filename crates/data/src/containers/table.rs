//! CSV and TSV as spreadsheets save them. A cell is always text, so `007` stays `007`.

use csv::ByteRecord;
use serde_json::Value;

use super::cursor::{Cursor, Splitter, is_line_end};
use super::header::{Header, Kin};
use super::raw::{Item, PIECE_ROWS, Raw};
use super::records::records;
use crate::Columns;
use crate::encoding::utf8;
use crate::error::{Fault, excerpt};
use crate::values::{MAX_VALUES, too_many_values};

const QUOTE_CELLS: &str =
    "Put quotes around a cell that holds a quote, a line break or the separator, and double its own";
const NAME_OR_QUOTE: &str = "Name the column in the header, or put quotes around a cell that holds the separator";

pub(super) struct Table {
    header: Header,
    columns: Columns,
    /// Bytes still to pass over: the header and all above it.
    header_end: usize,
}

impl Table {
    pub fn new(header: Header, columns: &Columns) -> Self {
        Self { header_end: header.end, header, columns: columns.clone() }
    }

    /// `None` for a row that holds no data.
    fn row(&self, record: &ByteRecord, source: &[u8]) -> Result<Option<Vec<(String, Value)>>, Fault> {
        let Header { names, spaced, .. } = &self.header;
        if record.len() > MAX_VALUES {
            return Err(too_many_values("this row"));
        }
        let mut cells = record.iter().map(utf8).collect::<Result<Vec<_>, _>>()?;
        let is_blank = |cell: &&str| cell.trim().is_empty();
        match self.header.kin(&cells, &self.columns) {
            None if cells.iter().all(is_blank) => return Ok(None),
            None => {}
            Some(Kin::Same) => return Ok(None),
            // Skipping it would put the rows below into the wrong columns.
            Some(Kin::Other) => {
                let cause = format!(
                    "`{}` is a second header, with other columns than the first",
                    excerpt(utf8(source)?.trim())
                );
                let next_step =
                    "Save each table as a file of its own, and give --data all of them; if it is a row, use JSON Lines";
                return Err(Fault::new(cause, next_step).fatal());
            }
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
        let mut found: Vec<_> = records(cursor.rest(), self.header.delimiter).take(PIECE_ROWS + 1).collect();
        if !cursor.at_end || found.len() > PIECE_ROWS {
            found.pop(); // it may go on in the next piece
        }
        for (record, end) in found {
            cursor.skip(is_line_end);
            let length = (start + end).saturating_sub(cursor.at);
            let raw = match self.row(&record, &cursor.rest()[..length]) {
                Ok(fields) => fields.map(Raw::Fields),
                Err(fault) if fault.is_fatal() => return Err(fault),
                Err(fault) => Some(Raw::Bad(fault)),
            };
            items.extend(raw.map(|raw| Item { line: Some(cursor.line), row: None, raw }));
            cursor.advance(length);
        }
        cursor.skip(is_line_end);
        Ok(())
    }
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
