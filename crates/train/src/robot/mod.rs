//! Robot policies: their rows.

#[allow(dead_code)]
mod data;

pub(crate) use data::RobotData;
#[cfg(not(target_arch = "wasm32"))]
pub use data::{FrameRow, RobotView};
