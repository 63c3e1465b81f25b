//! The crate's one error: where, why, and what to do next.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {cause}. {next_step}.")]
pub struct Error {
    place: String,
    cause: String,
    next_step: String,
    bad_input: bool,
}

impl Error {
    /// What the user gave has to change: a missing or gated model, a damaged file, an unsupported option.
    pub fn bad_input(place: impl Display, cause: impl Display, next_step: impl Display) -> Self {
        Self { bad_input: true, ..Self::failure(place, cause, next_step) }
    }

    /// The same command may work another time: the network gave up, the disk is full.
    pub fn failure(place: impl Display, cause: impl Display, next_step: impl Display) -> Self {
        Self { place: printable(place), cause: printable(cause), next_step: printable(next_step), bad_input: false }
    }

    /// Exit status 2 if so, else 1.
    pub fn is_bad_input(&self) -> bool {
        self.bad_input
    }
}

/// Messages quote files and servers, whose control characters must not reach a terminal.
pub(crate) fn printable(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}
