//! One repository's part of the cache. A data set's folders start with `datasets--`.
//!
//! ```text
//! .locks/models--OWNER--NAME/ETAG.lock   held while that blob is written
//! models--OWNER--NAME/
//!   refs/main                            the commit last seen
//!   blobs/ETAG                           a whole file; ETAG.incomplete until it is checked
//!   snapshots/COMMIT/FILE                a relative link to its blob
//!   .no_exist/COMMIT/FILE                empty: the commit has no such file
//!   trees/COMMIT.json                    the commit's listing, which only Python writes
//! ```

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use super::Kind;
use crate::checkpoint::{INDEX, WEIGHTS};
use crate::local::file_names;
use crate::{Error, Result};

pub(super) struct Cache {
    repository: PathBuf,
    locks: PathBuf,
}

pub(super) enum Entry {
    Present(PathBuf),
    Absent,
    /// Never asked for, in a snapshot that has its weights. That is how a whole download shows an absent file.
    LikelyAbsent,
    Unknown,
}

impl Cache {
    pub fn new(root: &Path, kind: Kind, id: &str) -> Self {
        let folder = format!("{}--{}", kind.plural(), id.replace('/', "--"));
        Self { repository: root.join(&folder), locks: root.join(".locks").join(folder) }
    }

    pub fn main_commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.repository.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_plain_name(commit))
    }

    pub fn set_main_commit(&self, commit: &str) -> Result<()> {
        if self.main_commit().as_deref() == Some(commit) {
            return Ok(()); // a full cache may be read-only
        }
        write_at(&self.repository.join("refs/main"), |path| {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)] // as any new file, for a cache that several users share
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            let mut file = builder.tempfile_in(&self.repository)?;
            file.write_all(commit.as_bytes())?;
            file.persist(path)?;
            Ok(())
        })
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
        if self.absence_marker(commit, file).is_file() {
            return Entry::Absent;
        }
        if let Some(listed) = self.is_listed(commit, file) {
            return if listed { Entry::Unknown } else { Entry::Absent };
        }
        let is_weights = |name: &str| name.ends_with(".safetensors");
        let likely_absent = match file {
            WEIGHTS => snapshot.join(INDEX).is_file(),
            _ => !is_weights(file) && file_names(&snapshot).iter().any(|name| is_weights(name)),
        };
        if likely_absent { Entry::LikelyAbsent } else { Entry::Unknown }
    }

    pub fn mark_absent(&self, commit: &str, file: &str) {
        // The marker only saves a request, so a read-only cache does without.
        let _ = write_at(&self.absence_marker(commit, file), |path| fs::write(path, ""));
    }

    /// Keeps other programs from writing the blob until the result is dropped.
    pub fn lock(&self, etag: &str, on_wait: impl Fn()) -> Result<fs::File> {
        write_at(&self.locks.join(format!("{etag}.lock")), |path| {
            let file = fs::File::options().create(true).append(true).open(path)?;
            match file.try_lock() {
                Err(fs::TryLockError::WouldBlock) => {
                    on_wait();
                    file.lock()?;
                }
                // Some cluster file systems have no locks.
                Err(fs::TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {}
                other => other?,
            }
            Ok(file)
        })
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

    fn absence_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.repository.join(".no_exist").join(commit).join(file)
    }

    fn is_listed(&self, commit: &str, file: &str) -> Option<bool> {
        let bytes = fs::read(self.repository.join("trees").join(format!("{commit}.json"))).ok()?;
        let tree: serde_json::Value = serde_json::from_slice(&bytes).ok()?;
        Some(tree.get("files")?.as_object()?.contains_key(file))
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
