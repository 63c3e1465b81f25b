//! Parquet, a few pages at a time.

#[cfg(not(target_arch = "wasm32"))]
pub mod columns;
mod guard;
mod windows;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::ReaderProperties;
use parquet::file::serialized_reader::SerializedRowGroupReader;
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use serde_json::{Value, json};
use willfit_formats::File;

use self::guard::{Checked, check_schema_size, guarded};
use self::windows::Windows;
use super::{Item, MAX_NESTING, MAX_ROW_BYTES, PIECE_BYTES, Raw, Sink, too_large};
use crate::error::Fault;
use crate::{Error, Place, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: u64 = 64 << 20;
/// How far a window reaches past what has been read. A row group whose pages need more starts again with the next.
const AHEAD_BYTES: [u64; 3] = [4 << 20, 32 << 20, 256 << 20];
/// Rows that the library decodes at once.
const DECODED_ROWS: usize = 16;

pub(super) async fn read(file: &dyn File, sink: Sink<'_>) -> Result<()> {
    let metadata = footer(file).await?;
    let mut reading = Reading { file, metadata: &metadata, sink, rows: 0 };
    for group in 0..metadata.num_row_groups() {
        let rows_before = reading.rows;
        let longest = metadata.row_group(group).columns().iter().map(|column| column.compressed_size()).max();
        for (attempt, ahead_bytes) in (1..).zip(AHEAD_BYTES) {
            let is_last = attempt == AHEAD_BYTES.len() || longest.unwrap_or(0) <= ahead_bytes.cast_signed();
            match reading.group(group, rows_before, ahead_bytes).await? {
                Outcome::Done => break,
                Outcome::Enough => return Ok(()),
                Outcome::Failed(fault) if is_last => {
                    return Err(fault.at(Place { row: Some(reading.rows + 1), ..Place::whole(&file.name()) }));
                }
                Outcome::Failed(_) => {}
            }
        }
    }
    Ok(())
}

async fn footer(file: &dyn File) -> Result<ParquetMetaData> {
    let refuse = |fault: Fault| -> Error { fault.at(Place::whole(&file.name())) };
    let end = file.size_bytes().saturating_sub(8);
    let tail = bytes_of(file, end..file.size_bytes()).await?;
    let length = tail.strip_suffix(MAGIC).and_then(|length| length.try_into().ok()).map(u32::from_le_bytes);
    let length = length.map(u64::from).filter(|&length| length <= end.min(MAX_FOOTER_BYTES));
    let length = length.ok_or_else(|| refuse(damaged("its footer is missing or cut short")))?;
    let bytes = bytes_of(file, end - length..end).await?;
    check_schema_size(&bytes).map_err(refuse)?;
    let metadata = guarded(|| ParquetMetaDataReader::decode_metadata(&bytes)).map_err(refuse)?;
    let depths = metadata.file_metadata().schema_descr().columns().iter().map(|column| column.path().parts().len());
    match depths.max() {
        Some(..=MAX_NESTING) => Ok(metadata),
        _ => Err(refuse(damaged(format!("it has no columns, or they nest more than {MAX_NESTING} deep")))),
    }
}

async fn bytes_of(file: &dyn File, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read(range.start, &mut bytes).await?;
    Ok(bytes)
}

struct Reading<'a, 's> {
    file: &'a dyn File,
    metadata: &'a ParquetMetaData,
    sink: Sink<'s>,
    /// Handed on so far.
    rows: usize,
}

enum Outcome {
    Done,
    Enough,
    Failed(Fault),
}

impl Reading<'_, '_> {
    async fn group(&mut self, index: usize, rows_before: usize, ahead_bytes: u64) -> Result<Outcome> {
        let group = self.metadata.row_group(index);
        if group.num_rows() == 0 {
            return Ok(Outcome::Done);
        }
        let size_bytes = self.file.size_bytes();
        let ranges = guarded(|| Ok(Vec::from_iter(group.columns().iter().map(|column| column.byte_range()))));
        let Some(ranges) = ranges.ok().filter(|ranges| ranges.iter().all(|(start, bytes)| start + bytes <= size_bytes))
        else {
            return Ok(Outcome::Failed(damaged("a column lies outside the file")));
        };
        let windows = Arc::new(Windows::new(ranges));
        windows.move_ahead(self.file, ahead_bytes).await?;
        let rows = guarded(|| {
            let (pages, properties) = (self.metadata.page_index_for_row_group(index), ReaderProperties::builder());
            let reader = SerializedRowGroupReader::new(windows.clone(), group, pages, Arc::new(properties.build()))?;
            TreeBuilder::new().with_batch_size(DECODED_ROWS).as_iter(group.schema_descr_ptr(), &Checked(reader))
        });
        let mut rows = match rows {
            Ok(rows) => rows,
            Err(fault) => return Ok(Outcome::Failed(fault)),
        };
        let (mut items, mut items_bytes, mut number) = (Vec::new(), 0, rows_before);
        loop {
            windows.move_ahead(self.file, ahead_bytes).await?;
            let mut row_bytes = 0;
            let next = guarded(|| Ok(rows.next().transpose()?.map(|row| fields(&row, &mut row_bytes))));
            number += 1;
            let outcome = match next {
                Ok(Some(_)) if number <= self.rows => continue, // an earlier attempt handed it on
                Ok(Some(row)) => {
                    let raw = if row_bytes > MAX_ROW_BYTES { Raw::Bad(too_large()) } else { Raw::Fields(row) };
                    items.push(Item { line: None, row: Some(number), raw });
                    (self.rows, items_bytes) = (number, items_bytes + row_bytes);
                    None
                }
                Ok(None) => Some(Outcome::Done),
                Err(fault) => Some(Outcome::Failed(fault)),
            };
            let is_due = outcome.is_some() || items_bytes >= PIECE_BYTES;
            if is_due && !(self.sink)(std::mem::take(&mut items), std::mem::take(&mut items_bytes))? {
                return Ok(Outcome::Enough);
            }
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
    }
}

fn fields(row: &parquet::record::Row, size_bytes: &mut usize) -> Vec<(String, Value)> {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field, size_bytes))).collect()
}

fn value(field: &Field, size_bytes: &mut usize) -> Value {
    *size_bytes += 4;
    match field {
        Field::Null => Value::Null,
        Field::Bool(flag) => json!(flag),
        Field::Byte(number) => json!(number),
        Field::Short(number) => json!(number),
        Field::Int(number) => json!(number),
        Field::Long(number) => json!(number),
        Field::UByte(number) => json!(number),
        Field::UShort(number) => json!(number),
        Field::UInt(number) => json!(number),
        Field::ULong(number) => json!(number),
        Field::Float(number) => json!(number),
        Field::Double(number) => json!(number),
        Field::Str(text) => {
            *size_bytes += text.len();
            json!(text)
        }
        // Older writers do not mark text as text.
        Field::Bytes(bytes) => {
            *size_bytes += bytes.len();
            bytes.as_utf8().map_or_else(|_| json!({"bytes": bytes.len()}), Value::from)
        }
        // A struct has every field that any row has, and null in those that this row lacks.
        Field::Group(row) => fields(row, size_bytes).into_iter().filter(|(_, value)| !value.is_null()).collect(),
        Field::ListInternal(list) => list.elements().iter().map(|field| value(field, size_bytes)).collect(),
        Field::MapInternal(map) => {
            let name = |key: &Field| if let Field::Str(name) = key { name.clone() } else { key.to_string() };
            map.entries().iter().map(|(key, field)| (name(key), value(field, size_bytes))).collect()
        }
        other => other.to_string().into(),
    }
}

pub(super) fn damaged(cause: impl Display) -> Fault {
    Fault::new(
        format!("this Parquet file cannot be read: {cause}"),
        "Download it again, or write it again with snappy compression",
    )
}
