//! Work that is too long for a frame: on a thread, or on the page in a web worker.

mod explain;
mod job;
mod pending;
mod plan;
mod ways;

pub use explain::{Explain, Explained, Ours, Theirs};
pub use job::Job;
pub use pending::Pending;
pub use plan::{Brief, Draw, DrawRun, Drawing, HOST_BYTES, Price, Trade};
