//! The end of a Parquet file, which says what is in it.

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use willfit_formats::File;

use super::guard::{damaged, guarded};
use super::windows::bytes_of;
use crate::error::Fault;
use crate::values::MAX_NESTING;
use crate::{Error, Place, Result};

pub(crate) const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: u64 = 64 << 20;
const MAX_SCHEMA_FIELDS: u64 = 2000;

pub(super) async fn footer(file: &dyn File) -> Result<ParquetMetaData> {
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

/// The library follows a schema's nesting on the stack, which cannot be caught overflowing. A footer opens with its
/// version and then the number of the schema's fields, in Thrift's compact encoding, and that bounds the depth.
fn check_schema_size(footer: &[u8]) -> Result<(), Fault> {
    let fields = match *footer {
        [0x15, _, 0x19, 0xfc, low @ ..0x80, ..] => low.into(),
        [0x15, _, 0x19, 0xfc, low, high, ..] => u64::from(low & 0x7f) | u64::from(high) << 7,
        [0x15, _, 0x19, ..0xf0, ..] => 0, // fewer than 15
        _ => return Err(damaged("its footer does not open with a schema")),
    };
    if fields > MAX_SCHEMA_FIELDS {
        let cause = format!("this Parquet file's schema is over the limit of {MAX_SCHEMA_FIELDS} fields");
        return Err(Fault::new(cause, "Keep only the columns to train on, or save it as JSON Lines"));
    }
    Ok(())
}
