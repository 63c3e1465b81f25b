//! What is asked of the planner: settings, and the habits of an ordinary trainer.

use serde::{Deserialize, Serialize};
use willfit_train::internal::Textbook;
use willfit_train::{Offload, PlanReport, Settings, Size};

/// The settings that take a lever out of auto-fit's hands.
pub const PINS: [&str; 4] = ["micro_batch_tokens", "block_tokens", "recompute", "pin_offload"];

pub struct Habit {
    pub word: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    pub switch: fn(&mut Textbook) -> &mut bool,
}

pub const HABITS: [Habit; 4] = [
    Habit {
        word: "logits",
        label: "Whole logits",
        help: "Score every position against the whole vocabulary at once, not a tile at a time.",
        switch: |textbook| &mut textbook.whole_logits,
    },
    Habit {
        word: "scores",
        label: "Whole attention scores",
        help: "Store every query's score for every key.",
        switch: |textbook| &mut textbook.whole_scores,
    },
    Habit {
        word: "keep",
        label: "No recomputation",
        help: "Keep every activation that the backward pass needs.",
        switch: |textbook| &mut textbook.no_recomputation,
    },
    Habit {
        word: "batch",
        label: "No accumulation",
        help: "Send the whole batch through the model at once.",
        switch: |textbook| &mut textbook.no_accumulation,
    },
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub settings: Settings,
    #[serde(with = "Switches")]
    pub textbook: Textbook,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Textbook")]
struct Switches {
    whole_logits: bool,
    whole_scores: bool,
    no_recomputation: bool,
    no_accumulation: bool,
}

impl Question {
    pub fn new(settings: Settings) -> Self {
        Self { settings, textbook: Textbook::default() }
    }

    pub fn is_textbook(&self) -> bool {
        self.textbook != Textbook::default()
    }

    pub fn with_flags(&self, flags: &str) -> Self {
        Self { settings: crate::fields::with_flags(&self.settings, flags), ..*self }
    }

    /// With the levers of `report` pinned and no budget. Auto-fit would spend whatever a change saves; this shows it.
    pub fn held_at(&self, report: &PlanReport) -> Self {
        let (mut settings, levers) = (self.settings.clone(), &report.levers);
        (settings.memory, settings.host_memory) = (Some(Size(1 << 60)), Some(Size(1 << 60)));
        settings.recompute = Some(levers.recompute);
        settings.pin_offload.clone_from(&levers.offload);
        settings.offload = if levers.offload.is_empty() { vec![Offload::None] } else { levers.offload.clone() };
        settings.micro_batch_tokens = (!self.textbook.no_accumulation).then_some(levers.micro_batch_tokens);
        settings.block_tokens = (!self.is_textbook()).then_some(levers.block_tokens);
        Self { settings, ..*self }
    }
}
