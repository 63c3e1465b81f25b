//! Runs willfit beside a user interface: on a thread, or in a web worker. Internal to willfit: no stable API.
//!
//! The interface holds a [`Worker`], sends it [`Command`]s and polls it for [`Update`]s. Neither call waits.

#[cfg_attr(not(target_arch = "wasm32"), path = "native/mod.rs")]
#[cfg_attr(target_arch = "wasm32", path = "browser/mod.rs")]
mod host;

mod control;
mod demo;
mod dropped;
mod engine;
mod keeper;
mod lookup;
mod memory;
mod output;
mod past;
mod protocol;
mod session;
mod tiny;

use std::sync::{Arc, Mutex, PoisonError};

#[cfg(target_arch = "wasm32")]
pub use host::{Engine, Page};
pub use protocol::*;
pub use tiny::{Recipe, TinyTask};

/// The folder in which the demo's base model is saved, beside its adapter.
pub const DEMO_MODEL: &str = tiny::BASE;

/// A run is planned with room for a prompt and an answer of this many tokens together.
pub const ASK_TOKENS: u32 = 256;

/// The engine's handle. Dropping it ends the run.
pub struct Worker {
    link: host::Link,
    updates: Updates,
}

impl Worker {
    pub fn send(&self, command: Command) {
        self.link.send(command);
    }

    /// What has happened since the last call, oldest first.
    pub fn poll(&self) -> Vec<Update> {
        std::mem::take(&mut self.updates.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[derive(Clone, Default)]
struct Updates(Arc<Mutex<Vec<Update>>>);

impl Updates {
    /// A hidden window does not poll, so progress that is out of date must not pile up.
    fn push(&self, update: Update) {
        let mut updates = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if update.is_progress() || matches!(update, Update::Step { .. }) {
            let recent = updates.iter().rposition(|update| !update.is_progress()).map_or(0, |last| last + 1);
            let kept: Vec<_> = updates.drain(recent..).filter(|old| !update.outdates(old)).collect();
            updates.extend(kept);
        }
        updates.push(update);
    }
}

/// What the user is told of a panic.
pub fn bug_report(panic: &str) -> String {
    format!("willfit met a fault of its own: {panic}. Try again, and please report this if it recurs.")
}
