//! A policy's forward pass, under the names of openpi's PyTorch checkpoints.

use willfit_graph::{
    Builder, Graph, Head, KeySource, Output, Stage, StreamId, TEXT, TargetError, Treatment, Tuning, Value,
};
use willfit_ops::{Activation, Heads};

use super::rows::{IS_ACTION, IS_STATE, LOSS_WEIGHT, NOISY_ACTIONS, PIXELS, STATE, TIME, VELOCITY};
use super::{ACTIONS, Expert, PATCHES, Policy, PolicyKind, PolicyShape, Tower};
use crate::blocks::{GatedMlp, SelfAttention};
use crate::decoder::Decoder;
use crate::model::Model;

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
        let (decoder, &Decoder { width, norm, .. }) = (&model.decoder, &model.decoder);
        let mut b = Builder::new(tuning, model.stored_as, &self.shape().lanes());
        let text = b.stream(TEXT, "residual", width);
        let trains_vision = !self.expert_only && (self.train_vision || *tuning == Tuning::Full);
        b.treatment = if trains_vision { Treatment::Whole } else { Treatment::Frozen };
        let tower = self.tower(&mut b, text, width);

        b.treatment = if self.expert_only { Treatment::Frozen } else { Treatment::AsTuned };
        let path = format!("{PALIGEMMA}.model.language_model");
        let table = b.table(TEXT, &format!("{PALIGEMMA}.lm_head"), model.vocabulary, width);
        let embedding = match model.tied {
            true => table,
            false => b.table(TEXT, &format!("{path}.embed_tokens"), model.vocabulary, width),
        };
        let mut stages = vec![Stage::Lookup { table: embedding, scale: decoder.embedding_scale, to: text }];
        stages.extend(tower);
        let layer = |b: &mut Builder, (), x| model.family.layer(b, decoder, 0, x);
        stages.push(b.stack(text, &format!("{path}.layers"), &decoder.windows, |_| (), layer));
        // Checkpoints hold the last norm even where, with an expert, nothing reads it.
        let norm_weight = b.norm_weight(&format!("{path}.norm"), width, norm);

        let output = match self.expert {
            None => Output::Logits { from: text, head: Head { norm_weight, norm, table, scale: 1.0, softcap: None } },
            Some(sizes) => {
                // As in openpi, LoRA leaves the projections of the adaptive norms frozen.
                let adaptive = if matches!(tuning, Tuning::Lora(_)) { Treatment::Frozen } else { Treatment::AsTuned };
                self.expert(&mut b, &mut stages, ExpertLayers { backbone: decoder, sizes, time: None, adaptive })
            }
        };
        b.finish(stages, output)
    }

    /// SigLIP, whose tokens are placed among the `text`.
    fn tower(&self, b: &mut Builder, text: StreamId, text_width: u32) -> [Stage; 5] {
        let Tower { patch_size: side, width, mlp_width, layers, heads, epsilon, .. } = self.tower;
        let path = format!("{PALIGEMMA}.model.vision_tower.vision_model");
        let x = b.stream(PATCHES, "residual", width);
        let table = b.table(PATCHES, &format!("{path}.embeddings.position_embedding"), self.shape().patches(), width);
        let patches = b.map(Some(x), x, |b, x| {
            b.residual("patch embeddings", x, |b, _| {
                let pixels = b.fed(PIXELS, 3 * side * side);
                b.convolution(&format!("{path}.embeddings.patch_embedding"), pixels, &[3, side, side], width)
            })
        });
        let head_dim = width / heads;
        let scale = (head_dim as f32).powf(-0.5);
        let heads = Heads { heads, kv_heads: heads, head_dim, scale, softcap: None, window: None };
        let layer = |b: &mut Builder, (), x| {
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
        };
        let layers = b.stack(x, &format!("{path}.encoder.layers"), &vec![None; layers as usize], |_| (), layer);
        let tokens = b.stream(PATCHES, "tokens for the text", text_width);
        let projector = b.map(Some(x), tokens, |b, x| {
            let x = b.layer_norm(&format!("{path}.post_layernorm"), x, epsilon);
            b.linear(&format!("{PALIGEMMA}.model.multi_modal_projector.linear"), x, text_width, true)
        });
        [
            Stage::Lookup { table, scale: 1.0, to: x },
            patches,
            layers,
            projector,
            Stage::Place { from: tokens, to: text },
        ]
    }

    /// Gives the velocity of noisy actions. Each layer also attends to the keys and values of the backbone's. The
    /// backbone never sees the expert, so the two can run one after the other.
    fn expert(&self, b: &mut Builder, stages: &mut Vec<Stage>, mut layers: ExpertLayers) -> Output {
        let width = layers.sizes.width;
        let x = b.stream(ACTIONS, "residual", width);
        let mlp = |b: &mut Builder, name: &str, x| {
            let hidden = b.linear(&format!("{name}_in"), x, width, true);
            let hidden = b.activate(name, hidden, Activation::Silu);
            b.linear(&format!("{name}_out"), hidden, width, true)
        };
        // The projections are small, and new to each robot.
        b.treatment = Treatment::Whole;
        if self.kind == PolicyKind::Pi05 {
            let condition = *layers.time.insert(b.stream(ACTIONS, "condition", width));
            stages.push(b.map(None, condition, |b, _| {
                let time = b.fed(TIME, width);
                let mixed = mlp(b, "time_mlp", time);
                b.activate("condition", mixed, Activation::Silu)
            }));
        }
        stages.push(b.map(None, x, |b, _| {
            let actions = b.fed(NOISY_ACTIONS, self.action_dim);
            let actions = b.linear("action_in_proj", actions, width, true);
            if layers.time.is_some() {
                return actions;
            }
            let (time, state) = (b.fed(TIME, width), b.fed(STATE, self.state_dim));
            let joined = b.joined("actions and time", actions, time);
            let actions = mlp(b, "action_time_mlp", joined);
            let state = b.linear("state_proj", state, width, true);
            b.either("embeddings", [(IS_STATE, state), (IS_ACTION, actions)])
        }));
        b.treatment = Treatment::AsTuned;
        let windows = vec![None; layers.backbone.windows.len()];
        stages.push(b.stack(x, &format!("{EXPERT}.layers"), &windows, |_| (), |b, (), x| layers.layer(b, x)));
        b.regression(x, VELOCITY, LOSS_WEIGHT, |b, x| {
            let time = layers.time.map(|stream| b.read(stream));
            let (x, _) = layers.norm(b, &format!("{EXPERT}.norm"), x, time);
            b.treatment = Treatment::Whole;
            b.linear("action_out_proj", x, self.action_dim, true)
        })
    }
}

struct ExpertLayers<'a> {
    backbone: &'a Decoder,
    sizes: Expert,
    /// For pi0.5, the embedding of time that its adaptive norms follow.
    time: Option<StreamId>,
    /// What the projections of those norms get.
    adaptive: Treatment,
}

impl ExpertLayers<'_> {
    fn layer(&self, b: &mut Builder, x: Value) -> Value {
        let attention = SelfAttention::new(self.sizes.heads, Some(self.backbone.rotation(b)));
        let attention = SelfAttention { other_keys: Some(KeySource::Lane(TEXT)), ..attention };
        let time = self.time.map(|stream| b.read(stream));
        let x = b.residual("residual after attention", x, |b, x| {
            let (x, gate) = self.norm(b, "input_layernorm", x, time);
            let y = attention.apply(b, x);
            gate.map_or(y, |gate| b.times("gated attention", y, gate))
        });
        b.residual("residual after mlp", x, |b, x| {
            let (x, gate) = self.norm(b, "post_attention_layernorm", x, time);
            let y = GatedMlp { width: self.sizes.mlp_width, ..self.backbone.mlp() }.apply(b, x);
            gate.map_or(y, |gate| b.times("gated mlp", y, gate))
        })
    }

    /// With the branch's gate, if the norm is adaptive.
    fn norm(&self, b: &mut Builder, module: &str, x: Value, time: Option<Value>) -> (Value, Option<Value>) {
        let Expert { width, norm, .. } = self.sizes;
        let Some(time) = time else { return (b.rms_norm(module, x, width, norm), None) };
        let outer = std::mem::replace(&mut b.treatment, self.adaptive);
        let (y, gate) = b.adaptive_norm(module, x, time, norm.epsilon);
        b.treatment = outer;
        (y, Some(gate))
    }
}
