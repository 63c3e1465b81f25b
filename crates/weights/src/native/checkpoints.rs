//! A run's checkpoints: which there are, which to open, and which to delete.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use willfit_job::event::Events;
use willfit_job::{Error, Result};

use crate::checkpoint::{Checkpoint, Unusable};

pub const CHECKPOINTS: &str = "checkpoints";

pub struct Checkpoints {
    folder: PathBuf,
}

impl Checkpoints {
    pub fn of(run_folder: &Path) -> Self {
        Self { folder: run_folder.join(CHECKPOINTS) }
    }

    pub fn path(&self, step: u32) -> PathBuf {
        self.folder.join(format!("step-{step:08}.checkpoint"))
    }

    /// Newest first.
    pub fn steps(&self) -> Result<Vec<u32>> {
        let entries = match fs::read_dir(&self.folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|error| {
                Error::failed(self.folder.display(), format!("it cannot be read: {error}"), "Check its permissions")
            })?,
        };
        let step_of = |entry: &fs::DirEntry| {
            let step = entry.file_name().to_str()?.strip_prefix("step-")?.strip_suffix(".checkpoint")?.parse().ok()?;
            (self.path(step) == entry.path()).then_some(step)
        };
        let mut steps: Vec<u32> = entries.iter().filter_map(step_of).collect();
        steps.sort_by_key(|&step| std::cmp::Reverse(step));
        Ok(steps)
    }

    /// The newest sound one. If all are damaged that is an error, since starting again is for the user to decide.
    pub fn newest(&self, events: &Events) -> Result<Option<Checkpoint>> {
        let steps = self.steps()?;
        for path in steps.iter().map(|&step| self.path(step)) {
            match Checkpoint::open(&path) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(Unusable::Damaged(cause)) => {
                    events.warn(format!("{} is damaged: {cause}. Looking for the one before it.", path.display()));
                }
                Err(later) => return Err(later.error(&path)),
            }
        }
        if steps.is_empty() {
            return Ok(None);
        }
        let next_step = "Put back a sound copy, or delete them to start the run again";
        Err(Error::bad_input(self.folder.display(), "every checkpoint is damaged", next_step))
    }

    /// Renames the damaged ones that were passed over, so that they never count among those kept.
    pub fn set_aside_after(&self, sound_step: u32) -> Result<()> {
        for path in self.steps()?.into_iter().filter(|&step| step > sound_step).map(|step| self.path(step)) {
            fs::rename(&path, path.with_extension("damaged")).map_err(|error| Error::unwritable(&path, &error))?;
        }
        Ok(())
    }

    /// Renames the checkpoint of this step, if there is one, so that no run goes on from it unasked.
    pub fn set_aside_diverged(&self, step: u32) -> Result<()> {
        let (path, aside) = (self.path(step), self.folder.join(format!("diverged-{step:08}.checkpoint")));
        if path.exists() { fs::rename(&path, aside).map_err(|error| Error::unwritable(&path, &error)) } else { Ok(()) }
    }

    pub fn keep_newest(&self, count: u32, events: &Events) -> Result<()> {
        for path in self.steps()?.into_iter().skip(count as usize).map(|step| self.path(step)) {
            if let Err(error) = fs::remove_file(&path) {
                events.warn(format!("The old checkpoint {} cannot be deleted: {error}.", path.display()));
            }
        }
        Ok(())
    }
}
