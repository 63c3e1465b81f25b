//! Tensors, ops and differentiation. Internal to willfit: no stable API.
//!
//! A [`Builder`] makes a model's forward [`Graph`]. [`lower`] differentiates it and applies the [`Levers`], which gives
//! a [`Program`]. An [`Executor`] runs that program's [`Op`]s once a plan has given them addresses.

mod builder;
mod feed;
mod graph;
mod levers;
mod lower;
mod net;
mod policy;
mod program;
mod ranks;
mod text;
mod tuning;

pub use builder::*;
pub use feed::Feed;
pub use graph::*;
pub use levers::*;
pub use lower::{largest_block, lower};
pub use net::*;
pub use policy::{ImageRun, PolicyRow, PolicyShape, Signal};
pub use program::*;
pub use ranks::{Rank, Slot};
pub use tuning::*;
