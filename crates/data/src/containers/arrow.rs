//! Arrow's stream format, which the `save_to_disk` of Hugging Face's datasets writes, a batch of rows at a time.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array, StructArray};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::DataType;
use serde::Serialize;
use serde_json::json;
use willfit_formats::File;

use super::raw::{Item, MAX_ROW_BYTES, PIECE_BYTES, PIECE_ROWS, Raw, Sink, too_large};
use crate::error::{Fault, excerpt};
use crate::panics::without_panic;
use crate::values::NOT_TEXT;
use crate::{Error, Place, Result};

/// A batch is in memory whole. datasets puts 1,000 rows in one.
const MAX_BATCH_BYTES: usize = 256 << 20;

pub(super) async fn read(file: &dyn File, sink: Sink<'_>) -> Result<()> {
    let refuse = |fault: Fault| -> Error { fault.at(Place::whole(&file.name())) };
    let (mut decoder, mut rows, mut batch_bytes) = (StreamDecoder::new(), 0, 0);
    for offset in (0..file.size_bytes()).step_by(PIECE_BYTES) {
        let mut piece = vec![0_u8; (file.size_bytes() - offset).min(PIECE_BYTES as u64) as usize];
        file.read(offset, &mut piece).await?;
        batch_bytes += piece.len();
        let mut piece = Buffer::from_vec(piece);
        while !piece.is_empty() {
            let decoded = without_panic(|| decoder.decode(&mut piece)).ok_or_else(|| damaged("it contradicts itself"));
            let Some(batch) = decoded.and_then(|batch| batch.map_err(damaged)).map_err(refuse)? else { continue };
            // The decoder's buffer grows by doubling.
            let held_bytes = 2 * std::mem::replace(&mut batch_bytes, piece.len()) + PIECE_BYTES;
            let (batch, mut items, mut items_bytes) = (StructArray::from(batch), Vec::new(), 0);
            for index in 0..batch.len() {
                let mut json = Vec::new();
                write(&batch, index, 0, &mut json);
                (rows, items_bytes) = (rows + 1, items_bytes + json.len());
                let raw = if json.len() > MAX_ROW_BYTES { Raw::Bad(too_large()) } else { Raw::Json(json) };
                items.push(Item { line: None, row: Some(rows), raw });
                if index + 1 == batch.len() || items.len() == PIECE_ROWS || items_bytes >= PIECE_BYTES {
                    items_bytes = 0;
                    if !sink(std::mem::take(&mut items), held_bytes)? {
                        return Ok(());
                    }
                }
            }
        }
        if batch_bytes > MAX_BATCH_BYTES {
            let cause = format!("a batch of this Arrow file is over the limit of {} MiB", MAX_BATCH_BYTES >> 20);
            return Err(refuse(Fault::new(cause, "Save the data set with to_json")));
        }
    }
    decoder.finish().map_err(|_| refuse(damaged("it is cut short")))
}

/// One cell as JSON. It stops early once that is larger than a row may be.
fn write(array: &dyn Array, index: usize, depth: usize, json: &mut Vec<u8>) {
    if array.is_null(index) {
        return put(&(), json);
    }
    match array.data_type() {
        DataType::Null => put(&(), json),
        DataType::Boolean => put(&array.as_boolean().value(index), json),
        DataType::Int8 => put(&array.as_primitive::<Int8Type>().value(index), json),
        DataType::Int16 => put(&array.as_primitive::<Int16Type>().value(index), json),
        DataType::Int32 => put(&array.as_primitive::<Int32Type>().value(index), json),
        DataType::Int64 => put(&array.as_primitive::<Int64Type>().value(index), json),
        DataType::UInt8 => put(&array.as_primitive::<UInt8Type>().value(index), json),
        DataType::UInt16 => put(&array.as_primitive::<UInt16Type>().value(index), json),
        DataType::UInt32 => put(&array.as_primitive::<UInt32Type>().value(index), json),
        DataType::UInt64 => put(&array.as_primitive::<UInt64Type>().value(index), json),
        DataType::Float32 => put(&array.as_primitive::<Float32Type>().value(index), json),
        DataType::Float64 => put(&array.as_primitive::<Float64Type>().value(index), json),
        DataType::Utf8 => put(array.as_string::<i32>().value(index), json),
        DataType::LargeUtf8 => put(array.as_string::<i64>().value(index), json),
        DataType::Utf8View => put(array.as_string_view().value(index), json),
        DataType::List(_) => write_list(&array.as_list::<i32>().value(index), depth, json),
        DataType::LargeList(_) => write_list(&array.as_list::<i64>().value(index), depth, json),
        DataType::FixedSizeList(..) => write_list(&array.as_fixed_size_list().value(index), depth, json),
        DataType::Struct(fields) => {
            // A struct has every field that any row has, and null in those that this row lacks.
            let members = fields.iter().zip(array.as_struct().columns());
            let is_given = |cells: &dyn Array| cells.is_valid(index) && !cells.data_type().is_null();
            json.push(b'{');
            for (place, (field, cells)) in members.filter(|(_, cells)| depth == 0 || is_given(cells)).enumerate() {
                json.extend((place > 0).then_some(b','));
                put(field.name(), json);
                json.push(b':');
                write(cells, index, depth + 1, json);
            }
            json.push(b'}');
        }
        DataType::Dictionary(..) => {
            let (dictionary, mut key) = (array.as_any_dictionary(), Vec::new());
            write(dictionary.keys(), index, depth, &mut key);
            let key = serde_json::from_slice(&key).expect("the decoder checks that each key is an index");
            write(dictionary.values(), key, depth, json);
        }
        other => put(&json!({NOT_TEXT: other.to_string()}), json),
    }
}

fn write_list(cells: &dyn Array, depth: usize, json: &mut Vec<u8>) {
    json.push(b'[');
    for index in 0..cells.len() {
        json.extend((index > 0).then_some(b','));
        write(cells, index, depth + 1, json);
        if json.len() > MAX_ROW_BYTES {
            return;
        }
    }
    json.push(b']');
}

fn put(value: &(impl Serialize + ?Sized), json: &mut Vec<u8>) {
    serde_json::to_writer(json, value).expect("a list of bytes takes any text or number");
}

fn damaged(cause: impl ToString) -> Fault {
    let next_step = "Copy it again, or save the data set with to_parquet or to_json";
    Fault::new(format!("this Arrow file cannot be read: {}", excerpt(cause)), next_step)
}
