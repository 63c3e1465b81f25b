//! A file to raw rows, a piece at a time, so that no file is ever in memory whole.

#[cfg(not(target_arch = "wasm32"))]
mod arrow;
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
/// Tokenised at once: enough for all cores, few enough that their tokens never pile up.
const PIECE_ROWS: usize = 1024;
const MAX_ROW_BYTES: usize = 32 << 20;
const ARROW_MAGIC: &[u8] = b"\xff\xff\xff\xff";
const BOM: &[u8] = "\u{feff}".as_bytes();

const SAVE_AS_UTF8: &str = "Save the file as UTF-8; in a spreadsheet, choose CSV UTF-8";

/// Files that people take for data, by their first bytes.
const NOT_READ: [(&[u8], &str, &str); 10] = [
    (b"\xff\xfe", "UTF-16, not UTF-8", SAVE_AS_UTF8),
    (b"\xfe\xff", "UTF-16, not UTF-8", SAVE_AS_UTF8),
    (b"\x1f\x8b", "compressed with gzip", "Unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it first"),
    (b"PK\x03\x04", "a zip archive or an office document", "Unpack it, or save it as CSV UTF-8 or as plain text"),
    (b"\xd0\xcf\x11\xe0", "an office document", "Save it as CSV UTF-8 or as plain text"),
    (b"%PDF-", "a PDF document", "Save its text as a .txt file"),
    (ARROW_MAGIC, "an Arrow stream, which the page cannot read", "Save the data set with to_parquet or to_json"),
    (b"ARROW1\0\0", "a Feather file", "Save the data set with to_parquet or to_json"),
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

impl Raw {
    /// About how many bytes of text it holds, and how many values have been parsed already.
    pub fn size(&self) -> (usize, usize) {
        fn sum<'a>(values: impl Iterator<Item = &'a Value>) -> (usize, usize) {
            values.map(of).fold((0, 1), |(bytes, count), (more_bytes, more)| (bytes + more_bytes, count + more))
        }
        fn of(value: &Value) -> (usize, usize) {
            match value {
                Value::String(text) => (text.len() + 1, 1),
                Value::Array(list) => sum(list.iter()),
                Value::Object(object) => sum(object.values()),
                _ => (4, 1),
            }
        }
        match self {
            Self::Json(bytes) => (bytes.len(), 0),
            Self::Fields(fields) => sum(fields.iter().map(|(_, value)| value)),
            Self::Passage(passage) => (passage.text.len(), 0),
            Self::Bad(_) => (0, 0),
        }
    }
}

pub(crate) struct Item {
    pub line: Option<usize>,
    pub row: Option<usize>,
    pub raw: Raw,
}

/// Takes the next rows, and how many bytes the container holds beside them. It answers whether it wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Vec<Item>, usize) -> Result<bool>;

/// A container that is text.
trait Splitter {
    /// Moves the cursor past the whole rows before it, up to [`PIECE_ROWS`] of them. A fault is at the cursor's line,
    /// and ends the reading.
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
    #[cfg(not(target_arch = "wasm32"))]
    if cursor.rest().starts_with(ARROW_MAGIC) {
        return arrow::read(file, sink).await;
    }
    if cursor.rest().starts_with(BOM) {
        cursor.advance(BOM.len());
    }
    let mut splitter = recognise(&name, &cursor, columns).map_err(|fault| fault.at(Place::whole(&name)))?;
    loop {
        let (mut items, start) = (Vec::new(), cursor.at);
        let split = splitter.split(&mut cursor, &mut items);
        let has_rows = !items.is_empty();
        // The rows before a fault go first, so that the fault reported is the file's first.
        if has_rows && !sink(items, 2 * cursor.bytes.capacity())? {
            return Ok(());
        }
        let refuse = |fault: Fault| fault.at(Place { line: Some(cursor.line), ..Place::whole(&name) });
        // NULs break any syntax, and are the likelier cause.
        let has_nul = || cursor.rest().iter().take(64).any(|&byte| byte == 0);
        split.map_err(|fault| refuse(if has_nul() { nul() } else { fault }))?;
        if has_rows || cursor.at > start {
            continue;
        }
        if cursor.rest().len() > MAX_ROW_BYTES {
            return Err(refuse(too_large()));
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
        return Err(Fault::new(format!("this file is {what}"), *next_step));
    }
    let is_json = json::starts_with_a_row(head, columns);
    let is_meant_as_json = is_json || json::has_flawed_rows(head, columns);
    Ok(match extension(name).as_str() {
        "parquet" => return Err(parquet::damaged("it does not start as Parquet does")),
        "txt" | "md" if columns.text_lines => Box::new(prose::Lines),
        "txt" if !is_meant_as_json => match header::in_text(head, columns)? {
            Some(header) => Box::new(Table::new(header, columns)),
            None => Box::new(prose::Prose::default()),
        },
        "md" if !is_meant_as_json => Box::new(prose::Prose::default()),
        "jsonl" | "ndjson" | "json" | "txt" | "md" => json::splitter(head, columns),
        "csv" | "tsv" if !is_json && !head.trim_ascii().is_empty() => {
            Box::new(Table::new(Header::find(head, columns)?, columns))
        }
        _ if matches!(head.trim_ascii_start().first(), None | Some(b'{' | b'[')) => json::splitter(head, columns),
        _ => Box::new(Table::new(
            Header::find(head, columns).map_err(|_| {
                let cause = "this file is not JSON, Parquet, or a table with a header that willfit knows";
                Fault::new(cause, "Give it the extension .txt if it is plain text, or .csv if it is a table")
            })?,
            columns,
        )),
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
        self.bytes.reserve_exact(count as usize);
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
    checked_text(bytes).map_err(|(_, fault)| fault)
}

/// A fault comes with its offset.
fn checked_text(bytes: &[u8]) -> Result<&str, (usize, Fault)> {
    if bytes.contains(&0) {
        return Err((bytes.iter().take_while(|&&byte| byte != 0).count(), nul()));
    }
    str::from_utf8(bytes).map_err(|error| (error.valid_up_to(), Fault::new("this is not UTF-8 text", SAVE_AS_UTF8)))
}

fn nul() -> Fault {
    Fault::new(
        "this holds NUL characters, so it is likely UTF-16, as Windows PowerShell's > and >> write it",
        "Write the file from this line on again as UTF-8; in PowerShell, with Add-Content -Encoding utf8",
    )
}
