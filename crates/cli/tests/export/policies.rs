//! A policy's run, and its export for a server. tests/reference/check_policy_export.py gives such folders to
//! transformers and LeRobot themselves.

use std::fs;

use serde_json::{Value, json};

use crate::Bench;
use crate::readers::{Tensor, safetensors, write_safetensors};

const HEAD: &str = "model.paligemma_with_expert.paligemma.lm_head.weight";

impl Bench {
    /// Trains, exports `run` as `out`, checks that both have the same loss, and returns the export's messages.
    #[track_caller]
    fn tune(&self, base: &str, flags: &str) -> String {
        self.run(&format!(
            "train --model {base} --data data --device cpu --steps 2 --batch 4 --lr 0.02 --out run {flags}"
        ));
        let (_, messages) = self.run("export run --format merged --type f32 --out out");
        let run = if self.path("run/config.json").exists() { "--model run" } else { "--adapter run" };
        let [tuned, merged] = [run, "--model out"].map(|flags| self.policy_loss(flags));
        assert!((merged - tuned).abs() < 1e-4, "{flags}: {tuned}, {merged}");
        assert_eq!(self.text("out/norm_stats.json"), self.text("run/norm_stats.json"));
        messages
    }

    /// Whether any tensor with this in its name differs between the two folders.
    fn differs(&self, folders: [&str; 2], part: &str) -> bool {
        let [before, after] = folders.map(|folder| self.tensors(folder));
        assert!(before.keys().eq(after.keys()) && before.keys().any(|name| name.contains(part)));
        before.iter().any(|(name, tensor)| name.contains(part) && tensor.values != after[name].values)
    }

    fn steps(&self, processor: &str) -> Vec<Value> {
        self.json(&format!("out/policy_{processor}.json"))["steps"].as_array().unwrap().clone()
    }
}

fn names(steps: &[Value]) -> String {
    let name = |step: &Value| step["registry_name"].as_str().unwrap().replace("_processor", "");
    steps.iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_adapter_carries_the_parts_that_were_trained_in_full() {
    let parts = ["vision_tower", "language_model", "gemma_expert.model", "action_out_proj"];
    for (flags, expected) in [
        ("--dora", [false, true, true, true]),
        ("--train-vision", [true; 4]),
        ("--expert-only", [false, false, true, true]),
    ] {
        let bench = Bench::policy("pi0");
        bench.tune("model", flags);
        assert_eq!(parts.map(|part| bench.differs(["model", "out"], part)), expected, "{flags}");
        if flags == "--dora" {
            bench.refuses("eval --adapter run --data data --train-vision", "no vision tower");
            bench.refuses("export run --format gguf-adapter --out out.gguf", "robot policy");
        }
    }
}

#[test]
fn a_full_fine_tune_keeps_its_layout_and_its_frozen_parts() {
    let bench = Bench::policy("pi05");
    bench.convert("openpi");
    // As openpi stores them: most in 16 bits, and norms and the first of the tower in 32.
    let mut tensors = bench.tensors("openpi");
    let is_narrow = |name: &str| !name.contains("norm") && !name.contains("embeddings");
    tensors.iter_mut().filter(|(name, _)| is_narrow(name)).for_each(|(_, tensor)| tensor.kind = "BF16".into());
    write_safetensors(&bench.path("openpi/model.safetensors"), &tensors);
    bench.tune("openpi", "--method full --expert-only --ema 0.5 --horizon 3");
    let changed = ["paligemma.", "gemma_expert.model"].map(|part| bench.differs(["openpi", "run"], part));
    assert_eq!(changed, [false, true]);
    assert_eq!(bench.json("run/config.json")["action_horizon"], 3);

    bench.run("export openpi --format merged --out copy");
    assert!(bench.tensors("copy").iter().all(|(name, tensor)| tensor.kind == tensors[name].kind));
}

#[test]
fn openpi_gets_its_assets_and_the_user_its_train_config() {
    let bench = Bench::policy("pi05");
    bench.convert("openpi");
    let messages = bench.tune("openpi", "--horizon 3 --delta-mask 1,-1 --cameras none,top --no-state");
    assert_eq!(bench.text("out/assets/data/norm_stats.json"), bench.text("run/norm_stats.json"));
    for words in [
        "pi05=True, discrete_state_input=False, action_dim=7, action_horizon=3,",
        "asset_id=\"data\"",
        "observation.images.top as left_wrist_0_rgb",
        "make_bool_mask(1,-1)",
    ] {
        assert!(messages.contains(words), "{words}: {messages}");
    }
}

#[test]
fn lerobot_gets_its_features_and_processors() {
    let bench = Bench::policy("pi0");
    bench.convert("lerobot");
    // Older versions of openpi measured after padding.
    let spread = |mean: f64| json!({"mean": [mean, 0.25, 0, 0], "std": [0.5, 2, 0, 0], "q01": null, "q99": null});
    bench.write("padded.json", &json!({"norm_stats": {"state": spread(1.0), "actions": spread(-1.0)}}));
    let messages = bench.tune("lerobot", "--horizon 3 --delta-mask 1 --norm-stats padded.json --default-prompt reach");
    assert!(messages.contains("not select_action") && messages.contains("prompt \"reach\""), "{messages}");

    let config = bench.json("out/config.json");
    let inputs = json!({"observation.images.top": {"type": "VISUAL", "shape": [3, 12, 12]},
        "observation.state": {"type": "STATE", "shape": [2]}});
    assert_eq!((&config["input_features"], &config["output_features"]["action"]["shape"]), (&inputs, &json!([2])));
    assert_eq!((&config["chunk_size"], &config["n_action_steps"]), (&json!(3), &json!(3)));
    let [before, after] = ["preprocessor", "postprocessor"].map(|name| bench.steps(name));
    assert_eq!(
        names(&before),
        "rename_observations to_batch relative_actions normalizer pi0_new_line tokenizer device"
    );
    assert_eq!(names(&after), "unnormalizer absolute_actions device");
    assert_eq!(before[2]["config"]["action_names"], json!(["relative_0", "absolute_1"]));
    for step in [&before[3], &after[0]] {
        let stored = safetensors(&bench.path("out").join(step["state_file"].as_str().unwrap()));
        assert_eq!(stored["observation.state.mean"].values, [1.0, 0.25]);
        assert_eq!(stored["action.mean"].values, [-1.0, 0.25]);
        assert_eq!(stored["action.std"].values, [0.500_001_f32, 2.000_001].map(f64::from));
    }

    let normaliser = before[3]["state_file"].as_str().unwrap();
    bench.run(&format!(
        "train --model out --data data --device cpu --steps 1 --batch 1 --out again --norm-stats out/{normaliser}"
    ));
    assert_eq!(bench.json("again/norm_stats.json")["norm_stats"]["actions"]["mean"], json!([-1.0, 0.25]));
    bench.refuses("data --model out --data data --norm-stats out/model.safetensors", "no statistics of");
}

#[test]
fn an_expert_trains_in_full_beside_a_narrow_backbone_on_the_host() {
    let bench = Bench::policy("pi0");
    bench.tune("model", "--method full --expert-only --quantize bf16 --pin-offload weights");
    let [before, after] = ["model", "run"].map(|folder| bench.tensors(folder));
    for (name, tensor) in before.iter().filter(|(name, _)| name.contains("language_model")) {
        // bf16 keeps eight bits.
        let is_rounded = |(was, now): (&f64, &f64)| (was - now).abs() <= was.abs() / 256.0;
        assert!(tensor.values.iter().zip(&after[name].values).all(is_rounded), "{name}");
    }
    assert!(bench.differs(["model", "run"], "gemma_expert.model"));
    bench.refuses("plan --model model --memory 1GiB --method full --expert-only --quantize nf4", "Give bf16");
}

/// A pi0-FAST of LeRobot's in `base`, with no weights, and its action tokenizer in `fast`.
fn lerobots_fast() -> Bench {
    let bench = Bench::policy("fast");
    bench.copy("crates/robot/tests/fixtures/tokenizer.model", "base/tokenizer.model");
    bench.copy("crates/robot/tests/fixtures/fast", "fast");
    let mut sizes = bench.json("model/config.json");
    sizes["text_config"]["vocab_size"] = json!(512);
    bench.write("base/config.json", &json!({"type": "pi0_fast", "chunk_size": 2, "vlm_config": sizes}));
    bench
}

#[test]
fn pi0_fast_from_random_weights_is_saved_under_lerobots_names_with_its_action_tokenizer() {
    let bench = lerobots_fast();
    bench.change("fast/processor_config.json", json!({"auto_map": {"AutoProcessor": "processing.Actions"}}));
    fs::write(bench.path("fast/processing.py"), "class Actions: ...").unwrap();
    bench.tune("base", "--random-weights --method full --action-tokenizer fast");
    assert!(bench.tensors("out").contains_key(HEAD));
    assert!(bench.path("out/tokenizer.model").exists());
    assert_eq!(bench.json("out/config.json")["normalization_mapping"]["ACTION"], "QUANTILES");
    let steps = bench.steps("preprocessor");
    assert!(names(&steps).ends_with("tokenizer action_tokenizer device"));
    assert_eq!(steps[steps.len() - 2]["artifacts"], json!({"action_tokenizer_name": "action_tokenizer"}));
    let named = bench.json("out/config.json")["action_tokenizer_name"].as_str().unwrap().to_owned();
    for file in ["processing.py", "processor_config.json", "tokenizer.json"] {
        assert_eq!(bench.text(&format!("{named}/{file}")), bench.text(&format!("fast/{file}")));
    }

    // The export needs nothing outside itself, and so can be exported again.
    let loss = bench.policy_loss("--model run");
    fs::rename(bench.path("fast"), bench.path("gone")).unwrap();
    fs::rename(bench.path("out"), bench.path("moved")).unwrap();
    bench.run("export moved --format merged --out again");
    fs::remove_dir_all(bench.path("moved")).unwrap();
    let (evaluated, messages) = bench.run("eval --data data --device cpu --model again");
    assert!(
        (evaluated["loss"].as_f64().unwrap() - loss).abs() < 1e-4 && !messages.contains("another way"),
        "{messages}"
    );
    assert!(bench.run("export run --format merged --out bare").1.contains("no copy of the action tokenizer"));
}

#[test]
fn a_pi0_fast_that_lerobot_trained_keeps_its_two_tables_apart() {
    const EMBEDDING: &str = "model.paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight";
    let bench = lerobots_fast();
    let train = "train --data data --device cpu --steps 1 --batch 1 --method full --action-tokenizer fast";
    bench.run(&format!("{train} --model base --random-weights --out apart"));
    let (mut tensors, tied_loss) = (bench.tensors("apart"), bench.policy_loss("--model apart"));
    let table = tensors[HEAD].clone();
    let mut loss_with = |embedding: &Tensor, head: &Tensor| {
        tensors.extend([(EMBEDDING.to_owned(), embedding.clone()), (HEAD.to_owned(), head.clone())]);
        write_safetensors(&bench.path("apart/model.safetensors"), &tensors);
        bench.policy_loss("--model apart")
    };
    // A head of zeros finds all 512 tokens equally likely.
    let zeros = Tensor { values: vec![0.0; table.values.len()], ..table.clone() };
    assert!((loss_with(&table, &zeros) - 512_f64.ln()).abs() < 1e-5);
    // The first row is the padding's, which is never looked up.
    let mut other = table.clone();
    other.values[0] += 100.0;
    assert!((loss_with(&other, &table) - tied_loss).abs() < 1e-6);

    bench.tune("apart", "--train-head --action-tokenizer fast");
    assert_eq!(["embed_tokens", "lm_head"].map(|part| bench.differs(["apart", "out"], part)), [false, true]);
    bench.run(&format!("{train} --model apart --out full"));
    let full = bench.tensors("full");
    assert!(
        full[EMBEDDING].values[0] - full[HEAD].values[0] > 99.0 && bench.differs(["apart", "full"], "embed_tokens")
    );
}
