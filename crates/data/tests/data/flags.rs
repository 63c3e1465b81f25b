//! What a row says is not to be trained, is not.

use super::shapes::{assert_all_read_as, read_rows, shown, turn};
use super::*;

/// Two exchanges, of which the first answer is given.
fn with_first_answer(answer: Value) -> Value {
    json!({"messages": [turn("user", "1"), answer, turn("user", "3"), turn("assistant", "4")]})
}

fn part(text: &str, flag: &str, value: Value) -> Value {
    json!({"type": "text", "text": text, flag: value})
}

#[test]
fn every_trainers_flag_turns_an_answer_off() {
    let flags = json!({
        "loss_scale": 0.0, "loss_weight": 0, "training": false, "step_loss_mask": 0, "masked": true,
        "train_detail": [{"begin_offset": 0, "end_offset": 0, "train": false}],
        "content": [part("2", "train", false.into())],
    });
    let rows = flags.as_object().unwrap().iter().map(|(flag, off)| {
        let mut answer = turn("assistant", "2");
        answer[flag] = off.clone();
        with_first_answer(answer)
    });
    let outweighed = json!({"role": "assistant", "loss": false, "content": [part("2", "train", true.into())]});
    let pairs = json!({"conversation": [{"human": "1", "assistant": "2", "loss": false}, {"human": "3", "gpt": "4"}]});
    assert_all_read_as(rows.chain([with_first_answer(outweighed), pairs]), "<u>1</s><a>2</s><u>3</s><a>«4</s>»");
}

#[test]
fn parts_and_ranges_of_an_answer_are_left_out() {
    let range =
        |begin: usize, end: usize, train: bool| json!({"begin_offset": begin, "end_offset": end, "train": train});
    let answers = [
        json!({"content": [part("é⚓,", "train", false.into()), " 2,", part(" 5", "weight", 0.into())]}),
        json!({"content": "é⚓, 2, 5", "train_detail": [range(6, 7, false), range(0, 2, false), range(3, 5, true)]}),
        json!({"content": "é⚓, 2, 5", "training_detail": [range(3, 5, true)]}),
    ];
    let rows = answers.map(|mut answer| {
        answer["role"] = "assistant".into();
        with_first_answer(answer)
    });
    assert_all_read_as(rows, "<u>1</s><a>é⚓,« 2,» 5«</s>»<u>3</s><a>«4</s>»");
}

#[test]
fn a_part_stays_out_however_the_template_trims_and_tokens_straddle() {
    let content = json!([part("\n<think>\n1\n</think>\n\nThe ti", "train", false.into()), "de is high \n"]);
    let answer = json!({"role": "assistant", "content": content});
    let (as_last, as_history) = (json!({"messages": [turn("user", "Q"), answer]}), with_first_answer(answer));
    for (template, row, expected) in [
        (stock("llama3"), &as_last, " is high<|eot_id|>"),
        (fixture("llama3.jinja"), &as_last, " is high<|eot_id|>"),
        (stock("qwen3"), &as_last, " is high \n<|im_end|>"),
        (stock("qwen3"), &as_history, " is high \n<|im_end|><think>\n\n</think>\n\n4<|im_end|>"),
    ] {
        let tokenizer = tokenizer(Some(&template));
        let row = read(Some(&tokenizer), 999, "a.jsonl", row.to_string()).unwrap().row(0).unwrap();
        assert_eq!(tokenizer.decode(&trained_ids(&row)).unwrap(), expected);
    }
}

#[test]
fn training_the_prompts_does_not_bring_back_what_a_flag_leaves_out() {
    let options = Options { train_on_prompt: true, ..options() };
    for (answer, expected) in [
        (json!({"role": "assistant", "content": "2", "weight": 0}), "<«u>1</s><a>»2</s>«<u>3</s><a>4</s>»"),
        (
            json!({"role": "assistant", "content": [part("2", "train", false.into()), "5"]}),
            "<«u>1</s><a>»2«5</s><u>3</s><a>4</s>»",
        ),
    ] {
        assert_eq!(shown(&read_rows(&options, &[with_first_answer(answer)]).unwrap()), [expected]);
    }
}

#[test]
fn a_flag_that_cannot_be_honoured_is_refused() {
    let answer = |key: &str, value: Value| json!({"role": "assistant", "content": "2", key: value});
    let call = json!({"role": "tool_call", "content": r#"{"name": "f"}"#, "loss": false});
    for (turns, expected) in [
        (json!([answer("loss_scale", 2.into())]), "`loss_scale` in message 1 is 2"),
        (
            json!([answer("content", json!([part("2", "weight", 0.5.into())]))]),
            "`weight` in part 1 of message 1 is 0.5",
        ),
        (json!([answer("train_detail", json!([{"begin_offset": 0}]))]), "`train_detail` in message 1 is not a list of"),
        (json!([answer("reasoning_training_detail", json!([1]))]), "`reasoning_training_detail` in message 1"),
        (json!([answer("reasoning_content", json!([part("1", "train", false.into())]))]), "not a string"),
        (json!([{"role": "user", "content": "1", "loss_weight": 1}]), "--train-on-prompt"),
        (json!([turn("assistant", "2"), call]), "Give both the same flag"),
    ] {
        assert_refused(read_rows(&options(), &[json!({"messages": turns})]), expected);
    }
}

#[test]
fn other_keys_of_messages_and_parts_are_named() {
    let answer =
        json!({"role": "assistant", "name": "Bo", "Learn Me": false, "content": [part("2", "score", 1.into())]});
    let dataset = read_rows(&options(), &[with_first_answer(answer)]).unwrap();
    assert_eq!(Vec::from_iter(dataset.unknown_keys), ["learn_me", "score"]);
}

#[test]
fn a_row_with_an_empty_answer_is_dropped_and_counted() {
    let rows = [
        json!({"messages": [turn("user", "1"), turn("assistant", "")]}),
        json!({"conversations": [{"from": "human", "value": "1"}, {"from": "gpt", "value": " \n"}]}),
        with_first_answer(json!({"role": "assistant", "content": [{"type": "text", "text": ""}]})),
        json!({"prompt": "1", "completion": [turn("assistant", "")]}),
        json!({"conversation": [{"human": "1", "assistant": "2"}, {"human": "3", "assistant": ""}]}),
        with_first_answer(json!({"role": "assistant", "content": "", "weight": 0})),
    ];
    let dataset = read_rows(&options(), &rows).unwrap();
    assert_eq!(shown(&dataset), ["<u>1</s><a></s><u>3</s><a>«4</s>»"]);
    assert_eq!(dataset.dropped.count, 5);
}

#[test]
fn shifted_labels_are_refused() {
    let row = |labels: Value| json!({"input_ids": [20, 21, 21, 23, 24], "labels": labels});
    for labels in [json!([21, 21, 23, 24, 1]), json!([-100, -100, 23, 24, -100]), json!([-100, 20, 21, 21, 23])] {
        assert_refused(read_rows(&options(), &[row(labels)]), "`labels` is shifted");
    }
    let sound = [json!([20, 21, 21, 23, 24]), json!([-100, 21, -100, -100, -100]), json!([7, 8, 23, 24, 9])];
    assert_eq!(read_rows(&options(), &sound.map(row)).unwrap().sizes().len(), 3);
}
