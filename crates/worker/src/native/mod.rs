//! The engine on threads, with the user's disk.

mod shelf;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::{fs, thread};

pub use willfit_train::snapshot::disk as storage;
use willfit_train::{Event, Export, ExportFormat, Result, Run, RunFolder, Settings, Setup, Size, Task};

pub use self::shelf::Shelf;
use crate::control::{Control, Outbox, Router};
use crate::tiny::play::Player;
use crate::{Command, ExportAs, State, Update, Updates, Worker, bug_report, engine, lookup};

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
        let (mut control, router, [mut lookups, recipes]) = Control::new(outbox.clone());
        spawn(move || {
            while let Err(panic) = survive(engine::serve(&mut control)) {
                if panic.is::<BrokenOff>() {
                    control.set_state(State::Idle);
                } else {
                    control.tell(Update::Error(report(&*panic)));
                    control.set_state(State::Failed);
                }
            }
        });
        let mut player = Player::new(recipes, outbox.clone());
        spawn(move || {
            while let Err(panic) = survive(player.serve()) {
                player.fail(report(&*panic));
            }
        });
        spawn(move || {
            let backend = survive(lookup::backend()).map(Box::new);
            outbox(backend.map_or_else(|panic| Update::Error(report(&*panic)), Update::Backend));
            while let Err(panic) = survive(lookup::serve(&mut lookups, &outbox)) {
                outbox(Update::Error(report(&*panic)));
            }
        });
        Self { link: Link(router), updates }
    }

    /// A desktop's files need no picking, so whatever reads one says if it is missing.
    pub fn lacks(&self, _: &str) -> bool {
        false
    }

    /// Only a page can be reloaded.
    pub fn was_training(&self) -> bool {
        false
    }
}

/// Tells what `work` gives, without waiting for it.
pub fn aside<F: Future<Output = Update>>(outbox: Outbox, work: impl FnOnce() -> F + Send + 'static) {
    spawn(move || outbox(survive(work()).unwrap_or_else(|panic| Update::Error(report(&*panic)))));
}

/// With a main thread's stack, since a run's futures are large.
fn spawn(work: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(8 << 20).spawn(work).expect("the system has no thread to spare");
}

/// All that `work` owns is dropped by a panic, so nothing half changed is used again.
fn survive<T>(work: impl Future<Output = T>) -> thread::Result<T> {
    catch_unwind(AssertUnwindSafe(|| pollster::block_on(work)))
}

fn report(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    bug_report(text.unwrap_or("a panic"))
}

struct BrokenOff;

/// Downloads and disk reads block, so the only way out of them is through their progress callback.
pub fn break_off_loading() {
    resume_unwind(Box::new(BrokenOff));
}

/// A thread gets its commands without resting.
pub async fn rest() {}

pub async fn why_no_gpu(_has_software: bool) -> String {
    willfit_train::unreachable_gpu().await.unwrap_or("No graphics card was found, so runs use the CPU.".to_owned())
}

pub async fn setup(settings: Settings, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Setup> {
    Setup::new(settings, Task::Train, on_event).await
}

/// `beside` are more files for the folder, by their paths in it.
pub async fn save(run: &mut Run, folder: &str, beside: &[(String, Vec<u8>)]) -> Result<Update> {
    // The library's own refusal speaks of flags.
    if Path::new(folder).join("run.json").exists() {
        let cause = "it already holds a result, which is never overwritten";
        return Err(willfit_formats::Error::bad_input(folder, cause, "Give another folder").into());
    }
    RunFolder::new(folder)?.save(run).await?;
    for (name, bytes) in beside {
        let path = Path::new(folder).join(name);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, bytes));
        written.map_err(|error| willfit_formats::Error::failure(name, error, "Give another folder"))?;
    }
    Ok(Update::Saved { place: folder.to_owned(), step: run.steps_done() })
}

/// On a thread of its own, since it takes long and needs no device.
pub fn export(source: String, format: ExportAs, out: String, outbox: Outbox) {
    let format = match format {
        ExportAs::Merged => ExportFormat::Merged,
        ExportAs::Gguf => ExportFormat::Gguf,
        ExportAs::GgufAdapter => ExportFormat::GgufAdapter,
    };
    spawn(move || {
        let (progress, (remark, remarks)) = (outbox.clone(), channel());
        let on_event = move |event| match event {
            Event::Note(text) | Event::Warning(text) => _ = remark.send(text),
            Event::Working(share) => progress(Update::Exporting(share)),
            _ => {}
        };
        let outcome = match survive(willfit_train::export(&Export::new(source, format, &out), on_event)) {
            Ok(Ok(exported)) => Ok(format!("Wrote {out} ({}).", Size(exported.size_bytes))),
            Ok(Err(error)) => Err(error.to_string()),
            Err(panic) => Err(report(&*panic)),
        };
        outbox(Update::Exported { remarks: remarks.try_iter().collect(), outcome });
    });
}

/// The library has written them to the user's cache folder.
pub async fn store_findings() {}
