//! A policy's checkpoint in each layout, with names spelt out from openpi's, LeRobot's and transformers' sources.

use std::fs;

use serde_json::json;

use crate::Bench;
use crate::readers::{Tensor, Tensors, safetensors, write_safetensors};

const PALIGEMMA: &str = "paligemma_with_expert.paligemma";
const EXPERT: &str = "paligemma_with_expert.gemma_expert";

impl Bench {
    /// A policy as transformers saved it in `model`, the reaching example's tokenizer beside it, and its `data`.
    pub fn policy(kind: &str) -> Self {
        let bench = Self::new(&format!("policies/{kind}"));
        bench.copy("examples/reach/held-out", "data");
        bench.copy("examples/reach/policy/tokenizer.json", "model/tokenizer.json");
        bench.change("model/config.json", json!({"num_inference_steps": 1}));
        bench
    }

    pub fn tensors(&self, folder: &str) -> Tensors {
        safetensors(&self.path(folder).join("model.safetensors"))
    }

    pub fn policy_loss(&self, flags: &str) -> f64 {
        self.run(&format!("eval --data data --device cpu {flags}")).0["loss"].as_f64().unwrap()
    }

    /// Writes `model` again as the folder `openpi`, `lerobot` or `modules`, which has transformers' names in memory.
    pub fn convert(&self, layout: &str) {
        let original = self.json("model/config.json");
        let mut tensors = renamed(
            self.tensors("model"),
            &[
                ("model.language_model.model.embed_tokens", "lm_head"),
                ("language_model.model.", "language_model."),
                ("vision_tower.", "vision_tower.vision_model."),
            ],
        );
        let head = Tensor { kind: "F32".into(), shape: vec![131, 20], values: vec![1.0; 131 * 20] };
        tensors.insert(format!("{EXPERT}.lm_head.weight"), head);
        let mut config = json!({"paligemma_variant": "dummy", "action_expert_variant": "dummy"});
        for key in ["vlm_config", "dit_config", "max_state_dim", "num_inference_steps"] {
            config[key] = original[key].clone();
        }
        let more = match layout {
            "openpi" => json!({"action_dim": 7, "action_horizon": 5, "precision": "float32"}),
            "lerobot" => {
                let table = tensors[&format!("{PALIGEMMA}.lm_head.weight")].clone();
                tensors.insert(format!("{PALIGEMMA}.model.language_model.embed_tokens.weight"), table);
                tensors = tensors.into_iter().map(|(name, tensor)| (format!("model.{name}"), tensor)).collect();
                json!({"type": original["model_type"], "chunk_size": 5, "n_action_steps": 5, "max_action_dim": 7})
            }
            _ => {
                tensors = renamed(
                    tensors,
                    &[
                        (&format!("{PALIGEMMA}.lm_head"), "model.vlm.language_model.embed_tokens"),
                        (&format!("{PALIGEMMA}.model"), "model.vlm"),
                        (&format!("{EXPERT}.lm_head"), "model.dit.embed_tokens"),
                        (&format!("{EXPERT}.model"), "model.dit"),
                        ("vision_model.", ""),
                    ],
                );
                let is_input = |name: &str| !name.starts_with("model.") && !name.starts_with("action_out");
                let rename = |name: String| if is_input(&name) { format!("embed_action_time.{name}") } else { name };
                tensors = tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect();
                config = json!({});
                original
            }
        };
        self.copy("examples/reach/policy/tokenizer.json", &format!("{layout}/tokenizer.json"));
        self.write(&format!("{layout}/config.json"), &config);
        self.change(&format!("{layout}/config.json"), more);
        write_safetensors(&self.path(layout).join("model.safetensors"), &tensors);
    }
}

fn renamed(tensors: Tensors, changes: &[(&str, &str)]) -> Tensors {
    let rename = |name: String| changes.iter().fold(name, |name, (from, to)| name.replace(from, to));
    tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect()
}

#[test]
fn every_layout_holds_the_same_policy_and_goes_out_as_it_came_in() {
    for kind in ["pi0", "pi05"] {
        let bench = Bench::policy(kind);
        let expected = bench.policy_loss("--model model");
        for layout in ["openpi", "lerobot", "modules"] {
            bench.convert(layout);
            assert_eq!(
                bench.policy_loss(&format!("--model {layout} --resize antialiased")),
                expected,
                "{kind}, {layout}"
            );
            let (_, messages) = bench.run(&format!("export {layout} --format merged --out {layout}-out"));
            assert!(messages.contains("no statistics"), "{messages}");
            let [before, after] = [layout, &format!("{layout}-out")].map(|folder| bench.tensors(folder));
            assert!(before.keys().eq(after.keys()), "{kind}, {layout}");
            let changed: Vec<_> = after.iter().filter(|(name, tensor)| before[*name] != **tensor).collect();
            let [(_, head)] = changed[..] else { panic!("{kind}, {layout}: only the unused head may change") };
            assert!(head.shape == [131, 20] && head.values.iter().all(|&value| value == 0.0));
        }
    }
}

#[test]
fn lerobots_pi0_fast_has_a_paligemmas_tensors() {
    let bench = Bench::new("policies/fast");
    let own = |name: &str| match name.replace("language_model.model.", "language_model.") {
        name if name.contains("embed_tokens") => format!("model.{PALIGEMMA}.lm_head.weight"),
        name => format!("model.{PALIGEMMA}.model.{}", name.replace("vision_tower.", "vision_tower.vision_model.")),
    };
    let tensors: Tensors = bench.tensors("model").into_iter().map(|(name, tensor)| (own(&name), tensor)).collect();
    write_safetensors(&bench.path("model/model.safetensors"), &tensors);
    bench.write("model/config.json", &json!({"type": "pi0_fast", "vlm_config": bench.json("model/config.json")}));
    bench.run("export model --format merged --out out");
    assert!(bench.tensors("out") == tensors);
}

/// The released pi0's tensors in openpi, with the rows of its table.
#[cfg(unix)]
fn released_pi0(table_rows: usize) -> Vec<(String, Vec<usize>)> {
    let mut tensors = vec![(format!("{PALIGEMMA}.lm_head.weight"), vec![table_rows, 2048])];
    tensors.push((format!("{EXPERT}.lm_head.weight"), vec![257_152, 1024]));
    let mut add = |module: String, shape: &[usize], bias: bool| {
        tensors.extend(bias.then(|| (format!("{module}.bias"), vec![shape[0]])));
        tensors.push((format!("{module}.weight"), shape.to_vec()));
    };
    let tower = format!("{PALIGEMMA}.model.vision_tower.vision_model");
    add(format!("{tower}.embeddings.patch_embedding"), &[1152, 3, 14, 14], true);
    add(format!("{tower}.embeddings.position_embedding"), &[256, 1152], false);
    add(format!("{tower}.post_layernorm"), &[1152], true);
    add(format!("{PALIGEMMA}.model.multi_modal_projector.linear"), &[2048, 1152], true);
    for layer in (0..27).map(|layer| format!("{tower}.encoder.layers.{layer}")) {
        ["1", "2"].iter().for_each(|norm| add(format!("{layer}.layer_norm{norm}"), &[1152], true));
        ["q", "k", "v", "out"].iter().for_each(|name| add(format!("{layer}.self_attn.{name}_proj"), &[1152; 2], true));
        add(format!("{layer}.mlp.fc1"), &[4304, 1152], true);
        add(format!("{layer}.mlp.fc2"), &[1152, 4304], true);
    }
    let streams =
        [(format!("{PALIGEMMA}.model.language_model"), 2048, 16_384), (format!("{EXPERT}.model"), 1024, 4096)];
    for (stream, width, mlp) in streams {
        add(format!("{stream}.norm"), &[width], false);
        for layer in (0..18).map(|layer| format!("{stream}.layers.{layer}")) {
            ["input", "post_attention"]
                .iter()
                .for_each(|norm| add(format!("{layer}.{norm}_layernorm"), &[width], false));
            let attention = [("q", [2048, width]), ("k", [256, width]), ("v", [256, width]), ("o", [width, 2048])];
            attention.iter().for_each(|(name, shape)| add(format!("{layer}.self_attn.{name}_proj"), shape, false));
            let mlp = [("gate", [mlp, width]), ("up", [mlp, width]), ("down", [width, mlp])];
            mlp.iter().for_each(|(name, shape)| add(format!("{layer}.mlp.{name}_proj"), shape, false));
        }
    }
    for (name, shape) in [
        ("state_proj", [1024, 32]),
        ("action_in_proj", [1024, 32]),
        ("action_out_proj", [32, 1024]),
        ("action_time_mlp_in", [1024, 2048]),
        ("action_time_mlp_out", [1024, 1024]),
    ] {
        add(name.to_owned(), &shape, true);
    }
    tensors
}

/// The file is a header and a hole, which takes no room on these systems.
#[cfg(unix)]
#[test]
fn a_full_size_checkpoint_of_openpis_training_needs_no_config() {
    let bench = Bench::new("policies/pi0");
    fs::remove_file(bench.path("model/config.json")).unwrap();
    for (table_rows, is_accepted) in [(257_152, true), (257_216, true), (257_153, false)] {
        let (tensors, mut header, mut end) = (released_pi0(table_rows), json!({}), 0);
        for (name, shape) in &tensors {
            let start = end;
            end += 2 * shape.iter().product::<usize>();
            header[name] = json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, end]});
        }
        assert_eq!((tensors.len(), end / 2 - (table_rows - 257_152) * 2048), (777, 3_501_372_176));
        let (header, path) = (header.to_string(), bench.path("model/model.safetensors"));
        fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
        fs::File::options().write(true).open(path).unwrap().set_len((8 + header.len() + end) as u64).unwrap();
        let (_, messages) = bench.run("plan --model model --memory 24GiB --batch 1");
        assert!(messages.contains("openpi's pi0, and do not say the horizon"), "{messages}");
        assert_eq!(!messages.contains("could not start"), is_accepted, "{messages}");
    }
}

#[test]
fn what_cannot_be_read_or_written_is_refused_with_the_way_on() {
    let bench = Bench::policy("pi05");
    bench.refuses("export model --format gguf --out out.gguf", "pi0.5 is a robot policy");
    bench.refuses("export pi0-fast --format gguf --out out.gguf", "pi0-FAST is a robot policy");
    bench.refuses("eval --model model --data data --device cpu --action-dim 9", "--action-dim");
    bench.convert("openpi");
    bench.change("openpi/config.json", json!({"pi05": false}));
    bench.refuses("export openpi --format merged --out out", "the weights are pi0.5's");

    fs::create_dir_all(bench.path("pi0_base/params")).unwrap();
    fs::write(bench.path("pi0_base/params/_METADATA"), "{}").unwrap();
    for model in ["pi0_base", "pi0_base/params", "gs://openpi-assets/checkpoints/pi0_base"] {
        for words in ["Orbax", "convert_jax_model_to_pytorch.py", "--model pi0-fast"] {
            bench.refuses(&format!("plan --model {model}"), words);
        }
    }
}
