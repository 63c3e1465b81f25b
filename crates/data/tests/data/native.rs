//! SentencePiece, Tekken and tiktoken files. Expected rows come from mistral-finetune and tiktoken, through
//! `tests/reference/other_trainers.py`.

use super::*;

const PIECES: &str = "mistral/tokenizer.model.v3";
const RANKS: &str = "llama/original/tokenizer.model";

fn shared(path: &str) -> Vec<u8> {
    fixture_bytes(&format!("../../../../tests/fixtures/other_trainers/{path}"))
}

fn native_files(path: &str) -> TokenizerFiles {
    let name = path.rsplit('/').next().unwrap().to_owned();
    TokenizerFiles { origin: "tiny".into(), name, tokenizer: shared(path), ..TokenizerFiles::default() }
}

fn native(path: &str) -> Tokenizer {
    Tokenizer::new(&native_files(path)).unwrap()
}

#[test]
fn texts_and_chats_give_the_makers_own_ids_and_masks() {
    let expected: Value = serde_json::from_slice(&shared("expected.json")).unwrap();
    let (texts, chats) = (shared("texts.jsonl"), shared("chats.jsonl"));
    let first_chat = chats.split(|&byte| byte == b'\n').next().unwrap();
    for (path, chats) in [(PIECES, &chats[..]), ("tekken.json", &chats), (RANKS, first_chat)] {
        let (lines, options) = ([&texts, chats].concat(), Options { split_answers: true, ..options() });
        let data = InMemory::new("a.jsonl", &lines).dataset(Some(&native(path)), &options).unwrap();
        assert_eq!(json!(data.rows()), expected[path], "{path}");
    }
}

#[test]
fn answers_that_mistrals_format_leaves_untrained_are_named() {
    let data = read(Some(&native(PIECES)), 9999, "a.jsonl", shared("chats.jsonl")).unwrap();
    assert_eq!(named(&data.answers_untrained), ["a.jsonl:8"]);
}

#[test]
fn a_prompt_is_the_start_of_its_row_and_an_answer_streams_whole() {
    let answer = "Café ⚓ at noon.";
    for path in [PIECES, "tekken.json", RANKS] {
        let tokenizer = native(path);
        let row = read(Some(&tokenizer), 9999, "a.jsonl", chat_line(&["When?", answer])).unwrap().row(0).unwrap();
        let (prompt, trained) = (tokenizer.prompt(&[willfit_data::Message::new("user", "When?")]), trained_ids(&row));
        assert_eq!([prompt.unwrap(), trained.clone()].concat(), row.input_ids, "{path}");
        let (end, written) = trained.split_last().unwrap();
        assert!(tokenizer.stop_tokens().contains(end), "{path}");
        let mut stream = tokenizer.stream_decoder();
        assert_eq!(String::from_iter(written.iter().map(|&id| stream.push(id).unwrap())), answer, "{path}");
    }
}

#[test]
fn a_template_beside_the_file_marks_every_answer() {
    let template = "{% for m in messages %}<|python_tag|>{{ m.role }}: {{ m.content }}<|eom_id|>{% endfor %}\
        {{ '<|python_tag|>assistant: ' if add_generation_prompt }}";
    let tokenizer = Tokenizer::new(&TokenizerFiles { chat_template: Some(template.into()), ..native_files(RANKS) });
    let tokenizer = tokenizer.unwrap();
    let data = read(Some(&tokenizer), 9999, "a.jsonl", chat_line(&["a", "the tide", "b", "7"])).unwrap();
    let shown = marked(&tokenizer, &data)[0].replace("<|python_tag|>", "^").replace("<|eom_id|>", "$");
    assert_eq!(shown, "^user: a$^assistant:« the tide$»^user: b$^assistant: «7$»");
}

#[test]
fn what_mistrals_format_cannot_hold_is_refused() {
    let (user, call) = (json!({"role": "user", "content": "a"}), json!([{"function": {"name": "f"}}]));
    let (system, answer) = (json!({"role": "system", "content": "s"}), json!({"role": "assistant", "content": "b"}));
    let cases = [
        (json!([user, {"role": "assistant", "content": "b", "tool_calls": call}]), "message 2 needs either text or"),
        (json!([user, {"role": "tool", "content": "1"}, answer]), "message 2 needs its `tool_call_id`"),
        (json!([system, user, system, answer]), "one `system` message"),
    ];
    for (messages, expected) in cases {
        assert_refused(read(Some(&native(PIECES)), 99, "a.jsonl", json!({"messages": messages}).to_string()), expected);
    }
    let later = Tokenizer::new(&TokenizerFiles { name: "tokenizer.model.v7".into(), ..native_files(PIECES) }).unwrap();
    assert_refused(read(Some(&later), 99, "a.jsonl", chat_line(&["a", "b"])), "only v3");
}

#[test]
fn mistrals_format_gets_ids_for_calls_and_refuses_to_train_part_of_an_answer() {
    let (tokenizer, user) = (native(PIECES), json!({"role": "user", "content": "a"}));
    let call = json!({"role": "tool_call", "content": r#"{"name": "f"}"#});
    let row = json!({"messages": [user, call, {"role": "tool", "content": "1"}]});
    assert_eq!(read(Some(&tokenizer), 999, "a.jsonl", row.to_string()).unwrap().ids_made_up.count, 1);
    let row = json!({"messages": [user, {"role": "assistant", "content": [{"text": "b", "train": false}, "c"]}]});
    assert_refused(read(Some(&tokenizer), 999, "a.jsonl", row.to_string()), "flag whole messages");
}

#[test]
fn a_damaged_file_is_refused() {
    for path in [PIECES, "tekken.json", RANKS] {
        for kept_bytes in [0, 1, 1001] {
            let mut files = native_files(path);
            files.tokenizer.truncate(kept_bytes);
            assert_refused(Tokenizer::new(&files), &format!("{} cannot be read", files.name));
        }
    }
}
