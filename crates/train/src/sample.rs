//! Answers, a token at a time, with cached keys and values.

use serde::Serialize;
use willfit_graph::{Feed, Phase};
use willfit_ops::{Random, Scalars};

use crate::inputs::SAMPLE_ANSWER_TOKENS;
use crate::{Error, Result, Run};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(willfit_data::Message);

impl Message {
    /// Instructions, before the first user turn.
    pub fn system(text: &str) -> Self {
        Self(willfit_data::Message::new("system", text))
    }

    /// What the user says.
    pub fn user(text: &str) -> Self {
        Self(willfit_data::Message::new("user", text))
    }

    /// An earlier answer.
    pub fn assistant(text: &str) -> Self {
        Self(willfit_data::Message::new("assistant", text))
    }
}

/// How an answer is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// The longest answer.
    pub max_tokens: u32,
    /// 0 always takes the likeliest token.
    pub temperature: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { max_tokens: SAMPLE_ANSWER_TOKENS, temperature: 0.0 }
    }
}

/// The JSON of `willfit chat --prompt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// Without the token that ended it.
    pub text: String,
    /// The tokens of `text`.
    pub tokens: Vec<u32>,
    /// False when it ran out of tokens before the model ended its turn.
    pub finished: bool,
}

impl Run {
    /// Answers the conversation, and passes each new piece of text to `on_text`. The run must be a chat, or have a
    /// `sample` setting, so that its plan has room for the cache. The last step's weights answer, even with `ema`.
    ///
    /// The prompt is written as the settings write a row. A system message here replaces `system_prompt`.
    pub async fn answer(
        &mut self,
        messages: &[Message],
        how: Sampling,
        mut on_text: impl FnMut(&str),
    ) -> Result<Answer> {
        if !(0.0..=100.0).contains(&how.temperature) {
            return Err(Error::bad_input("--temperature", "it is out of range", "Give a number from 0 to 100"));
        }
        let mut row = self.inputs.prompt(messages.iter().map(|message| message.0.clone()).collect())?;
        let tokenizer = self.inputs.tokenizer()?.clone();
        let mut decoder = tokenizer.stream_decoder();
        let mut answer = Answer { text: String::new(), tokens: Vec::new(), finished: false };
        self.check_prompt(&row)?;
        while answer.tokens.len() < how.max_tokens as usize && row.len() < self.sample_capacity() {
            let token = self.next_token(&row, how.temperature).await?;
            answer.finished = tokenizer.stop_tokens().contains(&token);
            if answer.finished {
                break;
            }
            row.push(token);
            answer.tokens.push(token);
            on_text(&decoder.push(token)?);
        }
        answer.text = tokenizer.decode(&answer.tokens)?;
        Ok(answer)
    }

    fn sample_capacity(&self) -> usize {
        let program = &self.machine.plan.program;
        let cache = program.tensors.iter().find(|tensor| tensor.role == willfit_graph::Role::Cache);
        cache.map_or(0, |tensor| tensor.rows as usize)
    }

    fn check_prompt(&self, row: &[u32]) -> Result<()> {
        let (capacity, vocabulary) = (self.sample_capacity(), self.graph.vocabulary());
        if row.is_empty() {
            return Err(Error::bad_input("the prompt", "it has no tokens", "Write something"));
        }
        if row.len() >= capacity {
            let cause = format!("it has {} tokens, and the plan has room for {capacity}", row.len());
            return Err(Error::bad_input("the conversation", cause, "Start a new one, or raise --max-length"));
        }
        match row.iter().find(|&&id| id >= vocabulary) {
            None => Ok(()),
            Some(id) => {
                let cause = format!("it gives the id {id}, and the model has only {vocabulary}");
                Err(Error::bad_input("the tokenizer", cause, "Use the model's own"))
            }
        }
    }

    /// Only what is not cached from the last call is fed.
    #[doc(hidden)]
    pub async fn next_token(&mut self, row: &[u32], temperature: f64) -> Result<u32> {
        self.check_prompt(row)?;
        let known = self.cached.iter().zip(row).take_while(|(a, b)| a == b).count().min(row.len() - 1);
        self.cached.clear();
        let logits = self.logits_after(&Feed::continuing(known as u32, &row[known..])).await?;
        self.cached = row.to_vec();
        let random = Random::new(self.inputs.settings.seed.unwrap_or_default()).named("sampling");
        Ok(draw(&logits, temperature, row.iter().fold(random, |random, &id| random.fork(id.into())).unit(0)))
    }

    pub(crate) async fn sample_from(&mut self, feed: &Feed) -> Result<()> {
        self.machine.feed(feed).await?;
        self.replay(Phase::Sampling, feed, &Scalars::default()).await
    }

    pub(crate) async fn logits_after(&mut self, feed: &Feed) -> Result<Vec<f32>> {
        self.sample_from(feed).await?;
        let mut logits: Vec<f32> = Vec::new();
        for part in self.machine.plan.program.ports.logits.clone() {
            let (start, cols) = (logits.len(), self.machine.plan.program.tensor(part.tensor).cols as usize);
            logits.resize(start + cols.next_multiple_of(4), 0.0);
            self.machine.read(part.tensor, 0, 0, bytemuck::cast_slice_mut(&mut logits[start..])).await?;
            logits.truncate(start + cols);
        }
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(self.diverged("sampling", "the logits are not finite"));
        }
        if let Some(cap) = self.graph.head().and_then(|head| head.softcap) {
            logits.iter_mut().for_each(|logit| *logit = cap * (*logit / cap).tanh());
        }
        Ok(logits)
    }
}

/// The token at which the softmax's running sum passes `quantile`.
pub(crate) fn draw(logits: &[f32], temperature: f64, quantile: f32) -> u32 {
    let (likeliest, &largest) = logits.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1)).expect("not empty");
    if temperature == 0.0 {
        return likeliest as u32;
    }
    let weights = logits.iter().map(|&logit| (f64::from(logit - largest) / temperature).exp());
    let mut left = f64::from(quantile) * weights.clone().sum::<f64>();
    let passed = weights.clone().position(|weight| {
        left -= weight;
        left < 0.0
    });
    passed.unwrap_or(likeliest) as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn tokens_are_drawn_by_their_softmax() {
        // At temperature 2 these have the probabilities 1/6, 3/6 and 2/6.
        let logits = [1f32, 9.0, 4.0].map(f32::ln);
        let drawn = [0.0, 0.16, 0.17, 0.66, 0.67, 0.999].map(|quantile| super::draw(&logits, 2.0, quantile));
        assert_eq!(drawn, [0, 0, 1, 1, 2, 2]);
        assert_eq!(super::draw(&logits, 0.0, 0.999), 1);
    }
}
