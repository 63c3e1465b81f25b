//! Rows that meet a template's own demands: reasoning, options, and the ids of tool calls.

use willfit_data::{Message, TemplateOptions};

use super::shapes::turn;
use super::*;

/// In DeepSeek-R1's style: no answer keeps its reasoning, and the generation prompt opens it.
const STRIPS_REASONING: &str = "{% for m in messages %}{% if m.role == 'user' %}U:{{ m.content }}\
    {% else %}A:{{ m.content.split('</think>')[-1] | trim }}{{ m.tool_calls[0].function | tojson if m.tool_calls }}</s>\
    {% endif %}{% endfor %}{% if add_generation_prompt %}A:<think>{{ '\\n' }}\
    {{ '</think>' if enable_thinking is false }}{% endif %}";

fn read_with(tokenizer: &Tokenizer, row: &Value) -> Result<Dataset> {
    read(Some(tokenizer), 999, "a.jsonl", row.to_string())
}

fn with_options(template: &str, options: &str) -> Tokenizer {
    tokenizer(Some(template)).with_options(TemplateOptions::parse(options).unwrap())
}

fn prompt(tokenizer: &Tokenizer) -> String {
    tokenizer.decode(&tokenizer.prompt(&[Message::new("user", "1")]).unwrap()).unwrap()
}

#[test]
fn the_last_answer_keeps_the_reasoning_that_the_template_strips() {
    let history = [turn("user", "1"), turn("assistant", "<think>0</think>2"), turn("user", "3")];
    let call = json!([{"name": "f", "arguments": {"a": 1}}]);
    let unopened = STRIPS_REASONING.replace("A:<think>{{ '\\n' }}", "A:");
    for (template, answer, expected) in [
        (STRIPS_REASONING, turn("assistant", "<think>\n4\n</think>\n\n5"), "<think>\n«4\n</think>\n\n5</s>»"),
        (STRIPS_REASONING, turn("assistant", "4</think>5"), "<think>\n«4</think>5</s>»"),
        (&unopened, turn("assistant", "<think>4</think>5"), "«<think>4</think>5</s>»"),
        (
            STRIPS_REASONING,
            json!({"role": "assistant", "reasoning_content": "4", "content": "5"}),
            "<think>\n«4\n</think>\n\n5</s>»",
        ),
        (
            STRIPS_REASONING,
            json!({"role": "assistant", "reasoning_content": "4", "tool_calls": call}),
            "<think>\n«4\n</think>\n\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}</s>»",
        ),
    ] {
        let tokenizer = tokenizer(Some(template));
        let dataset = read_with(&tokenizer, &json!({"messages": ([&history[..], &[answer]].concat())})).unwrap();
        assert_eq!(marked(&tokenizer, &dataset), [format!("U:1A:«2</s>»U:3A:{expected}")]);
        assert_eq!(dataset.prompt_differs.count, 0);
    }
    let row = json!({"prompt": "1", "response": "<think>4</think>5"});
    assert_refused(read_with(&with_options(STRIPS_REASONING, "enable_thinking=false"), &row), "enable_thinking=true");
    let dataset = read_with(&with_options(STRIPS_REASONING, "enable_thinking=true"), &row).unwrap();
    assert_eq!((dataset.sizes().len(), dataset.reasoning_dropped.count), (1, 0));
}

#[test]
fn an_answer_that_the_generation_prompt_does_not_start_is_named() {
    let rows = chat_line(&["1", "2"]) + &chat_line(&["1", "2", "3", "4"]);
    let dataset = read(Some(&tokenizer(Some(STRIPS_REASONING))), 999, "a.jsonl", &rows).unwrap();
    assert_eq!(named(&dataset.prompt_differs), ["a.jsonl:1", "a.jsonl:2"]);
    for style in ["chatml", "llama3", "qwen2", "qwen3", "mistral", "gemma"] {
        let dataset = read(Some(&tokenizer(Some(&stock(style)))), 999, "a.jsonl", &rows).unwrap();
        assert_eq!(dataset.prompt_differs.count, 0, "{style}");
    }
}

#[test]
fn options_reach_the_template_from_the_setting_and_from_each_row() {
    // As Qwen3's does, it closes the reasoning in the prompt when thinking is off.
    let closed = r"{{ '<think>\n\n</think>\n\n' if enable_thinking is false }}{% endif %}";
    let template = stock("qwen3").replace(r"assistant\n' }}{% endif %}", &format!(r"assistant\n' }}}}{closed}"));
    let (on, off) = ("<think>\n\n</think>\n\n2<|im_end|>", "2<|im_end|>");
    let plain = tokenizer(Some(&template));
    let set = ["enable_thinking=False", r#"{"enable_thinking": false}"#].map(|text| with_options(&template, text));
    for (tokenizer, key, own, expected) in [
        (&plain, "id", json!(1), on),
        (&plain, "chat_template_kwargs", json!({"enable_thinking": false}), off),
        (&plain, "chat_template_kwargs", json!(r#"{"enable_thinking": false}"#), off),
        (&plain, "enable_thinking", json!("FALSE"), off),
        (&set[0], "id", json!(1), off),
        (&set[1], "chat_template_kwargs", json!({"enable_thinking": null}), off),
        (&set[1], "chat_template_kwargs", json!({"enable_thinking": true}), on),
    ] {
        let row = read_with(tokenizer, &json!({"prompt": "1", "completion": "2", key: own})).unwrap().row(0).unwrap();
        assert_eq!(tokenizer.decode(&trained_ids(&row)).unwrap(), expected, "{key} {own}");
    }
    assert!(prompt(&plain).ends_with("assistant\n"));
    assert_eq!(prompt(&set[0]), prompt(&plain) + "<think>\n\n</think>\n\n");

    let row =
        json!({"prompt": "1", "completion": "2", "chat_template_kwargs": {"thinking": 1, "enable_thinking": true}});
    assert_eq!(Vec::from_iter(read_with(&plain, &row).unwrap().unused_fields), ["chat_template_kwargs.thinking"]);
    for (text, expected) in
        [("off", "neither NAME=VALUE"), ("tools=[]", "`tools` cannot be"), ("a b=1", "`a b` cannot")]
    {
        assert_refused(TemplateOptions::parse(text), expected);
    }
}

#[test]
fn an_exported_template_has_the_options_as_its_defaults() {
    let template = "{{ a | tojson }}{{ b }}{% for m in messages %}{{ m.content }}</s>{% endfor %}";
    let trained = with_options(template, r#"{"a": {"x": {"y": [null, 1.5]}}, "b": "é \"%}\n"}"#);
    assert_eq!(prompt(&trained), "{\"x\": {\"y\": [null, 1.5]}}é \"%}\n1</s>");
    let exported = trained.chat_template_with_defaults();
    assert_eq!(prompt(&tokenizer(Some(&exported))), prompt(&trained));
    assert_eq!(prompt(&with_options(&exported, "a=1,b=high")), "1high1</s>");
    assert_eq!(tokenizer(Some(template)).chat_template_with_defaults(), template);
}

#[test]
fn calls_get_ids_only_where_the_template_needs_them() {
    let template = |each_call: &str| {
        format!(
            "{{% for m in messages %}}{{{{ m.content }}}}{{% for c in m.tool_calls %}}{each_call}\
             {{{{ c.function | tojson }}}}{{% endfor %}}{{{{ '#' ~ m.tool_call_id ~ '#' if m.tool_call_id }}}}</s>{{% endfor %}}\
             {{{{ '' }}}}"
        )
    };
    let strict = template("{{ raise_exception('nine') if (c.id or '') | length != 9 }}#{{ c.id }}#");
    let row = |ids: [Value; 2]| {
        let calls = [0, 1].map(|at| json!({"id": ids[at], "name": "f", "arguments": {"a": at}}));
        let results = [1, 0].map(|at| json!({"role": "tool", "content": "7", "tool_call_id": ids[at]}));
        json!({"messages": [turn("user", "1"), {"role": "assistant", "tool_calls": calls}, results[0], results[1]]})
    };
    let shown_ids = |template: &str, row: Value| {
        let tokenizer = tokenizer(Some(template));
        let dataset = read_with(&tokenizer, &row).unwrap();
        let text = tokenizer.decode(&dataset.row(0).unwrap().input_ids).unwrap();
        (Vec::from_iter(text.split('#').skip(1).step_by(2).map(str::to_owned)), dataset.ids_made_up.count)
    };
    let (none, long) = ([Value::Null, Value::Null], [json!("call_0"), json!("call_1")]);
    let blank = template("#{{ c.id }}#")
        .replace("'#' ~ m.tool_call_id ~ '#' if m.tool_call_id", "'#' ~ m.tool_call_id ~ '#' if m.role == 'tool'");
    for (template, given, answered) in [(&strict, &none, [0, 1]), (&strict, &long, [1, 0]), (&blank, &none, [0, 1])] {
        let (ids, count) = shown_ids(template, row(given.clone()));
        assert!(count == 1 && ids[0] != ids[1] && ids.iter().all(|id| id.len() == 9), "{ids:?}");
        assert_eq!(ids[2..], answered.map(|at| ids[at].clone()));
        assert_eq!(shown_ids(template, row(given.clone())).0, ids);
    }
    let own = ["a", "b"].map(|id| id.repeat(9));
    assert_eq!(shown_ids(&strict, row(own.clone().map(Value::from))).0[..2], own);
    assert_eq!(shown_ids(&template("{{ '#' ~ c.id ~ '#' if c.id }}"), row(none)), (Vec::new(), 0));
}

#[test]
fn an_end_token_that_is_spelt_out_is_not_doubled() {
    let tokenizer = tokenizer(Some(&stock("llama3")));
    let chat = "<s><|start_header_id|>user<|end_header_id|>1<|eot_id|><|start_header_id|>assistant<|end_header_id|>2<|eot_id|>\n";
    let texts = [chat, "<|im_start|>assistant\n2", "3</s> \n"].map(|text| format!("{}\n", json!({"text": text})));
    let dataset = read(Some(&tokenizer), 999, "a.jsonl", texts.concat()).unwrap();
    let expected = [&chat[3..], "<|im_start|>assistant\n2</s>", "3</s> \n"].map(|text| format!("<s>«{text}»"));
    assert_eq!(marked(&tokenizer, &dataset), expected);
    assert_eq!(named(&dataset.chats_as_text), ["a.jsonl:1", "a.jsonl:2"]);

    let rows = |answer: &str| read_with(&tokenizer, &json!({"question": "1", "answer": answer})).unwrap().rows();
    assert_eq!([rows("2<|eot_id|>"), rows("2</s>\n")], [rows("2"), rows("2")]);
}

#[test]
fn a_long_conversation_has_the_tokens_of_the_whole() {
    let answers =
        ["The tide is high.  We sail\n\nat noon, café. ".repeat(900), "潮\n⚓".repeat(9000), "e".repeat(40_000)];
    let template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{{ '<s>' if add_generation_prompt }}";
    for kind in ["bytes", "pieces"] {
        let tokenizer = Tokenizer::new(&files(kind, Some(template))).unwrap();
        let mut whole = tokenizers::Tokenizer::from_bytes(fixture(&format!("{kind}.json"))).unwrap();
        whole.with_padding(None).with_truncation(None).unwrap();
        let ids = |text: String| whole.encode_fast(text, false).unwrap().get_ids().to_vec();
        for answer in &answers {
            let row = read(Some(&tokenizer), u32::MAX, "a.jsonl", chat_line(&["1", answer])).unwrap().row(0).unwrap();
            let (expected, asked) = (ids(format!("<s>1</s><s>{answer}</s>")), ids("<s>1</s><s>".into()).len());
            assert!(row.input_ids == expected && trained_ids(&row) == expected[asked..], "{kind} {}", &answer[..3]);
        }
    }
}
