//! The file system and the network, which the rest of the crate never touches.

mod among;
mod best;
mod checkpoint;
mod disk;
mod files;
mod keeping;
mod logs;
mod recall;
mod recovery;
mod results;
mod resume;
mod run_folder;
mod shelf;
mod space;
mod stopped;
mod tensorboard;

pub(crate) use disk::Disk;
pub use run_folder::RunFolder;
