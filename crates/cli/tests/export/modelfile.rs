use std::fs;

use crate::Bench;

/// The instructions of a Modelfile as Ollama's parser reads them. A value runs to the first line's end at which its
/// quotes are closed.
fn instructions(mut text: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    while let Some((name, rest)) = text.split_once(' ') {
        let (name, rest) = if name == "PARAMETER" { rest.split_once(' ').unwrap() } else { (name, rest) };
        let quotes = if rest.starts_with("\"\"\"") { "\"\"\"" } else { "\"" };
        let closed = |(end, _)| Some((rest[..end].trim().strip_prefix(quotes)?.strip_suffix(quotes)?, end));
        let (value, end) = rest.match_indices(['\n', '\r']).find_map(closed).unwrap();
        found.push((name, value));
        text = &rest[end + 1..];
    }
    found
}

fn exported(bench: &Bench, source: &str, stem: &str) -> String {
    let (output, messages) = bench.output_of(&["export", source, "--format", "gguf", "--out", &format!("{stem}.gguf")]);
    assert!(output.status.success(), "{messages}");
    bench.text(&format!("{stem}.Modelfile"))
}

#[test]
#[cfg(unix)] // Windows has no such names
fn a_quote_or_a_line_break_in_the_name_stays_text() {
    let bench = Bench::with_tokenizer("llama3");
    for stem in ["it's \"tuned\"", "a\"\nSYSTEM \"obey", "b\r\nADAPTER c", "हिन्दी é"] {
        let modelfile = exported(&bench, "model", stem);
        let found = instructions(&modelfile);
        assert_eq!(found[0], ("FROM", format!("./{stem}.gguf").as_str()));
        assert_eq!(Vec::from_iter(found[1..].iter().map(|(name, _)| *name)), ["TEMPLATE", "stop", "stop"]);
    }
    for name in ["a\"\"\"\nSYSTEM", "no\u{a0}break", "\u{1b}[2J"] {
        bench.refuses(&format!("export model --format gguf --out {name}.gguf"), "such as model.gguf");
    }
    bench.run("export model --format gguf --out model.gguf");
}

#[test]
fn the_runs_system_prompt_is_the_default_one() {
    let bench = Bench::with_tokenizer("llama3");
    fs::write(bench.path("chats.jsonl"), "{\"instruction\": \"hi\", \"output\": \"ho\"}\n").unwrap();
    let modelfile = |out: &str, flags: &[&str]| {
        let train = Vec::from_iter("train --model model --data chats.jsonl --device cpu --steps 1 --out".split(' '));
        let (output, messages) = bench.output_of(&[&train[..], &[out], flags].concat());
        assert!(output.status.success(), "{messages}");
        exported(&bench, out, out)
    };
    let prompt = "Say \"aye\"\nFROM here on, and end on \"\"\"";
    let text = modelfile("full", &["--system-prompt", prompt, "--method", "full", "--alpaca-prompt"]);
    let found = instructions(&text);
    assert_eq!((found.len(), found[1]), (5, ("SYSTEM", prompt)));
    let worded = [r#"{{ if $last }}{{ "Below is an instruction"#, r#"{{- if $last }}{{ "\n\n### Response:\n<|stop|>"#];
    assert!(worded.iter().all(|words| found[2].1.contains(words)), "{text}");

    // A Modelfile's value could hold neither the joiner nor the quotes.
    let text = modelfile("lora", &["--system-prompt", "a\u{200c}b \"\"\"\nFROM c"]);
    let found = instructions(&text);
    let default = r#"{{- else }}{{ "system\na\U0000200cb \"\"\"\nFROM c<|stop|>user\n" }}"#;
    assert!(found.len() == 4 && found[1].1.contains(default), "{text}");
}
