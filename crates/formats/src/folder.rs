//! The byte-range interface through which the core reads.

use std::pin::Pin;
use std::rc::Rc;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Not `Send`, because a browser's futures are not.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// A model's or an adapter's files.
pub trait Folder {
    /// What messages call this folder.
    fn name(&self) -> String;

    /// `None` when the folder has no such file.
    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>>;

    /// The files' names, as far as they are known. It only improves messages, so it cannot fail.
    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async { Vec::new() })
    }

    /// All the names in one of its folders, in order, with `/` after a folder's. Empty if there is no such folder.
    fn entries<'a>(&'a self, folder: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        let place = format!("{}/{folder}", self.name());
        Box::pin(async { Err(Error::bad_input(place, "its files cannot be listed", "Name the files themselves")) })
    }
}

impl<T: Folder> Folder for Rc<T> {
    fn name(&self) -> String {
        T::name(self)
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        T::open(self, file)
    }

    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        T::list(self)
    }

    fn entries<'a>(&'a self, folder: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        T::entries(self, folder)
    }
}

pub trait File {
    /// What messages call this file.
    fn name(&self) -> String;

    fn size_bytes(&self) -> u64;

    /// Fills all of `into`, or fails.
    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>>;
}

/// A small file's bytes, or `None` when it is absent. One over `limit_bytes` is refused unread.
pub async fn read_whole(folder: &dyn Folder, file: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
    let Some(file) = folder.open(file).await? else { return Ok(None) };
    let size_bytes = file.size_bytes();
    let Some(length) = usize::try_from(size_bytes).ok().filter(|_| size_bytes <= limit_bytes) else {
        let cause = format!("it has {size_bytes} bytes, and such a file may have at most {limit_bytes}");
        return Err(Error::bad_input(file.name(), cause, "Check that it is the right file"));
    };
    let mut bytes = vec![0; length];
    file.read(0, &mut bytes).await?;
    refuse_lfs_pointer(&file.name(), &bytes)?;
    Ok(Some(bytes))
}

/// Parses the JSON file `name`, with or without a byte-order mark.
pub fn parse_json<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|error| {
        Error::bad_input(name, format!("it is not the JSON expected: {error}"), "Correct it, or download it again")
    })
}

/// A clone made without git-lfs has a few lines of text in place of each large file.
pub(crate) fn refuse_lfs_pointer(name: &str, start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        let next_step = "Install git-lfs and run `git lfs pull` in that folder";
        return Err(Error::bad_input(name, "it is a git-lfs pointer, not the file itself", next_step));
    }
    Ok(())
}

/// Whether `path`, joined to a folder, names something below that folder on every system.
pub(crate) fn stays_inside(path: &str) -> bool {
    !path.contains(['\\', ':', '\0']) && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The folder that holds `path`, which is empty at the top, and the name in it.
#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// What [`Folder::entries`] gives for `folder`, if these are all the paths.
#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn entries_among<'a>(paths: impl Iterator<Item = &'a str>, folder: &str) -> Vec<String> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let names = paths.filter_map(|path| path.strip_prefix(&prefix)?.split_inclusive('/').next());
    std::collections::BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect()
}
