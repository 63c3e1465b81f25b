//! The loops over layers and blocks, and what is kept between the two passes.
//!
//! A layer first makes keys and values for all blocks, then attends and finishes one block at a time. Its backward
//! pass mirrors that: all blocks' queries first, which completes the gradients of the keys and values, then those.

use std::ops::Range;

use super::backward::{needed_by_backward, wants_gradient};
use super::emitter::Emitter;
use super::forward::Values;
use crate::graph::NodeKind;
use crate::{DType, Loop, Operand, Phase, Recompute, Role, Scope, Space, Statement, Tensor, Value};

const INPUT: Value = Value(0);
/// A narrower value, such as an adapter's, would save less than the two dispatches are worth.
const NARROWED_FROM_COLS: u32 = 33;

/// Values that outlive their layer's forward pass, and where they are put.
type Kept = Vec<(Value, Operand)>;

/// A run of layers after the forward pass.
enum Span {
    Kept(Range<u32>, Kept),
    /// Only the first layer's input was kept.
    Group(Range<u32>, Operand),
}

impl Emitter<'_> {
    pub fn micro_batch(&mut self) -> [(Phase, Vec<Statement>); 3] {
        let x = self.stream("residual".to_owned(), self.graph.width());
        let dx = self.stream("residual gradient".to_owned(), self.graph.width());
        let mut spans = Vec::new();
        let forward = self.capture(|emitter| {
            emitter.embed(x);
            spans = emitter.forward_spans(x);
        });
        let loss = self.capture(|emitter| emitter.loss(x, Some(dx)));
        let backward = self.capture(|emitter| {
            spans.into_iter().rev().for_each(|span| emitter.backward_span(span, dx));
            emitter.embed_backward(dx);
        });
        [(Phase::Forward, forward), (Phase::Loss, loss), (Phase::Backward, backward)]
    }

    pub fn validation(&mut self) {
        let x = self.inference(Kept::new());
        self.loss(x, None);
    }

    pub fn sampling(&mut self) {
        self.row_tokens = self.job.sample_tokens;
        let [_, k, v] = self.graph.attention();
        let cache = [k, v].map(|value| {
            let tensor = self.keeper(value, "cache", Role::Cache);
            (value, self.declare(Tensor { scope: Scope::Phase, layers: Some(0..self.graph.layers()), ..tensor }))
        });
        let x = self.inference(cache.to_vec());
        self.last_logits(x);
    }

    fn inference(&mut self, kept: Kept) -> Operand {
        let x = self.stream("residual".to_owned(), self.graph.width());
        self.embed(x);
        self.forward_layers(0..self.graph.layers(), x, &kept);
        x
    }

    fn forward_spans(&mut self, x: Operand) -> Vec<Span> {
        let layers = self.graph.layers();
        let mut spans = Vec::new();
        let (first, recomputed) = match self.levers.recompute {
            Recompute::Layers(count) => (0, count.min(layers)),
            Recompute::Nested(group) => {
                // The last group's backward pass follows at once, so it keeps its layers' inputs the first time.
                let last = layers.saturating_sub(group);
                let starts: Vec<u32> = (0..=last).rev().step_by(group as usize).filter(|&end| end > 0).collect();
                for end in starts.into_iter().rev() {
                    let range = end.saturating_sub(group)..end;
                    let input = self.declare(self.saved(INPUT, None));
                    self.repeat(Loop::Blocks, |emitter| emitter.save(x, input));
                    self.forward_layers(range.clone(), x, &Kept::new());
                    spans.push(Span::Group(range, input));
                }
                (last, layers)
            }
        };
        for (range, values) in [(first..recomputed, vec![INPUT]), (recomputed..layers, needed_by_backward(self.graph))]
        {
            if !range.is_empty() {
                spans.push(Span::Kept(range.clone(), self.forward_keeping(range, x, &values)));
            }
        }
        spans
    }

    fn keeper(&self, value: Value, purpose: &str, role: Role) -> Tensor {
        let node = &self.graph.layer[value.0];
        self.by_token(format!("{} {purpose}", node.name), role, node.cols)
    }

    fn saved(&self, value: Value, layers: Option<Range<u32>>) -> Tensor {
        let space = if self.levers.offload.activations { Space::Host } else { Space::Device };
        let tensor = self.keeper(value, "of each layer", Role::SavedActivations);
        // The backward pass rebuilds the softmax from these three. Rounded, they would no longer agree.
        let rebuilds_softmax = matches!(self.graph.layer[self.graph.attention()[0].0].kind,
            NodeKind::Attention { q, k, lse, .. } if [q, k, lse].contains(&value));
        let narrow = self.graph.mixed && !rebuilds_softmax && tensor.cols >= NARROWED_FROM_COLS;
        Tensor { space, layers, dtype: if narrow { DType::Bf16 } else { DType::F32 }, ..tensor }
    }

    fn forward_keeping(&mut self, layers: Range<u32>, x: Operand, values: &[Value]) -> Kept {
        let keep = |&value| (value, self.declare(self.saved(value, Some(layers.clone()))));
        let kept = values.iter().map(keep).collect();
        self.forward_layers(layers, x, &kept);
        kept
    }

    fn forward_layers(&mut self, layers: Range<u32>, x: Operand, kept: &Kept) {
        let nodes = &self.graph.layer;
        let mut values = Values::new(nodes.len());
        for (home, node) in values.home.iter_mut().zip(nodes) {
            *home = matches!(node.kind, NodeKind::Input | NodeKind::Residual { .. }).then_some(x);
        }
        for &(value, place) in kept {
            let Tensor { space, dtype, .. } = *self.tensor(place.tensor);
            let direct = values.home[value.0].is_none() && space == Space::Device && dtype == DType::F32;
            *if direct { &mut values.home[value.0] } else { &mut values.save_to[value.0] } = Some(place);
        }
        self.repeat(Loop::Layers(layers), |emitter| {
            emitter.fetch_layer_weights();
            emitter.for_blocks(&mut values, |emitter, values| {
                emitter.record(values, INPUT, x);
                emitter.keys_and_values(values);
            });
            emitter.for_blocks(&mut values, |emitter, values| {
                emitter.value(values, Value(nodes.len() - 1));
            });
        });
    }

    fn keys_and_values(&mut self, values: &mut Values) {
        for &value in &self.graph.attention()[1..] {
            if values.home[value.0].or(values.at[value.0]).is_none() {
                let node = &self.graph.layer[value.0];
                values.home[value.0] = Some(self.stream(node.name.clone(), node.cols));
            }
            self.value(values, value);
        }
    }

    fn backward_span(&mut self, span: Span, dx: Operand) {
        let (layers, kept) = match span {
            Span::Kept(layers, kept) => (layers, kept),
            Span::Group(layers, input) => {
                let x = self.stream("residual".to_owned(), self.graph.width());
                self.repeat(Loop::Blocks, |emitter| emitter.restore(input, x));
                (layers.clone(), self.forward_keeping(layers, x, &[INPUT]))
            }
        };
        // Nothing below the first layer wants a gradient unless the embedding is trained.
        let stops = layers.start == 0 && !self.graph.param(self.graph.embedding.table).trained;
        let rest = layers.start + u32::from(stops);
        for (range, input_wants) in [(rest..layers.end, true), (layers.start..rest, false)] {
            if !range.is_empty() {
                self.repeat(Loop::LayersReversed(range), |emitter| {
                    emitter.fetch_layer_weights();
                    let params = emitter.layer_params();
                    emitter.with_gradients(&params, |emitter| emitter.backward_layer(&kept, dx, input_wants));
                });
            }
        }
    }

    fn backward_layer(&mut self, kept: &Kept, dx: Operand, input_wants: bool) {
        let wants = wants_gradient(self.graph, input_wants);
        let [_, k, v] = self.graph.attention();
        let mut values = Values::new(wants.len());
        let mut keys = vec![None; wants.len()];
        self.for_blocks(&mut values, |emitter, values| {
            for &(value, mut place) in kept {
                let Tensor { space, dtype, .. } = *emitter.tensor(place.tensor);
                if space == Space::Host {
                    let restored = emitter.declare(Tensor { dtype, ..emitter.keeper(value, "restored", Role::Stream) });
                    emitter.copy(std::mem::replace(&mut place, restored), restored, false);
                }
                *if dtype == DType::F32 { &mut values.at[value.0] } else { &mut values.narrowed[value.0] } =
                    Some(place);
            }
            emitter.keys_and_values(values);
            for value in [k, v] {
                let gradient = emitter.declare(emitter.keeper(value, "gradient", Role::Stream));
                emitter.zero(gradient);
                keys[value.0] = Some(gradient);
            }
        });
        let mut queries = keys.clone();
        queries[wants.len() - 1] = Some(dx);
        self.for_blocks(&mut values, |emitter, values| emitter.differentiate(values, queries, &wants, &[k, v]));
        keys[INPUT.0] = Some(dx);
        self.for_blocks(&mut values, |emitter, values| emitter.differentiate(values, keys, &wants, &[]));
    }
}
