use willfit_data::{Error, reads_extension};

use super::*;

const GOOD: &str = "{\"input_ids\": [1, 2]}\n";

#[test]
fn pre_tokenised_rows_need_no_tokenizer() {
    let file = "\u{feff}{\"input_ids\": [5, 6, 7], \"attention_mask\": [1, 1, 1], \"id\": 9}\r\n \r\n\
        {\"input_ids\": [5], \"labels\": null}\r\n{\"input_ids\": [5, 6, 7], \"labels\": [5, -100, 8]}";
    let dataset = read(None, 9, "a.jsonl", file).unwrap();
    let expected = [[-100, 6, 7], [-100, -100, 8]].map(|labels| json!({"input_ids": [5, 6, 7], "labels": labels}));
    assert_eq!(json!(dataset.rows), json!(expected));
    assert_eq!(dataset.dropped[0].to_string(), "a.jsonl:3");
    for line in [r#"{"text": "a"}"#.into(), chat_line(&["a", "b"])] {
        assert!(matches!(read(None, 9, "a.jsonl", line), Err(Error::NeedsTokenizer { .. })));
    }
}

#[test]
fn rows_keep_their_order_and_the_first_bad_line_is_named() {
    let lines = String::from_iter((0..3000).map(|n| format!("{}\n", json!({"input_ids": [n / 100, n % 100]}))));
    let rows = read(None, 9, "a.jsonl", &lines).unwrap().rows;
    assert!(rows.iter().map(|row| row.input_ids[0] * 100 + row.input_ids[1]).eq(0..3000));
    assert_refused(read(None, 9, "a.jsonl", GOOD.repeat(1500) + &"?\n".repeat(900)), "a.jsonl:1501: ");
}

#[test]
fn fields_that_change_nothing_are_accepted() {
    let line = r#"{"id": 1, "prompt": "a", "tools": [], "system": "", "messages": [
        {"role": "user", "content": "a", "weight": 0, "tool_calls": null},
        {"role": "assistant", "content": "b", "weight": 1.0, "train": true}]}"#;
    let tokenizer = tokenizer(None);
    let rows = |line| read(Some(&tokenizer), 99, "a.jsonl", line).unwrap().rows;
    assert_eq!(rows(line.replace('\n', "")), rows(chat_line(&["a", "b"])));
}

#[test]
fn rows_that_cannot_be_honoured_are_refused_by_name() {
    let answer = |fields: &str| format!(r#"{{"messages": [{{"role": "assistant", {fields}}}]}}"#);
    let turns = [
        (r#""content": "a", "weight": 0"#, "`weight` in message 1"),
        (r#""content": "a", "loss_mask": false"#, "`loss_mask` in message 1"),
        (r#""content": "a", "reasoning_content": "b""#, "`reasoning_content`"),
        (r#""content": null, "tool_calls": [{}]"#, "`tool_calls`"),
        (r#""tool_calls": [{}]"#, "`tool_calls`"),
        (r#""content": [{"type": "text", "text": "a"}]"#, "typed parts"),
        (r#""content": null"#, "`content` of message 1 is null"),
        (r#""text": "a""#, "message 1 has no `content`"),
    ];
    let rows = [
        (r#"{"messages": [], "tools": "[{}]"}"#, "`tools` in this row"),
        (r#"{"messages": [], "system": "a"}"#, "`system` in this row"),
        (r#"{"messages": [], "chosen": [], "rejected": []}"#, "preference"),
        (r#"{"messages": [], "label": false}"#, "preference"),
        (r#"{"messages": [{"role": "\u001b[2J\u009b", "content": "a"}]}"#, r"role `\u{1b}[2J\u{9b}`"),
        (r#"{"messages": [3]}"#, "message 1 has no `role`"),
        (r#"{"messages": "a"}"#, "not a list"),
        (r#"{"conversations": []}"#, "ShareGPT"),
        (r#"{"instruction": "a", "output": "b", "text": "ab"}"#, "Alpaca"),
        (r#"{"prompt": "a", "completion": "b"}"#, "prompt and completion"),
        (r#"{"text": "a", "weight": 0.5}"#, "`weight` in this row"),
        (r#"{"text": null}"#, "only null"),
        (r#"{"text": 7}"#, "not a string"),
        (r#"{"body": "a"}"#, r#"only ["body"]"#),
        (r#"{"input_ids": [1, 2], "attention_mask": [1, 0]}"#, "`attention_mask[1]` is 0"),
        (r#"{"input_ids": [1, 2], "completion_mask": [0, 1]}"#, "`completion_mask`"),
        (r#"{"input_ids": [1, 2], "labels": [2]}"#, "`labels` has 1 entries"),
        (r#"{"input_ids": [1, 2], "labels": [1, -1]}"#, "`labels[1]` is -1"),
        (r#"{"input_ids": [1, 2.5]}"#, "`input_ids[1]` is 2.5"),
        (r#"{"input_ids": [1, 400]}"#, "token id 400 is past the model's vocabulary of 400"),
        (r#"{"input_ids": [1, 2], "labels": [1, 400]}"#, "token id 400"),
        (r#"{"text": "a"#, "not valid JSON"),
        ("[", "JSON array"),
    ];
    let turns = turns.map(|(fields, expected)| (answer(fields), expected));
    for (line, expected) in rows.map(|(line, expected)| (line.to_owned(), expected)).into_iter().chain(turns) {
        for expected in ["a.jsonl:2: ", expected] {
            assert_refused(read(None, 9, "a.jsonl", format!("{GOOD}{line}")), expected);
        }
    }
}

#[test]
fn files_that_cannot_be_read_are_refused() {
    assert_refused(read(None, 9, "a.CSV", "text\na"), "a.CSV: this is a CSV");
    assert_refused(read(None, 9, "a.parquet", b"PAR1\xff"), "Parquet");
    assert_refused(read(None, 9, "a\n.txt", b"a\ncaf\xe9"), r"a\n.txt:2: this is not UTF-8");
    assert_refused(read(None, 9, "a.jsonl", "\n"), "no rows");
    assert_refused(read(None, 9, "a.txt", "\n"), "a.txt: neither this row");
    assert_refused(read(None, 1, "a.jsonl", GOOD), "--max-length");
    assert_eq!(["a.JSONL", "a.md", "a.png", "txt"].map(reads_extension), [true, true, false, false]);
}
