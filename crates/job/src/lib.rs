//! Settings, errors and events, and the plan that settings lead to. Internal to willfit: no stable API.
//!
//! Nothing here opens a file or a device. `willfit-train` re-exports some of these types, so their methods that are not
//! meant for its users are hidden from the docs.

mod error;
pub mod event;
pub mod foreign;
pub mod host_memory;
pub mod planning;
pub mod settings;
mod stop;
pub mod storage;
pub mod words;

pub use error::{Error, ErrorKind, Result, Trouble, did_you_mean};
pub use event::{Event, Sample, StepMetrics};
pub use planning::{LeverReport, PlanReport, Task};
pub use settings::{
    Device, Method, Offload, Optimizer, Pack, Precision, Quantize, Recompute, Resize, Schedule, Settings, Size,
};
pub use stop::StopHandle;
