//! Files that are one JSON object, files that are several joined, and Arrow.

use super::containers::{PAIRS, assert_gives_the_pairs, clean};
use super::*;

#[test]
fn one_object_may_hold_the_rows_or_the_columns() {
    let [questions, answers] = [0, 1].map(|at| PAIRS.map(|pair| pair[at]));
    let indexed =
        |keys: [&str; 3], cells: Value| Value::from_iter(keys.into_iter().zip(cells.as_array().unwrap().clone()));
    let by_index = |keys| json!({"question": indexed(keys, json!(questions)), "answer": indexed(keys, json!(answers))});
    let turns = PAIRS.map(|[q, a]| json!([{"role": "user", "content": q}, {"role": "assistant", "content": a}]));
    for document in [
        json!({"data": clean()}),
        json!({"version": 2, "tags": ["a"], "examples": clean(), "system": null, "about": {"by": "a model"}}),
        json!({"schema": {"fields": [{"name": "question"}]}, "data": clean()}),
        json!({"conversations": turns.clone().map(|turns| json!({"messages": turns}))}),
        json!({"dialogues": turns}),
        json!({"id": [1, 2, 3], "question": questions, "answer": answers}),
        json!({"messages": turns}),
        by_index(["0", "1", "10"]),
        by_index(["x", "y", "z"]),
        indexed(["0", "1", "2"], json!(clean())),
        json!({"columns": ["question", "answer"], "index": [0, 1, 2], "data": PAIRS}),
    ] {
        assert_gives_the_pairs("a.json", &document.to_string());
        assert_gives_the_pairs("a.txt", &format!("\u{feff}{document:#}\r\n"));
    }
}

#[test]
fn an_object_that_would_lose_something_is_refused() {
    let row = r#"{"prompt": "a", "completion": "b"}"#;
    for (file, expected) in [
        (format!(r#"{{"train": [{row}], "test": [{row}]}}"#), "both `train` and `test` hold rows"),
        (format!(r#"{{"data": [{row}], "system": "c"}}"#), "`system` stands beside the rows in `data`"),
        (format!(r#"{{"data": [{row}, {row}"#), "ends before its array does"),
        (format!(r#"{{"data": [{row}], "more"#), "what follows `data` is not valid JSON: EOF"),
        (format!(r#"{{"data": [{row}],}}"#), "trailing comma"),
        (format!("```json\n{row}\n```"), "a.json:1: this line is Markdown's code fence"),
        (format!("{row}\n// more to come"), "a.json:2: this line is a comment"),
        (format!("{{\"data\": [\n{row},\n{{\"q\": 1}}]}}"), "a.json:3 (row 2): this row has no field"),
        (r#"{"data": [{"q": "a", "r": "b"}]}"#.into(), r#"its fields are ["q","r"]"#),
        (
            r#"{"prompt": ["a", "b"], "completion": ["c"]}"#.into(),
            "`completion` has no cell to match row 2 of `prompt`",
        ),
        (r#"{"prompt": {"0": "a", "1": "b"}, "completion": {"1": "c", "0": "d"}}"#.into(), "no cell to match row 1"),
        (r#"{"columns": ["prompt", "completion"], "data": [["a"]]}"#.into(), "row 1 has 1 cells for 2 columns"),
        (r#"{"prompt": "a", "completion": "b", "prompt": "c", "completion": "d"}"#.into(), "the key `prompt` twice"),
        (r#"{"messages": [{"role": "user", "content": "a", "role": "assistant"}]}"#.into(), "the key `role` twice"),
        (
            r#"{"messages": "[{\"from\": \"gpt\", \"value\": \"a\", \"value\": \"b\"}]"}"#.into(),
            "the key `value` twice",
        ),
        (r#"{"_data_files": [{"filename": "a.arrow"}], "_split": null}"#.into(), "save_to_disk"),
    ] {
        assert_refused(read(Some(&terse()), 99, "a.json", file), expected);
    }
}

#[test]
fn a_wrapped_list_may_be_larger_than_a_row_and_columns_may_not() {
    let padding = " ".repeat(30_000);
    let rows = Vec::from_iter((0..1150).map(|n| format!("{{\"input_ids\": [{}, {}]}}{padding}", n / 100, n % 100)));
    let rows = read(None, 9, "a.json", format!("{{\"data\": [{}], \"version\": 1}}", rows.join(","))).unwrap().rows();
    assert!(rows.iter().map(|row| row.input_ids[0] * 100 + row.input_ids[1]).eq(0..1150));
    let columns = format!("{{\"input_ids\": [[1, 2],{}[3, 4]]}}", padding.repeat(1150));
    assert_refused(read(None, 9, "a.json", columns), "limit of 32 MiB. Put a row on each line");
}

#[test]
fn token_lists_may_be_long_and_other_values_may_not() {
    let (list, options) = (format!("[{}1]", "1,".repeat(260_000)), Options { max_length: u32::MAX, ..options() });
    let read = |row: String| InMemory::new("a.jsonl", row.as_bytes()).dataset(None, &options);
    let long = read(format!("{{\"input_ids\": {list}}}\n{{\"input_ids\": [1, 2]}}")).unwrap();
    assert_eq!(long.sizes()[0].tokens, 260_001);
    assert!(long.reading_bytes < 16 << 20, "a value for each token would take 18 MiB");
    assert_refused(read(format!("{{\"text\": \"a\", \"note\": {list}}}")), "over the limit of 250000 values");
}

#[test]
fn no_field_escapes_the_limit_on_messages() {
    let turns = |role: &str| vec![json!({"role": role, "content": "a"}); 1001];
    let calls = json!([{"role": "assistant", "tool_calls": vec![json!({"name": "f"}); 2001]}]);
    for (row, expected) in [
        (json!({"history": vec![["a", "b"]; 1001], "instruction": "c", "output": "d"}), "`history` has 2002 messages"),
        (json!({"prompt": turns("user"), "completion": turns("assistant")}), "has 2002 messages"),
        (json!({"conversation": vec![json!({"human": "a", "assistant": "b"}); 1001]}), "has 2002 messages"),
        (json!({"messages": calls}), "has 2001 tool calls"),
    ] {
        // With no tokenizer, so it is before any rendering.
        assert_refused(read(None, 9, "a.jsonl", row.to_string()), expected);
    }
}

#[test]
fn a_second_header_with_other_columns_stops_the_reading() {
    let skipping = Options { skip_bad_rows: true, ..options() };
    for header in ["Output,Input", "\u{feff}\"output\",\"input\"", "prompt,completion", "id,input,output"] {
        let file = format!("input,output\na,b\n\n{header}\nd,c\n");
        let read = InMemory::new("a.csv", file.as_bytes()).dataset(Some(&terse()), &skipping);
        assert_refused(read, "a.csv:4: `");
        assert_refused(super::read(Some(&terse()), 99, "a.csv", file), "is a second header");
    }
    let file = "input,output\nanswer,answer\n\u{feff}\"input\",\"output\",\nthe input,output\n";
    assert_eq!(read(Some(&terse()), 99, "a.csv", file).unwrap().sizes().len(), 2);
}

#[test]
fn flawed_rows_are_not_taken_for_prose() {
    let (tokenizer, row) = (terse(), r#"{"question": "a", "answer": "b"}"#);
    for (file, place) in [
        (format!("{{\"question\": \"a\" \"answer\": \"b\"}}\n{row}"), 1),
        ("\n{'q': 'a', 'r': 'b'}".into(), 2),
        ("{“question”: “a”, “answer”: “b”}".into(), 1),
        ("{question: \"a\", answer: \"b\"}".into(), 1),
        (format!("[\n{{\"question\": \"a\",}},\n{row}]"), 2),
        (format!("Here are the rows\n```json\n{row}\n{row}\n```"), 1),
    ] {
        for name in ["a.txt", "a.md"] {
            assert_refused(read(Some(&tokenizer), 99, name, &file), &format!("{name}:{place}: "));
        }
    }
    for text in ["{title: A song}\nLa la".into(), format!("A row looks so:\n{row}\nIt has two fields.")] {
        assert_eq!(
            marked(&tokenizer, &read(Some(&tokenizer), 999, "a.txt", &text).unwrap()),
            [format!("<s>«{text}</s>»")]
        );
    }
}

#[test]
fn utf16_is_named_wherever_it_is() {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let row = r#"{"text": "High tide"}"#;
    for (name, start, appended, place) in [
        ("a.txt", "One\r\nTwo\r\n", "Three\r\n", "a.txt:3: "),
        ("a.md", "", "Three", "a.md:1: "),
        ("a.txt", "", "\u{feff}潮", "a.txt: "),
        ("a.jsonl", &format!("{row}\n"), row, "a.jsonl:2: "),
        ("a.json", &format!("[{row}]\n"), row, "a.json:2: "),
        ("a.csv", "text\none\n", "two\r\n", "a.csv:3: "),
        ("a.csv", "", "text\none", "a.csv: "),
    ] {
        for expected in [place, "UTF-16"] {
            assert_refused(read(Some(&terse()), 99, name, [start.as_bytes(), &wide(appended)].concat()), expected);
        }
    }
    let escaped = |text: &str| read(Some(&terse()), 99, "a.jsonl", json!({"text": text}).to_string());
    assert_refused(escaped("T\0i\0d\0e\0"), "UTF-16");
    assert_eq!(escaped("a C string ends in \0").unwrap().sizes().len(), 1);
}

#[test]
fn an_arrow_stream_gives_the_rows_that_went_into_it() {
    let (tokenizer, file) = (terse(), fixture_bytes("table.arrow"));
    let expected = read(Some(&tokenizer), 999, "a.jsonl", fixture("table.jsonl")).unwrap().rows();
    assert_eq!(read(Some(&tokenizer), 999, "a.arrow", &file).unwrap().rows(), expected);
    assert_refused(read(Some(&tokenizer), 999, "a.arrow", &file[..file.len() - 50]), "it is cut short");
}
