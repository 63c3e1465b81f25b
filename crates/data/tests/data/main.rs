//! Expected ids and masks come from transformers, through `../make_fixtures.py`.

mod advice;
mod chat;
mod containers;
mod damage;
mod dataset;
mod documents;
mod flags;
mod native;
mod order;
mod packs;
mod reading;
mod shapes;
mod templates;
mod text;

use std::cell::Cell;

use serde_json::{Value, json};
use willfit_data::{Dataset, Options, Reader, Result, Row, Tally, Tokenizer, TokenizerFiles, UNTRAINED};
use willfit_formats::{BoxFuture, File};

const BOS: u32 = 0;
const EOS: u32 = 1;
const VOCABULARY: u32 = 400;

fn fixture_bytes(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn fixture(name: &str) -> String {
    String::from_utf8(fixture_bytes(name)).unwrap()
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

struct InMemory<'a> {
    name: &'a str,
    bytes: &'a [u8],
    largest_read_bytes: Cell<usize>,
}

impl<'a> InMemory<'a> {
    fn new(name: &'a str, bytes: &'a [u8]) -> Self {
        Self { name, bytes, largest_read_bytes: Cell::new(0) }
    }

    fn dataset(&self, tokenizer: Option<&Tokenizer>, options: &Options) -> Result<Dataset> {
        let mut reader = Reader::new(tokenizer, options);
        pollster::block_on(reader.add_file(self))?;
        reader.finish()
    }
}

impl File for InMemory<'_> {
    fn name(&self) -> String {
        self.name.into()
    }

    fn size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, willfit_formats::Result<()>> {
        self.largest_read_bytes.update(|largest| largest.max(into.len()));
        into.copy_from_slice(&self.bytes[offset_bytes as usize..][..into.len()]);
        Box::pin(async { Ok(()) })
    }
}

fn options() -> Options {
    Options { max_length: 9999, vocabulary: VOCABULARY, ..Options::default() }
}

fn read(tokenizer: Option<&Tokenizer>, max_length: u32, name: &str, bytes: impl AsRef<[u8]>) -> Result<Dataset> {
    InMemory::new(name, bytes.as_ref()).dataset(tokenizer, &Options { max_length, ..options() })
}

trait Rows {
    fn rows(&self) -> Vec<Row>;
}

impl Rows for Dataset {
    fn rows(&self) -> Vec<Row> {
        (0..self.sizes().len()).map(|index| self.row(index).unwrap()).collect()
    }
}

/// Each row's text, with what is trained between « and ».
fn marked(tokenizer: &Tokenizer, dataset: &Dataset) -> Vec<String> {
    let text = |row: &Row| {
        let tokens: Vec<_> = row.input_ids.iter().zip(&row.labels).map(|(&id, &label)| (id, label >= 0)).collect();
        let runs = tokens.chunk_by(|a, b| a.1 == b.1).map(|run| {
            let text = tokenizer.decode(&Vec::from_iter(run.iter().map(|token| token.0))).unwrap();
            if run[0].1 { format!("«{text}»") } else { text }
        });
        runs.collect()
    };
    dataset.rows().iter().map(text).collect()
}

/// The shortest template that shows every part of a conversation.
fn terse() -> Tokenizer {
    tokenizer(Some(
        "{{ tools | tojson if tools }}{% for m in messages %}<s>{{ m.role[0] }}<|im_start|>{{ m.content }}\
         {% for call in m.tool_calls %}<think>{{ call.function | tojson }}</think>{% endfor %}</s>{% endfor %}\
         {{ '<s>a<|im_start|>' if add_generation_prompt }}",
    ))
}

fn named<T: ToString>(tally: &Tally<T>) -> Vec<String> {
    tally.first.iter().map(T::to_string).collect()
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
