//! Sets a run up on several ranks, with one voice.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::Disk;
use crate::event::Events;
use crate::ranks::Ranks;
use crate::{Event, Result, Settings, Setup, Task};

impl Setup {
    /// A training run that these ranks share. All get the same error, or none does.
    #[doc(hidden)]
    pub async fn among(
        ranks: &Ranks,
        mut settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        settings.gpus = settings.gpus.or(ranks.rank().map(|rank| rank.count));
        let read = async |events: Events| {
            let disk = Box::new(Disk::new(events.clone()));
            ranks.agree(Self::read(settings, Task::Train, disk, events, None, ranks).await)
        };
        ranks.heard_once(Events(Arc::new(on_event)), read).await
    }
}

impl Ranks {
    /// Runs `set_up`, with events that reach `listener` only on the leader. Most warnings come up on every rank, so
    /// the leader passes on just those that are new to it. Later ones are each rank's own.
    async fn heard_once<T>(&self, listener: Events, set_up: impl AsyncFnOnce(Events) -> T) -> T {
        let held = Arc::new(Mutex::new(Some(BTreeSet::new())));
        let (holding, leads, name, onward) = (held.clone(), self.leads(), self.name(), listener.clone());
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
        for (name, warnings) in self.gather((self.name(), heard.clone())) {
            let new = warnings.into_iter().filter(|text| leads && heard.insert(text.clone()));
            new.for_each(|text| listener.warn(format!("{name}: {text}")));
        }
        result
    }
}
