//! Runs that are killed, stopped, starved of disk and resumed, against runs that were left alone.

mod failures;
mod format;
mod interrupted;
#[cfg(feature = "mpi")]
mod ranks;
mod refusals;
mod rig;
mod validation;
