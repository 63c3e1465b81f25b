//! A folder on disk. Files are read by position, not mapped: mapped pages would count as resident memory.

use std::fs;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::{BoxFuture, Error, File, Folder, Result};

#[derive(Debug, Clone)]
pub struct LocalFolder {
    path: PathBuf,
}

impl LocalFolder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }
}

impl Folder for LocalFolder {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move {
            if !self.path.is_dir() {
                let cause = if self.path.exists() { "it is not a folder" } else { "there is no such folder" };
                return Err(Error::bad_input(self.name(), cause, format!("Give the folder that holds {file}")));
            }
            let path = self.path.join(file);
            // A dangling link is a file that should be there, so it is reported and not taken as absent.
            if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                return Ok(None);
            }
            open_path(&path).map(Some)
        })
    }

    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async { file_names(&self.path) })
    }

    fn entries<'a>(&'a self, folder: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move {
            let path = self.path.join(folder);
            entries_in(&path).map_err(|error| {
                Error::bad_input(path.display(), format!("it cannot be read: {error}"), "Check its permissions")
            })
        })
    }
}

pub(crate) fn entries_in(folder: &Path) -> io::Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        names.push(format!("{}{}", entry.file_name().to_string_lossy(), if entry.path().is_dir() { "/" } else { "" }));
    }
    names.sort();
    Ok(names)
}

pub(crate) fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

pub fn open_path(path: &Path) -> Result<Box<dyn File>> {
    let name = path.display().to_string();
    let open = || {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok((fs::File::open(path)?, metadata.len()))
    };
    match open() {
        Ok((file, size_bytes)) => Ok(Box::new(LocalFile { name, file, size_bytes })),
        Err(error) => Err(Error::bad_input(
            name,
            format!("it cannot be opened: {error}"),
            "Check that it is a file you may read, or a link to one",
        )),
    }
}

struct LocalFile {
    name: String,
    file: fs::File,
    size_bytes: u64,
}

impl File for LocalFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // Nothing comes between the seek and the read: a `dyn File` stays on one thread.
            let mut file = &self.file;
            file.seek(SeekFrom::Start(offset_bytes)).and_then(|_| file.read_exact(into)).map_err(|error| {
                let cause = format!("reading {} bytes at byte {offset_bytes} failed: {error}", into.len());
                Error::failure(&self.name, cause, "Check the disk, and that nothing else is changing the file")
            })
        })
    }
}
