//! Holds a base model against the one that its adapter was trained on.

use willfit_graph::{Graph, Param};
use willfit_job::event::Events;
use willfit_job::planning::PIECE_BYTES;
use willfit_job::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use super::{AdapterSource, ModelSource, Origin};
use crate::fingerprints::{Fingerprints, Hashes};
use crate::naming::stored_name;
use crate::stored::Stored;

pub struct TrainedBase {
    fingerprints: Fingerprints,
    /// Such a run read any base tensors that it trained from that adapter, and not from the base.
    began_from_adapter: bool,
    /// Otherwise a difference is only warned of.
    refuses: bool,
    events: Events,
}

impl TrainedBase {
    /// Known for an adapter that willfit trained.
    pub fn of(adapter: &AdapterSource, refuses: bool, events: &Events) -> Option<Self> {
        let record = adapter.record.as_ref()?;
        let (fingerprints, began_from_adapter) = (record.fingerprints.clone(), record.settings.adapter.is_some());
        Some(Self { fingerprints, began_from_adapter, refuses, events: events.clone() })
    }

    pub fn check_config(&self, source: &ModelSource) -> Result<()> {
        // A built-in config is shorter than the hub's, which training read.
        let is_same =
            source.origin == Origin::BuiltIn || Fingerprints::of_config(&source.config) == self.fingerprints.config;
        if is_same { Ok(()) } else { self.object(source, "its config.json is not the one") }
    }

    /// Sums the base as loading does. After `loaded`, only the tensors that the adapter replaced are left to read.
    pub async fn check_weights(
        &self,
        source: &ModelSource,
        base: &Stored,
        graph: &Graph,
        loaded: Option<Hashes>,
    ) -> Result<()> {
        let is_left = |param: &Param| if param.in_adapter { !self.began_from_adapter } else { loaded.is_none() };
        let (mut hashes, mut piece) = (loaded.unwrap_or_default(), Vec::new());
        for (_, param, layer) in graph.instances().filter(|(_, param, _)| param.is_base() && is_left(param)) {
            let mut hasher = Xxh3::new();
            hasher.update(stored_name(param, layer).as_bytes());
            let step = ((PIECE_BYTES / 4) as u32 / param.cols).max(1);
            for first in (0..param.rows).step_by(step as usize) {
                base.read(param, layer, first, step.min(param.rows - first), &mut piece).await?;
                hasher.update(&piece);
            }
            hashes.base = hashes.base.wrapping_add(hasher.digest());
        }
        let is_same = Fingerprints::default().with_weights(hashes).weights == self.fingerprints.weights;
        if is_same { Ok(()) } else { self.object(source, "its weights are not those") }
    }

    fn object(&self, source: &ModelSource, difference: &str) -> Result<()> {
        let (place, cause) = (source.folder.name(), format!("{difference} that the adapter was trained on"));
        if self.refuses {
            let next_step = "Give the original with --model, or name this one there to use it anyway";
            return Err(Error::bad_input(place, cause, next_step));
        }
        self.events.warn(format!("{place}: {cause}, so the adapter may not behave as it did in its run."));
        Ok(())
    }
}
