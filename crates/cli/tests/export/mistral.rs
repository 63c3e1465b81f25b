//! Mistral's own folder and adapter. The fixture's `own` is its `model` as tests/reference/check_mistral.py wrote it,
//! having checked that mistral-inference gets transformers' loss from it.

use std::fs;

use serde_json::json;

use crate::Bench;
use crate::readers::{safetensors, write_safetensors};

#[track_caller]
fn assert_gives_pefts_loss(bench: &Bench, flags: &str) {
    let (found, expected) = (bench.loss(flags), bench.json("expected.json")["eval_loss"].as_f64().unwrap());
    assert!((found - expected).abs() < 1e-5, "{flags}: {found}, not {expected}");
}

#[test]
fn its_folder_gives_the_losses_of_its_transformers_twin() {
    let bench = Bench::new("mistral");
    assert_gives_pefts_loss(&bench, "--model own --adapter adapter");
    let losses = ["model", "own"].map(|model| {
        bench.run(&format!(
            "train --model {model} --data rows.jsonl --device cpu --steps 3 --lr 0.02 --out {model}-run"
        ));
        let loss = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["loss"].as_f64().unwrap();
        bench.text(&format!("{model}-run/metrics.jsonl")).lines().map(loss).collect::<Vec<_>>()
    });
    assert_eq!((losses[0].len(), &losses[0]), (3, &losses[1]));

    bench.run("export own --format merged --out out");
    let [twin, out] = ["model", "out"].map(|folder| safetensors(&bench.path(folder).join("model.safetensors")));
    assert!(twin == out);
    assert_gives_pefts_loss(&bench, "--model out --adapter adapter");
}

#[test]
fn a_folder_may_have_both_configs_and_either_weights() {
    let bench = Bench::new("mistral");
    for name in ["params.json", "consolidated.safetensors"] {
        fs::copy(bench.path("own").join(name), bench.path("model").join(name)).unwrap();
    }
    assert_gives_pefts_loss(&bench, "--model model --adapter adapter");
    fs::remove_file(bench.path("model/model.safetensors")).unwrap();
    assert_gives_pefts_loss(&bench, "--model model --adapter adapter");
}

#[test]
fn its_adapter_merges_as_mistral_inference_merges_it() {
    let bench = Bench::new("mistral");
    bench.run("export adapter --model own --format mistral-lora --type f32 --out out");
    assert_eq!(bench.names("out"), ["lora.safetensors", "params.json"]);
    let mut params = bench.json("out/params.json");
    let block = params.as_object_mut().unwrap().remove("lora").unwrap();
    assert_eq!((&params, &block["rank"], &block["scaling"]), (&bench.json("own/params.json"), &json!(5), &json!(2.0)));

    let (mut lora, path) =
        (safetensors(&bench.path("out/lora.safetensors")), bench.path("own/consolidated.safetensors"));
    let mut weights = safetensors(&path);
    for (name, weight) in &mut weights {
        let [a, b] = ["A", "B"].map(|side| lora.remove(&name.replace(".weight", &format!(".lora_{side}.weight"))));
        let Some((a, b)) = a.zip(b) else { continue };
        for (at, value) in weight.values.iter_mut().enumerate() {
            let (row, col) = (at / a.shape[1], at % a.shape[1]);
            *value += 2.0 * (0..a.shape[0]).map(|r| b.row(row)[r] * a.row(r)[col]).sum::<f64>();
        }
    }
    assert!(lora.is_empty());
    write_safetensors(&path, &weights);
    assert_gives_pefts_loss(&bench, "--model own");
    assert_eq!(bench.run("export adapter --model own --format mistral-lora --out usual").0["type"], "bf16");
}

#[test]
fn what_cannot_be_read_or_written_is_refused_with_the_way_on() {
    let bench = Bench::new("mistral");
    let (eval, params) = ("eval --model own --data rows.jsonl --device cpu", bench.json("own/params.json"));
    bench.refuses("export model --format mistral-lora --out out", "--format merged");
    bench.train("--dora");
    bench.refuses("export run --format mistral-lora --out out", "DoRA");
    Bench::new("qwen2").refuses("export adapter --model model --format mistral-lora --out out", "only Mistral models");

    for (changes, words) in [
        (json!({"moe": {"num_experts": 8, "num_experts_per_tok": 2}}), "`moe`"),
        (json!({"n_kv_heads": 4}), "`n_kv_heads`"),
        (json!({"n_layers": 4}), "layers.3.attention_norm.weight is missing"),
    ] {
        bench.change("own/params.json", changes);
        bench.refuses(eval, words);
        bench.write("own/params.json", &params);
    }
    fs::rename(bench.path("own/consolidated.safetensors"), bench.path("own/consolidated.00.pth")).unwrap();
    bench.refuses(eval, "consolidated.00.pth, a pickle file");
    bench.write("own/params.json", &json!({"dim": 2048, "n_layers": 16, "n_heads": 32, "multiple_of": 256}));
    bench.refuses(eval, "the folder above `original`");
}

#[test]
fn its_tokenizer_is_found_and_goes_with_every_export() {
    let bench = Bench::new("mistral");
    bench.copy("tests/fixtures/other_trainers/mistral/tokenizer.model.v3", "own/tokenizer.model.v3");
    bench.copy("tests/fixtures/other_trainers/tekken.json", "tekken_240911.json");
    bench.copy("tests/fixtures/other_trainers/llama/original", "model/original");
    for (out, (flags, name)) in [
        ("--model own --format mistral-lora", "tokenizer.model.v3"),
        ("--model own --format merged --tokenizer tekken_240911.json", "tekken.json"),
        ("--model model --format merged", "tokenizer.model"),
    ]
    .into_iter()
    .enumerate()
    {
        bench.run(&format!("export adapter {flags} --out {out}"));
        assert!(bench.path(&format!("{out}/{name}")).exists(), "{flags}");
    }
    bench.refuses("export own --format gguf --out out.gguf", "no tokenizer.json");
}
