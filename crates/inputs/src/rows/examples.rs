//! The example data that is built in, so that a first run needs no file.

use std::sync::Arc;

use willfit_formats::{File, MemoryFile};
use willfit_job::{Error, Result};

/// How the `--data` of an example starts.
pub const EXAMPLE: &str = "example:";

const FILES: [(&str, &str); 2] = [
    ("captain", include_str!("../../../../examples/captain.jsonl")),
    ("captain-eval", include_str!("../../../../examples/captain-eval.jsonl")),
];

pub(super) fn open(path: &str) -> Result<Box<dyn File>> {
    let Some((_, rows)) = FILES.iter().find(|(name, _)| path.strip_prefix(EXAMPLE) == Some(name)) else {
        let known = FILES.map(|(name, _)| format!("{EXAMPLE}{name}")).join(" or ");
        return Err(Error::bad_input(path, "there is no such example", format!("Give {known}")));
    };
    Ok(Box::new(MemoryFile { name: format!("{path}.jsonl"), bytes: Arc::new(rows.as_bytes().to_vec()) }))
}
