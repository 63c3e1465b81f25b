//! Every shape of row, against the text that it should become.

use willfit_data::Columns;

use super::*;

pub fn read_rows(options: &Options, rows: &[Value]) -> Result<Dataset> {
    let lines = String::from_iter(rows.iter().map(|row| format!("{row}\n")));
    InMemory::new("a.jsonl", lines.as_bytes()).dataset(Some(&terse()), options)
}

/// `<u>`, `<a>` and so on stand for the start of a turn.
pub fn shown(dataset: &Dataset) -> Vec<String> {
    marked(&terse(), dataset).iter().map(|text| text.replace("<|im_start|>", ">").replace("<s>", "<")).collect()
}

#[track_caller]
pub fn assert_reads_as(columns: &Columns, row: Value, expected: &str) {
    let dataset = read_rows(&Options { columns: columns.clone(), ..options() }, std::slice::from_ref(&row));
    assert_eq!(shown(&dataset.unwrap_or_else(|error| panic!("{row}: {error}"))).concat(), expected, "{row}");
}

#[track_caller]
pub fn assert_all_read_as(rows: impl IntoIterator<Item = Value>, expected: &str) {
    for row in rows {
        assert_reads_as(&Columns::default(), row, expected);
    }
}

pub fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[test]
fn one_exchange_in_every_shape() {
    let (asked, answered) = (turn("user", "Q"), turn("assistant", "7"));
    let parts = json!([{"type": "text", "text": ""}, {"type": "text", "text": "Q", "image_url": null}]);
    let rows = [
        json!({"messages": [asked, answered]}),
        json!({"Messages": json!([{"Role": "User", "Content": "Q", "id": 3}, answered]).to_string()}),
        json!({"messages": [{"role": "user", "content": parts}, answered], "text": "a copy"}),
        json!({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "7"}]}),
        json!({"conversations": [{"from": "user", "value": "Q"}, {"from": "assistant", "value": "7"}]}),
        json!({"instruction": "Q", "output": "7", "text": "a copy"}),
        json!({"instruction": "Q", "input": null, "output": "7", "system": null, "history": []}),
        json!({"instruction": "Q", "input": "", "output": "7"}),
        json!({"input": "Q", "output": "7"}),
        json!({"prompt": "Q", "completion": "7"}),
        json!({"prompt": [asked], "completion": [answered]}),
        json!({"question": "Q", "answer": 7, "id": 1}),
        json!([[asked, answered]]),
        json!({"messages": [{"role": "user", "content": [{"type": "text", "value": "Q"}], "loss_weight": 0.0}, answered]}),
        json!({"conversation": [{"human": "Q", "assistant": "7"}]}),
        json!({"conversation": [{"system": "", "input": "Q", "output": "7"}]}),
        json!({"conversation": [["Q", "7"]]}),
        json!({"messages": [["human", "Q"], ["ai", "7"]]}),
        json!({"prompt": asked, "completion": answered}),
        json!({"prompt": "Q", "completion": [{"type": "text", "text": "7"}]}),
    ];
    assert_all_read_as(rows, "<u>Q</s><a>«7</s>»");
}

#[test]
fn a_system_message_history_and_input_come_from_beside_the_turns() {
    let turns = [("human", "1"), ("gpt", "2"), ("human", "3\n\n4"), ("gpt", "5")];
    let rows = [
        json!({"system": "S", "history": [["1", "2"]], "instruction": "3", "input": "4", "output": "5"}),
        json!({"System Prompt": "S", "history": "[[\"1\", \"2\"]]", "question": "3", "context": "4", "response": "5"}),
        json!({"system": "S", "conversations": turns.map(|(from, value)| json!({"from": from, "value": value}))}),
    ];
    assert_all_read_as(rows, "<s>S</s><u>1</s><a>«2</s>»<u>3\n\n4</s><a>«5</s>»");
}

#[test]
fn a_chat_may_end_on_a_user_turn() {
    let row = json!({"messages": [turn("user", "1"), turn("assistant", "2"), turn("user", "3")]});
    assert_all_read_as([row], "<u>1</s><a>«2</s>»<u>3</s>");
}

#[test]
fn answers_that_are_flagged_off_or_part_of_the_prompt_are_not_trained() {
    let flags = [("weight", json!(0)), ("weight", json!(0.0)), ("loss", json!(false)), ("train", json!(false))];
    let flags = flags.into_iter().chain([("trainable", json!("false")), ("loss_mask", json!(0))]);
    let [one, three, four] = [turn("user", "1"), turn("user", "3"), turn("assistant", "4")];
    let rows = flags
        .map(|(flag, off)| json!({"messages": [one, {"role": "assistant", "content": "2", flag: off}, three, four]}));
    let in_prompt = json!({"prompt": [one, turn("assistant", "2"), three], "completion": [four]});
    assert_all_read_as(rows.chain([in_prompt]), "<u>1</s><a>2</s><u>3</s><a>«4</s>»");
}

#[test]
fn tool_calls_are_the_same_however_they_were_stored() {
    let (asked, result) = (turn("user", "Q"), json!({"role": "tool", "content": {"m": 2}}));
    let row = |tools: Value, answer: Value| json!({"tools": tools, "messages": [asked, answer, result]});
    let answer = |arguments: Value| json!({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]});
    let (tools, flat) = (json!([{"name": "f", "default": null}]), json!({"name": "f", "arguments": {"a": "1"}}));
    let shared = [("human", "Q".into()), ("function_call", flat.to_string()), ("observation", r#"{"m": 2}"#.into())];
    let parts = json!({"role": "assistant", "content": [{"type": "tool_call", "value": flat.to_string()}]});
    let swift = [asked.clone(), turn("tool_call", &flat.to_string()), turn("tool_response", r#"{"m": 2}"#)];
    let rows = [
        row(json!([{"type": "function", "function": tools[0]}]), parts),
        row(json!([{"type": "function", "name": "f", "default": null}]), answer(json!({"a": "1"}))),
        json!({"functions": [{"function": tools[0]}], "messages": swift}),
        row(tools.clone(), answer(json!({"a": "1"}))),
        row(tools.to_string().into(), answer(r#"{"a":"1"}"#.into())),
        row(json!([{"name": "f", "default": null, "other": null}]), answer(json!({"a": "1", "b": null}))),
        row(tools.clone(), json!({"role": "assistant", "function_call": flat})),
        json!({"tools": tools, "conversations": shared.map(|(from, value)| json!({"from": from, "value": value}))}),
    ];
    // The added token after the arguments does not end the turn.
    let call = r#"<think>{"name": "f", "arguments": {"a": "1"}}</think>"#;
    let wrapped = r#"[{"type": "function", "function": {"name": "f", "default": null}}]"#;
    assert_all_read_as(rows, &format!(r#"{wrapped}<u>Q</s><a>«{call}</s>»<t>{{"m": 2}}</s>"#));
}

#[test]
fn calls_in_messages_of_their_own_join_the_answer_before_them() {
    let call = turn("tool_call", r#"{"name": "f"}"#);
    let row = json!({"messages": [turn("user", "Q"), turn("assistant", "Wait."), call, call]});
    let calls = r#"<think>{"name": "f", "arguments": {}}</think>"#.repeat(2);
    assert_all_read_as([row], &format!("<u>Q</s><a>«Wait.{calls}</s>»"));
}

#[test]
fn an_answer_that_is_json_is_trained_as_its_text() {
    for (answer, text) in [
        (
            json!({"to": "Åre", "from": "Brest", "crew": [1, null]}),
            r#"{"to": "Åre", "from": "Brest", "crew": [1, null]}"#,
        ),
        (json!([{"name": "Bo", "role": "cook"}]), r#"[{"name": "Bo", "role": "cook"}]"#),
        (json!(["a", 2]), r#"["a", 2]"#),
        (json!(false), "false"),
    ] {
        let rows =
            [json!({"input": "Q", "output": answer}), json!({"messages": [turn("user", "Q")], "answer": answer})];
        assert_all_read_as(rows, &format!("<u>Q</s><a>«{text}</s>»"));
    }
}

#[test]
fn a_completion_continues_its_prompt_and_a_token_across_the_join_is_trained() {
    let row = |prompt: &str, completion: &str| json!({"prompt": prompt, "completion": completion}).to_string();
    let base = tokenizer(None);
    let dataset = read(Some(&base), 99, "a.jsonl", row("The ti", "de is high")).unwrap();
    assert_eq!(marked(&base, &dataset), ["<s>The« tide is high</s>»"]);
    let whole = read(Some(&base), 99, "a.txt", "The tide is high").unwrap();
    assert_eq!(dataset.rows()[0].input_ids, whole.rows()[0].input_ids);

    // A prompt that has been through the template does not go through it again.
    let chat = tokenizer(Some(&stock("llama3")));
    for completion in ["7", "7<|eot_id|>"] {
        let dataset = read(Some(&chat), 99, "a.jsonl", row("<s>Q\n", completion)).unwrap();
        assert_eq!(marked(&chat, &dataset), ["<s>Q\n«7<|eot_id|>»"]);
    }
}

#[test]
fn named_columns_replace_the_usual_ones() {
    let name = |name: &str| Some(name.to_owned());
    let exchange = [turn("user", "Q"), turn("assistant", "A")];
    let row =
        json!({"My Q": "Q", "a": "A", "rules": "S", "text": "T", "weight": 70, "chosen": exchange, "rejected": 1});
    let pair = Columns { prompt: name("my q"), completion: name("A"), ..Columns::default() };
    for (columns, expected) in [
        (pair.clone(), "<u>Q</s><a>«A</s>»"),
        (Columns { system: name("rules"), ..pair.clone() }, "<s>S</s><u>Q</s><a>«A</s>»"),
        (Columns { completion: name("chosen"), ..pair.clone() }, "<u>Q</s><a>«A</s>»"),
        (Columns { messages: name("chosen"), ..Columns::default() }, "<u>Q</s><a>«A</s>»"),
        (Columns { text: name("rules"), ..Columns::default() }, "<«S</s>»"),
    ] {
        assert_reads_as(&columns, row.clone(), expected);
    }
    let misnamed = Options { columns: Columns { system: name("rule"), ..pair }, ..options() };
    assert_refused(InMemory::new("a.jsonl", row.to_string().as_bytes()).dataset(None, &misnamed), "no column `rule`");
}

#[test]
fn an_answer_beside_a_conversation_ends_it_unless_it_is_a_copy() {
    let [one, two, three, four] =
        [turn("user", "1"), turn("assistant", "2"), turn("user", "3"), turn("assistant", "4")];
    let rows = [
        json!({"messages": [one, two, three], "response": "4"}),
        json!({"messages": [one, two, three], "completion": [four]}),
        json!({"messages": [one, two, three, four], "prompt": "1", "answer": 4}),
    ];
    assert_all_read_as(rows, "<u>1</s><a>«2</s>»<u>3</s><a>«4</s>»");
}

#[test]
fn a_text_may_hold_its_prompt_and_fields_that_go_unused_are_named() {
    let row = json!({"id": 1, "instruction": "Q", "text": "Q A", "source": 0, "note": ""});
    let dataset = read(Some(&terse()), 99, "a.jsonl", row.to_string()).unwrap();
    assert_eq!(Vec::from_iter(dataset.unused_fields), ["instruction", "source"]);
    assert_all_read_as([row], "<«Q A</s>»");
    let columns = Columns { completion: Some("text".into()), ..Columns::default() };
    assert_reads_as(&columns, json!({"instruction": "Q", "text": "A"}), "<u>Q</s><a>«A</s>»");
}
