//! What a run was given, by content, so that its files may move but not change.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::inputs::{Inputs, RowSet};
use crate::weights::Hashes;

/// Keys of `config.json` that differ between two copies of one model.
const INCIDENTAL: [&str; 3] = ["_name_or_path", "transformers_version", "use_cache"];

/// In hexadecimal, since many readers of JSON round large numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Fingerprints {
    pub config: String,
    pub data: String,
    pub held_out: String,
    pub weights: String,
    pub adapter: String,
}

impl Fingerprints {
    /// All but the weights', which are known only once they are loaded.
    pub fn of(inputs: &Inputs) -> Self {
        let mut config = inputs.source.config.clone();
        if let Some(fields) = config.as_object_mut() {
            fields.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
        }
        config.sort_all_objects();
        let [data, held_out] = [RowSet::Data, RowSet::HeldOut].map(|set| hex(inputs.fingerprint(set)));
        Self { config: hex(xxh3_64(config.to_string().as_bytes())), data, held_out, ..Self::default() }
    }

    pub fn with_weights(self, hashes: Hashes) -> Self {
        Self { weights: hex(hashes.base), adapter: hex(hashes.adapter), ..self }
    }
}

fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}
