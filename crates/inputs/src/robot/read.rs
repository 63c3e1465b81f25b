//! Chooses where a policy's rows come from.

use willfit_job::{Error, Result, Settings, Task};
use willfit_models::PolicyRow;
use willfit_weights::source::{ModelSource, Origin};

use super::data::RobotData;
use super::earlier::Earlier;
use super::reading::Reading;
use super::synthetic::Synthetic;

impl Reading {
    /// Resolves the policy's shape and the length limit, and reads its data if the task has any. `given` rows, which
    /// are for tests, are taken as they are, as both the data and the held-out data.
    pub async fn read(&mut self, task: Task, given: Option<Vec<PolicyRow>>) -> Result<Option<RobotData>> {
        if task == Task::Chat {
            let cause = "it is a robot policy, which does not chat";
            return Err(Error::bad_input(&self.source.lasting_name, cause, "Measure it with `willfit eval`"));
        }
        // The released config decides the horizon and the action tokenizer, so the rows must be made for that one.
        let Settings { data, random_weights, .. } = &self.settings;
        if self.source.origin == Origin::BuiltIn && !random_weights && !data.is_empty() && task != Task::Plan {
            self.source = ModelSource::on_hub(&self.source.lasting_name, &*self.storage).await?;
            if self.source.model.policy.is_none() {
                let cause = "its config is not a robot policy's";
                return Err(Error::bad_input(&self.source.lasting_name, cause, "Give a policy's folder or hub id"));
            }
        }
        let earlier = Earlier::find(self, task).await?;
        earlier.iter().for_each(|earlier| earlier.hand_down(&mut self.settings, &self.events));
        if !self.settings.data.is_empty() {
            #[cfg(not(target_arch = "wasm32"))]
            return self.read_recorded(task, earlier.as_ref()).await.map(Some);
            #[cfg(target_arch = "wasm32")]
            return Err(Error::bad_input(
                "--data",
                "a browser cannot read robot data, which needs folders and ffmpeg",
                "Leave the data out to plan here, and train with the desktop app or the command",
            ));
        }
        self.settings.shape_policy(&mut self.source.model)?;
        let policy = self.source.model.policy.as_mut().expect("only a policy reads robot data");
        if let Some(rows) = given {
            policy.cameras = rows.iter().map(|row| row.images.len() as u32).max().unwrap_or(policy.cameras);
            self.settings.max_length = rows.iter().map(|row| row.ids.len() as u32).max().max(self.settings.max_length);
            return Ok(Some(RobotData::Synthetic(Synthetic::given(rows, policy))));
        }
        let tokens = *self.settings.max_length.get_or_insert(policy.text_tokens);
        if task == Task::Plan {
            return Ok(None);
        }
        if !self.settings.random_weights {
            let next_step = "Give a LeRobot data set: a folder, or hf://datasets/OWNER/NAME";
            return Err(Error::bad_input("--data", "no data was named", next_step));
        }
        Ok(Synthetic::random(&self.source.model, &self.settings, tokens).map(RobotData::Synthetic))
    }

    #[cfg(not(target_arch = "wasm32"))]
    async fn read_recorded(&mut self, task: Task, earlier: Option<&Earlier>) -> Result<RobotData> {
        let data = RobotData::Recorded(Box::new(super::recorded::Recorded::read(self, task, earlier).await?));
        if let Some(earlier) = earlier {
            earlier.warn(self, task, data.fingerprints(&self.settings));
        }
        Ok(data)
    }
}
