//! The first real fine-tune: a public model that is small enough for any browser, and data that is built in.

use willfit_train::Settings;
use willfit_train::internal::{EXAMPLE, Lengths};

pub const MODEL: &str = "smollm2-135m";
const PROMPT: &str = "What is the capital of France?";
/// As `willfit data` counts the example's rows for that model, so that a time can be given before any download.
const ROWS: usize = 64;
const MEAN_ROW_TOKENS: u32 = 65;
const TRAINED_TOKENS: u64 = 1668;

pub fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.model = Some(MODEL.to_owned());
    take_data(&mut settings);
    settings
}

/// With its held-out rows and a prompt to sample, unless the user has given others.
pub fn take_data(settings: &mut Settings) {
    settings.data = vec![format!("{EXAMPLE}captain")];
    if settings.eval_data.is_empty() && settings.eval_split.is_none() {
        settings.eval_data = vec![format!("{EXAMPLE}captain-eval")];
    }
    if settings.sample.is_empty() {
        settings.sample = vec![PROMPT.to_owned()];
    }
}

pub fn has_data(settings: &Settings) -> bool {
    settings.data == [format!("{EXAMPLE}captain")]
}

/// What came with the example's data says nothing about other data.
pub fn leave(settings: &mut Settings) {
    settings.eval_data.retain(|path| !path.starts_with(EXAMPLE));
    settings.sample.retain(|prompt| prompt != PROMPT);
}

pub fn lengths() -> Lengths {
    Lengths { rows: vec![MEAN_ROW_TOKENS; ROWS], trained_tokens: TRAINED_TOKENS, ..Lengths::default() }
}
