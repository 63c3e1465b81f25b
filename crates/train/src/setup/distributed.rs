//! Sets a run up on several ranks, with one voice.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use willfit_job::event::Events;
use willfit_job::{Event, Result, Settings, Task};
use willfit_runtime::ranks::Ranks;
use willfit_weights::native::Disk;

use super::state::Setup;

impl Setup {
    /// A training run that these ranks share. All get the same error, or none does.
    #[doc(hidden)]
    pub async fn distributed(
        ranks: &Ranks,
        mut settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        settings.gpus = settings.gpus.or(ranks.rank().map(|rank| rank.count));
        let read = async |events: Events| {
            let disk = Box::new(Disk::new(events.clone()));
            ranks.agree(Self::read(settings, Task::Train, disk, events, None, ranks).await)
        };
        with_one_voice(ranks, Events(Arc::new(on_event)), read).await
    }
}

/// Runs `set_up`, with events that reach `listener` only on the leader. Most warnings come up on every rank, so
/// the leader passes on just those that are new to it. Later ones are each rank's own.
async fn with_one_voice<T>(ranks: &Ranks, listener: Events, set_up: impl AsyncFnOnce(Events) -> T) -> T {
    let held = Arc::new(Mutex::new(Some(BTreeSet::new())));
    let (holding, leads, name, onward) = (held.clone(), ranks.leads(), ranks.name(), listener.clone());
    let filter = move |event| {
        match (&event, &mut *holding.lock().unwrap_or_else(PoisonError::into_inner)) {
            (Event::Warning(text), Some(held)) => drop(held.insert(text.clone())),
            (Event::Warning(text), None) if !leads => onward.warn(format!("{name}: {text}")),
            _ => {}
        }
        if leads {
            onward.send(event);
        }
    };
    let result = set_up(Events(Arc::new(filter))).await;
    let mut heard = held.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default();
    for (name, warnings) in ranks.gather((ranks.name(), heard.clone())) {
        let new = warnings.into_iter().filter(|text| leads && heard.insert(text.clone()));
        new.for_each(|text| listener.warn(format!("{name}: {text}")));
    }
    result
}
