//! The loops over a stack's layers and blocks, and what is kept between the two passes.
//!
//! A layer first makes keys and values for all blocks, then attends and finishes one block at a time. Its backward
//! pass mirrors that: all blocks' queries first, which completes the gradients of the keys and values, then those.

use std::ops::Range;

use willfit_ops::DType;

use super::backward::{needed_by_backward, wants_gradient};
use super::emitter::Emitter;
use super::forward::Values;
use super::types::THIN_COLS;
use crate::net::{INPUT, NodeKind};
use crate::{Lane, Loop, Operand, Recompute, Role, Space, Tensor, Value};

/// Values that outlive their layer's forward pass, and where they are put.
type Kept = Vec<(Value, Operand)>;

/// A run of layers after the forward pass.
pub(super) enum Span {
    Kept(Range<u32>, Kept),
    /// Only the first layer's input was kept.
    Group(Range<u32>, Operand),
}

impl Emitter<'_> {
    /// Takes `x` through the current net's layers, and keeps nothing for a backward pass.
    pub fn infer_layers(&mut self, x: Operand) {
        for layers in self.whole_and_keys_only(0..self.net.layers) {
            self.forward_layers(layers, x, &Kept::new());
        }
    }

    /// Takes `x` through the current net's layers, and keeps what the levers say.
    pub fn forward_spans(&mut self, x: Operand) -> Vec<Span> {
        let [Range { end: layers, .. }, keys_only] = self.whole_and_keys_only(0..self.net.layers);
        let mut spans = Vec::new();
        let (first, recomputed) = match self.levers.recompute {
            // The count is of the decoder's layers. Other stacks recompute the same share of theirs.
            Recompute::Layers(count) => (0, count.saturating_mul(layers).div_ceil(self.graph.layers()).min(layers)),
            Recompute::Nested(group) => {
                // The last group's backward pass follows at once, so it keeps its layers' inputs the first time.
                let last = layers.saturating_sub(group);
                let starts: Vec<u32> = (0..=last).rev().step_by(group as usize).filter(|&end| end > 0).collect();
                for end in starts.into_iter().rev() {
                    let range = end.saturating_sub(group)..end;
                    let input = self.declare(self.saved(INPUT, None));
                    self.blocks(|emitter| emitter.save(x, input));
                    self.forward_layers(range.clone(), x, &Kept::new());
                    spans.push(Span::Group(range, input));
                }
                (last, layers)
            }
        };
        let everything = needed_by_backward(self.graph, self.net);
        for (range, values) in
            [(first..recomputed, vec![INPUT]), (recomputed..layers, everything), (keys_only, vec![INPUT])]
        {
            if !range.is_empty() {
                spans.push(Span::Kept(range.clone(), self.forward_keeping(range, x, &values)));
            }
        }
        spans
    }

    /// With an expert, nothing reads the decoder's output, so its last layer makes only keys and values.
    fn whole_and_keys_only(&self, layers: Range<u32>) -> [Range<u32>; 2] {
        let unread = self.net.lane == Lane::Text && self.graph.head.is_none();
        let end = layers.end.min(self.net.layers - u32::from(unread));
        [layers.start..end, end..layers.end]
    }

    fn makes_only_keys(&self, layers: &Range<u32>) -> bool {
        self.whole_and_keys_only(layers.clone())[0].is_empty()
    }

    /// The decoder's keys and values, where they last beyond their layer: for the expert, or as a cache.
    fn shared(&self, pair: Option<[Operand; 2]>) -> Kept {
        let pair = pair.filter(|_| self.net.lane == Lane::Text);
        self.net.attention()[1..].iter().copied().zip(pair.into_iter().flatten()).collect()
    }

    pub fn keeper(&self, value: Value, purpose: &str, role: Role) -> Tensor {
        let node = &self.net.nodes[value.0];
        Tensor { dtype: self.type_of(value), ..self.by_token(format!("{} {purpose}", node.name), role, node.cols) }
    }

    fn saved(&self, value: Value, layers: Option<Range<u32>>) -> Tensor {
        let space = if self.levers.offload.activations { Space::Host } else { Space::Device };
        let tensor = self.keeper(value, "of each layer", Role::SavedActivations);
        // The backward pass rebuilds the softmax from its sums. Rounded, they would no longer agree with the scores.
        let exact = tensor.cols <= THIN_COLS || matches!(self.net.nodes[value.0].kind, NodeKind::LogSumExp);
        let narrowed = self.graph.mixed && tensor.dtype == DType::F32 && !exact;
        Tensor { space, layers, dtype: if narrowed { DType::Bf16 } else { tensor.dtype }, ..tensor }
    }

    fn forward_keeping(&mut self, layers: Range<u32>, x: Operand, values: &[Value]) -> Kept {
        let shared = self.shared(self.context.text);
        let own = values.iter().filter(|&value| shared.iter().all(|(other, _)| other != value));
        let kept = own.map(|&value| (value, self.declare(self.saved(value, Some(layers.clone()))))).collect();
        self.forward_layers(layers, x, &kept);
        kept
    }

    fn forward_layers(&mut self, layers: Range<u32>, x: Operand, kept: &Kept) {
        if layers.is_empty() {
            return;
        }
        let (net, only_keys) = (self.net, self.makes_only_keys(&layers));
        let mut values = Values::new(net.nodes.len());
        for (home, node) in values.home.iter_mut().zip(&net.nodes) {
            *home = matches!(node.kind, NodeKind::Input | NodeKind::Residual { .. }).then_some(x);
        }
        for &(value, place) in kept.iter().chain(&self.shared(self.context.text)) {
            let Tensor { space, dtype, .. } = *self.tensor(place.tensor);
            if values.home[value.0].is_none() && space == Space::Device && dtype == self.type_of(value) {
                values.home[value.0] = Some(place);
            } else {
                values.save_to[value.0] = Some(place);
            }
        }
        self.repeat(Loop::Layers(layers), |emitter| {
            emitter.fetch_weights();
            emitter.for_blocks(&mut values, |emitter, values| {
                emitter.record(values, INPUT, x);
                emitter.keys_and_values(values);
            });
            if !only_keys {
                emitter.for_blocks(&mut values, |emitter, values| {
                    emitter.value(values, net.output());
                });
            }
        });
    }

    fn keys_and_values(&mut self, values: &mut Values) {
        for &value in &self.net.attention()[1..] {
            if values.home[value.0].or(values.at[value.0]).is_none() {
                let node = &self.net.nodes[value.0];
                let stream = self.by_token(node.name.clone(), Role::Stream, node.cols);
                values.home[value.0] = Some(self.declare(Tensor { dtype: self.type_of(value), ..stream }));
            }
            self.value(values, value);
        }
    }

    /// Carries `dx` down the current net's layers: out of the first only if `input_wants` it.
    pub fn backward_spans(&mut self, spans: Vec<Span>, dx: Operand, input_wants: bool) {
        for span in spans.into_iter().rev() {
            let (layers, kept) = match span {
                Span::Kept(layers, kept) => (layers, kept),
                Span::Group(layers, input) => {
                    let x = self.residual("");
                    self.blocks(|emitter| emitter.restore(input, x));
                    (layers.clone(), self.forward_keeping(layers, x, &[INPUT]))
                }
            };
            let only_keys = self.makes_only_keys(&layers);
            let rest = layers.start + u32::from(layers.start == 0 && !input_wants);
            for (range, input_wants) in [(rest..layers.end, true), (layers.start..rest, false)] {
                if !range.is_empty() {
                    self.repeat(Loop::LayersReversed(range), |emitter| {
                        emitter.fetch_weights();
                        emitter.with_gradients(&emitter.net.params, |emitter| {
                            emitter.backward_layer(&kept, dx, input_wants, only_keys)
                        });
                    });
                }
            }
        }
    }

    /// A stream as wide as the current net's output.
    pub fn residual(&mut self, suffix: &str) -> Operand {
        self.stream(format!("{}residual{suffix}", self.net.lane.label()), self.net.width())
    }

    fn backward_layer(&mut self, kept: &Kept, dx: Operand, input_wants: bool, only_keys: bool) {
        let wants = wants_gradient(self.graph, self.net, input_wants);
        let [_, k, v] = self.net.attention();
        let mut values = Values::new(wants.len());
        let mut keys = vec![None; wants.len()];
        // The expert has already put its share of these gradients there.
        self.shared(self.context.text_gradients).into_iter().for_each(|(value, place)| keys[value.0] = Some(place));
        if let Some(gradients) = self.context.text_gradients.filter(|_| self.net.lane == Lane::Actions) {
            self.repeat(Loop::Blocks(Lane::Text), |emitter| gradients.into_iter().for_each(|sum| emitter.zero(sum)));
        }
        self.for_blocks(&mut values, |emitter, values| {
            for &(value, mut place) in kept.iter().chain(&emitter.shared(emitter.context.text)) {
                let Tensor { space, dtype, .. } = *emitter.tensor(place.tensor);
                if space == Space::Host {
                    let restored = emitter.declare(Tensor { dtype, ..emitter.keeper(value, "restored", Role::Stream) });
                    emitter.copy(std::mem::replace(&mut place, restored), restored, false);
                }
                values.at[value.0] = Some(place);
            }
            emitter.keys_and_values(values);
            for value in [k, v] {
                keys[value.0].get_or_insert_with(|| {
                    let gradient = emitter
                        .declare(Tensor { dtype: DType::F32, ..emitter.keeper(value, "gradient", Role::Stream) });
                    emitter.zero(gradient);
                    gradient
                });
            }
        });
        if only_keys {
            self.blocks(|emitter| emitter.zero(dx));
        } else {
            let mut queries = keys.clone();
            queries[wants.len() - 1] = Some(dx);
            self.for_blocks(&mut values, |emitter, values| emitter.differentiate(values, queries, &wants, &[k, v]));
        }
        keys[INPUT.0] = Some(dx);
        self.for_blocks(&mut values, |emitter, values| emitter.differentiate(values, keys, &wants, &[]));
    }
}
