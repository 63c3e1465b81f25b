//! The types in which willfit writes weights, and a tensor as a file's header states it.

use half::{bf16, f16};

/// Q8_0 stores this many neighbours in a row as one f16 scale and a signed byte each.
pub const Q8_BLOCK: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    F32,
    F16,
    Bf16,
    /// Only in GGUF, and only for rows of whole blocks.
    Q8_0,
}

/// A tensor that is yet to be written.
#[derive(Debug, Clone)]
pub struct NewTensor {
    pub name: String,
    /// Rows first, as in PyTorch.
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

impl NewTensor {
    pub fn size_bytes(&self) -> u64 {
        self.encoding.size_bytes(self.shape.iter().map(|&side| side as u64).product())
    }
}

impl Encoding {
    pub fn size_bytes(self, values: u64) -> u64 {
        match self {
            Self::F32 => 4 * values,
            Self::F16 | Self::Bf16 => 2 * values,
            Self::Q8_0 => values / Q8_BLOCK as u64 * (2 + Q8_BLOCK as u64),
        }
    }

    /// The largest magnitude that it holds.
    pub fn largest(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::F16 => f16::MAX.to_f32(),
            Self::Bf16 => bf16::MAX.to_f32(),
            Self::Q8_0 => 127.0 * f16::MAX.to_f32(),
        }
    }

    /// Fills `bytes`, which is [`Self::size_bytes`] long.
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        fn each<const N: usize>(values: &[f32], bytes: &mut [u8], encode: impl Fn(f32) -> [u8; N]) {
            bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(code, &value)| *code = encode(value));
        }
        match self {
            Self::F32 => each(values, bytes, f32::to_le_bytes),
            Self::F16 => each(values, bytes, |value| f16::from_f32(value).to_le_bytes()),
            Self::Bf16 => each(values, bytes, |value| bf16::from_f32(value).to_le_bytes()),
            Self::Q8_0 => {
                for (block, bytes) in values.chunks(Q8_BLOCK).zip(bytes.chunks_mut(2 + Q8_BLOCK)) {
                    let scale = block.iter().fold(0f32, |largest, value| largest.max(value.abs())) / 127.0;
                    let inverse = if scale > 0.0 { 1.0 / scale } else { 0.0 };
                    bytes[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
                    each(block, &mut bytes[2..], |value| ((value * inverse).round() as i8).to_le_bytes());
                }
            }
        }
    }
}
