//! Safetensors, PEFT adapters and the model hub. Internal to willfit: no stable API.
//!
//! Everything is read through [`Folder`] and [`File`], so the same code serves a disk, the hub and a browser.

mod checkpoint;
mod error;
mod folder;
mod header;
#[cfg(not(target_arch = "wasm32"))]
mod hub;
#[cfg(not(target_arch = "wasm32"))]
mod local;
mod peft;

pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use folder::{BoxFuture, File, Folder, parse_json, read_whole};
pub use header::{Dtype, TensorInfo, safetensors_header};
#[cfg(not(target_arch = "wasm32"))]
pub use hub::{Download, Hub, HubModel, Progress};
#[cfg(not(target_arch = "wasm32"))]
pub use local::{LocalFolder, open_path};
pub use peft::{AdapterConfig, Side, adapter_key, wrapped_key};
