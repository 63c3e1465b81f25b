//! The checkpoints of a run that has no folder: the newest two, and the best. A browser keeps them past a reload.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use web_time::Instant;
use willfit_train::internal::{Checkpoint, RunRecord};
use willfit_train::{Error, ErrorKind, Event, Result, Run, Settings, Setup, Size, StepMetrics};

use crate::control::Outbox;
use crate::host::Shelf;
use crate::{KeptRun, Update};

/// A larger checkpoint belongs in a folder that the user has chosen.
const MOST_BYTES: u64 = 1 << 30;
const LEAST_INTERVAL: Duration = Duration::from_secs(5);
/// Training goes on for at least this many times as long as the last checkpoint took.
const INTERVAL_FACTOR: u32 = 20;

/// Stored with each checkpoint. The shelf's own name has the version of this format.
#[derive(Serialize, Deserialize)]
struct Note {
    /// As the user gave them.
    settings: Settings,
    steps_planned: u32,
    is_finished: bool,
    history: Vec<StepMetrics>,
    /// The steps that have a checkpoint, oldest first.
    held: Vec<u32>,
}

pub struct Keeper {
    shelf: Shelf,
    note: Note,
    outbox: Outbox,
    due_at: Instant,
    /// Whether the user has been told that checkpoints fail.
    has_warned: bool,
}

impl Keeper {
    /// Whatever run is on the shelf stays there until this one has a checkpoint.
    pub fn new(settings: Settings, outbox: Outbox) -> Self {
        let note = Note { settings, steps_planned: 0, is_finished: false, history: Vec::new(), held: Vec::new() };
        Self { shelf: Shelf::default(), note, outbox, due_at: Instant::now(), has_warned: false }
    }

    /// For the run on the shelf, with the settings to set it up by.
    pub async fn of_kept(outbox: Outbox) -> Result<(Self, Settings)> {
        let missing = || Error::new(ErrorKind::BadInput, "No run is kept any more. Start a new one.");
        let note = newest_note().await.ok_or_else(missing)?;
        let (mut settings, step) = (note.settings.clone(), *note.held.last().ok_or_else(missing)?);
        let mut keeper = Self { note, ..Self::new(settings.clone(), outbox) };
        let record = RunRecord::deserialize(&keeper.open(step).await?.header.record);
        settings.hub_commits = record.map(|record| record.hub_commits).unwrap_or_default();
        settings.resume = true;
        Ok((keeper, settings))
    }

    pub async fn start(&mut self, setup: Setup) -> Result<Run> {
        self.note.steps_planned = setup.plan().steps.unwrap_or(0);
        let Some(&step) = self.note.held.last() else { return setup.start().await };
        let run = setup.resume(self.open(step).await?).await?;
        (self.outbox)(Update::Resumed(self.note.history.clone()));
        Ok(run)
    }

    pub async fn step(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        let Some(step) = run.step().await? else { return Ok(None) };
        self.note.history.push(step.clone());
        let is_due = match self.note.settings.save_every {
            Some(every) => step.step.is_multiple_of(every),
            None => Instant::now() >= self.due_at,
        };
        let is_best = run.best().is_some_and(|best| best.step == step.step);
        if is_due || is_best && !self.has_warned {
            self.keep(run).await;
        }
        Ok(Some(step))
    }

    /// A shelf that refuses the checkpoint is no reason to stop training.
    pub async fn keep(&mut self, run: &mut Run) {
        let started = Instant::now();
        let outcome = self.write(run).await;
        let asked =
            self.note.settings.save_minutes.and_then(|minutes| Duration::try_from_secs_f64(60.0 * minutes).ok());
        let interval = asked.unwrap_or(LEAST_INTERVAL.max(started.elapsed() * INTERVAL_FACTOR));
        self.due_at = Instant::now().checked_add(interval).unwrap_or(self.due_at);
        match outcome {
            Ok(()) => {
                if std::mem::take(&mut self.has_warned) {
                    let text = format!("Checkpoints are kept again, from step {}.", run.steps_done());
                    (self.outbox)(Update::Event(Event::Note(text)));
                }
                (self.outbox)(Update::Checkpointed(run.steps_done()));
            }
            Err(error) if !std::mem::replace(&mut self.has_warned, true) => {
                let text = format!("{error} The run goes on, but only its latest weights can be saved.");
                (self.outbox)(Update::Event(Event::Warning(text)));
            }
            Err(_) => {}
        }
    }

    async fn write(&mut self, run: &mut Run) -> Result<()> {
        if run.checkpoint_bytes() > MOST_BYTES {
            let (size, most) = (Size(run.checkpoint_bytes()), Size(MOST_BYTES));
            let cause = format!("each would take {size}, and a run with no folder keeps them only up to {most}");
            return Err(Error::failed("Checkpoints", cause, "Give a run folder, in the desktop app"));
        }
        let (step, best) = (run.steps_done(), run.best().map(|best| best.step));
        let earlier = self.note.held.iter().copied().filter(|&held| held < step);
        let previous = earlier.clone().next_back();
        let held = earlier.filter(|&held| [previous, best].contains(&Some(held))).chain([step]).collect();
        let mut draft = self.shelf.draft().await.map_err(refused)?;
        run.write_checkpoint(|bytes| draft.write_all(bytes).map_err(refused)).await?;
        self.note.is_finished = run.is_finished();
        let before = std::mem::replace(&mut self.note.held, held);
        let put = self.shelf.put(draft, serde_json::json!(self.note).to_string(), &self.note.held).await;
        put.map_err(refused).inspect_err(|_| self.note.held = before)
    }

    pub fn held(&self) -> &[u32] {
        &self.note.held
    }

    pub async fn rewind(&mut self, run: &mut Run, step: u32) -> Result<()> {
        run.rewind(self.open(step).await?).await
    }

    /// After a divergence. Weights are known to be good only once a later step has had a finite loss with them.
    pub async fn rescue(&mut self, run: &mut Run) -> Result<()> {
        self.note.held.retain(|&step| step < run.steps_done());
        let Some(&step) = self.note.held.last() else { return self.shelf.clear().await.map_err(refused) };
        self.rewind(run, step).await?;
        self.note.history.retain(|metrics| metrics.step <= step);
        self.keep(run).await;
        Ok(())
    }

    async fn open(&mut self, step: u32) -> Result<Checkpoint<impl Read + Seek>> {
        let place = format!("the checkpoint of step {step}");
        let file = self.shelf.open(step).await.map_err(refused)?;
        Checkpoint::read(Path::new(&place), file).map_err(|unusable| unusable.error(Path::new(&place)))
    }
}

/// What an earlier visit, or a run that failed, has left.
pub async fn kept_run() -> Option<Box<KeptRun>> {
    let Note { settings, steps_planned, is_finished, held, .. } = newest_note().await?;
    Some(Box::new(KeptRun { settings, steps_done: *held.last()?, steps_planned, is_finished }))
}

pub async fn delete_kept() -> Result<()> {
    Shelf::default().clear().await.map_err(refused)
}

async fn newest_note() -> Option<Note> {
    serde_json::from_str(&Shelf::newest_note().await?).ok()
}

fn refused(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Failed, format!("Checkpoints cannot be kept: {}.", error.to_string().trim_end_matches('.')))
}
