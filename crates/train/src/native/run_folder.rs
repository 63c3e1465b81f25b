//! The `--out` folder: claiming it, and finding the run that it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::files::{self, LOCK};
use super::keeping::Keeper;
use super::logs::Logs;
use super::resume::Record;
use super::shelf::{CHECKPOINTS, Shelf};
use super::space;
use crate::output::{LATEST, STATISTICS};
use crate::source::{BEST, LAST_GOOD, TOKENIZERS};
use crate::{Error, Result, Run, Settings, Setup, StepMetrics};

const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "model.safetensors"];
const FOLDERS: [&str; 5] = [CHECKPOINTS, BEST, LAST_GOOD, "without-ema", "tensorboard"];
/// With those, every name that a run may write.
const FILES: [&str; 10] = [
    "run.json",
    "metrics.jsonl",
    "samples.jsonl",
    "adapter_config.json",
    "config.json",
    STATISTICS,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];

/// Where a run keeps its logs, its checkpoints and its result. It never overwrites another run's, a file appears only
/// whole, and no other run can use the folder until this value is dropped.
///
/// ```no_run
/// use willfit_train::{RunFolder, Settings, Setup, Task};
///
/// # async fn example(mut settings: Settings) -> willfit_train::Result<()> {
/// settings.resume = true;
/// let mut folder = RunFolder::open("run", &settings)?;
/// let mut run = folder.start(Setup::new(settings, Task::Train, |_| ()).await?).await?;
/// while let Some(step) = folder.step(&mut run).await? {
///     println!("{}: {}", step.step, step.loss);
/// }
/// folder.save(&mut run).await
/// # }
/// ```
pub struct RunFolder {
    path: PathBuf,
    /// Taken at once in a folder that holds a run, and otherwise when the run begins, so that one which never
    /// starts leaves nothing.
    lock: Option<File>,
    holds_run: bool,
    prepared: bool,
    earlier: Option<(Record, Option<Checkpoint>)>,
    keeper: Option<Keeper>,
}

impl RunFolder {
    /// Checks that a new run could be written here, and changes nothing.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        Self::open(path, &Settings::default())
    }

    /// As [`Self::new`], but with the `resume` setting the folder may hold the run to go on with.
    pub fn open(path: impl Into<PathBuf>, settings: &Settings) -> Result<Self> {
        let path = path.into();
        let mut folder = Self { path, lock: None, holds_run: false, prepared: false, earlier: None, keeper: None };
        let writable = files::nearest_existing(&folder.path).and_then(tempfile::tempfile_in);
        writable.map_err(|error| folder.refusal(format!("it cannot be written: {error}"), "Choose another folder"))?;
        let is_ours = folder.record().is_some() || !Shelf::of(&folder.path).steps()?.is_empty();
        if folder.path.join(LOCK).exists() || is_ours && settings.resume {
            folder.lock = Some(files::lock(&folder.path)?);
        }
        folder.holds_run = is_ours && settings.resume;
        if is_ours && !settings.resume {
            return Err(
                folder.refusal("it already holds a run", "Add --resume to go on with it, or choose another folder")
            );
        }
        folder.check_unused().map(|()| folder)
    }

    /// Finds the checkpoint to go on from, refuses changed settings and data, and checks the disk's free space.
    /// The plan may change to the checkpoint's. [`Self::start`] does this if it has not been done.
    pub async fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        if self.prepared {
            return Ok(());
        }
        let mut steps_done = 0;
        if self.holds_run {
            let (record, checkpoint) = self.find_earlier(setup)?;
            setup.open_weights().await?;
            record.check(setup, &self.path)?;
            if let Some(checkpoint) = &checkpoint {
                record.check_length(setup)?;
                let ranks = checkpoint.header.record["plan"]["ranks"]["count"].as_u64().unwrap_or(1);
                if ranks == setup.plan().ranks.as_ref().map_or(1, |ranks| ranks.count.into()) {
                    record.repeat_plan(setup);
                } else {
                    setup.inputs.events.note(format!(
                        "The number of ranks was {ranks}, so results will match an unbroken run only within rounding."
                    ));
                }
                steps_done = record.steps_done;
            }
            self.earlier = Some((record, checkpoint));
            FOLDERS.iter().chain(&[""]).for_each(|name| files::remove_partials(&self.path.join(name)));
        }
        space::check(&self.path, setup, steps_done)?;
        self.prepared = true;
        Ok(())
    }

    /// Starts the run, from the last checkpoint if there is one, and claims the folder for it.
    pub async fn start(&mut self, mut setup: Setup) -> Result<Run> {
        self.prepare(&mut setup).await?;
        let mut run = setup.start().await?;
        let (events, mut log_bytes) = (run.inputs.events.clone(), BTreeMap::new());
        let (record, checkpoint) = self.earlier.take().unzip();
        record.map(|record| record.check_weights(&run, &self.path)).transpose()?;
        if let Some(mut checkpoint) = checkpoint.flatten() {
            checkpoint.restore(&mut run).await?;
            Shelf::of(&self.path).set_aside_after(run.steps_done())?;
            log_bytes = checkpoint.header.log_bytes;
            events.note(match run.is_finished() {
                true => format!("The run has already finished, at step {}.", run.steps_done()),
                false => format!("Going on from step {} of {}.", run.steps_done(), run.planned_steps()),
            });
        } else if run.inputs.settings.resume {
            events.note("There is no checkpoint yet, so the run starts from the beginning.");
        }
        self.claim(&run, &log_bytes)?;
        Ok(run)
    }

    /// Claims the folder for a new run that [`Setup::start`] gave, and writes its first record.
    pub fn begin(&mut self, run: &Run) -> Result<()> {
        self.keeper(run).map(drop)
    }

    /// Takes a step as [`Run::step`] does, logs it, and saves the best weights and a checkpoint when they are due.
    ///
    /// A stopped run is saved before its error is returned. Every error says how to go on.
    pub async fn step(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        self.keeper(run)?.step(run).await
    }

    /// Logs a step that [`Run::step`] gave, and saves nothing else.
    pub fn log(&mut self, run: &Run, step: &StepMetrics) -> Result<()> {
        self.keeper(run)?.logs.add(step, run.samples())
    }

    /// Writes the result and, if the run began in this folder, a checkpoint. While the disk refuses the result it waits
    /// and tries again, for half a minute or as long as the unsaved steps took; after an error it can be called again.
    pub async fn save(&mut self, run: &mut Run) -> Result<()> {
        let has_logs = self.keeper.is_some();
        if self.holds_result_of(run) { Ok(()) } else { self.keeper(run)?.finish(run, has_logs).await }
    }

    fn keeper(&mut self, run: &Run) -> Result<&mut Keeper> {
        if self.keeper.is_none() && self.holds_run {
            return Err(self.refusal("it holds a run to go on with", "Start it with RunFolder::start"));
        }
        if self.keeper.is_none() {
            self.claim(run, &BTreeMap::new())?;
        }
        Ok(self.keeper.as_mut().expect("the folder is claimed"))
    }

    fn claim(&mut self, run: &Run, log_bytes: &BTreeMap<String, u64>) -> Result<()> {
        if self.lock.is_none() {
            self.lock = Some(files::lock(&self.path)?);
            self.check_unused()?;
        }
        // The record is the first file of a run, so whatever a kill leaves is known for that run's.
        if !self.holds_result_of(run) {
            Keeper::write_record(&self.path, run, false)?;
            // An earlier finish left a result there too, which is now as far behind.
            if self.path.join(LATEST).join("run.json").exists() {
                Keeper::write_record(&self.path.join(LATEST), run, false)?;
            }
        }
        let logs = Logs::open(&self.path, log_bytes, run)?;
        self.keeper = Some(Keeper::new(self.path.clone(), logs, run, self.holds_run));
        Ok(())
    }

    fn find_earlier(&self, setup: &Setup) -> Result<(Record, Option<Checkpoint>)> {
        let checkpoint = Shelf::of(&self.path).newest(&setup.inputs.events)?;
        let record = match &checkpoint {
            Some(checkpoint) => Record::deserialize(&checkpoint.header.record).ok(),
            None if self.holds(&WEIGHTS).is_some() => {
                return Err(self.refusal("it holds a result, and no checkpoint to go on from", "Choose another folder"));
            }
            None => self.record(),
        };
        let record = record.ok_or_else(|| self.refusal("its run's record cannot be read", "Choose another folder"))?;
        Ok((record, checkpoint))
    }

    fn holds_result_of(&self, run: &Run) -> bool {
        let is_current = |record: Record| record.finished && record.steps_done == run.steps_done();
        run.is_finished() && self.holds(&WEIGHTS).is_some() && self.record().is_some_and(is_current)
    }

    /// `None` also for another program's `run.json`.
    fn record(&self) -> Option<Record> {
        let file = fs::File::open(self.path.join("run.json")).ok()?;
        serde_json::from_reader(io::BufReader::new(file)).ok()
    }

    fn holds(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| self.path.join(name).symlink_metadata().is_ok())
    }

    fn check_unused(&self) -> Result<()> {
        match self.holds(&[&FILES[..], &WEIGHTS, &FOLDERS, &TOKENIZERS].concat()).filter(|_| !self.holds_run) {
            Some(name) => {
                Err(self.refusal(format!("it already holds {name}"), "Choose another folder, or move this one"))
            }
            None => Ok(()),
        }
    }

    fn refusal(&self, cause: impl std::fmt::Display, next_step: &str) -> Error {
        Error::bad_input(format!("--out {}", self.path.display()), cause, next_step)
    }
}
