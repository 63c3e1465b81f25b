//! Expected ids and masks come from transformers, through `../make_fixtures.py`.

mod chat;
mod order;
mod reading;
mod text;

use serde_json::{Value, json};
use willfit_data::{Dataset, Reader, Result, Row, Tokenizer, TokenizerFiles, UNTRAINED};

const BOS: u32 = 0;
const EOS: u32 = 1;
const VOCABULARY: u32 = 400;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn cases(name: &str) -> Vec<Value> {
    fixture(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    Some(value.to_string().into())
}

/// Pad equals EOS, as it often does.
fn files(kind: &str, template: Option<&str>) -> TokenizerFiles {
    TokenizerFiles {
        origin: "tiny".into(),
        tokenizer: fixture(&format!("{kind}.json")).into(),
        tokenizer_config: bytes(json!({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "pad_token": "</s>"})),
        chat_template: template.map(Vec::from),
        ..TokenizerFiles::default()
    }
}

fn tokenizer(template: Option<&str>) -> Tokenizer {
    Tokenizer::new(&files("bytes", template)).unwrap()
}

/// A template as models ship it: with no generation tags.
fn stock(style: &str) -> String {
    let tagged = fixture(&format!("{style}.jinja"));
    tagged.replace(" generation %}", " if true %}").replace(" endgeneration %}", " endif %}")
}

fn read(tokenizer: Option<&Tokenizer>, max_length: u32, name: &str, bytes: impl AsRef<[u8]>) -> Result<Dataset> {
    let mut reader = Reader::new(tokenizer, max_length, VOCABULARY);
    reader.add_file(name, bytes.as_ref())?;
    reader.finish()
}

/// A line in which the user and the assistant take turns.
fn chat_line(contents: &[&str]) -> String {
    let turn = |(content, role)| json!({"role": role, "content": content});
    let messages = contents.iter().zip(["user", "assistant"].into_iter().cycle()).map(turn);
    format!("{}\n", json!({"messages": Value::from_iter(messages)}))
}

fn trained_ids(row: &Row) -> Vec<u32> {
    row.labels.iter().filter(|&&label| label != UNTRAINED).map(|label| label.cast_unsigned()).collect()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, expected: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted; expected {expected:?}")).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains(char::is_control), "{message:?}");
}
