//! The three policies' text, word for word as openpi writes it, and pi0-FAST's also as LeRobot does.

use willfit_data::Tokenizer;

use crate::error::{Result, invalid};
use crate::fast::Fast;

/// Gemma's first and last token of a text.
const BOS: u32 = 2;
const EOS: u32 = 1;
/// Action tokens take the ids below this many special ones at the vocabulary's end, counting down.
const SPECIAL_IDS: u32 = 128;
const PALIGEMMA: &str = "Give PaliGemma's with --tokenizer";

pub enum Wording {
    /// pi0, and pi0.5 without the state.
    Prompt,
    /// pi0.5.
    PromptAndState,
    Fast(Box<Fast>),
    /// LeRobot keeps the prompt's case, and ends it with a second BOS.
    LeRobotFast(Box<Fast>),
}

impl Wording {
    fn fast(&self) -> Option<&Fast> {
        match self {
            Self::Fast(fast) | Self::LeRobotFast(fast) => Some(fast),
            Self::Prompt | Self::PromptAndState => None,
        }
    }
}

pub struct Text {
    tokenizer: Tokenizer,
    wording: Wording,
    vocabulary: u32,
    /// What FAST puts before and after the action tokens.
    opening: Vec<u32>,
    closing: Vec<u32>,
}

pub(crate) struct Tokens {
    pub ids: Vec<u32>,
    pub prompt_tokens: usize,
    pub is_clamped: bool,
}

impl Text {
    pub fn new(tokenizer: Tokenizer, wording: Wording, vocabulary: u32) -> Result<Self> {
        if let Some(fast) = wording.fast()
            && fast.vocabulary() > vocabulary.saturating_sub(SPECIAL_IDS)
        {
            let cause =
                format!("its {} tokens do not fit in the model's vocabulary of {vocabulary}", fast.vocabulary());
            return Err(invalid("--action-tokenizer", cause, "Give the one that the model was trained with"));
        }
        // Gemma's own tokenizers have these ids; with any other, the weights would read nonsense.
        if tokenizer.bos().is_some_and(|id| id != BOS) || tokenizer.eos().is_some_and(|id| id != EOS) {
            return Err(invalid("the tokenizer", "its first and last tokens are not Gemma's 2 and 1", PALIGEMMA));
        }
        let mut text = Self { tokenizer, wording, vocabulary, opening: Vec::new(), closing: Vec::new() };
        (text.opening, text.closing) = (text.encode("Action: ")?, [text.encode("|")?, vec![EOS]].concat());
        Ok(text)
    }

    /// The state and the chunk are normalised, and not padded.
    pub(crate) fn tokens(&self, prompt: &str, state: &[f64], chunk: &[f64]) -> Result<Tokens> {
        let (prompt, mut ids) = (prompt.trim().replace('_', " "), vec![BOS]);
        let one_line = prompt.replace('\n', " ");
        let pieces = match self.wording {
            Wording::Prompt => vec![one_line, "\n".into()],
            Wording::PromptAndState => vec![format!("Task: {one_line}, State: {};\nAction: ", bins(state))],
            Wording::Fast(_) => vec![format!("Task: {}, State: {};\n", prompt.to_lowercase(), bins(state))],
            Wording::LeRobotFast(_) => vec![format!("Task: {one_line}, State: {};\n", bins(state))],
        };
        for piece in pieces {
            ids.extend(self.encode(&piece)?);
        }
        ids.extend(matches!(self.wording, Wording::LeRobotFast(_)).then_some(BOS));
        let mut tokens = Tokens { prompt_tokens: ids.len(), ids, is_clamped: false };
        if let Some(fast) = self.wording.fast() {
            let (actions, is_clamped) = fast.encode(chunk)?;
            tokens.ids.extend(&self.opening);
            tokens.ids.extend(actions.into_iter().map(|id| self.first_action_id() - id));
            tokens.ids.extend(&self.closing);
            tokens.is_clamped = is_clamped;
        }
        Ok(tokens)
    }

    /// The chunk `[horizon, joints]` in what a FAST policy wrote, if that is one.
    pub(crate) fn actions(&self, postfix: &[u32], joints: usize) -> Option<Vec<f64>> {
        let fast = self.wording.fast()?;
        let ids = postfix.strip_prefix(&*self.opening)?.iter().take_while(|id| !self.closing.contains(id));
        fast.decode(&ids.map(|&id| self.first_action_id().checked_sub(id)).collect::<Option<Vec<_>>>()?, joints)
    }

    /// The words of a prompt, or of a postfix with its action tokens counted.
    pub fn shown(&self, ids: &[u32]) -> Option<String> {
        let words = |ids| self.tokenizer.decode(ids).ok();
        match ids.strip_prefix(&*self.opening).and_then(|rest| rest.strip_suffix(&*self.closing)) {
            Some(actions) => {
                Some(format!("{}({} action tokens){}", words(&self.opening)?, actions.len(), words(&self.closing)?))
            }
            None => words(ids),
        }
    }

    /// openpi's pi0-FAST sees an empty camera slot as a black picture. All others mask it.
    pub(crate) fn sees_empty_slots(&self) -> bool {
        matches!(self.wording, Wording::Fast(_))
    }

    fn first_action_id(&self) -> u32 {
        self.vocabulary - 1 - SPECIAL_IDS
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.tokenizer.encode(text)?;
        match ids.iter().find(|&&id| id >= self.vocabulary) {
            None => Ok(ids),
            Some(id) => {
                let cause = format!("it gives token {id}, and the model has only {}", self.vocabulary);
                Err(invalid("the tokenizer", cause, PALIGEMMA))
            }
        }
    }
}

/// 256 bins from -1 to 1. What lies above goes in the last, and what lies below is -1.
fn bins(state: &[f64]) -> String {
    let bin = |value: &f64| ((value * 128.0).floor() + 128.0).clamp(-1.0, 255.0).to_string();
    state.iter().map(bin).collect::<Vec<_>>().join(" ")
}
