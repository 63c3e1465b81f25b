//! Robot policies: what pi0, pi0.5 and pi0-FAST add to their Gemma backbone.

mod config;
mod graph;
mod names;
mod rows;

use std::fmt;

pub(crate) use config::read;
pub use config::{PALIGEMMA_ROWS, POLICY_ROWS};
pub use names::PolicyNames;
pub use rows::{ACTIONS, PATCHES, PolicyRow, PolicyShape};
use willfit_ops::{Heads, Norm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    Pi0,
    Pi05,
    Fast,
}

/// SigLIP's vision encoder.
#[derive(Clone, Copy, Debug)]
pub struct Tower {
    /// The side of a picture and of a patch, in pixels.
    pub image_size: u32,
    pub patch_size: u32,
    pub width: u32,
    pub mlp_width: u32,
    pub layers: u32,
    pub heads: u32,
    pub epsilon: f32,
}

/// The second Gemma, which denoises actions. Its depth, RoPE and key heads are the backbone's.
#[derive(Clone, Copy, Debug)]
pub struct Expert {
    pub width: u32,
    pub mlp_width: u32,
    pub heads: Heads,
    pub norm: Norm,
}

/// Whose config the checkpoint has, and so who can serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OpenPi,
    LeRobot,
    /// Its PI0, PI05 or, for pi0-FAST, PaliGemma.
    Transformers,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub kind: PolicyKind,
    pub tower: Tower,
    /// pi0-FAST has none.
    pub expert: Option<Expert>,
    /// The pictures in a row.
    pub cameras: u32,
    /// The steps in a chunk of actions.
    pub horizon: u32,
    pub action_dim: u32,
    pub state_dim: u32,
    /// The usual limit on a row's text.
    pub text_tokens: u32,
    /// The shortest and the longest of the time embedding.
    pub periods: [f64; 2],
    pub denoising_steps: u32,
    pub layout: Layout,
    /// Whether the vision tower is trained in full beside an adapter.
    pub train_vision: bool,
    /// Whether training leaves the tower and the backbone alone.
    pub expert_only: bool,
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pi0 => "pi0",
            Self::Pi05 => "pi0.5",
            Self::Fast => "pi0-FAST",
        })
    }
}
