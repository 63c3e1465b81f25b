//! The place in a text file, which each container that is text moves past its rows.

use willfit_formats::File;

use super::raw::{Item, MAX_ROW_BYTES, PIECE_BYTES};
use crate::Result;
use crate::error::Fault;

/// A container that is text.
pub(super) trait Splitter {
    /// Moves the cursor past the whole rows before it, up to `PIECE_ROWS` of them. A fault is at the cursor's line,
    /// and ends the reading.
    fn split(&mut self, cursor: &mut Cursor, items: &mut Vec<Item>) -> Result<(), Fault>;
}

/// The part of a file that is in memory, and how far it has been split.
pub(super) struct Cursor {
    pub bytes: Vec<u8>,
    pub at: usize,
    /// Whether `bytes` reaches the end of the file.
    pub at_end: bool,
    read_bytes: u64,
    pub line: usize,
    after_return: bool,
}

impl Cursor {
    /// At the file's first line, with its first piece read.
    pub async fn open(file: &dyn File) -> Result<Self> {
        let mut cursor = Self { bytes: Vec::new(), at: 0, at_end: false, read_bytes: 0, line: 1, after_return: false };
        cursor.refill(file).await?;
        Ok(cursor)
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    /// A line ends in LF, CRLF or CR.
    pub fn advance(&mut self, count: usize) {
        for &byte in &self.bytes[self.at..self.at + count] {
            self.line += usize::from(byte == b'\r' || byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
        }
        self.at += count;
    }

    pub fn skip(&mut self, skipped: impl Fn(u8) -> bool) {
        self.advance(self.rest().iter().take_while(|&&byte| skipped(byte)).count());
    }

    /// Doubles what is left of a long row, so that searching it again for its end stays linear.
    pub async fn refill(&mut self, file: &dyn File) -> Result<()> {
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

pub(super) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
