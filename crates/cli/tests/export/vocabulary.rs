use serde_json::{Value, json};

use crate::readers::gguf;
use crate::{Bench, TEMPLATE, byte_level, tokenizer};

const EXPORT: &str = "export model --format gguf --out out.gguf";

/// As Llama 2's, with a space before each stretch of text.
fn pieces(merges: Value) -> Value {
    let mut json = tokenizer(["▁", "<0x0A>"], &["▁h", "he", "▁he"], merges);
    json["model"]["byte_fallback"] = json!(true);
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let steps = json!([{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]);
    json["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let steps = json!([replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]);
    json["decoder"] = json!({"type": "Sequence", "decoders": steps});
    json
}

/// The values of these `tokenizer.ggml` keys.
fn exported(bench: &Bench, keys: &[&str]) -> Value {
    let (metadata, _) = gguf(&bench.path("out.gguf"));
    assert_eq!(metadata["tokenizer.chat_template"], TEMPLATE);
    keys.iter().map(|key| metadata[format!("tokenizer.ggml.{key}")].clone()).collect()
}

#[test]
fn a_byte_level_vocabulary_is_padded_to_the_model_and_names_its_stops() {
    let bench = Bench::with_tokenizer("llama3");
    bench.run(EXPORT);
    let keys = ["model", "pre", "merges", "bos_token_id", "eos_token_id", "eot_token_id", "add_bos_token"];
    assert_eq!(exported(&bench, &keys), json!(["gpt2", "gpt-2", ["h e", "Ġ he"], 0, 1, 2, true]));
    let lists = exported(&bench, &["tokens", "token_type"]);
    let tokens = [2, 100, 130, 131].map(|id| (&lists[0][id], &lists[1][id]));
    assert_eq!(json!(tokens), json!([["<|stop|>", 3], ["Ġhe", 1], ["[PAD130]", 5], [null, null]]));
}

#[test]
fn bos_is_added_only_where_both_texts_and_chats_had_it() {
    let changes = [
        ("model/tokenizer.json", json!({"post_processor": null})),
        ("model/tokenizer_config.json", json!({"chat_template": TEMPLATE.replace("{{ bos_token }}", "")})),
    ];
    for ((name, change), template_has_it) in changes.into_iter().zip([true, false]) {
        let bench = Bench::with_tokenizer("llama3");
        bench.change(name, change);
        bench.run(EXPORT);
        assert_eq!(gguf(&bench.path("out.gguf")).0["tokenizer.ggml.add_bos_token"], false);
        assert_eq!(bench.text("out.Modelfile").contains("<s>"), template_has_it);
    }
}

#[test]
fn pieces_are_scored_by_their_first_merge() {
    let bench = Bench::with_tokenizer("llama3");
    bench.write("model/tokenizer.json", &pieces(json!(["h e", "▁ he", "▁h e", "▁ h"])));
    let (_, messages) = bench.run(EXPORT);
    assert!(!messages.contains("warning"), "{messages}");
    assert_eq!(exported(&bench, &["model", "add_space_prefix"]), json!(["llama", true]));
    let lists = exported(&bench, &["scores", "token_type"]);
    assert_eq!(json!([&lists[0][99], &lists[0][100], &lists[0][101], &lists[1][4]]), json!([-3.0, -0.0, -1.0, 6]));
    // llama.cpp adds the space after each special token, so the Modelfile must not.
    assert!(bench.text("out.Modelfile").contains(r#"{{ "system\nBe kind.<|stop|>user\n" }}"#));

    bench.write("model/tokenizer.json", &pieces(json!(["h e", "▁ he", "▁ h"])));
    let (_, messages) = bench.run("export model --format gguf --out other.gguf");
    assert!(messages.contains(r#"may join "▁h" and "e""#), "{messages}");
}

#[test]
fn the_modelfile_restates_the_template_with_its_default_system_message() {
    let bench = Bench::with_tokenizer("llama3");
    bench.run(EXPORT);
    let modelfile = bench.text("out.Modelfile");
    let parts = [
        "FROM \"./out.gguf\"\n",
        r#"{{ if .System }}{{ "system\n" }}{{ .System }}{{ "<|stop|>user\n" }}"#,
        r#"{{- else }}{{ "system\nBe kind.<|stop|>user\n" }}"#,
        r#"{{- if $last }}{{ "<|stop|>assistant\n" }}"#,
        "PARAMETER stop \"</s>\"\nPARAMETER stop \"<|stop|>\"\n",
    ];
    assert!(parts.iter().all(|part| modelfile.contains(part)), "{modelfile}");

    let numbered = TEMPLATE.replace("{{ m.role }}", "{{ m.role }} {{ loop.index }}");
    bench.change("model/tokenizer_config.json", json!({"chat_template": numbered}));
    let (_, messages) = bench.run("export model --format gguf --out other.gguf");
    assert!(messages.contains("no TEMPLATE") && !bench.text("other.Modelfile").contains("TEMPLATE"), "{messages}");
}

#[test]
fn a_tokenizer_that_llama_cpp_would_run_differently_is_refused() {
    Bench::new("llama3").refuses(EXPORT, "--tokenizer");
    let bench = Bench::with_tokenizer("llama3");
    let (mut lowercase, mut large, mut no_bytes) = (byte_level(), byte_level(), pieces(json!([])));
    lowercase["normalizer"] = json!({"type": "Lowercase"});
    large["model"]["vocab"]["extra"] = json!(131);
    no_bytes["model"]["byte_fallback"] = json!(false);
    let unigram = json!({"model": {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0.0]]}});
    let cases = [(lowercase, "Lowercase"), (large, "only 131"), (no_bytes, "byte_fallback"), (unigram, "Unigram")];
    for (json, words) in cases {
        bench.write("model/tokenizer.json", &json);
        bench.refuses(EXPORT, words);
    }
}
