//! The file system and the network, which the rest of the crate never touches.

mod disk;
mod run_folder;

pub(crate) use disk::Disk;
pub use run_folder::RunFolder;
