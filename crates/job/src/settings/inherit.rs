//! What a run's settings hand down to the commands that later use its weights.

use super::{Role, Settings};
use crate::event::Events;
use crate::words::shortened;

#[doc(hidden)]
impl Settings {
    /// Of a language model's run: how it wrote prompts and read data, where that is not the default.
    pub fn handed_down(&self, max_positions: Option<u32>) -> Self {
        let mut handed = self.only(&|key| matches!(Role::of(key), Role::Prompt | Role::Columns | Role::Rows));
        handed.max_length.take_if(|length| *length == Self::default().max_length(max_positions));
        handed
    }

    /// Takes those of `offered` that are unset here, and says so. `folder` is their run's.
    pub fn inherit(&mut self, offered: &Self, folder: &str, events: &Events) {
        let own = self.given();
        let taken = offered.only(&|key| !own.contains_key(key));
        if taken != Self::default() {
            events.note(format!("Taking {} from the run in {folder}; --no-inherit would not.", taken.shown_as_flags()));
            *self = self.overridden_by(&taken);
        }
    }

    pub fn shown_as_flags(&self) -> String {
        Vec::from_iter(self.to_flags().iter().map(|word| shortened(word))).join(" ")
    }
}
