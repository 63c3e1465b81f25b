//! The figures by which a model is judged.

use serde::Serialize;

/// The JSON of `willfit eval`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean over the trained tokens or, for a robot policy, over the rows.
    pub loss: f64,
    /// `exp(loss)`. For pi0 and pi0.5, whose loss is a squared error, it is NaN, and null in JSON.
    pub perplexity: f64,
    /// The trained ones.
    pub tokens: u64,
    /// For a robot policy.
    #[serde(flatten)]
    pub actions: Option<ActionError>,
}

/// The validation with the lowest loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Best {
    /// The step that it followed.
    pub step: u32,
    /// Over the held-out rows.
    pub eval_loss: f64,
}

/// How far sampled actions are from the recorded ones: the root mean square, in the data's own units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ActionError {
    /// The policy's.
    pub action_error: f64,
    /// That of always giving the mean action, which a policy that has learnt anything beats.
    pub baseline_action_error: f64,
    /// How many rows were sampled.
    pub sampled_rows: usize,
    /// Those for which pi0-FAST wrote tokens that are no chunk of actions. They count as the mean action.
    pub undecodable_rows: usize,
}
