//! Interrupting a run.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, ErrorKind, Result};

/// Interrupts a run from any thread.
#[derive(Clone, Debug, Default)]
pub struct StopHandle(Arc<AtomicBool>);

impl StopHandle {
    /// Makes the loading, step, evaluation or answer in progress, or else the next one, end soon with an error of the
    /// kind [`ErrorKind::Stopped`]. That uses the request up, so the run can then be saved, asked or continued.
    pub fn stop(&self) {
        self.0.store(true, Relaxed);
    }

    /// Takes back a request that nothing has used up.
    #[doc(hidden)]
    pub fn withdraw(&self) {
        self.0.store(false, Relaxed);
    }

    /// Uses a request up, if there is one.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.is_requested() { Err(self.take()) } else { Ok(()) }
    }

    #[doc(hidden)]
    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Uses the request up, and gives its error.
    #[doc(hidden)]
    pub fn take(&self) -> Error {
        self.withdraw();
        Error::new(ErrorKind::Stopped, "The run was stopped.")
    }
}
