//! What every piece of background work has.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// `work` in `pending.rs` finds the job by this name.
    const NAME: &str;
    type Output: Serialize + DeserializeOwned + Send + 'static;

    fn run(self) -> Result<Self::Output, String>;
}
