use eframe::egui::Role;
use egui_kittest::kittest::{NodeT, Queryable};

use crate::{DESKTOP, PHONE, User};

const KEEPING: &str = "plan?model=llama-3.2-1b&gpu=h100&recompute=none&precision=f32&batch=1";

impl User {
    fn parts(&self) -> Vec<String> {
        let labels = self.0.query_all_by_role(Role::Button).filter_map(|node| node.accesskit_node().label());
        labels.filter_map(|label| Some(label.strip_prefix("Part ")?.split_once(": ")?.1.to_owned())).collect()
    }

    fn press_part(&mut self, name: &str) {
        let number = self.parts().iter().position(|part| part == name).unwrap() + 1;
        self.press(&format!("Part {number}: {name}"));
    }

    fn step_to(&mut self, title: &str) {
        for ops in 0.. {
            assert!(ops < 150, "no {title}");
            if self.sees(title) {
                return;
            }
            self.0.get_by_label("Next op").click_accesskit();
            self.0.run_steps(2);
        }
    }
}

/// The modules are those of transformers' `LlamaDecoderLayer` and `Qwen3DecoderLayer`.
#[test]
fn the_diagram_has_the_parts_of_the_models_own_layer() {
    let mut user = User::open(KEEPING, PHONE);
    let projections = Vec::from_iter(user.parts().into_iter().filter(|part| part.ends_with("_proj")));
    assert!(
        ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
            .iter()
            .all(|name| projections.iter().any(|it| it.ends_with(name)))
    );
    assert!(!user.sees("q_norm"));
    user.follow("plan?model=qwen3-0.6b&gpu=h100");
    assert!(user.sees("self_attn.q_norm") && user.sees("self_attn.k_norm"));
    user.follow("plan?model=qwen3-0.6b&gpu=h100&textbook=logits");
    assert!(user.parts().is_empty() && user.sees("never runs"));
}

#[test]
fn an_op_shows_its_formula_its_shapes_what_it_keeps_and_its_kernel() {
    let mut user = User::open(KEEPING, DESKTOP);
    user.press_part("mlp activation");
    // 2,048 tokens by Llama's 8,192 in f32 are 64 MiB.
    assert!(
        user.sees("y = silu(gate) * up") && user.sees("2,048 × 8,192 f32") && user.sees("Gated activation, layer 0")
    );
    assert!(user.sees("“mlp.gate_proj” (64.0 MiB), which the backward pass needs because an activation's slope"));
    user.press("The WGSL that runs it");
    let file = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shaders/gated.wgsl")).unwrap();
    let source = user.copy("Copy gated");
    assert!(file.lines().filter(|line| !line.starts_with('#')).all(|line| source.contains(line)));

    user.press("Backward pass");
    user.press_part("attention");
    user.step_to("Attention's gradient, for attention");
    assert!(user.sees("dv += transpose(p) · d_o") && user.sees("Copy attention_dq") && user.sees("Copy attention_dkv"));
    assert!(user.sees("which was kept because the attention weights are never stored"));
}

#[test]
fn a_recomputed_layer_keeps_only_its_input_and_runs_again() {
    let mut user = User::open(&KEEPING.replace("none", "layers"), DESKTOP);
    user.press("Forward pass");
    let kept = user.text("It keeps the activation “input” (16.0 MiB)");
    assert!(kept.ends_with("computed again from it."), "{kept}");
    user.press_part("mlp.up_proj");
    assert!(user.sees("It keeps nothing"));
    user.press("Backward pass");
    user.step_to("for mlp.up_proj, computed again");
}

#[test]
fn a_press_on_the_map_moves_the_diagram_to_that_layer() {
    let mut user = User::open(KEEPING, DESKTOP);
    user.0.get_by_label("Tensors by time and address").click();
    user.settle();
    let layer = user.text(", layer ").rsplit(' ').next().unwrap().to_owned();
    assert!(layer != "0" && user.sees(&format!("Inside layer {layer}")), "{layer}");
}

/// The harness fails on any glyph that the fonts lack.
#[test]
fn every_op_of_unusual_runs_can_be_stepped_through() {
    for job in [
        "gemma-3-1b&method=full&optimizer=adamw8bit&ema=0.9",
        "smollm2-135m&dora=true&lora_dropout=0.1&pin_offload=activations,weights,optimizer",
        "pi0.5&train_vision=true",
    ] {
        let mut user = User::open(&format!("plan?gpu=h100&model={job}"), [1280.0, 1500.0]);
        for pass in ["Forward pass", "Backward pass", "Peak"] {
            user.press(pass);
            for _ in 0..25 {
                user.0.get_by_label("Next op").click_accesskit();
                user.0.step();
                assert!(user.sees("SHAPES, FOR ONE BLOCK"), "{job}");
            }
        }
    }
}
