//! A few choices, each among a few values, for the playground and the challenges.

mod control;
pub mod playground;

pub use control::{Knob, Knobs, knob};
