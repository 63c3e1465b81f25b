//! A robot policy's rows, and the files that belong to them.

mod data;
#[cfg(not(target_arch = "wasm32"))]
mod drift;
mod earlier;
mod read;
mod reading;
#[cfg(not(target_arch = "wasm32"))]
mod recorded;
mod row;
#[cfg(not(target_arch = "wasm32"))]
mod sources;
mod synthetic;
#[cfg(not(target_arch = "wasm32"))]
mod warnings;

pub use data::RobotData;
pub(crate) use reading::Reading;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use recorded::Recorded;
