//! What is known while a policy's data is read.

use willfit_data::TokenizerFiles;
use willfit_job::Settings;
use willfit_job::event::Events;
use willfit_job::storage::Storage;
use willfit_weights::source::ModelSource;

/// The data decides some of the settings, and with them the policy's shape.
pub(crate) struct Reading {
    pub settings: Settings,
    pub storage: Box<dyn Storage>,
    pub events: Events,
    pub source: ModelSource,
    /// Kept only by a full fine-tune, which saves them with its model.
    pub tokenizer_files: Option<TokenizerFiles>,
}
