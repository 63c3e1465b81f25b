//! Keeps a damaged file from ending the program inside the library.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::bloom_filter::Sbbf;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::RowGroupReader;
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;

use super::damaged;
use crate::error::{Fault, excerpt};

const MAX_SCHEMA_FIELDS: u64 = 2000;

/// The library follows a schema's nesting on the stack, which cannot be caught overflowing. A footer opens with its
/// version and then the number of the schema's fields, in Thrift's compact encoding, and that bounds the depth.
pub(super) fn check_schema_size(footer: &[u8]) -> Result<(), Fault> {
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

/// The library asserts on some damaged files. That becomes a fault.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Fault> {
    without_panic(work).ok_or_else(|| damaged("it contradicts itself"))?.map_err(|error| damaged(excerpt(error)))
}

/// `None` if the work panics. The panic's own report is kept off the terminal.
pub(in crate::containers) fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    if cfg!(panic = "unwind") {
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !GUARDED.get() {
                    report(info);
                }
            }));
        });
    }
    GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(false);
    result.ok()
}

/// A row group or its pages. The library allocates for as many values as a dictionary page claims, and a failed
/// allocation cannot be caught, so the claim is checked first.
pub(super) struct Checked<T>(pub T);

impl<T: RowGroupReader> RowGroupReader for Checked<T> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.0.metadata()
    }

    fn num_columns(&self) -> usize {
        self.0.num_columns()
    }

    fn get_column_page_reader(&self, column: usize) -> Result<Box<dyn PageReader>> {
        Ok(Box::new(Checked(self.0.get_column_page_reader(column)?)))
    }

    fn get_column_bloom_filter(&self, column: usize) -> Option<&Sbbf> {
        self.0.get_column_bloom_filter(column)
    }

    fn get_row_iter(&self, projection: Option<Type>) -> Result<RowIter<'_>> {
        RowIter::from_row_group(projection, self)
    }
}

impl PageReader for Checked<Box<dyn PageReader>> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.0.get_next_page()? {
            Some(Page::DictionaryPage { buf, num_values, .. }) if num_values as usize / 8 > buf.len() => {
                Err(ParquetError::General("a dictionary claims more values than it has bits".into()))
            }
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}

impl Iterator for Checked<Box<dyn PageReader>> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
