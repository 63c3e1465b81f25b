//! A policy's data on its own, with no device and no plan.

use std::sync::Arc;

use serde::Serialize;
use willfit_job::event::Events;
use willfit_job::{Error, Event, Result, Settings, Task};
use willfit_ops::Random;
use willfit_weights::native::Disk;
use willfit_weights::source::{AdapterSource, ModelSource};

use super::RobotData;
use crate::robot::Recorded;
use crate::{Inputs, RowSet, TokenRow};

/// Serves `willfit data`.
#[doc(hidden)]
pub struct RobotView {
    data: Box<Recorded>,
}

/// One frame, as the policy is trained on it.
#[doc(hidden)]
#[derive(Serialize)]
pub struct FrameRow {
    #[serde(flatten)]
    pub tokens: TokenRow,
    pub place: String,
    /// Normalised, and not padded.
    pub state: Vec<f32>,
    pub actions: Vec<Vec<f32>>,
}

impl RobotView {
    /// `None` if the model is not a policy.
    pub async fn read(
        mut settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let events = Events(Arc::new(on_event));
        let disk = Disk::new(events.clone());
        AdapterSource::of(&mut settings, &disk).await?;
        let source = ModelSource::find(settings.model_name()?, &disk).await?;
        if source.model.policy.is_none() {
            return Ok(None);
        }
        match Inputs::of_policy(settings, source, Task::Train, Box::new(disk), events, None).await?.robot {
            Some(RobotData::Recorded(data)) => Ok(Some(Self { data })),
            _ => Err(Error::bad_input("--data", "no data was named", "Give a LeRobot data set")),
        }
    }

    /// Of the training rows.
    pub fn episodes(&self) -> usize {
        self.data.episode_count(RowSet::Data)
    }

    /// Each row's text tokens, and how many of them all are trained.
    pub fn tokens(&self) -> (Vec<u32>, u64) {
        self.data.tokens(RowSet::Data)
    }

    /// A key or `none` for each slot, and the side of a picture.
    pub fn cameras(&self) -> (Vec<String>, usize) {
        (self.data.samples.recordings.camera_names(), self.data.samples.recipe.image_size)
    }

    pub fn statistics_json(&self) -> String {
        self.data.samples.recipe.statistics.to_json()
    }

    pub fn row(&self, index: usize) -> Result<FrameRow> {
        let (samples, frame) = (&self.data.samples, self.data.frame(RowSet::Data, index));
        let (row, recordings) = (samples.without_pictures(frame)?, &samples.recordings);
        let label =
            |(at, &id): (usize, &u32)| if at < row.prompt_tokens { willfit_data::UNTRAINED } else { id.cast_signed() };
        let labels = row.ids.iter().enumerate().map(label).collect();
        let steps = row.actions.chunks(samples.recipe.action_dim);
        Ok(FrameRow {
            place: recordings.place(frame),
            state: row.state[..recordings.state_width].to_vec(),
            actions: steps.map(|step| step[..recordings.action_width].to_vec()).collect(),
            tokens: TokenRow { input_ids: row.ids, labels },
        })
    }

    /// Decodes these rows' pictures, to find any that is damaged.
    pub fn check_pictures(&self, indices: &[usize]) -> Result<()> {
        self.data.rows(RowSet::Data, indices, Random::new(0), false).map(drop)
    }

    pub fn decode(&self, ids: &[u32]) -> Option<String> {
        self.data.samples.recipe.text.shown(ids)
    }
}
