//! The objectives that willfit trains by.

mod behaviour_cloning;
mod next_token;
mod pack;

pub(crate) use behaviour_cloning::BehaviourCloning;
pub(crate) use next_token::NextToken;
pub use pack::text_batch;
