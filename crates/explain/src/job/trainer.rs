//! The trainers whose habits are known.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trainer {
    /// With PEFT or TRL, or neither.
    Transformers,
    Torchtune,
    MistralFinetune,
    OpenpiJax,
    OpenpiPytorch,
}

impl Trainer {
    pub const ALL: [Self; 5] =
        [Self::Transformers, Self::Torchtune, Self::MistralFinetune, Self::OpenpiJax, Self::OpenpiPytorch];

    /// As `--trainer` takes it.
    pub fn word(self) -> &'static str {
        ["transformers", "torchtune", "mistral-finetune", "openpi-jax", "openpi-pytorch"][self as usize]
    }

    pub(crate) fn is_openpi(self) -> bool {
        matches!(self, Self::OpenpiJax | Self::OpenpiPytorch)
    }
}

impl FromStr for Trainer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = || format!("it must be one of: {}", Self::ALL.map(Self::word).join(", "));
        Self::ALL.into_iter().find(|trainer| trainer.word().eq_ignore_ascii_case(text)).ok_or_else(known)
    }
}

impl fmt::Display for Trainer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::OpenpiJax => "openpi's JAX trainer",
            Self::OpenpiPytorch => "openpi's PyTorch trainer",
            _ => self.word(),
        })
    }
}
