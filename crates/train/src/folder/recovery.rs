//! What is saved after an error, and how the user goes on from there.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use willfit_job::words::shell_word;
use willfit_job::{Error, ErrorKind, Result, Trouble};
use willfit_runtime::save::Version;
use willfit_weights::native::Checkpoints;
use willfit_weights::source::LAST_GOOD;

use super::files::Lock;
use super::logs::Logs;
use super::results::{store_record, write_record};
use crate::checkpoint;
use crate::folder::writer::{RunWriter, position};
use crate::run::Run;

const RESUME: &str = "run the same command with --resume";

impl RunWriter {
    /// Passes an outcome on, once a failure has been dealt with.
    pub(super) async fn recover<T>(&mut self, run: &mut Run, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(self.wind_up(run, error).await),
        }
    }

    /// Saves the weights if `error` has left them sound, and adds how to go on.
    async fn wind_up(&mut self, run: &mut Run, mut error: Error) -> Error {
        if let Err(lost) = self.lock.check() {
            return self.wind_up_elsewhere(run, error, lost).await;
        }
        if error.leaves_weights_sound() {
            let saved = match error.trouble() {
                // The disk has been waited for already.
                Some(Trouble::Disk { .. }) => self.checkpoint(run).await,
                _ => self.retry(run, Self::checkpoint).await,
            };
            error = match saved {
                Ok(()) => error,
                Err(failure) if error.kind() == ErrorKind::Stopped || !failure.leaves_weights_sound() => failure,
                Err(failure) => error.and(format!("No checkpoint could be written: {failure}")),
            };
        }
        if error.trouble() == Some(Trouble::Diverged) {
            let advice = self.rescue(run).await;
            let mut record = run.record();
            (record["finished"], record["diverged"]) = (false.into(), true.into());
            // It only improves later advice, so a failure must not hide the error.
            store_record(&self.path, &record).ok();
            return error
                .and(advice.unwrap_or_else(|error| format!("No earlier weights could be written out: {error}")));
        }
        let folder = self.path.display();
        let advice = match (self.saved, error.kind()) {
            (None, ErrorKind::BadInput) => {
                "No step is saved, so mend that and start again in another --out.".to_owned()
            }
            (None, _) => format!("There is no checkpoint yet; to start again, {RESUME}."),
            // Resuming needs the same rows, and leaving out a bad one changes them.
            (Some((step, _)), ErrorKind::BadInput) => format!(
                "Step {step} is saved in {folder}. To go on, mend that and {RESUME}; or, with other rows, train into \
                 another --out with {}.",
                start_from(run, &self.path)
            ),
            (Some((step, _)), _) => format!("Step {step} is saved in {folder}; to go on, {RESUME}."),
        };
        error.and(advice)
    }

    /// For a run whose folder is `lost`. Its place may be another run's by now, so a new folder beside it is taken.
    async fn wind_up_elsewhere(&mut self, run: &mut Run, error: Error, lost: Error) -> Error {
        if !error.leaves_weights_sound() {
            return error.and(lost);
        }
        let error = if error.kind() == ErrorKind::BadInput { error.and(lost) } else { lost };
        if run.steps_done() == 0 {
            return error;
        }
        match self.move_out(run).await {
            Ok(()) => {
                let (step, folder) = (run.steps_done(), shell_word(&self.path.display().to_string()));
                error.and(format!(
                    "Step {step} is saved in {folder}; to go on, `willfit train --out {folder} --resume`."
                ))
            }
            Err(failure) => error.and(format!("Its steps could not be saved elsewhere: {failure}")),
        }
    }

    async fn move_out(&mut self, run: &mut Run) -> Result<()> {
        let old = match self.path.file_name() {
            Some(_) => self.path.clone(),
            None => std::path::absolute(&self.path).map_err(|error| Error::unwritable(&self.path, &error))?,
        };
        let name = old.file_name().unwrap_or_default().to_string_lossy();
        let mut paths = (1..).map(|number| old.with_file_name(format!("{name}-rescued-{number}")));
        let path = paths.find(|path| fs::symlink_metadata(path).is_err()).expect("the numbers do not end");
        self.lock = Lock::take(&path)?;
        write_record(&path, run, false)?;
        (self.logs, self.saved) = (Logs::open(&path, &BTreeMap::new(), run)?, None);
        self.path = path;
        self.retry(run, Self::checkpoint).await
    }

    /// After a divergence. Weights are known to be good only once a later step has had a finite loss and gradient with
    /// them, so a checkpoint of the step at which the run failed is not among them.
    async fn rescue(&mut self, run: &mut Run) -> Result<String> {
        let checkpoints = Checkpoints::of(&self.path);
        checkpoints.set_aside_diverged(run.steps_done())?;
        self.saved = None;
        let Some(mut checkpoint) = checkpoints.newest(&run.inputs.events)? else {
            return Ok("There is no checkpoint from before that, so start again in another --out.".to_owned());
        };
        checkpoint::restore(&mut checkpoint, run).await?;
        self.saved = Some(position(run));
        self.rewind_best(run).await?;
        self.keep(LAST_GOOD, run, Version::Latest).await?;
        Ok(format!(
            "The checkpoint of step {} is whole. To go on from it, {RESUME} and a lower --lr; or train into another \
             --out with {}.",
            run.steps_done(),
            start_from(run, &self.path.join(LAST_GOOD))
        ))
    }
}

/// The flag that makes a new run start from the weights in `folder`.
fn start_from(run: &Run, folder: &Path) -> String {
    let (settings, folder) = (&run.inputs.settings, shell_word(&folder.display().to_string()));
    match (settings.is_full(), settings.random_weights) {
        (false, _) => format!("--adapter {folder}"),
        (true, false) => format!("--model {folder}"),
        (true, true) => format!("--model {folder} and no --random-weights"),
    }
}
