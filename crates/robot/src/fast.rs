//! FAST: a chunk of actions as tokens. A cosine transform along time, rounding, and byte-pair encoding.

use std::f64::consts::PI;

use serde::Deserialize;
use willfit_formats::{Folder, parse_json, read_whole};

use crate::error::{Result, invalid};

const FILE_BYTES: u64 = 64 << 20;
const OTHER: &str = "Give --action-tokenizer a FAST tokenizer, such as physical-intelligence/fast";

pub struct Fast {
    name: String,
    pairs: tokenizers::Tokenizer,
    config: Config,
    horizon: usize,
    /// The orthonormal DCT-II, `[frequency, step]`.
    cosines: Vec<f64>,
}

#[derive(Deserialize)]
struct Config {
    scale: f64,
    /// The lowest coefficient that it can write.
    min_token: i32,
}

impl Fast {
    pub async fn read(folder: &dyn Folder, horizon: usize) -> Result<Self> {
        let name = folder.name();
        let missing = |file: &str| invalid(&name, format!("there is no {file}"), OTHER);
        let config = read_whole(folder, "processor_config.json", FILE_BYTES).await?;
        let config = config.ok_or_else(|| missing("processor_config.json"))?;
        let config: Config = parse_json(&format!("{name}/processor_config.json"), &config)?;
        if config.scale <= 0.0 {
            return Err(invalid(name, "its `scale` is not above zero", OTHER));
        }
        // From version 5 on, transformers saves it in a folder of its own.
        let bytes = match read_whole(folder, "tokenizer.json", FILE_BYTES).await? {
            None => read_whole(folder, "bpe_tokenizer/tokenizer.json", FILE_BYTES).await?,
            found => found,
        };
        let broken = |error| invalid(&name, format!("tokenizer.json cannot be read: {error}"), OTHER);
        let mut pairs =
            tokenizers::Tokenizer::from_bytes(bytes.ok_or_else(|| missing("tokenizer.json"))?).map_err(broken)?;
        pairs.with_padding(None).with_truncation(None).map_err(broken)?;
        let cosine = |at: usize| {
            let (frequency, step, steps) = ((at / horizon) as f64, (at % horizon) as f64, horizon as f64);
            (if frequency == 0.0 { 1.0 } else { 2.0 } / steps).sqrt() * (PI * frequency * (step + 0.5) / steps).cos()
        };
        Ok(Self { name, pairs, config, horizon, cosines: (0..horizon * horizon).map(cosine).collect() })
    }

    pub(crate) fn vocabulary(&self) -> u32 {
        self.pairs.get_vocab(true).into_values().max().map_or(0, |id| id.saturating_add(1))
    }

    /// The tokens of a chunk `[horizon, joints]`, and whether a coefficient had to be clamped into their range.
    pub fn encode(&self, chunk: &[f64]) -> Result<(Vec<u32>, bool)> {
        /// Code points from here on are not characters.
        const SURROGATES: f64 = 0xd800 as f64;
        let (joints, mut is_clamped) = (chunk.len() / self.horizon, false);
        let mut text = String::new();
        for cosines in self.cosines.chunks(self.horizon) {
            for joint in 0..joints {
                let coefficient: f64 =
                    cosines.iter().zip(chunk[joint..].iter().step_by(joints)).map(|(a, b)| a * b).sum();
                let code = (coefficient * self.config.scale).round_ties_even() - f64::from(self.config.min_token);
                is_clamped |= !(0.0..SURROGATES).contains(&code);
                text.extend(char::from_u32(code.clamp(0.0, SURROGATES - 1.0) as u32));
            }
        }
        let failed = |cause: String| invalid(&self.name, format!("it cannot write a chunk of actions: {cause}"), OTHER);
        let ids = self.pairs.encode_fast(&*text, false).map_err(|error| failed(error.to_string()))?.get_ids().to_vec();
        // A vocabulary that lacks a byte drops it without a word.
        if self.pairs.decode(&ids, false).ok() != Some(text) {
            return Err(failed("its tokens do not give the coefficients back".into()));
        }
        Ok((ids, is_clamped))
    }

    /// `None` unless the tokens hold exactly one chunk.
    pub fn decode(&self, ids: &[u32], joints: usize) -> Option<Vec<f64>> {
        if ids.iter().any(|&id| self.pairs.id_to_token(id).is_none()) {
            return None;
        }
        let text = self.pairs.decode(ids, false).ok().filter(|text| !text.contains(char::REPLACEMENT_CHARACTER))?;
        let coefficient =
            |code: char| (f64::from(u32::from(code)) + f64::from(self.config.min_token)) / self.config.scale;
        let coefficients: Vec<_> = text.chars().map(coefficient).collect();
        let value = |at: usize| {
            let cosines = self.cosines[at / joints..].iter().step_by(self.horizon);
            cosines.zip(coefficients[at % joints..].iter().step_by(joints)).map(|(a, b)| a * b).sum()
        };
        (coefficients.len() == self.horizon * joints).then(|| (0..coefficients.len()).map(value).collect())
    }
}
