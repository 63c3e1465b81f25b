//! Fine-tune transformers on any GPU, inside a memory plan.
//!
//! [`Settings`] say what to do. A [`Setup`] plans it without reading a weight. [`Setup::start`] allocates that plan,
//! once, and gives a [`Run`].
//!
//! ```no_run
#![doc = include_str!("../examples/fine_tune.rs")]
//! ```
//!
//! The futures need no particular runtime, and are not `Send`. What these pages show is stable from release to
//! release; items hidden from them serve willfit's own front ends and tests, and are not.

#[cfg(not(target_arch = "wasm32"))]
mod bench;
mod compare;
mod device;
#[cfg(not(target_arch = "wasm32"))]
mod doctor;
mod error;
mod event;
#[cfg(not(target_arch = "wasm32"))]
mod export;
mod foreign;
mod inherit;
mod inputs;
mod machine;
#[cfg(not(target_arch = "wasm32"))]
mod native;
mod output;
mod pack;
mod planning;
mod ranks;
mod robot;
mod rows;
mod run;
mod sample;
mod settings;
mod setup;
#[doc(hidden)]
pub mod snapshot;
mod source;
mod storage;
mod weights;
mod words;

pub use device::{DeviceInfo, devices, unreachable_gpu};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, StepMetrics};
#[cfg(not(target_arch = "wasm32"))]
pub use export::*;
#[cfg(not(target_arch = "wasm32"))]
pub use native::*;
pub use planning::{
    CardInfo, EstimateBasis, LeastMemory, LeverEffect, LeverReport, PartReport, PlanReport, RanksReport, Suggestion,
    Task, TensorReport, cards,
};
pub use robot::{ActionError, Prediction};
#[cfg(not(target_arch = "wasm32"))]
pub use robot::{FrameRow, RobotView};
pub use rows::*;
pub use run::*;
pub use sample::{Answer, Message, Sampling};
pub use settings::{
    Device, Method, Offload, Optimizer, Pack, Precision, Quantize, Recompute, Resize, Schedule, Settings, Size,
};
pub use setup::Setup;
pub use source::built_in_models;

#[doc(hidden)]
pub mod internal {
    pub use crate::planning::{Hardware, Lengths, Problem, Solution, Textbook, Totals};
    pub use crate::ranks::{Exchange, Link, Pattern, Ranks};
    pub use crate::storage::{HubCommits, Located, Storage, is_hub_id};
    pub use crate::words::{command, count, duration, pace, shell_word};
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::{
        bench::{Bench, Compilation, bench, compile_only},
        device::journal::forget_trials,
        doctor::{Diagnosis, doctor},
        planning::unused_host_bytes,
    };

    /// Refuses a number that is wrong whatever the other settings are.
    pub fn check_ranges(settings: &crate::Settings) -> crate::Result<()> {
        settings.check_ranges()
    }

    pub mod foreign {
        pub use crate::foreign::{Foreign, MAX_BYTES, Trainer, read};
    }
}
