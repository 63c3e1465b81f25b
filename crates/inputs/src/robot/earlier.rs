//! The willfit run that made a policy's weights, and whether this one reads the data as it did.

use willfit_formats::Folder;
use willfit_job::event::Events;
use willfit_job::settings::Role;
use willfit_job::storage::is_hub_id;
use willfit_job::{Result, Settings, Task};
use willfit_weights::source::{Origin, RunRecord};

use super::reading::Reading;

pub(super) struct Earlier {
    pub folder: Box<dyn Folder>,
    /// True for an adapter, and for a model under evaluation. A base model may have been for another robot.
    pub is_followed: bool,
    pub record: Option<RunRecord>,
}

impl Earlier {
    pub async fn find(reading: &Reading, task: Task) -> Result<Option<Self>> {
        let Reading { settings, source, storage, .. } = reading;
        let (name, is_followed) = match (&settings.adapter, source.origin) {
            (Some(adapter), _) => (adapter, true),
            _ if settings.random_weights => return Ok(None),
            (None, Origin::Local | Origin::Hub) if task == Task::Evaluate => (&source.lasting_name, true),
            (None, Origin::Local) => (&source.lasting_name, false),
            (None, _) => return Ok(None),
        };
        let located = storage.locate_weights(name).await?.map(|located| located.folder);
        let Some(folder) = located.or_else(|| is_hub_id(name).then(|| storage.hub(name))) else { return Ok(None) };
        let record = match RunRecord::read(&*folder).await {
            // A base's has a warning of its own.
            Err(_) if !is_followed => None,
            record => record?,
        };
        Ok(Some(Self { folder, is_followed, record }))
    }

    /// Fills the unset settings that decide a row.
    pub fn hand_down(&self, settings: &mut Settings, events: &Events) {
        let Some(record) = self.record.as_ref().filter(|_| self.is_followed && !settings.no_inherit) else { return };
        let offered = record.settings.only(&|key| match key {
            // A whole model has its own copy.
            "tokenizer" => settings.adapter.is_some(),
            "action_tokenizer" => true,
            // It picks the episodes that are held out.
            "seed" => settings.eval_split.is_some(),
            key => Role::of(key) == Role::Robot,
        });
        settings.inherit(&offered, &self.folder.name(), events);
    }
}
