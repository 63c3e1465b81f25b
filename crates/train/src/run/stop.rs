//! Interrupting a run.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use willfit_graph::{Feed, Phase, Scalars};

use crate::event::Events;
use crate::{Error, ErrorKind, Event, Result, Run};

/// Interrupts a run from any thread.
#[derive(Clone, Debug, Default)]
pub struct StopHandle(Arc<Signals>);

#[derive(Debug, Default)]
struct Signals {
    requested: AtomicBool,
    /// The machine has said where it is, after which it gives a turn with nothing half done.
    between_ops: AtomicBool,
}

impl StopHandle {
    /// Makes the loading, step, evaluation or answer in progress, or else the next one, end soon with an error of the
    /// kind [`ErrorKind::Stopped`]. That uses the request up, so the run can then be saved, asked or continued.
    pub fn stop(&self) {
        self.0.requested.store(true, Relaxed);
    }

    /// Takes back a request that nothing has used up.
    #[doc(hidden)]
    pub fn withdraw(&self) {
        self.0.requested.store(false, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.0.requested.swap(false, Relaxed) {
            true => Err(Error::new(ErrorKind::Stopped, "The run was stopped.")),
            false => Ok(()),
        }
    }

    /// The events to give the machine, so that [`Run::replay`] can stop it.
    pub(super) fn watching(&self, events: Events) -> Events {
        let signals = self.0.clone();
        Events(Arc::new(move |event| {
            signals.between_ops.store(matches!(event, Event::At { .. }), Relaxed);
            events.send(event);
        }))
    }
}

impl Run {
    /// Runs a phase that leaves the weights alone, and gives it up between two ops if asked to.
    pub(crate) async fn replay(&mut self, phase: Phase, feed: &Feed, scalars: &Scalars) -> Result<()> {
        self.stop.check()?;
        let stop = &self.stop;
        let mut work = pin!(self.machine.run(phase, feed, scalars));
        let poll = poll_fn(|context| {
            stop.0.between_ops.store(false, Relaxed);
            match work.as_mut().poll(context) {
                Poll::Pending if stop.0.between_ops.load(Relaxed) => {
                    stop.check().map_or_else(|stopped| Poll::Ready(Err(stopped)), |()| Poll::Pending)
                }
                polled => polled.map_err(Error::from),
            }
        });
        poll.await
    }
}
