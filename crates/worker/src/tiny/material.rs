//! What a tiny model learns from, and the files of a blank model that suits it.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::memory::Memory;

/// The folder of the model before any training, and the data's file.
pub const BLANK: &str = "blank-model";
pub const ROWS: &str = "rows.jsonl";

const END: &str = "<end>";
/// With a code that no text has, so that a user's `<end>` stays text.
const END_OF_TEXT: &str = "<end\u{ffff}>";
const UNKNOWN: &str = "<?>";
const HEAD_DIM: u32 = 16;
/// More than any pair takes.
const PAIR_TOKENS: u32 = 16;
const TEXT_ROW_CHARACTERS: usize = 32;
const PROMPT_CHARACTERS: usize = 8;

pub struct Material {
    vocabulary: Vec<String>,
    /// A token for each character, and not for each word and digit.
    is_text: bool,
    /// As JSON Lines.
    rows: String,
    /// Prompts, each with its right answer if it has one.
    pub probes: Vec<(String, Option<String>)>,
}

impl Material {
    /// Prompts with their answers, in digits and these words. The probes must not be among the pairs.
    pub fn of_pairs<'a>(
        words: impl Iterator<Item = &'a str>,
        pairs: impl Iterator<Item = (String, String)>,
        probes: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let row = |(prompt, answer)| {
            let turns = [("user", prompt), ("assistant", answer)];
            json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))})
        };
        let digits = (0..10).map(|digit| digit.to_string());
        Self {
            vocabulary: ["="].into_iter().chain(words).map(str::to_owned).chain(digits).collect(),
            is_text: false,
            rows: lines(pairs.map(row)),
            probes: probes.into_iter().map(|(prompt, answer)| (prompt, Some(answer))).collect(),
        }
    }

    /// Overlapping pieces of the first `share` of a text. The vocabulary is that of all of it.
    pub fn of_text(text: &str, share: f64) -> Self {
        let all = Vec::from_iter(text.chars());
        let used = &all[..(all.len() as f64 * share) as usize];
        let pieces = used.windows(TEXT_ROW_CHARACTERS).step_by((used.len() / 600).max(1));
        let word_starts = Vec::from_iter(used.windows(PROMPT_CHARACTERS + 1).filter(|run| run[0].is_whitespace()));
        let prompts = word_starts.iter().step_by(word_starts.len() / 2 + 1).map(|run| &run[1..]);
        let prompts = [&used[..PROMPT_CHARACTERS]].into_iter().chain(prompts.skip(1));
        Self {
            vocabulary: BTreeSet::from_iter(&all).into_iter().map(char::to_string).collect(),
            is_text: true,
            rows: lines(pieces.map(|piece| json!({"text": String::from_iter(piece)}))),
            probes: prompts.map(|prompt| (String::from_iter(prompt), None)).collect(),
        }
    }

    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// Room for a row, and for a prompt with its answer.
    pub fn row_tokens(&self) -> u32 {
        if self.is_text { TEXT_ROW_CHARACTERS as u32 + 1 } else { PAIR_TOKENS }
    }

    /// An untrained model would ramble for as long as it may.
    pub fn answer_tokens(&self) -> u32 {
        if self.is_text { (TEXT_ROW_CHARACTERS - PROMPT_CHARACTERS) as u32 } else { 6 }
    }

    /// Beside `files`: the rows, and a config and a tokenizer in [`BLANK`].
    pub fn files(&self, mut files: Memory, width: u32, layers: u32) -> Memory {
        let end = if self.is_text { END_OF_TEXT } else { END };
        let tokens = [end, UNKNOWN].into_iter().chain(self.vocabulary.iter().map(String::as_str));
        let vocabulary: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token.to_owned(), json!(id))).collect();
        let config = json!({
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            "vocab_size": vocabulary.len(),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": width / HEAD_DIM,
            "num_key_value_heads": width / HEAD_DIM,
            "max_position_embeddings": self.row_tokens(),
            "rope_theta": 20.0,
            "initializer_range": 0.1 * (32.0 / f64::from(width)).sqrt(),
            "tie_word_embeddings": false,
            "dtype": "float32",
        });
        let mut tokenizer = json!({
            "added_tokens": [{
                "id": 0, "content": end, "special": true,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            }],
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Digits", "individual_digits": true}],
            },
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN},
        });
        if self.is_text {
            let each = json!({"Regex": r"[\s\S]"});
            tokenizer["pre_tokenizer"] =
                json!({"type": "Split", "pattern": each, "behavior": "Isolated", "invert": false});
            tokenizer["decoder"] = json!({"type": "Fuse"});
        }
        let template = format!(
            "{{% for message in messages %}}{{{{ message.content }}}}\
             {{{{ eos_token if message.role == 'assistant' else '{}' }}}}{{% endfor %}}",
            if self.is_text { "" } else { " = " }
        );
        let tokenizer_config = json!({"eos_token": end, "chat_template": template});
        for (name, contents) in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", tokenizer_config)] {
            files.append(&format!("{BLANK}/{name}.json"), contents.to_string().as_bytes());
        }
        files.append(ROWS, self.rows.as_bytes());
        files
    }
}

fn lines(rows: impl Iterator<Item = Value>) -> String {
    rows.map(|row| format!("{row}\n")).collect()
}
