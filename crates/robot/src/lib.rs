//! Robot data: LeRobot sets to samples. Internal to willfit: no stable API.
//!
//! [`Recordings`] hold every frame's numbers and know where its pictures are. [`Samples`] turn frames into a policy's
//! rows, as openpi does. It all needs files, threads and ffmpeg, so in a browser the crate is empty.

#![cfg(not(target_arch = "wasm32"))]

mod ahead;
mod augment;
mod cameras;
mod data_file;
mod error;
mod fast;
mod features;
mod joints;
mod layout;
mod mp4;
mod picture;
mod pictures;
mod recordings;
mod samples;
mod statistics;
mod text;
mod video;

pub use error::{Error, Result};
pub use fast::Fast;
pub use joints::Joints;
pub use picture::{Filter, Picture};
pub use recordings::{Recordings, Selection, Set};
pub use samples::{Recipe, Samples, Survey};
pub use statistics::{Scaling, Statistics};
pub use text::{Text, Wording};
