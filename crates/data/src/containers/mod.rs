//! A file to raw rows, a piece at a time, so that no file is ever in memory whole.

mod header;
mod json;
pub mod parquet;
mod prose;
mod table;

use serde_json::Value;
use willfit_formats::File;

use self::header::Header;
use self::table::Table;
use crate::error::Fault;
use crate::text::Passage;
use crate::{Columns, Place, Result};

/// Read at once, unless a row is longer.
const PIECE_BYTES: usize = 1 << 20;
const MAX_ROW_BYTES: usize = 32 << 20;
/// Of lists and objects in a row. It is serde_json's own limit.
pub(crate) const MAX_NESTING: usize = 128;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Files that people take for data, by their first bytes.
const NOT_READ: [(&[u8], &str, &str); 7] = [
    (b"\x1f\x8b", "compressed with gzip", "Unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it first"),
    (b"PK\x03\x04", "a zip archive or an office document", "Unpack it, or save it as CSV UTF-8 or as plain text"),
    (b"\xd0\xcf\x11\xe0", "an office document", "Save it as CSV UTF-8 or as plain text"),
    (b"%PDF-", "a PDF document", "Save its text as a .txt file"),
    (b"\xff\xff\xff\xff", "an Arrow stream", "Save the data set with to_parquet or to_json"),
    (b"version https://git-lfs", "a git-lfs pointer", "Install git-lfs and run `git lfs pull` in that folder"),
];

pub(crate) enum Raw {
    /// Parsed later, on all cores.
    Json(Vec<u8>),
    Fields(Vec<(String, Value)>),
    /// Part of a file that is one text.
    Passage(Passage),
    Bad(Fault),
}

pub(crate) struct Item {
    pub line: Option<usize>,
    pub row: Option<usize>,
    pub raw: Raw,
}

/// Takes the next rows and about how many bytes they were. It answers whether it wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Vec<Item>, usize) -> Result<bool>;

/// A container that is text.
trait Splitter {
    /// Moves the cursor past all the whole rows before it. A fault is at the cursor's line, and ends the reading.
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault>;
}

/// Whether a file found in a folder is data, going by its name.
pub fn reads_extension(name: &str) -> bool {
    matches!(extension(name).as_str(), "jsonl" | "ndjson" | "json" | "csv" | "tsv" | "parquet" | "txt" | "md")
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or(String::new(), |(_, extension)| extension.to_lowercase())
}

pub(crate) async fn read(file: &dyn File, columns: &Columns, sink: Sink<'_>) -> Result<()> {
    let name = file.name();
    let mut cursor = Cursor { line: 1, ..Cursor::default() };
    cursor.refill(file).await?;
    if cursor.rest().starts_with(parquet::MAGIC) {
        return parquet::read(file, sink).await;
    }
    if cursor.rest().starts_with(BOM) {
        cursor.advance(BOM.len());
    }
    let mut splitter = recognise(&name, &cursor, columns).map_err(|fault| fault.at(Place::whole(&name)))?;
    loop {
        let mut items = Vec::new();
        let split = splitter.split(&mut cursor, &mut items);
        // The rows before a fault go first, so that the fault reported is the file's first.
        if !sink(items, cursor.at)? {
            return Ok(());
        }
        let fault = split.err().or_else(|| (cursor.rest().len() > MAX_ROW_BYTES).then(too_large));
        if let Some(fault) = fault {
            return Err(fault.at(Place { line: Some(cursor.line), ..Place::whole(&name) }));
        }
        if cursor.at_end {
            return Ok(());
        }
        cursor.refill(file).await?;
    }
}

/// By content where that is certain, since files get the wrong extension; else by name.
fn recognise(name: &str, cursor: &Cursor, columns: &Columns) -> Result<Box<dyn Splitter>, Fault> {
    let head = cursor.rest();
    if let Some((_, what, next_step)) = NOT_READ.iter().find(|(magic, ..)| head.starts_with(magic)) {
        return Err(Fault::new(format!("this file is {what}"), next_step));
    }
    let is_json = json::starts_with_a_row(head, columns);
    Ok(match extension(name).as_str() {
        "parquet" => return Err(parquet::damaged("it does not start as Parquet does")),
        "txt" | "md" if columns.text_lines => Box::new(prose::Lines),
        "txt" if !is_json => match header::in_text(head, columns)? {
            Some(header) => Box::new(Table::new(header)),
            None => Box::new(prose::Prose::default()),
        },
        "md" if !is_json => Box::new(prose::Prose::default()),
        "jsonl" | "ndjson" | "json" => json::splitter(head),
        "csv" | "tsv" if !is_json && !head.trim_ascii().is_empty() => {
            Box::new(Table::new(Header::find(head, columns)?))
        }
        _ if matches!(head.trim_ascii_start().first(), None | Some(b'{' | b'[')) => json::splitter(head),
        _ => Box::new(Table::new(Header::find(head, columns).map_err(|_| {
            let cause = "this file is not JSON, Parquet, or a table with a header that willfit knows";
            Fault::new(cause, "Give it the extension .txt if it is plain text, or .csv if it is a table")
        })?)),
    })
}

/// The part of a file that is in memory, and how far it has been split.
#[derive(Default)]
struct Cursor {
    bytes: Vec<u8>,
    at: usize,
    /// Whether `bytes` reaches the end of the file.
    at_end: bool,
    read_bytes: u64,
    line: usize,
    after_return: bool,
}

impl Cursor {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    /// A line ends in LF, CRLF or CR.
    fn advance(&mut self, count: usize) {
        for &byte in &self.bytes[self.at..self.at + count] {
            self.line += usize::from(byte == b'\r' || byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
        }
        self.at += count;
    }

    fn skip(&mut self, skipped: impl Fn(u8) -> bool) {
        self.advance(self.rest().iter().take_while(|&&byte| skipped(byte)).count());
    }

    /// Doubles what is left of a long row, so that searching it again for its end stays linear.
    async fn refill(&mut self, file: &dyn File) -> Result<()> {
        self.bytes.drain(..std::mem::take(&mut self.at));
        let kept = self.bytes.len();
        let wanted = kept.max(PIECE_BYTES).min(MAX_ROW_BYTES + 1 - kept);
        let count = (file.size_bytes() - self.read_bytes).min(wanted as u64);
        self.bytes.resize(kept + count as usize, 0);
        file.read(self.read_bytes, &mut self.bytes[kept..]).await?;
        self.read_bytes += count;
        self.at_end = self.read_bytes == file.size_bytes();
        Ok(())
    }
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn too_large() -> Fault {
    Fault::new(
        format!("this row is over the limit of {} MiB", MAX_ROW_BYTES >> 20),
        "Look for a quote that is never closed. Put a text this long in a .txt file, which has no limit",
    )
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| not_utf8())
}

fn not_utf8() -> Fault {
    Fault::new("this is not UTF-8 text", "Save the file as UTF-8; in a spreadsheet, choose CSV UTF-8")
}
