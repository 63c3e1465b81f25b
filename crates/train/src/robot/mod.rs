//! What a run does differently for a robot policy.

mod act;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) mod action_tokenizer;
mod data;
mod feed;

pub use act::{ActionError, Prediction};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use data::RECIPE;
pub(crate) use data::RobotData;
#[cfg(not(target_arch = "wasm32"))]
pub use data::{FrameRow, RobotView};
