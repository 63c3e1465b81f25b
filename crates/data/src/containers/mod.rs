//! A file to raw rows, a piece at a time, so that no file is ever in memory whole.

#[cfg(not(target_arch = "wasm32"))]
mod arrow;
mod cursor;
mod header;
mod json;
pub mod parquet;
mod prose;
mod raw;
mod records;
mod table;

use willfit_formats::File;

use self::cursor::{Cursor, Splitter};
use self::header::Header;
pub(crate) use self::raw::{Item, Raw};
use self::raw::{MAX_ROW_BYTES, Sink, too_large};
use self::table::Table;
use crate::encoding::{BOM, SAVE_AS_UTF8, nul};
use crate::error::Fault;
use crate::{Columns, Place, Result};

const ARROW_MAGIC: &[u8] = b"\xff\xff\xff\xff";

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

/// Whether a file found in a folder is data, going by its name.
pub fn reads_extension(name: &str) -> bool {
    matches!(extension(name).as_str(), "jsonl" | "ndjson" | "json" | "csv" | "tsv" | "parquet" | "txt" | "md")
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or(String::new(), |(_, extension)| extension.to_lowercase())
}

pub(crate) async fn read(file: &dyn File, columns: &Columns, sink: Sink<'_>) -> Result<()> {
    let name = file.name();
    let mut cursor = Cursor::open(file).await?;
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
        "parquet" => return Err(parquet::guard::damaged("it does not start as Parquet does")),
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
