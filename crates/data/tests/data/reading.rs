use willfit_data::{Error, reads_extension};

use super::*;

const GOOD: &str = "{\"input_ids\": [1, 2]}\n";

#[test]
fn pre_tokenised_rows_need_no_tokenizer() {
    let file = "\u{feff}{\"input_ids\": [5, 6, 7], \"attention_mask\": [1, 1, 1], \"id\": 9}\r\n \r\n\
        {\"input_ids\": [5], \"labels\": null}\r\n{\"input_ids\": [5, 6, 7], \"labels\": [5, -100, 8]}";
    let dataset = read(None, 9, "a.jsonl", file).unwrap();
    let expected = [[-100, 6, 7], [-100, -100, 8]].map(|labels| json!({"input_ids": [5, 6, 7], "labels": labels}));
    assert_eq!(json!(dataset.rows()), json!(expected));
    assert_eq!(dataset.dropped.first[0].to_string(), "a.jsonl:3");
    for line in [r#"{"text": "a"}"#.into(), chat_line(&["a", "b"])] {
        assert!(matches!(read(None, 9, "a.jsonl", line), Err(Error::NeedsTokenizer { .. })));
    }
}

#[test]
fn rows_keep_their_order_and_the_first_bad_line_is_named() {
    let lines = String::from_iter((0..3000).map(|n| format!("{}\n", json!({"input_ids": [n / 100, n % 100]}))));
    let rows = read(None, 9, "a.jsonl", &lines).unwrap().rows();
    assert!(rows.iter().map(|row| row.input_ids[0] * 100 + row.input_ids[1]).eq(0..3000));
    assert_refused(read(None, 9, "a.jsonl", GOOD.repeat(1500) + &"?\n".repeat(900)), "a.jsonl:1501: ");
}

#[test]
fn fields_that_change_nothing_are_accepted() {
    let line = r#"{"id": 1, "prompt": "a", "tools": [], "system": "", "messages": [
        {"role": "user", "content": "a", "weight": 0, "tool_calls": null},
        {"role": "assistant", "content": "b", "weight": 1.0, "train": true}]}"#;
    let tokenizer = tokenizer(None);
    let rows = |line| read(Some(&tokenizer), 99, "a.jsonl", line).unwrap().rows();
    assert_eq!(rows(line.replace('\n', "")), rows(chat_line(&["a", "b"])));
}

#[test]
fn rows_that_cannot_be_honoured_are_refused_by_name() {
    let answer = |fields: &str| format!(r#"{{"messages": [{{"role": "assistant", {fields}}}]}}"#);
    let turns = [
        (r#""content": "a", "weight": 0.5"#, "`weight` in message 1"),
        (r#""content": null, "tool_calls": [{}]"#, "has no function name"),
        (r#""tool_calls": [{"name": "f", "arguments": "{"}]"#, "`arguments`, a string, is not valid JSON"),
        (r#""tool_calls": [{"name": "f", "arguments": "\"{}\""}]"#, "not an object"),
        (r#""content": [{"type": "image_url"}]"#, "a part that is not text"),
        (r#""content": null"#, "`content` of message 1 is null"),
        (r#""words": "a""#, "message 1 has no `content`"),
    ];
    let deep = format!(r#"{{"text": "a", "note": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let rows = [
        (deep.as_str(), "nests 128 or more levels deep"),
        (r#"{"messages": [{"role": "user", "content": "a", "train": true}]}"#, "`train` in message 1"),
        (r#"{"messages": [{"role": "system", "content": "a"}], "system": "b"}"#, "differs from the system message"),
        (r#"{"text": "a", "system": "b"}"#, "`system` in this row"),
        (r#"{"prompt": "a", "completion": "b", "images": ["c.png"]}"#, "`images` in this row"),
        (r#"{"prompt": "a", "chosen": "b", "rejected": "c"}"#, "preference"),
        (r#"{"prompt": "a", "completion": "b", "label": "False"}"#, "preference"),
        (r#"{"prompt": "a", "response": "b", "label": 0}"#, "preference"),
        (r#"{"prompt": "a", "response": "b", "text": "a b", "label": 0}"#, "preference"),
        (r#"{"instruction": "say hi", "text": "hello"}"#, "--completion-column text"),
        (r#"{"question": "2+2", "choices": ["3", "4"], "answer": 1}"#, "`choices` in this row"),
        (r#"{"question": "a", "reasoning": "b", "answer": "c"}"#, "`reasoning` in this row"),
        (r#"{"messages": [{"role": "assistant", "content": "a"}], "response": "b"}"#, "`response` is not part"),
        (r#"{"messages": [{"role": "assistant", "content": "a"}], "prompt": "b"}"#, "`prompt` is not part"),
        (r#"{"prompt": "[{'role': 'user', 'content': 'a'}]", "completion": "b"}"#, "to_json"),
        (r#"{"prompt": "a", "completion": "[{'content': 'b', 'role': 'assistant'}]"}"#, "to_json"),
        (r#"{"messages": "[{'role': 'user', 'content': 'a'}]"}"#, "to_json"),
        (r#"{"messages": [], "label": false}"#, "preference"),
        (r#"{"messages": [{"role": "\u001b[2J\u009b", "content": "a"}]}"#, r"role `\u{1b}[2J\u{9b}`"),
        (r#"{"messages": [3]}"#, "message 1 has no `role`"),
        (r#"{"messages": 3}"#, "not a list"),
        (r#"{"question": "a", "answer": "b", "solution": "c"}"#, "both `answer` and `solution`"),
        (r#"{"instruction": "", "input": "a", "output": "b"}"#, "prompt is empty"),
        (r#"{"text": "a", "answer": "b"}"#, "no prompt"),
        (r#"{"role": "user", "content": "a"}"#, "a single message"),
        (r#"{"text": "a", "weight": 0.5}"#, "`weight` in this row"),
        (r#"{"text": 1.50}"#, "not a string"),
        (r#"{"body": "a"}"#, r#"its fields are ["body"]"#),
        (r#"{"input_ids": [1, 2], "attention_mask": [1, 0]}"#, "`attention_mask[1]` is 0"),
        (r#"{"input_ids": [1, 2], "completion_mask": [0, 1]}"#, "`completion_mask`"),
        (r#"{"input_ids": [1, 2], "labels": [2]}"#, "`labels` has 1 entries"),
        (r#"{"input_ids": [1, 2], "labels": [1, -1]}"#, "`labels[1]` is -1"),
        (r#"{"input_ids": [1, 2.5]}"#, "`input_ids[1]` is 2.5"),
        (r#"{"input_ids": [1, 400]}"#, "token id 400 is past the model's vocabulary of 400"),
        (r#"{"input_ids": [1, 2], "labels": [1, 400]}"#, "token id 400"),
        (r#"{"text": "a"#, "not valid JSON"),
        ("3", "not a JSON object"),
    ];
    let turns = turns.map(|(fields, expected)| (answer(fields), expected));
    for (line, expected) in rows.map(|(line, expected)| (line.to_owned(), expected)).into_iter().chain(turns) {
        for expected in ["a.jsonl:2: ", "--skip-bad-rows", expected] {
            assert_refused(read(None, 9, "a.jsonl", format!("{GOOD}{line}")), expected);
        }
    }
}

#[test]
fn files_that_cannot_be_read_are_refused() {
    assert_refused(
        read(None, 9, "a.CSV", "q,a\n1,2"),
        "a.CSV: no header names columns to train on; the first line is `q,a`",
    );
    assert_refused(read(None, 9, "a.csv", b"\xff\xfet\0e\0"), "not UTF-8");
    assert_refused(read(None, 9, "a.csv", b"PK\x03\x04"), "save it as CSV");
    assert_refused(read(None, 9, "a.jsonl.gz", b"\x1f\x8b"), "Unpack it");
    assert_refused(read(None, 9, "a.parquet", "version https://git-lfs"), "git lfs pull");
    assert_refused(read(None, 9, "a.parquet", b"PAR1\xff"), "footer is missing");
    assert_refused(read(None, 9, "a.rst", "Words."), "extension .txt");
    assert_refused(read(None, 9, "a\n.txt", b"a\ncaf\xe9"), r"a\n.txt:2: this is not UTF-8");
    assert_refused(read(None, 9, "a.jsonl", "\n"), "no rows");
    assert_refused(read(None, 9, "a.txt", "\n"), "a.txt: neither this row");
    assert_refused(read(None, 1, "a.jsonl", GOOD), "--max-length");
    assert_eq!(["a.JSONL", "a.md", "a.png", "txt"].map(reads_extension), [true, true, false, false]);
}

#[test]
fn bad_rows_are_skipped_only_on_request_and_then_counted_and_named() {
    let skipping =
        |bytes: &[u8]| InMemory::new("a.jsonl", bytes).dataset(None, &Options { skip_bad_rows: true, ..options() });
    let dataset = skipping(&[b"\xff\n".to_vec(), (GOOD.to_owned() + "{\"a\n").repeat(20).into()].concat()).unwrap();
    assert_eq!((dataset.rows().len(), dataset.skipped.count, dataset.skipped.first.len()), (20, 21, 10));
    assert!(named(&dataset.skipped)[0].starts_with("a.jsonl:1: this is not UTF-8"));
    assert!(named(&dataset.skipped)[1].starts_with("a.jsonl:3: this row is not valid JSON"));
    assert_refused(skipping(b"{}\n{}"), "a.jsonl:1: this row has no field to train on");
}
