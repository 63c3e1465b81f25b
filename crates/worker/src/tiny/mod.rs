//! Tiny models, for the demo, the playground and the lessons' proofs. Theirs are ordinary runs of the library, whose
//! files happen to be in memory.

mod material;
mod numbers;
pub mod play;
mod recipe;
mod runs;

pub use recipe::{BASE, Recipe, Stage, TinyTask};
pub use runs::{sample, set_up};
