//! The wgpu executor. Internal to willfit: no stable API.

mod adapter;
mod arena;
mod check;
mod choices;
mod device;
mod executor;
mod kernels;
mod lower;
mod memory;
mod ring;
mod trial;
mod tune;
#[cfg(target_os = "linux")]
mod unreachable;

pub use adapter::{Adapter, AdapterInfo, Features, Kind, adapters};
pub use check::self_check;
pub use choices::Choices;
pub use executor::{GpuExecutor, Stats};
pub use tune::{Tuned, tune};

/// For when [`adapters`] found no hardware: names a GPU that is there all the same, the likely cause and the fix.
pub fn unreachable_gpu() -> Option<String> {
    // Elsewhere the graphics driver brings its API along.
    cfg_select! {
        target_os = "linux" => {
            unreachable::diagnose("/".as_ref(), |name| std::env::var(name).ok())
        }
        _ => None,
    }
}
