//! Holds the base of an export against the one that its adapter was trained on.

use willfit_graph::Graph;
use xxhash_rust::xxh3::Xxh3;

use crate::event::Events;
use crate::run::Fingerprints;
use crate::source::{ModelSource, Origin};
use crate::weights::{Hashes, PIECE_BYTES, Stored, stored_name};
use crate::{Error, Result};

pub(super) struct TrainedBase {
    pub fingerprints: Fingerprints,
    /// Such a run read any embeddings or head that it trained from that adapter, and not from the base.
    pub began_from_adapter: bool,
    /// The user chose the export's files, so a difference is only warned of.
    pub is_overridden: bool,
    pub events: Events,
}

impl TrainedBase {
    pub fn check_config(&self, source: &ModelSource) -> Result<()> {
        // A built-in config is shorter than the hub's, which training read.
        let is_same = source.origin == Origin::BuiltIn || Fingerprints::of_config(source) == self.fingerprints.config;
        if is_same { Ok(()) } else { self.object(source, "its config.json is not the one") }
    }

    /// Reads the whole base, and sums it as loading does.
    pub async fn check_weights(&self, source: &ModelSource, base: &Stored, graph: &Graph) -> Result<()> {
        let (mut hashes, mut piece) = (Hashes::default(), Vec::new());
        for (_, param, layer) in graph.instances() {
            if !param.is_base() || param.in_adapter && self.began_from_adapter {
                continue;
            }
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
        if !self.is_overridden {
            let next_step = "Give the original with --model, or name this one there to use it anyway";
            return Err(Error::bad_input(place, cause, next_step));
        }
        self.events.warn(format!("{place}: {cause}, so the export may not behave as the run did."));
        Ok(())
    }
}
