//! Damaged files of every container give rows or a printable message, and never a panic.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

#[derive(Clone, Debug)]
enum Damage {
    Set(Index, u8),
    Insert(Index, &'static [u8]),
    /// In place, which leaves a binary file's offsets right and so gets further into it.
    Overwrite(Index, &'static [u8]),
    Remove(Index, usize),
    Truncate(Index),
}

const PIECES: [&[u8]; 14] = [
    b"\"",
    b",",
    b"\r",
    b"\n",
    b"[",
    b"}",
    b"null",
    b"\x1b[2J",
    b"\\u001b",
    b"\xef\xbb\xbf",
    b"\xef\xb7\x921\xef\xb7\x93",
    b"\xfe\xff\xff\xff\x0f",
    b"\0\0\0\0",
    b"</think></s>",
];

fn damage() -> impl Strategy<Value = Damage> {
    let (at, piece) = (any::<Index>, || select(&PIECES[..]));
    prop_oneof![
        4 => (at(), any::<u8>()).prop_map(|(at, byte)| Damage::Set(at, byte)),
        3 => (at(), piece()).prop_map(|(at, piece)| Damage::Insert(at, piece)),
        3 => (at(), piece()).prop_map(|(at, piece)| Damage::Overwrite(at, piece)),
        1 => (at(), 1..40_usize).prop_map(|(at, count)| Damage::Remove(at, count)),
        1 => at().prop_map(Damage::Truncate),
    ]
}

fn apply(bytes: &mut Vec<u8>, damage: &Damage) {
    let (at, removed, added) = match damage {
        Damage::Set(at, byte) => (at, 1, std::slice::from_ref(byte)),
        Damage::Insert(at, piece) => (at, 0, *piece),
        Damage::Overwrite(at, piece) => (at, piece.len(), *piece),
        Damage::Remove(at, count) => (at, *count, &[][..]),
        Damage::Truncate(at) => (at, bytes.len(), &[][..]),
    };
    let start = at.index(bytes.len() + 1);
    bytes.splice(start..bytes.len().min(start + removed), added.iter().copied());
}

fn survives(name: &str, file: Vec<u8>) {
    let tokenizer = tokenizer(Some(&stock("qwen3")));
    let config = Config { cases: 400, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() };
    let outcomes = Cell::new([0, 0]);
    let cases = (prop::collection::vec(damage(), 1..4), any::<bool>());
    let result = TestRunner::new(config).run(&cases, |(damages, skip_bad_rows)| {
        let mut bytes = file.clone();
        damages.iter().for_each(|damage| apply(&mut bytes, damage));
        let read = InMemory::new(name, &bytes).dataset(Some(&tokenizer), &Options { skip_bad_rows, ..options() });
        outcomes.update(|[kept, refused]| if read.is_ok() { [kept + 1, refused] } else { [kept, refused + 1] });
        let message = read.as_ref().map_or_else(ToString::to_string, |dataset| named(&dataset.skipped).concat());
        prop_assert!(!message.contains(char::is_control), "{message:?}");
        for row in read.iter().flat_map(Dataset::rows) {
            prop_assert!(row.trained_tokens() > 0 && row.input_ids.iter().all(|&id| id < VOCABULARY));
        }
        Ok(())
    });
    result.unwrap();
    assert!(outcomes.get().iter().all(|&count| count > 0), "{name} was always read or never: {outcomes:?}");
}

#[test]
fn json() {
    survives("a.jsonl", fixture_bytes("table.jsonl"));
    survives("a.json", format!("{:#}", json!({"data": cases("table.jsonl")[2..], "version": 1})).into());
    survives("a.json", r#"{"prompt": {"0": "a", "1": "b"}, "output": {"0": [1], "1": "the second answer"}}"#.into());
    survives("a.json", format!("{:#}", json!(cases("table.jsonl"))).into());
}

#[test]
fn tables() {
    let table = "\u{feff}Title\r\nsystem;instruction;history;output\r\nS;\"a\"\"\nb\";\"[[\"\"1\"\",\"\"2\"\"]]\";007\r\n;é;;c\r\n";
    survives("a.csv", table.into());
    survives("a.tsv", table.replace(';', "\t").into());
    survives("a.csv", "text\n\"a,b\"\n\nc\n".into());
}

#[test]
fn text() {
    survives("a.txt", "<s>Café ⚓\r\nThe tide is high.".into());
}

#[test]
fn arrow() {
    survives("a.arrow", fixture_bytes("table.arrow"));
}

#[test]
fn parquet() {
    for name in ["snappy.parquet", "zstd.parquet", "plain.parquet"] {
        survives(name, fixture_bytes(name));
    }
}
