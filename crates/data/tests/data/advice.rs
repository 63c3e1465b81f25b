//! Rows that need a choice are refused, and the flags in the refusal read them rightly.

use willfit_data::{Columns, PromptTemplate};

use super::shapes::{assert_reads_as, read_rows, shown, turn};
use super::*;

/// Reads the rows with the flags of the refusal's clause at this index.
#[track_caller]
fn following(clause: usize, rows: &[Value]) -> Dataset {
    let refusal = read_rows(&options(), rows).err().expect("a refusal").to_string();
    let words = Vec::from_iter(refusal.split(';').nth(clause).unwrap().split([' ', '.']));
    let given = |flag: &str| words.iter().position(|word| *word == flag).map(|at| words[at + 1].to_owned());
    let columns = Columns {
        messages: given("--messages-column"),
        prompt: given("--prompt-column"),
        completion: given("--completion-column"),
        text: given("--text-column"),
        ..Columns::default()
    };
    read_rows(&Options { columns, ..options() }, rows).unwrap_or_else(|error| panic!("{refusal}\n{error}"))
}

#[test]
fn a_text_with_a_label_can_be_read_either_way() {
    for (text, label) in [("text", "label"), ("content", "Sentiment"), ("text", "target"), ("text", "category")] {
        let rows = [json!({"id": 1, text: "Dull", label: 0}), json!({text: "Fine", label: "good"})];
        assert_eq!(shown(&following(0, &rows)), ["<u>Dull</s><a>«0</s>»", "<u>Fine</s><a>«good</s>»"]);
        assert_eq!(shown(&following(1, &rows)), ["<«Dull</s>»", "<«Fine</s>»"]);
    }
    let document = json!({"text": "Dull", "category": "news", "source": "a paper"});
    assert_eq!(shown(&read_rows(&options(), &[document]).unwrap()), ["<«Dull</s>»"]);
}

#[test]
fn an_answer_that_is_rated_bad_is_never_trained() {
    let shapes: [fn(&str) -> Value; 4] = [
        |answer| json!({"messages": [turn("user", "Q"), turn("assistant", answer)]}),
        |answer| json!({"messages": [turn("user", "Q")], "response": answer}),
        |answer| json!({"instruction": "Q", "output": answer}),
        |answer| json!({"prompt": [turn("user", "Q")], "completion": [turn("assistant", answer)]}),
    ];
    let ratings = json!([["label", true, false], ["label", "1", "0"], ["label", 1, -1], ["kto_tag", "good", "Bad"]]);
    for (shape, rating) in
        shapes.into_iter().flat_map(|shape| ratings.as_array().unwrap().iter().map(move |r| (shape, r)))
    {
        let rows = [("A", 1), ("B", 2)].map(|(answer, at)| {
            let mut row = shape(answer);
            row[rating[0].as_str().unwrap()] = rating[at].clone();
            row
        });
        let dataset = following(0, &rows);
        assert_eq!(shown(&dataset), ["<u>Q</s><a>«A</s>»"], "{rows:?}");
        assert_eq!(named(&dataset.excluded), ["a.jsonl:2"]);
    }
    let named_answer = Options { columns: Columns { completion: Some("a".into()), ..Columns::default() }, ..options() };
    assert_refused(read_rows(&named_answer, &[json!({"prompt": "Q", "a": "B", "train": false})]), "marked as bad");
}

#[test]
fn preferences_of_every_shape_give_their_preferred_answer() {
    let [asked, good, bad] = [turn("user", "Q"), turn("assistant", "A"), turn("assistant", "B")];
    let spoken = |from: &str, value: &str| json!({"from": from, "value": value});
    for row in [
        json!({"prompt": "Q", "chosen": "A", "rejected": "B"}),
        json!({"chosen": [asked, good], "rejected": [asked, bad]}),
        json!({"prompt": "Q", "chosen": [asked, good], "rejected": [asked, bad], "messages": [asked, good]}),
        json!({"conversations": [spoken("human", "Q")], "chosen": spoken("gpt", "A"), "rejected": spoken("gpt", "B")}),
        json!({"messages": [asked, good], "chosen": "A", "rejected": "B"}),
        json!({"input": {"messages": [asked], "tools": []}, "preferred_output": [good], "non_preferred_output": [bad]}),
        json!({"chosen_messages": [asked, good], "rejected_messages": [asked, bad]}),
        json!({"messages": [asked, good], "rejected_response": "B"}),
        json!({"query": "Q", "response": "A", "rejected_response": "B"}),
    ] {
        assert_refused(read_rows(&options(), std::slice::from_ref(&row)), "preference row");
        assert_eq!(shown(&following(0, &[row])), ["<u>Q</s><a>«A</s>»"]);
    }
    assert_eq!(shown(&following(0, &[json!({"chosen": "Q A", "rejected": "Q B"})])), ["<«Q A</s>»"]);
    assert_eq!(shown(&following(0, &[json!({"messages": [asked], "label": 0})])), ["<u>Q</s><a>«0</s>»"]);
}

#[test]
fn a_prompt_template_joins_columns() {
    let columns = |template: &str| Columns {
        prompt_template: Some(PromptTemplate::parse(template).unwrap()),
        completion: Some("code".into()),
        ..Columns::default()
    };
    let row =
        json!({"The Ask": "Why {x}?", "schema": {"t": [1]}, "size": 1.5, "hint": null, "code": "A", "input": "no"});
    let template = r"{{{schema}}}\n{the ask}{hint} \\n {size}, {size}";
    assert_reads_as(&columns(template), row.clone(), "<u>{{\"t\": [1]}}\nWhy {x}? \\n 1.5, 1.5</s><a>«A</s>»");
    for (template, expected) in [("{ask}", "no column `ask`"), ("Say: {hint}", "prompt is empty")] {
        let options = Options { columns: columns(template), ..options() };
        assert_refused(read_rows(&options, std::slice::from_ref(&row)), expected);
    }
    let table = InMemory::new("a.csv", b"Export\nb;code;a\n2;A;1\n");
    let dataset = table.dataset(Some(&terse()), &Options { columns: columns("{a}-{b}"), ..options() });
    assert_eq!(shown(&dataset.unwrap()), ["<u>1-2</s><a>«A</s>»"]);
    for (template, expected) in
        [("{{ a }}", "names no column"), ("{a", "a brace"), ("a}", "a brace"), ("{}", "a brace")]
    {
        assert_refused(PromptTemplate::parse(template), expected);
    }
}

fn with_columns(columns: Columns, rows: &[Value]) -> Result<Dataset> {
    read_rows(&Options { columns, ..options() }, rows)
}

#[test]
fn a_label_rates_the_answer_also_when_the_prompt_is_called_text() {
    let rows =
        [("A", true), ("B", false)].map(|(answer, good)| json!({"text": "Q", "response": answer, "label": good}));
    let columns = Columns { prompt: Some("text".into()), completion: Some("response".into()), ..Columns::default() };
    assert_eq!(shown(&with_columns(columns, &rows).unwrap()), ["<u>Q</s><a>«A</s>»"]);
}

#[test]
fn naming_a_column_does_not_pass_over_a_mask_of_the_loss() {
    for (name, mask) in [("loss_mask", json!([0, 0])), ("loss_scale", json!("last_round"))] {
        let row = json!({"messages": [turn("user", "Q"), turn("assistant", "A")], name: mask});
        assert_refused(with_columns(Columns { messages: Some("messages".into()), ..Columns::default() }, &[row]), name);
    }
}

#[test]
fn labels_by_another_name_and_numbers_that_lose_digits_are_refused() {
    assert_refused(read_rows(&options(), &[json!({"input_ids": [5, 6, 7], "label_ids": [-100, 6, 7]})]), "label_ids");
    let row = r#"{"prompt": "Q", "completion": {"id": [12345678901234567890123]}}"#;
    assert_refused(read(Some(&terse()), 99, "rows.jsonl", row), "too long to keep exactly");
}
