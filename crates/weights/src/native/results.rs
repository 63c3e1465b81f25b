//! What a run's folder holds, as far as a look at the disk tells.

use std::fs;
use std::path::Path;

use serde_json::Value;
use willfit_formats::{Checkpoint, LocalFolder, parse_json};

use crate::files::{RECORD, WEIGHTS};

/// The name of the folder's weights.
pub fn weights_in(folder: &Path) -> Option<&'static str> {
    WEIGHTS.into_iter().find(|name| folder.join(name).symlink_metadata().is_ok())
}

/// Going by their header and their length.
pub async fn has_whole_weights(folder: &Path) -> bool {
    let Some(name) = weights_in(folder) else { return false };
    Checkpoint::open_file(&LocalFolder::new(folder), name).await.is_ok()
}

/// `None` also for another program's `run.json`.
pub fn read_record(folder: &Path) -> Option<Value> {
    read_json(&folder.join(RECORD)).filter(|record| record.get("willfit").is_some())
}

pub fn read_json(path: &Path) -> Option<Value> {
    parse_json("", &fs::read(path).ok()?).ok()
}
