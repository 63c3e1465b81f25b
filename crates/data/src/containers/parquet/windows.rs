//! The library reads without waiting, and a file's bytes may have to be waited for. So each column has a window that
//! is moved ahead between rows, and a row group of any size takes a few pages of memory.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use willfit_formats::File;

use crate::Result;

struct Window {
    column: Range<u64>,
    start: u64,
    bytes: Bytes,
    /// The end of the last page read.
    reached: u64,
}

pub(super) struct Windows(Mutex<Vec<Window>>);

impl Windows {
    /// Each column's start and size, in bytes.
    pub fn new(columns: Vec<(u64, u64)>) -> Self {
        let window =
            |(start, bytes)| Window { start, bytes: Bytes::new(), reached: start, column: start..start + bytes };
        Self(Mutex::new(columns.into_iter().map(window).collect()))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Window>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn move_ahead(&self, file: &dyn File, ahead_bytes: u64) -> Result<()> {
        let due = |(index, window): (usize, &Window)| {
            let end = |bytes: u64| window.column.end.min(window.reached + bytes);
            let is_short = window.start + (window.bytes.len() as u64) < end(ahead_bytes);
            is_short.then(|| (index, window.reached..end(2 * ahead_bytes)))
        };
        let due: Vec<_> = self.lock().iter().enumerate().filter_map(due).collect();
        for (index, range) in due {
            let (start, bytes) = (range.start, bytes_of(file, range).await?.into());
            let window = &mut self.lock()[index];
            (window.start, window.bytes) = (start, bytes);
        }
        Ok(())
    }

    /// All that is in memory from `start` on, which is at least `length` bytes.
    fn take(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut windows = self.lock();
        let holds = |window: &&mut Window| {
            let end = window.start + window.bytes.len() as u64;
            (window.start..end).contains(&start) && length as u64 <= end - start
        };
        let window = windows.iter_mut().find(holds).ok_or(ParquetError::EOF("a page is cut short or huge".into()))?;
        window.reached = start + length as u64;
        Ok(window.bytes.slice((start - window.start) as usize..))
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.lock().iter().map(|window| window.column.end).max().unwrap_or(0)
    }
}

impl ChunkReader for Windows {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.take(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length == 0 { Ok(Bytes::new()) } else { Ok(self.take(start, length)?.slice(..length)) }
    }
}

pub(super) async fn bytes_of(file: &dyn File, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read(range.start, &mut bytes).await?;
    Ok(bytes)
}
