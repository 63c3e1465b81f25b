//! Settings that shape rows, folders that `save_to_disk` wrote, and paths given in the wrong place.

use std::fs;

use serde_json::json;

use super::{Place, token_rows};

#[test]
fn a_prompt_template_and_template_options_are_flags_and_keys() {
    let place = Place::new();
    let template =
        "{{ tone }}{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{{ '<s>' if add_generation_prompt }}";
    place.write("model/chat_template.jinja", template);
    place.write("a.csv", "port,ask,say\nBrest,When?,Noon\n");
    place.run("data --data a.csv").says(2, &["--prompt-template"]);
    let flags = r"data --data a.csv --prompt-template {port}\n{ask} --completion-column say";
    let options = "--chat-template-kwargs tone=Calm,other=1";
    place.run(&format!("{flags} {options}")).says(0, &["Calm<s>Brest\nWhen?</s><s>⟦Noon</s>⟧", "has no `other`"]);
    place.run(&format!("{flags} --prompt-column ask")).says(2, &["--prompt-template", "only one"]);
    place
        .write("a.toml", "prompt_template = '{ask}'\ncompletion_column = 'say'\n[chat_template_kwargs]\ntone = 'Curt'");
    place.run("data a.toml --data a.csv").says(0, &["Curt<s>When?</s>", "not used: `port`"]);

    // The options' text alone is longer than the room for a conversation.
    let chat = "chat --random-weights --device cpu --prompt 1 --max-tokens 1 --max-length 16";
    let outcome = place.run(&format!("{chat} --chat-template-kwargs tone={}", "x".repeat(20)));
    assert!(!outcome.says(2, &["it has 24 tokens"]).stderr.contains("no effect"));
}

#[test]
fn bad_answers_are_counted_as_dropped_unless_the_label_is_a_class() {
    let place = Place::new();
    place.write("a.csv", "prompt,answer,label\na,b,1\na,c,0\n");
    place.run("data --data a.csv").says(2, &["preference", "--completion-column answer."]);
    let flags = "data --data a.csv --completion-column answer --json";
    let report = place.run(flags).says(0, &["marked as bad", "a.csv:3"]).json();
    assert_eq!((report["rows"].as_array().unwrap().len(), &report["dropped"]), (1, &json!(1)));
    place.write("a.csv", "prompt,answer,label\na,b,1\na,c,0\na,d,2\n");
    assert_eq!(place.run(flags).says(0, &["not used: `label`"]).json()["rows"].as_array().unwrap().len(), 3);
}

#[test]
fn a_saved_data_set_gives_its_train_split_and_no_cache() {
    let place = Place::new();
    place.write("model/chat_template.jinja", include_str!("../../../data/tests/fixtures/qwen2.jinja"));
    place.write(
        "model/config.json",
        &fs::read_to_string(place.0.path().join("model/config.json")).unwrap().replace(":64", ":999"),
    );
    place.write("a.jsonl", include_str!("../../../data/tests/fixtures/table.jsonl"));
    place.write("set/dataset_dict.json", r#"{"splits": ["test", "train"]}"#);
    place.write("set/train/state.json", r#"{"_data_files": [{"filename": "data-0.arrow"}], "_split": "train"}"#);
    for name in ["set/train/data-0.arrow", "set/train/cache-1.arrow"] {
        fs::write(place.0.path().join(name), include_bytes!("../../../data/tests/fixtures/table.arrow")).unwrap();
    }
    let expected = place.run("data --json --data a.jsonl").json();
    assert_eq!(place.run("data --json --data set").says(0, &[r#"the split "train"; not ["test"]"#]).json(), expected);
    assert_eq!(place.run("data --json --data set/train").json(), expected);
    place.write("set/dataset_dict.json", r#"{"splits": ["dev", "test"]}"#);
    place.run("data --data set").says(2, &["such as set/dev"]);
}

#[test]
fn a_path_in_the_wrong_place_is_pointed_to_the_right_one() {
    let place = Place::new();
    place.run("data --data crew/tides").says(2, &["hf://datasets/crew/tides/PATH"]);
    place
        .run("data --data https://hub.test/datasets/crew/tides/blob/main/a/b.csv")
        .says(2, &["hf://datasets/crew/tides/a/b.csv"]);
    place.write("rows/a.jsonl", &token_rows([3]));
    place.write("large.toml", &"#".repeat((1 << 20) + 1));
    place.run("train rows/a.jsonl --out run").says(2, &["give --data rows/a.jsonl."]);
    place.run("plan rows").says(2, &["--data rows,"]);
    place.run("plan large.toml").says(2, &["limit of 1 MiB"]);
    place.write("settings.txt", "data = 'rows/a.jsonl'");
    place.run("data settings.txt").says(0, &["Rows: 1 "]);
}
