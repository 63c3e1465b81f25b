//! The user's disk and the hub, which a browser does not have.

mod checkpoints;
mod disk;
mod results;
mod stopped;

pub use checkpoints::{CHECKPOINTS, Checkpoints};
pub use disk::Disk;
pub use results::{has_whole_weights, read_json, read_record, weights_in};
