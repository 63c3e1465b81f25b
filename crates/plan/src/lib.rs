//! Lifetimes, offsets and the fit search. Internal to willfit: no stable API.

mod cards;
mod cost;
mod fit;
mod lifetimes;
mod offsets;
mod plan;
mod walk;

pub use cards::{CARDS, Card, usable_bytes};
pub use cost::{Cost, LINK_BYTES_PER_SECOND, Rates, Workload};
pub use fit::{Budget, Choice, Pins, RecomputePin, Request};
pub use lifetimes::Lifetime;
pub use offsets::Placement;
pub use plan::{Plan, TooLarge};
pub use walk::{Action, Walk};
