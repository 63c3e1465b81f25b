//! The engine on threads, with the user's disk.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

pub use willfit_train::snapshot::disk as storage;
use willfit_train::{Event, Result, Run, RunFolder, Settings, Setup, StepMetrics, Task};

use crate::control::{Control, Outbox, Router};
use crate::{Command, State, Update, Updates, Worker, bug_report, engine, lookup};

pub struct Link(Router);

impl Link {
    pub fn send(&self, command: Command) {
        self.0.send(command);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Command::Stop);
    }
}

impl Worker {
    /// Starts the engine's threads. They call `wake` whenever there is something new to poll.
    pub fn spawn(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let updates = Updates::default();
        let queue = updates.clone();
        let outbox: Outbox = Arc::new(move |update| {
            queue.push(update);
            wake();
        });
        let (mut control, router, mut lookups) = Control::new(outbox.clone());
        spawn(move || {
            while let Err(panic) = survive(engine::serve(&mut control)) {
                if panic.is::<BrokenOff>() {
                    control.set_state(State::Idle);
                } else {
                    control.tell(report(&*panic));
                    control.set_state(State::Failed);
                }
            }
        });
        spawn(move || {
            outbox(survive(lookup::backend()).map_or_else(|panic| report(&*panic), Update::Backend));
            while let Err(panic) = survive(lookup::serve(&mut lookups, &outbox)) {
                outbox(report(&*panic));
            }
        });
        Self { link: Link(router), updates }
    }
}

/// With a main thread's stack, since a run's futures are large.
fn spawn(work: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(8 << 20).spawn(work).expect("the system has no thread to spare");
}

/// All that `work` owns is dropped by a panic, so nothing half changed is used again.
fn survive<T>(work: impl Future<Output = T>) -> thread::Result<T> {
    catch_unwind(AssertUnwindSafe(|| pollster::block_on(work)))
}

fn report(panic: &(dyn Any + Send)) -> Update {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Update::Error(bug_report(text.unwrap_or("a panic")))
}

struct BrokenOff;

/// Downloads and disk reads block, so the only way out of them is through their progress callback.
pub fn break_off_loading() {
    resume_unwind(Box::new(BrokenOff));
}

/// A thread gets its commands without resting.
pub async fn rest() {}

pub async fn why_no_gpu() -> String {
    willfit_train::unreachable_gpu().await.unwrap_or("No graphics card was found, so runs use the CPU.".to_owned())
}

pub async fn setup(settings: Settings, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Setup> {
    Setup::new(settings, Task::Train, on_event).await
}

/// Returns where it went.
pub async fn save(run: &mut Run, folder: &str) -> Result<String> {
    Keeper::new(folder)?.finish(run).await
}

/// Keeps a run's records in its folder as it goes.
pub struct Keeper {
    folder: RunFolder,
    path: String,
}

impl Keeper {
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self { folder: RunFolder::new(path)?, path: path.to_owned() })
    }

    pub fn begin(&mut self, run: &Run) -> Result<()> {
        self.folder.begin(run)
    }

    pub fn log(&mut self, run: &Run, step: &StepMetrics) -> Result<()> {
        self.folder.log(run, step)
    }

    pub async fn finish(&mut self, run: &mut Run) -> Result<String> {
        self.folder.save(run).await.map(|()| self.path.clone())
    }
}

/// The library's defaults suit a desktop.
pub async fn completed(settings: Settings) -> Settings {
    settings
}
