//! Interrupting a run.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use willfit_graph::{Feed, Phase};
use willfit_ops::Scalars;

use crate::{Error, ErrorKind, Result, Run};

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

    pub(crate) fn check(&self) -> Result<()> {
        if self.0.swap(false, Relaxed) { Err(stopped()) } else { Ok(()) }
    }
}

impl Run {
    /// Runs a phase that leaves the weights alone, and gives it up between two ops if asked to.
    pub(crate) async fn replay(&mut self, phase: Phase, feed: &Feed, scalars: &Scalars) -> Result<()> {
        self.stop.check()?;
        let whole = self.machine.run_until(phase, feed, scalars, || self.stop.check().is_err()).await?;
        if whole { Ok(()) } else { Err(stopped()) }
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "The run was stopped.")
}
