//! Checkpoints, wherever they are kept: writing one, and going on from one.

mod loose;
mod record;
mod tensors;

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use {
    record::{Record, changes, refuse},
    tensors::{restore, size_bytes, write},
};
