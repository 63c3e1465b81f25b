//! Tensors, ops and differentiation. Internal to willfit: no stable API.

mod dtype;
mod executor;
mod op;
mod random;

pub use dtype::*;
pub use executor::*;
pub use op::*;
pub use random::Random;
