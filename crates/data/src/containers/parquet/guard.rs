//! Keeps a damaged file from ending the program inside the library.

use std::fmt::Display;

use parquet::bloom_filter::Sbbf;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::RowGroupReader;
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;

use crate::error::{Fault, excerpt};
use crate::panics::without_panic;

/// The library asserts on some damaged files. That becomes a fault.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Fault> {
    without_panic(work).ok_or_else(|| damaged("it contradicts itself"))?.map_err(|error| damaged(excerpt(error)))
}

pub(crate) fn damaged(cause: impl Display) -> Fault {
    Fault::new(
        format!("this Parquet file cannot be read: {cause}"),
        "Download it again, or write it again with snappy compression",
    )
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
