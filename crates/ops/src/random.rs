//! Counter-based randomness: a value depends only on the seed and on where it is used, never on what was drawn before.

/// A stream of random numbers that is read by index.
#[derive(Clone, Copy, Debug)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    /// An independent stream for one step, row or epoch.
    pub fn fork(self, index: u64) -> Self {
        Self(mix(self.bits(index)))
    }

    /// An independent stream for one tensor or purpose.
    pub fn named(self, name: &str) -> Self {
        name.bytes().fold(self, |stream, byte| stream.fork(byte.into()))
    }

    pub fn bits(self, index: u64) -> u64 {
        mix(self.0.wrapping_add(index.wrapping_mul(GOLDEN)))
    }

    /// Uniform over `0..bound`.
    pub fn below(self, index: u64, bound: u64) -> u64 {
        ((u128::from(self.bits(index)) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform over `[0, 1)`.
    pub fn unit(self, index: u64) -> f32 {
        (self.bits(index) >> 40) as f32 / (1 << 24) as f32
    }

    /// Uniform over `[-1, 1)`.
    pub fn signed(self, index: u64) -> f32 {
        2.0 * self.unit(index) - 1.0
    }
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's output function.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(GOLDEN);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
