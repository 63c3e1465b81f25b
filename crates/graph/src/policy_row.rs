/// What a robot policy is given for one frame, and what it should answer.
#[derive(Clone, Debug, Default)]
pub struct PolicyRow {
    /// The cameras that the model sees, in slot order, each `[3, size, size]` from -1 to 1. A masked one is absent.
    pub images: Vec<Vec<f32>>,
    /// With no padding.
    pub ids: Vec<u32>,
    /// The ids before this attend both ways. The rest, FAST's postfix, are causal and trained.
    pub prompt_tokens: usize,
    /// Normalised, and padded to the policy's size.
    pub state: Vec<f32>,
    /// `[horizon, action_dim]`, normalised and padded.
    pub actions: Vec<f32>,
    /// Like the actions, from N(0, 1). FAST uses neither it nor the time.
    pub noise: Vec<f32>,
    pub time: f32,
}
