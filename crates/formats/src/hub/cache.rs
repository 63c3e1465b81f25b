//! One repository's part of the cache. A data set's folders start with `datasets--`.
//!
//! ```text
//! .locks/models--OWNER--NAME/ETAG.lock   held while that blob is written
//! models--OWNER--NAME/
//!   refs/REVISION                        the commit last seen on that branch or tag
//!   blobs/ETAG                           a whole file; ETAG.incomplete until it is checked
//!   snapshots/COMMIT/FILE                a relative link to its blob
//!   .no_exist/COMMIT/FILE                empty: the commit has no such file
//!   trees/COMMIT.json                    the commit's listing, which only Python writes
//!   .listings/COMMIT/FOLDER/.json        what a folder holds; this and the next are willfit's own
//!   .not_found/COMMIT/FILE               empty: a 404 that was not the hub's, believed only without the hub
//! ```

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use serde_json::json;

use super::RepositoryKind;
use super::checksum::{SHA1_DIGITS, is_hex, matches_etag};
use crate::checkpoint::{INDEX, WEIGHTS};
use crate::folder::{entries_among, split_path};
use crate::local::file_names;
use crate::{Error, Result};

/// The hub keeps a larger file outside git, under its SHA-256.
const GIT_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Cache {
    repository: PathBuf,
    locks: PathBuf,
}

pub(super) enum Entry {
    Present(PathBuf),
    Absent,
    /// Refused by a mirror; or never asked for, in a snapshot that has its weights, as after a whole download.
    LikelyAbsent,
    Unknown,
}

impl Cache {
    pub fn new(root: &Path, kind: RepositoryKind, id: &str) -> Self {
        let folder = format!("{}--{}", kind.plural(), id.replace('/', "--"));
        Self { repository: root.join(&folder), locks: root.join(".locks").join(folder) }
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.repository.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_plain_name(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(()); // a full cache may be read-only
        }
        self.replace(&self.repository.join("refs").join(revision), commit.as_bytes())
    }

    /// Any commit whose copy of `file` is here.
    pub fn commit_with(&self, file: &str) -> Option<String> {
        let mut commits = file_names(&self.repository.join("snapshots")).into_iter();
        commits.find(|commit| self.snapshot(commit).join(file).is_file())
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.repository.join("snapshots").join(commit)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.repository.join("blobs").join(etag)
    }

    pub fn look_up(&self, commit: &str, file: &str) -> Entry {
        let snapshot = self.snapshot(commit);
        if snapshot.join(file).is_file() {
            return Entry::Present(snapshot.join(file));
        }
        // A link whose blob is gone.
        if snapshot.join(file).is_symlink() {
            return Entry::Unknown;
        }
        let (folder, name) = split_path(file);
        if let Some(entries) = self.listing(commit, folder) {
            return if entries.iter().any(|entry| entry == name) { Entry::Unknown } else { Entry::Absent };
        }
        if self.marker(".no_exist", commit, file).is_file() {
            return Entry::Absent;
        }
        if self.marker(".not_found", commit, file).is_file() {
            return Entry::LikelyAbsent;
        }
        let is_weights = |name: &str| name.ends_with(".safetensors");
        let likely_absent = match file {
            WEIGHTS => snapshot.join(INDEX).is_file(),
            _ => !is_weights(file) && file_names(&snapshot).iter().any(|name| is_weights(name)),
        };
        if likely_absent { Entry::LikelyAbsent } else { Entry::Unknown }
    }

    /// This and the next two only save requests, so a read-only cache does without.
    pub fn mark_absent(&self, commit: &str, file: &str) {
        let _ = write_at(&self.marker(".no_exist", commit, file), |path| fs::write(path, ""));
    }

    pub fn mark_unconfirmed(&self, commit: &str, file: &str) {
        let _ = write_at(&self.marker(".not_found", commit, file), |path| fs::write(path, ""));
    }

    pub fn keep_listing(&self, commit: &str, folder: &str, entries: &[String]) {
        let _ = self.replace(&self.listing_path(commit, folder), json!(entries).to_string().as_bytes());
    }

    /// As [`crate::Folder::entries`] gives them.
    pub fn listing(&self, commit: &str, folder: &str) -> Option<Vec<String>> {
        if let Ok(bytes) = fs::read(self.listing_path(commit, folder)) {
            return serde_json::from_slice(&bytes).ok();
        }
        let bytes = fs::read(self.repository.join("trees").join(format!("{commit}.json"))).ok()?;
        let tree: serde_json::Value = serde_json::from_slice(&bytes).ok()?;
        Some(entries_among(tree.get("files")?.as_object()?.keys().map(String::as_str), folder))
    }

    /// Keeps other programs from writing the blob until the result is dropped. `None` while one of them is.
    pub fn try_lock(&self, etag: &str) -> Result<Option<fs::File>> {
        write_at(&self.locks.join(format!("{etag}.lock")), |path| {
            // Windows locks only a file that is open for reading or for writing, and appending is neither.
            let file = fs::File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                // Some cluster file systems have no locks.
                Err(fs::TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => Ok(Some(file)),
                Err(fs::TryLockError::Error(error)) => Err(error),
            }
        })
    }

    /// The blob behind a snapshot's small file, if it no longer matches the checksum that is its name.
    pub fn changed_blob(&self, link: &Path) -> Option<PathBuf> {
        let target = fs::read_link(link).ok()?;
        let etag = target.file_name()?.to_str().filter(|etag| is_hex(etag, SHA1_DIGITS))?;
        let mut file = fs::File::open(self.blob(etag)).ok()?;
        let is_changed = file.metadata().ok()?.len() <= GIT_FILE_BYTES && !matches_etag(&mut file, etag).ok()?;
        is_changed.then(|| self.blob(etag))
    }

    /// Renames a blob, which may hold the user's own edits, and gives its new path.
    pub fn set_aside(blob: &Path) -> Result<PathBuf> {
        let kept = blob.with_extension("changed");
        match fs::rename(blob, &kept) {
            // Another program has just done the same.
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unwritable(blob, error)),
            _ => Ok(kept),
        }
    }

    /// Shows a whole blob as `file` in the commit's snapshot.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> Result<()> {
        let up = iter::repeat_n("..", 1 + file.split('/').count());
        let target: PathBuf = up.chain(["blobs", etag]).collect();
        write_at(&self.snapshot(commit).join(file), |path| {
            let _ = fs::remove_file(path); // a link whose blob was deleted
            #[cfg(unix)]
            let linked = std::os::unix::fs::symlink(target, path);
            #[cfg(windows)]
            let linked = std::os::windows::fs::symlink_file(target, path);
            // Windows allows links only in developer mode. Python then moves the blob too.
            linked.or_else(|_| fs::rename(self.blob(etag), path))
        })
    }

    fn marker(&self, kind: &str, commit: &str, file: &str) -> PathBuf {
        self.repository.join(kind).join(commit).join(file)
    }

    fn listing_path(&self, commit: &str, folder: &str) -> PathBuf {
        self.marker(".listings", commit, folder).join(".json")
    }

    /// Writes a small file whole, though another program may be reading it.
    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        write_at(path, |path| {
            // Opened by hand to get the user's usual permissions, for a cache that several users share.
            let mut file = tempfile::Builder::new().make_in(&self.repository, |path| fs::File::create_new(path))?;
            file.write_all(bytes)?;
            // On Windows `persist` fails while the old file is open, and `rename` does not.
            fs::rename(file.into_temp_path(), path)
        })
    }
}

/// Commits and etags come from a server and become file names.
pub(super) fn is_plain_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Makes the folder of `path`, then runs `write` on it.
pub(super) fn write_at<T>(path: &Path, write: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| write(path)).map_err(|error| unwritable(path, error))
}

/// Refuses a download that the disk has no room for. A file system that does not say is given the benefit of the doubt.
pub(super) fn ensure_room(path: &Path, file: &str, needed_bytes: u64) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    match fs4::available_space(folder) {
        Ok(free_bytes) if free_bytes < needed_bytes => {
            let [needed, free] = [needed_bytes.div_ceil(1 << 20), free_bytes >> 20];
            let cause = format!("downloading {file} needs {needed} MiB, and the disk has {free} MiB free");
            Err(Error::failure(folder.display(), cause, "Free some space there, or set HF_HUB_CACHE to another disk"))
        }
        _ => Ok(()),
    }
}

pub(super) fn unwritable(path: &Path, error: io::Error) -> Error {
    let next_step = "Free some space there, or set HF_HUB_CACHE to a folder that you may write to";
    Error::failure(path.display(), format!("the model cache cannot be written: {error}"), next_step)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Windows refuses the lock otherwise, and no other system shows that.
    #[test]
    fn a_lock_is_open_for_reading_and_excludes_a_second() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path(), RepositoryKind::Model, "owner/name");
        let mut lock = cache.try_lock("etag").unwrap().unwrap();
        assert_eq!(lock.read(&mut [0]).unwrap(), 0);
        assert!(cache.try_lock("etag").unwrap().is_none());
    }
}
