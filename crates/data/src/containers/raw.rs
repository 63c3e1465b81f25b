//! What a container hands on, and how much of it at once.

use serde_json::Value;

use crate::Result;
use crate::error::Fault;
use crate::text::Passage;

/// Read at once, unless a row is longer.
pub(super) const PIECE_BYTES: usize = 1 << 20;
/// Tokenised at once: enough for all cores, few enough that their tokens never pile up.
pub(super) const PIECE_ROWS: usize = 1024;
pub(super) const MAX_ROW_BYTES: usize = 32 << 20;

pub(crate) enum Raw {
    /// Parsed later, on all cores.
    Json(Vec<u8>),
    Fields(Vec<(String, Value)>),
    /// Part of a file that is one text.
    Passage(Passage),
    Bad(Fault),
}

impl Raw {
    /// About how many bytes of text it holds, and how many values have been parsed already.
    pub fn size(&self) -> (usize, usize) {
        fn sum<'a>(values: impl Iterator<Item = &'a Value>) -> (usize, usize) {
            values.map(of).fold((0, 1), |(bytes, count), (more_bytes, more)| (bytes + more_bytes, count + more))
        }
        fn of(value: &Value) -> (usize, usize) {
            match value {
                Value::String(text) => (text.len() + 1, 1),
                Value::Array(list) => sum(list.iter()),
                Value::Object(object) => sum(object.values()),
                _ => (4, 1),
            }
        }
        match self {
            Self::Json(bytes) => (bytes.len(), 0),
            Self::Fields(fields) => sum(fields.iter().map(|(_, value)| value)),
            Self::Passage(passage) => (passage.text.len(), 0),
            Self::Bad(_) => (0, 0),
        }
    }
}

pub(crate) struct Item {
    pub line: Option<usize>,
    pub row: Option<usize>,
    pub raw: Raw,
}

/// Takes the next rows, and how many bytes the container holds beside them. It answers whether it wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Vec<Item>, usize) -> Result<bool>;

pub(super) fn too_large() -> Fault {
    Fault::new(
        format!("this row is over the limit of {} MiB", MAX_ROW_BYTES >> 20),
        "Look for a quote that is never closed. Put a text this long in a .txt file, which has no limit",
    )
}
