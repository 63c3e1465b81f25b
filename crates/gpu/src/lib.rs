//! The wgpu executor. Internal to willfit: no stable API.

mod adapter;
mod arena;
mod check;
mod choices;
mod compile;
mod contest;
mod device;
mod downloads;
mod executor;
mod kernels;
mod lower;
mod memory;
mod pace;
mod ring;
mod survey;
mod tally;
mod tester;
mod trial;
mod tune;
#[cfg(target_os = "linux")]
mod unreachable;
mod uuid;

pub use adapter::{Adapter, AdapterInfo, AdapterKind, Features, adapters};
pub use check::self_check;
pub use choices::Choices;
pub use compile::{Compiled, compile};
pub use contest::{costliest_first, kernels, untimed_choices};
pub use executor::{GpuExecutor, Stats};
pub use survey::{Checked, survey};
pub use tester::{Journal, Tester, Verdict};
pub use trial::Trial;
pub use tune::{Budget, Findings, Tuned, tune};
pub use willfit_shaders::{Pipeline, Side};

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
