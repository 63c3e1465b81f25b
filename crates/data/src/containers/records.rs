//! A table's bytes to records, for its header and its rows alike.

use csv::{ByteRecord, ReaderBuilder};

/// Each record, and the offset of its end. Reading a slice with no rule on lengths cannot fail.
pub(super) fn records(bytes: &[u8], delimiter: u8) -> impl Iterator<Item = (ByteRecord, usize)> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes);
    std::iter::from_fn(move || {
        let mut record = ByteRecord::new();
        reader.read_byte_record(&mut record).ok()?.then(|| (record, reader.position().byte() as usize))
    })
}
