//! Which elements dropout keeps. It is a hash, so recomputation, packing and the device cannot change it.

/// A token's random key: a row of the `[n, 4]` u32 operand `noise`. The last two words are padding.
pub type NoiseKey = [u32; 4];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    pub probability: f32,
    /// Tells apart the places where a token meets dropout.
    pub stream: u32,
    /// Gives `x - dropout(x)` instead.
    pub remainder: bool,
}

impl Dropout {
    /// An element is kept when its hash is at least this.
    #[inline(always)]
    pub fn threshold(self) -> u32 {
        (f64::from(self.probability) * 4_294_967_296.0) as u32
    }

    /// What a kept element is multiplied by, and a dropped one.
    #[inline(always)]
    pub fn factors(self) -> [f32; 2] {
        let kept = 1.0 / (1.0 - self.probability);
        if self.remainder { [1.0 - kept, 1.0] } else { [kept, 0.0] }
    }

    #[inline(always)]
    pub fn factor(self, key: NoiseKey, col: u32) -> f32 {
        let bits = scramble(scramble(col.wrapping_add(key[0])) ^ scramble(key[1].wrapping_add(self.stream)));
        let [kept, dropped] = self.factors();
        if bits >= self.threshold() { kept } else { dropped }
    }
}

/// MurmurHash3's finaliser. Its twin is in shaders/dropout.wgsl.
#[inline(always)]
fn scramble(value: u32) -> u32 {
    let a = (value ^ value >> 16).wrapping_mul(0x85eb_ca6b);
    let b = (a ^ a >> 13).wrapping_mul(0xc2b2_ae35);
    b ^ b >> 16
}
