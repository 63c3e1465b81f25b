//! What is written to a claimed folder as its run goes on, and what is done when that fails.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::checkpoint;
use super::files::Partial;
use super::logs::Logs;
use super::shelf::Shelf;
use crate::error::Trouble;
use crate::source::{BEST, LAST_GOOD};
use crate::weights::Version;
use crate::{Error, ErrorKind, Result, Run, StepMetrics};

/// A save that the run cannot go on without is tried for at least this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// After a failed save, the next try waits this many times as long as that one took.
const RETRY_FACTOR: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Keeper {
    path: PathBuf,
    pub logs: Logs,
    /// Where the run stood at its newest checkpoint.
    saved: Option<Position>,
    /// When that was written, or else when the run started.
    saved_at: Instant,
    /// Set while a checkpoint is overdue.
    retry_at: Option<Instant>,
    /// Whether the logs are behind.
    logs_failing: bool,
}

/// The steps done, and whether the last one is still to be validated.
type Position = (u32, bool);

fn position(run: &Run) -> Position {
    (run.steps_done(), run.progress.unreported.is_some())
}

impl Keeper {
    pub fn new(path: PathBuf, logs: Logs, run: &Run, resumed: bool) -> Self {
        let saved = (resumed && run.steps_done() > 0).then(|| position(run));
        Self { path, logs, saved, saved_at: Instant::now(), retry_at: None, logs_failing: false }
    }

    pub async fn step(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        match self.step_and_save(run).await {
            Ok(step) => Ok(step),
            Err(error) => Err(self.wind_up(run, error).await),
        }
    }

    async fn step_and_save(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        let Some(step) = run.step().await? else { return Ok(None) };
        let logged = self.logs.add(&step, run.samples());
        if let (false, Err(error)) = (std::mem::replace(&mut self.logs_failing, logged.is_err()), logged) {
            run.inputs.events.warn(format!("{error} Training goes on, and the log will catch up."));
        }
        // Before any checkpoint that calls this step the best. The next step would change these weights, so it waits.
        if run.best().is_some_and(|best| best.step == step.step) {
            self.insist(run, async |keeper, run| keeper.keep(BEST, run, run.results()[0].1).await).await?;
        }
        if self.is_due(run) && !run.is_finished() {
            self.try_checkpoint(run).await?;
        }
        Ok(Some(step))
    }

    pub async fn finish(&mut self, run: &mut Run, with_checkpoint: bool) -> Result<()> {
        match self.write_everything(run, with_checkpoint).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.wind_up(run, error).await),
        }
    }

    async fn write_everything(&mut self, run: &mut Run, with_checkpoint: bool) -> Result<()> {
        if with_checkpoint {
            self.try_checkpoint(run).await?;
        }
        let write = async |keeper: &mut Self, run: &mut Run| {
            keeper.logs.sync()?;
            // The top level comes last, since its record is what calls the run finished.
            for (folder, version) in run.results().into_iter().rev() {
                let folder = keeper.path.join(folder);
                write_weights(&folder, run, version).await?;
                Self::write_record(&folder, run, run.is_finished())?;
            }
            Ok(())
        };
        self.insist(run, write).await?;
        if self.retry_at.is_some() && self.checkpoint(run).await.is_err() {
            run.inputs.events.warn("The result is saved, but there is no checkpoint of the last step.");
        }
        Ok(())
    }

    fn is_due(&self, run: &Run) -> bool {
        let settings = &run.inputs.settings;
        match (settings.save_every, self.retry_at) {
            (Some(every), _) if run.steps_done().is_multiple_of(every) => true,
            (_, Some(retry_at)) => Instant::now() >= retry_at,
            (Some(_), None) => false,
            (None, None) => self.saved_at.elapsed().as_secs_f64() >= settings.save_seconds(),
        }
    }

    /// A disk that refuses the checkpoint is no reason to stop training.
    async fn try_checkpoint(&mut self, run: &mut Run) -> Result<()> {
        let started = Instant::now();
        match self.checkpoint(run).await {
            Err(error) if error.trouble == Some(Trouble::Disk) => {
                if self.retry_at.replace(Instant::now() + started.elapsed() * RETRY_FACTOR).is_none() {
                    run.inputs.events.warn(format!("{error} The run goes on, and the checkpoint will be tried again."));
                }
                Ok(())
            }
            other => other,
        }
    }

    async fn checkpoint(&mut self, run: &mut Run) -> Result<()> {
        if self.saved == Some(position(run)) || run.steps_done() == 0 {
            return Ok(());
        }
        let shelf = Shelf::of(&self.path);
        checkpoint::write(run, shelf.path(run.steps_done()), self.logs.sync()?).await?;
        (self.saved, self.saved_at) = (Some(position(run)), Instant::now());
        shelf.keep_newest(run.inputs.settings.keep_checkpoints(), &run.inputs.events)?;
        if self.retry_at.take().is_some() {
            run.inputs.events.note(format!("Checkpoints work again: step {} is saved.", run.steps_done()));
        }
        if !run.is_finished() {
            // The checkpoint has its own copy, so an old record does no harm.
            Self::write_record(&self.path, run, false).ok();
        }
        Ok(())
    }

    /// Waits for a disk that refuses `write`, for as long as the work at stake took, or until it is told to stop.
    async fn insist(&mut self, run: &mut Run, write: impl AsyncFn(&mut Self, &mut Run) -> Result<()>) -> Result<()> {
        let patience = self.saved_at.elapsed().max(LEAST_PATIENCE);
        let (deadline, mut warned) = (Instant::now() + patience, false);
        loop {
            let started = Instant::now();
            let error = match write(self, run).await {
                Err(error) if error.trouble == Some(Trouble::Disk) && started < deadline => error,
                other => return other,
            };
            if !std::mem::replace(&mut warned, true) {
                let seconds = patience.as_secs();
                run.inputs.events.warn(format!("{error} Nothing is lost yet: it will be tried again for {seconds} s."));
            }
            let retry_at = deadline.min(Instant::now() + POLL_INTERVAL + started.elapsed() * RETRY_FACTOR);
            while Instant::now() < retry_at {
                std::thread::sleep(POLL_INTERVAL);
                run.stop.check().map_err(|_| error.clone())?;
            }
        }
    }

    /// Saves what should be saved after `error`, and adds how to go on.
    async fn wind_up(&mut self, run: &mut Run, mut error: Error) -> Error {
        if error.kind() == ErrorKind::Stopped {
            error = self.insist(run, Self::checkpoint).await.err().unwrap_or(error);
        }
        let resume = "run the same command with --resume";
        let advice = match (error.trouble == Some(Trouble::Diverged), self.saved) {
            (true, None) => "There is no checkpoint yet, so start again in another --out.".to_owned(),
            (true, Some(_)) => match self.rescue(run).await {
                Ok(advice) => advice,
                Err(error) => format!("The last checkpoint's weights could not be written out: {error}"),
            },
            (false, None) => format!("There is no checkpoint yet; to start again, {resume}."),
            (false, Some((step, _))) => format!("Step {step} is saved in {}; to go on, {resume}.", self.path.display()),
        };
        if error.trouble == Some(Trouble::Diverged) {
            let mut record = run.record();
            (record["finished"], record["diverged"]) = (false.into(), true.into());
            // It only improves later advice, so a failure must not hide the error.
            store_record(&self.path, &record).ok();
        }
        error.and(advice)
    }

    /// Resuming would meet the same numbers again, so the way on is a new run from the checkpoint's weights.
    async fn rescue(&mut self, run: &mut Run) -> Result<String> {
        let Some(mut checkpoint) = Shelf::of(&self.path).newest(&run.inputs.events)? else {
            return Ok("The checkpoints are gone, so start again in another --out.".to_owned());
        };
        checkpoint.restore(run).await?;
        self.saved = Some(position(run));
        let folder = self.path.join(LAST_GOOD);
        self.keep(LAST_GOOD, run, Version::Latest).await?;
        let (step, flag) = (run.steps_done(), if run.inputs.settings.is_full() { "--model" } else { "--adapter" });
        Ok(format!(
            "The checkpoint of step {step} is whole. To go on from its weights, train into another --out with {flag} {}.",
            folder.display()
        ))
    }

    /// Writes the weights as they are now into the folder `name`, with a record that says what they are.
    async fn keep(&self, name: &str, run: &mut Run, version: Version) -> Result<()> {
        let (folder, mut record) = (self.path.join(name), run.record());
        record["kept_as"] = name.into();
        write_weights(&folder, run, version).await?;
        store_record(&folder, &record)
    }

    /// A record says `finished` only once the result is beside it.
    pub fn write_record(folder: &Path, run: &Run, finished: bool) -> Result<()> {
        let mut record = run.record();
        record["finished"] = finished.into();
        store_record(folder, &record)
    }
}

/// It tells `chat` and `export` what the weights beside it were trained on.
fn store_record(folder: &Path, record: &Value) -> Result<()> {
    let mut file = Partial::create(folder.join("run.json"))?;
    file.append(format!("{record:#}\n").as_bytes())?;
    file.finish()
}

/// An adapter or a model.
async fn write_weights(folder: &Path, run: &mut Run, version: Version) -> Result<()> {
    let mut open: Option<Partial> = None;
    run.save_version(version, |name, bytes| {
        let path = folder.join(name);
        open.take_if(|file| file.path != path).map(Partial::finish).transpose()?;
        let file = match &mut open {
            Some(file) => file,
            None => open.insert(Partial::create(path)?),
        };
        file.append(bytes)
    })
    .await?;
    open.map_or(Ok(()), Partial::finish)
}
