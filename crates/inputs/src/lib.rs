//! A run's model, tokenizer and rows, read as its settings say. Internal to willfit: no stable API.

#[cfg(not(target_arch = "wasm32"))]
mod data_view;
mod inherit;
mod inputs;
mod robot;
#[cfg(not(target_arch = "wasm32"))]
mod robot_view;
mod row_set;
mod rows;

#[cfg(not(target_arch = "wasm32"))]
pub use data_view::DataView;
pub use inputs::{Inputs, SAMPLE_ANSWER_TOKENS};
pub use robot::RobotData;
#[cfg(not(target_arch = "wasm32"))]
pub use robot_view::{FrameRow, RobotView};
pub use row_set::RowSet;
pub use rows::{DataReport, EXAMPLE, TokenRow};
