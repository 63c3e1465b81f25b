//! Parquet, a few pages at a time.

#[cfg(not(target_arch = "wasm32"))]
pub mod columns;
mod footer;
pub(super) mod guard;
mod windows;

use std::sync::Arc;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::properties::ReaderProperties;
use parquet::file::serialized_reader::SerializedRowGroupReader;
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use serde_json::{Value, json};
use willfit_formats::File;

pub(super) use self::footer::MAGIC;
use self::footer::footer;
use self::guard::{Checked, damaged, guarded};
use self::windows::Windows;
use super::raw::{Item, MAX_ROW_BYTES, PIECE_BYTES, PIECE_ROWS, Raw, Sink, too_large};
use crate::error::Fault;
use crate::values::{MAX_VALUES, NOT_TEXT, TokenList, is_token_list, too_many_values};
use crate::{Place, Result};

/// How far a window reaches past what has been read. A row group whose pages need more starts again with the next.
const AHEAD_BYTES: [u64; 3] = [4 << 20, 32 << 20, 256 << 20];
/// Rows that the library decodes at once.
const DECODED_ROWS: usize = 16;
/// What the library takes for each value of a row: its `Field`, and a number and two levels in each decoded row. Its
/// lists grow by doubling.
const FIELD_BYTES: usize = 2 * (size_of::<Field>() + 12 * DECODED_ROWS);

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
        let (pages_bytes, mut longest_fields) = (pages_bytes(group, ahead_bytes), 0);
        loop {
            windows.move_ahead(self.file, ahead_bytes).await?;
            let next = guarded(|| rows.next().transpose());
            number += 1;
            let outcome = match next {
                Ok(Some(_)) if number <= self.rows => continue, // an earlier attempt handed it on
                Ok(Some(row)) => {
                    let raw = guarded(|| Ok(raw(&row))).unwrap_or_else(Raw::Bad);
                    longest_fields = longest_fields.max(row.get_column_iter().map(|(_, field)| count(field)).sum());
                    (self.rows, items_bytes) = (number, items_bytes + raw.size().0);
                    items.push(Item { line: None, row: Some(number), raw });
                    None
                }
                Ok(None) => Some(Outcome::Done),
                Err(fault) => Some(Outcome::Failed(fault)),
            };
            if !items.is_empty() && (outcome.is_some() || items_bytes >= PIECE_BYTES || items.len() == PIECE_ROWS) {
                items_bytes = 0;
                if !(self.sink)(std::mem::take(&mut items), pages_bytes.saturating_add(longest_fields * FIELD_BYTES))? {
                    return Ok(Outcome::Enough);
                }
            }
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
    }
}

/// The most that a row group's windows hold, as they are and unpacked.
fn pages_bytes(group: &RowGroupMetaData, ahead_bytes: u64) -> usize {
    let held = |column: &ColumnChunkMetaData| {
        let (packed, unpacked) = (column.compressed_size().max(1) as f64, column.uncompressed_size() as f64);
        (2.0 * packed + unpacked) * (2.0 * ahead_bytes as f64 / packed).min(1.0)
    };
    group.columns().iter().map(held).sum::<f64>().min(f64::from(i32::MAX)) as usize
}

fn raw(row: &parquet::record::Row) -> Raw {
    let (mut fields, mut values) = (Vec::new(), 0);
    for (name, field) in row.get_column_iter() {
        let cell = match field {
            Field::ListInternal(list) if is_token_list(name) => {
                let mut tokens = TokenList::default();
                list.elements().iter().for_each(|token| tokens.push(&value(token)));
                tokens.finish()
            }
            _ => {
                values += count(field);
                if values > MAX_VALUES {
                    return Raw::Bad(too_many_values("this row"));
                }
                value(field)
            }
        };
        fields.push((name.clone(), cell));
    }
    let raw = Raw::Fields(fields);
    if raw.size().0 > MAX_ROW_BYTES { Raw::Bad(too_large()) } else { raw }
}

/// Of the values in a field, itself included.
fn count(field: &Field) -> usize {
    1 + match field {
        Field::Group(row) => row.get_column_iter().map(|(_, field)| count(field)).sum(),
        Field::ListInternal(list) => list.elements().iter().map(count).sum(),
        Field::MapInternal(map) => map.entries().iter().map(|(_, field)| count(field)).sum(),
        _ => 0,
    }
}

fn value(field: &Field) -> Value {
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
        Field::Str(text) => json!(text),
        // Older writers do not mark text as text.
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| json!({NOT_TEXT: "bytes"}), Value::from),
        // A struct has every field that any row has, and null in those that this row lacks.
        Field::Group(row) => {
            let members = row.get_column_iter().map(|(name, field)| (name.clone(), value(field)));
            members.filter(|(_, value)| !value.is_null()).collect()
        }
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::MapInternal(map) => {
            let name = |key: &Field| if let Field::Str(name) = key { name.clone() } else { key.to_string() };
            map.entries().iter().map(|(key, field)| (name(key), value(field))).collect()
        }
        other => other.to_string().into(),
    }
}
