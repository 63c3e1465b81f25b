//! Leaves a file behind if the process dies in a trial, so that the next start knows what crashed the driver.
//!
//! The file names the trial that is running, and is locked while its process lives. One that is neither locked nor empty
//! is the record of a crash.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use willfit_gpu::Journal;

const EXTENSION: &str = "trial";

/// This process's files.
static OPEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// For a process that is about to end because it was asked to: its trial has crashed nothing.
pub fn forget_trials() {
    for path in OPEN.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        fs::remove_file(path).ok();
    }
}

pub struct FileJournal {
    /// `None` where there is no folder to write in, and then nothing is remembered.
    folder: Option<PathBuf>,
    /// The file that tells of each family's crash.
    crashes: BTreeMap<String, PathBuf>,
    /// Made by the first trial.
    own: Option<(File, PathBuf)>,
}

impl FileJournal {
    pub fn open(folder: Option<PathBuf>) -> Self {
        let paths = folder.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let trials = paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        let crashes = trials.filter_map(|path| Some((crashed_family(&path)?, path))).collect();
        Self { folder, crashes, own: None }
    }

    /// What the user is told of a family that is left out.
    pub fn warning(&self, family: &str) -> String {
        format!(
            "willfit was ended while it tried {family} on this driver, most likely by a crash of the driver. It does \
            not try that again until you delete {}.",
            self.crashes[family].display()
        )
    }

    fn write(&mut self, family: &str) -> io::Result<()> {
        if let (None, Some(folder)) = (&self.own, &self.folder) {
            fs::create_dir_all(folder)?;
            let named = tempfile::Builder::new().prefix("").suffix(&format!(".{EXTENSION}")).tempfile_in(folder)?;
            let (file, path) = named.keep()?;
            // Where files cannot be locked, a process that starts now leaves one family out, once.
            file.lock().ok();
            OPEN.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
            self.own = Some((file, path));
        }
        let Some((file, _)) = &mut self.own else { return Ok(()) };
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(family.as_bytes())?;
        // A driver can take the whole machine down.
        if family.is_empty() { Ok(()) } else { file.sync_data() }
    }
}

fn crashed_family(path: &Path) -> Option<String> {
    let (mut file, mut family) = (File::open(path).ok()?, String::new());
    if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        return None;
    }
    file.read_to_string(&mut family).ok()?;
    (!family.is_empty()).then_some(family)
}

/// A trial is worth making even if it cannot be noted.
impl Journal for FileJournal {
    fn crashed(&self, family: &str) -> bool {
        self.crashes.contains_key(family)
    }

    fn begin(&mut self, family: &str) {
        self.write(family).ok();
    }

    fn end(&mut self) {
        self.write("").ok();
    }
}

impl Drop for FileJournal {
    /// A panic of the shader compiler's would recur like a crash, so it leaves the file too.
    fn drop(&mut self) {
        if let Some((_, path)) = &self.own {
            OPEN.lock().unwrap_or_else(PoisonError::into_inner).retain(|open| open != path);
            if !std::thread::panicking() {
                fs::remove_file(path).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trial_whose_process_is_gone_counts_as_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let open = || FileJournal::open(Some(folder.path().join("kernels")));
        let mut running = open();
        running.begin("a long name of something that passes");
        running.end();
        running.begin("cooperative attention");
        assert!(open().crashes.is_empty(), "another rank's trial is no crash");

        // As at the end of a process, the file is closed and nothing else happens.
        let (file, path) = running.own.take().unwrap();
        file.unlock().unwrap();
        let next = open();
        assert_eq!(Vec::from_iter(next.crashes.keys()), ["cooperative attention"]);
        assert!(next.warning("cooperative attention").contains(path.to_str().unwrap()));

        fs::remove_file(path).unwrap();
        open().begin("a trial of a run that is then dropped");
        assert_eq!(fs::read_dir(folder.path().join("kernels")).unwrap().count(), 0);
    }
}
