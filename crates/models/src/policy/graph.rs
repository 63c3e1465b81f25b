//! A policy's forward pass, under the names of openpi's PyTorch checkpoints.

use willfit_graph::{
    Builder, Embedding, Graph, Head, Lane, PolicyParts, PolicyShape, Signal, TargetError, Treatment, Tuning, Value,
};
use willfit_ops::{Activation, Heads, Norm};

use super::{Expert, Policy, PolicyKind};
use crate::Model;

const PALIGEMMA: &str = "paligemma_with_expert.paligemma";
const EXPERT: &str = "paligemma_with_expert.gemma_expert.model";

impl Policy {
    pub fn shape(&self) -> PolicyShape {
        PolicyShape {
            images: self.cameras,
            image_size: self.tower.image_size,
            patch_size: self.tower.patch_size,
            text_tokens: self.text_tokens,
            horizon: self.horizon,
            action_dim: self.action_dim,
            state_dim: self.state_dim,
            state_token: self.kind == PolicyKind::Pi0,
            time_cols: self.expert.map_or(0, |expert| expert.width),
            periods: self.periods,
        }
    }

    pub(crate) fn graph(&self, model: &Model, tuning: &Tuning) -> Result<Graph, TargetError> {
        let (trains_vision, expert_only) = match tuning {
            Tuning::Lora(lora) => (lora.train_vision, lora.expert_only),
            other => (*other == Tuning::Full, *other == Tuning::Expert),
        };
        let mut b = Builder::new(tuning, model.stored_as);
        b.treatment = if trains_vision { Treatment::Whole } else { Treatment::Frozen };
        let tower = self.tower(&mut b, model.width);

        b.treatment = if expert_only { Treatment::Frozen } else { Treatment::AsTuned };
        let (table, path) = (
            b.table(&format!("{PALIGEMMA}.lm_head"), model.vocabulary, model.width),
            format!("{PALIGEMMA}.model.language_model"),
        );
        let &Model { width, mlp_width, heads, norm, .. } = model;
        let embedding =
            if model.tied { table } else { b.table(&format!("{path}.embed_tokens"), model.vocabulary, width) };
        let backbone = Gemma { model, sizes: Expert { width, mlp_width, heads, norm }, adaptive: None };
        b.layers(&format!("{path}.layers"), width, &model.windows, |b, x| backbone.layer(b, x));
        // Checkpoints hold the last norm even where, with an expert, nothing reads it.
        let head =
            Head { norm_weight: b.norm_weight(&format!("{path}.norm"), width, norm), norm, table, softcap: None };

        let adaptive = if matches!(tuning, Tuning::Lora(_)) { Treatment::Frozen } else { Treatment::AsTuned };
        let adaptive = (self.kind == PolicyKind::Pi05).then_some(adaptive);
        let expert = self.expert.map(|sizes| self.expert(&mut b, &Gemma { model, sizes, adaptive }));
        let embedding = Embedding { table: embedding, scale: model.embedding_scale };
        let graph = b.finish(embedding, expert.is_none().then_some(head))?;
        Ok(graph.with_policy(PolicyParts { shape: self.shape(), tower, expert }))
    }

    fn tower(&self, b: &mut Builder, text_width: u32) -> willfit_graph::Tower {
        let super::Tower { patch_size, width, mlp_width, layers, heads, epsilon, .. } = self.tower;
        let path = format!("{PALIGEMMA}.model.vision_tower.vision_model");
        let positions = b.positions(&format!("{path}.embeddings.position_embedding"), self.shape().patches(), width);
        let entry = b.net(Lane::Patches, width, |b, x| {
            b.residual("patch embeddings", x, |b, _| {
                b.patch_convolution(&format!("{path}.embeddings.patch_embedding"), patch_size, width)
            })
        });
        let head_dim = width / heads;
        let heads = Heads {
            heads,
            kv_heads: heads,
            head_dim,
            scale: (head_dim as f32).powf(-0.5),
            softcap: None,
            window: None,
        };
        let layer = b.stack(Lane::Patches, &format!("{path}.encoder.layers"), width, layers, |b, x| {
            let x = b.residual("residual after attention", x, |b, x| {
                let x = b.layer_norm("layer_norm1", x, epsilon);
                let [q, k, v] = ["q", "k", "v"].map(|name| b.linear(&format!("self_attn.{name}_proj"), x, width, true));
                let attended = b.attention(q, k, v, heads);
                b.linear("self_attn.out_proj", attended, width, true)
            });
            b.residual("residual after mlp", x, |b, x| {
                let x = b.layer_norm("layer_norm2", x, epsilon);
                let hidden = b.linear("mlp.fc1", x, mlp_width, true);
                let hidden = b.activate("mlp activation", hidden, Activation::GeluTanh);
                b.linear("mlp.fc2", hidden, width, true)
            })
        });
        let exit = b.net(Lane::Patches, width, |b, x| {
            let x = b.layer_norm(&format!("{path}.post_layernorm"), x, epsilon);
            b.linear(&format!("{PALIGEMMA}.model.multi_modal_projector.linear"), x, text_width, true)
        });
        willfit_graph::Tower { positions, entry, layer, exit }
    }

    fn expert(&self, b: &mut Builder, gemma: &Gemma) -> willfit_graph::Expert {
        let width = gemma.sizes.width;
        let mlp = |b: &mut Builder, name: &str, x| {
            let hidden = b.linear(&format!("{name}_in"), x, width, true);
            let hidden = b.activate(name, hidden, Activation::Silu);
            b.linear(&format!("{name}_out"), hidden, width, true)
        };
        // The projections are small, and new to each robot.
        b.treatment = Treatment::Whole;
        let condition = gemma.adaptive.map(|_| {
            b.net(Lane::Actions, 0, |b, _| {
                let time = b.fed(Signal::Time, width);
                let mixed = mlp(b, "time_mlp", time);
                b.activate("condition", mixed, Activation::Silu)
            })
        });
        let entry = b.net(Lane::Actions, 0, |b, _| {
            let actions = b.fed(Signal::NoisyActions, self.action_dim);
            let actions = b.linear("action_in_proj", actions, width, true);
            if condition.is_some() {
                return actions;
            }
            let (time, state) = (b.fed(Signal::Time, width), b.fed(Signal::State, self.state_dim));
            let joined = b.joined("actions and time", actions, time);
            let (actions, state) = (mlp(b, "action_time_mlp", joined), b.linear("state_proj", state, width, true));
            b.either("embeddings", [(Signal::IsState, state), (Signal::IsAction, actions)])
        });
        b.treatment = Treatment::AsTuned;
        let depth = gemma.model.windows.len() as u32;
        let layer = b.stack(Lane::Actions, &format!("{EXPERT}.layers"), width, depth, |b, x| gemma.layer(b, x));
        let exit = b.net(Lane::Actions, width, |b, x| {
            let condition = gemma.adaptive.map(|_| b.condition(width));
            let (x, _) = gemma.norm(b, &format!("{EXPERT}.norm"), x, condition);
            b.treatment = Treatment::Whole;
            b.linear("action_out_proj", x, self.action_dim, true)
        });
        willfit_graph::Expert { condition, entry, layer, exit }
    }
}

/// The backbone or the expert.
struct Gemma<'a> {
    model: &'a Model,
    sizes: Expert,
    /// If its norms follow the time, what their projections get. As in openpi, LoRA leaves them frozen.
    adaptive: Option<Treatment>,
}

impl Gemma<'_> {
    fn layer(&self, b: &mut Builder, x: Value) -> Value {
        let Expert { width, mlp_width, heads, .. } = self.sizes;
        let frequencies =
            b.frequencies(&vec![self.model.rope[0].frequencies(heads.head_dim); self.model.windows.len()]);
        let condition = self.adaptive.map(|_| b.condition(width));
        let x = b.residual("residual after attention", x, |b, x| {
            let (x, gate) = self.norm(b, "input_layernorm", x, condition);
            let [q, k] = [("q", heads.heads), ("k", heads.kv_heads)].map(|(name, count)| {
                let y = b.linear(&format!("self_attn.{name}_proj"), x, count * heads.head_dim, false);
                b.rope(y, frequencies)
            });
            let v = b.linear("self_attn.v_proj", x, heads.kv_heads * heads.head_dim, false);
            let attended = b.attention(q, k, v, heads);
            let y = b.linear("self_attn.o_proj", attended, width, false);
            gate.map_or(y, |gate| b.times("gated attention", y, gate))
        });
        b.residual("residual after mlp", x, |b, x| {
            let (x, gate) = self.norm(b, "post_attention_layernorm", x, condition);
            let [opening, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|module| b.linear(module, x, mlp_width, false));
            let hidden = b.gated(opening, up, self.model.activation);
            let y = b.linear("mlp.down_proj", hidden, width, false);
            gate.map_or(y, |gate| b.times("gated mlp", y, gate))
        })
    }

    /// With the branch's gate, if the norm is adaptive.
    fn norm(&self, b: &mut Builder, module: &str, x: Value, condition: Option<Value>) -> (Value, Option<Value>) {
        let Expert { width, norm: norm @ Norm { epsilon, .. }, .. } = self.sizes;
        let Some((treatment, condition)) = self.adaptive.zip(condition) else {
            return (b.rms_norm(module, x, width, norm), None);
        };
        let outer = std::mem::replace(&mut b.treatment, treatment);
        let (y, gate) = b.adaptive_norm(module, x, condition, epsilon);
        b.treatment = outer;
        (y, Some(gate))
    }
}
