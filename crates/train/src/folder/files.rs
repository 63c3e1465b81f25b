//! Files that appear only whole, and the lock on a run's folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;
use willfit_job::{Error, Result};

const PARTIAL_PREFIX: &str = ".partial-";
pub(super) const LOCK: &str = ".lock";

/// A file under a passing name until it is whole.
pub(super) struct Partial {
    pub path: PathBuf,
    file: tempfile::NamedTempFile,
}

impl Partial {
    pub fn create(path: PathBuf) -> Result<Self> {
        let folder = path.parent().unwrap_or(&path);
        // Opened by hand to get the user's usual permissions, not a temporary file's.
        let create = || tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(folder, |path| File::create_new(path));
        let file =
            fs::create_dir_all(folder).and_then(|()| create()).map_err(|error| Error::unwritable(&path, &error))?;
        Ok(Self { path, file })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file().write_all(bytes).map_err(|error| Error::unwritable(&self.path, &error))
    }

    pub fn finish(self) -> Result<()> {
        let Self { path, file } = self;
        // On Windows `persist` fails while a reader has the old file open, and `rename` does not.
        let renamed = file.as_file().sync_all().and_then(|()| fs::rename(file.into_temp_path(), &path));
        renamed.map_err(|error| Error::unwritable(&path, &error))?;
        // The new name must outlast a power cut before an older file is deleted. Windows cannot open a folder.
        if let Some(Ok(folder)) = path.parent().map(File::open) {
            folder.sync_all().ok();
        }
        Ok(())
    }
}

/// Deletes what a killed run was writing. Only the holder of the lock may.
pub(super) fn remove_partials(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// The system holds it until the file is closed, however the process ends.
pub(super) struct Lock {
    folder: PathBuf,
    /// The locked file, and its folder. While they are open, no other file can be taken for them.
    held: [Handle; 2],
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let (path, place) = (folder.join(LOCK), format!("--out {}", folder.display()));
        let open = || File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file =
            fs::create_dir_all(folder).and_then(|()| open()).map_err(|error| Error::unwritable(&path, &error))?;
        match file.try_lock() {
            Ok(()) => {
                let held = Handle::from_file(file).and_then(|file| Ok([file, Handle::from_path(folder)?]));
                Ok(Self { folder: folder.to_owned(), held: held.map_err(|error| Error::unwritable(&path, &error))? })
            }
            Err(TryLockError::WouldBlock) => {
                Err(Error::bad_input(place, "another run is using it", "Stop that run, or choose another folder"))
            }
            Err(TryLockError::Error(error)) => {
                let cause = format!("it cannot be locked against other runs: {error}");
                Err(Error::bad_input(place, cause, "Choose a folder on a file system that has locks"))
            }
        }
    }

    /// A lock outlives the removal of its folder, and then keeps nobody out of a new one with the same name.
    pub fn check(&self) -> Result<()> {
        let [file, folder] = &self.held;
        let is_ours = match Handle::from_path(self.folder.join(LOCK)) {
            Ok(found) => found == *file,
            // Clusters purge old files. Another run would have made a lock of its own.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                self.folder.join("run.json").exists() && Handle::from_path(&self.folder).is_ok_and(|now| now == *folder)
            }
            // A failing disk shows in the next write.
            Err(_) => true,
        };
        let cause = "the folder was removed, moved or replaced while this run was using it";
        let lost = || Error::failed(format!("--out {}", self.folder.display()), cause, "Nothing more is written there");
        if is_ours { Ok(()) } else { Err(lost()) }
    }
}

/// The folder itself or, until it is made, the nearest one above it.
pub(super) fn nearest_existing(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    Ok(absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&absolute).to_owned())
}
