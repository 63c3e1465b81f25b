//! A run whose base has changed or moved, and one that never finished.

use std::fs;

use serde_json::json;

use crate::Bench;

const EXPORT: &str = "export run --format merged --out out";

impl Bench {
    /// The messages of an export that succeeds.
    #[track_caller]
    fn export(&self, flags: &str) -> String {
        let (_, messages) = self.run(&format!("export {flags} --format merged --out out"));
        fs::remove_dir_all(self.path("out")).unwrap();
        messages
    }

    #[track_caller]
    fn evaluate(&self, flags: &str) -> String {
        self.run(&format!("eval --data rows.jsonl --device cpu --adapter {flags}")).1
    }
}

#[test]
fn the_base_that_was_trained_on_passes_in_silence() {
    for flags in ["--rank 4", "--quantize nf4 --buffer-limit 8KiB", "--dora --train-embeddings", "--train-head"] {
        let bench = Bench::with_tokenizer("llama3");
        bench.train(&format!("--tokenizer model {flags}"));
        assert!(!bench.export("run").contains("warning"), "{flags}");
        let (_, training) = bench.run("train --adapter run --data rows.jsonl --device cpu --steps 1 --out second");
        for messages in [training, bench.export("second"), bench.evaluate("run"), bench.evaluate("second")] {
            assert!(!messages.contains("warning"), "{flags}: {messages}");
        }
    }
}

#[test]
fn a_changed_base_is_refused_unless_it_was_named() {
    let bench = Bench::with_tokenizer("llama3");
    bench.train("--rank 4");
    bench.run("export run --format merged --out merged");
    assert!(bench.export("run --model merged").contains("merged: its weights are not those"));

    fs::copy(bench.path("merged/model.safetensors"), bench.path("model/model.safetensors")).unwrap();
    bench.refuses(EXPORT, "model: its weights are not those");
    bench.refuses("export run --format gguf --out out.gguf", "its weights are not those");

    bench.change("model/config.json", json!({"rms_norm_eps": 0.01}));
    bench.refuses(EXPORT, "its config.json is not the one");
    bench.refuses("export run --format gguf-adapter --out out.gguf", "its config.json is not the one");
    assert!(bench.export("run --model model").contains("its config.json is not the one"));
}

#[test]
fn evaluating_on_a_changed_base_is_warned_of() {
    for flags in ["--rank 4", "--train-head"] {
        let bench = Bench::with_tokenizer("llama3");
        bench.train(flags);
        bench.run("export run --format merged --out merged");
        assert!(bench.evaluate("run --model merged").contains("merged: its weights are not those"), "{flags}");
        bench.change("model/config.json", json!({"rms_norm_eps": 0.01}));
        let messages = bench.evaluate("run");
        assert!(messages.contains("its config.json is not the one") && !messages.contains("weights are"), "{messages}");
    }
}

/// Without its record, this adapter would meet a base that is not quantised.
#[test]
fn a_record_that_cannot_be_read_is_not_passed_over() {
    let bench = Bench::with_tokenizer("llama3");
    bench.train("--quantize nf4");
    let eval = "eval --adapter run --data rows.jsonl --device cpu --json";
    let (record, (loss, _)) = (bench.text("run/run.json"), bench.run(eval));
    let rewrite = |text: &str| fs::write(bench.path("run/run.json"), text).unwrap();
    rewrite(&format!("\u{feff}{}", record.replace('\n', "\r\n")));
    assert_eq!(bench.run(eval).0, loss);

    let cases = [
        (record[..record.len() / 2].to_owned(), "run.json: it says how these weights were trained"),
        (record.replace("\"nf4\"", "\"nf5\""), "nf5"),
        (record.replacen("\"version\": 1", "\"version\": 2", 1), "Install a later willfit"),
    ];
    for (text, message) in cases {
        rewrite(&text);
        bench.refuses(eval, message);
        bench.refuses(EXPORT, message);
    }
    rewrite(r#"{"version": 7, "settings": "of another program"}"#);
    assert_ne!(bench.run(eval).0, loss);
}

#[test]
fn a_changed_template_is_warned_of() {
    for (method, flag, folder) in [("lora", "--adapter", "model"), ("full", "--model", "run")] {
        let bench = Bench::with_tokenizer("llama3");
        bench.train(&format!("--tokenizer model --method {method}"));
        assert!(!bench.export("run").contains("warning"));
        fs::write(bench.path(folder).join("chat_template.jinja"), crate::TEMPLATE.replace("kind", "curt")).unwrap();
        let (_, chat) = bench.run(&format!("chat {flag} run --device cpu --prompt hi --max-tokens 1"));
        for messages in [bench.export("run"), chat] {
            assert!(messages.contains("chat template is not the one"), "{messages}");
        }
    }
}

#[test]
fn what_has_moved_is_not_blamed_on_a_flag() {
    let bench = Bench::with_tokenizer("llama3");
    bench.train("--tokenizer model");
    fs::rename(bench.path("model"), bench.path("moved")).unwrap();
    for line in [EXPORT, "eval --adapter run --data rows.jsonl", "chat --adapter run --prompt hi"] {
        bench.refuses(line, "model, which is gone. Give its new place with --model");
    }
    bench.refuses(&format!("{EXPORT} --model moved"), "which is gone. Give its new place with --tokenizer");
    assert!(!bench.export("run --model moved --tokenizer moved").contains("warning"));
    bench.run("export run --model moved --format gguf-adapter --out lora.gguf");
}

#[test]
fn a_run_that_diverged_is_not_sent_to_resume() {
    // Decay of this size multiplies the weights by -99 at each step.
    let train = "train --model model --data rows.jsonl --device cpu --out run --steps 100 --lr 0.01 --optimizer sgd \
        --weight-decay 10000 --schedule constant --warmup 0";
    for (flags, next_step) in [("", "lower --lr."), (" --save-every 1", "lower --lr, or use run/last-good.")] {
        let bench = Bench::new("llama3");
        assert_eq!(bench.output(&format!("{train}{flags}")).0.status.code(), Some(1));
        for line in [EXPORT, "eval --adapter run --data rows.jsonl", "chat --model run --prompt hi"] {
            bench.refuses(line, &format!("diverged, with no result. Train again with a {next_step}"));
        }
    }
}
