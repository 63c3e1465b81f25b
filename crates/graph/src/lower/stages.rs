//! The forward and the backward pass of each kind of stage.

use willfit_ops::Op;

use super::emitter::Emitter;
use super::forward::Values;
use super::stack::{Span, StackPass};
use crate::{INPUT, Loop, Net, Operand, ParamId, Part, Role, Rows, Space, Stack, Stage, Stream, StreamId, TEXT};

impl<'a> Emitter<'a> {
    /// Also makes the stream's lane the current one.
    pub fn declare_stream(&mut self, id: StreamId, suffix: &str) -> Operand {
        let Stream { name, lane, cols } = self.graph.stream(id);
        self.lane = *lane;
        self.declare(self.by_token(format!("{name}{suffix}"), Role::Stream, *cols))
    }

    /// If the stage `keeps` what its backward pass needs, gives that.
    pub fn forward_stage(&mut self, index: usize, keeps: bool) -> Vec<Span> {
        let stage = &self.graph.stages[index];
        let y = self.streams[stage.output().0].at;
        self.lane = self.graph.stream(stage.output()).lane;
        match *stage {
            Stage::Lookup { table, scale, .. } => self.look_up(table, scale, y),
            Stage::Map { net, from, .. } => self.apply(self.graph.net(net), from, y),
            Stage::Stack(ref stack) if keeps => return self.forward_spans(self.stack_pass(index, stack), y),
            Stage::Stack(ref stack) => self.infer_layers(self.stack_pass(index, stack), y),
            Stage::Place { from, .. } => {
                let (runs, x) = (Loop::Runs(self.graph.stream(from).lane), self.streams[from.0].at);
                self.repeat(runs, |emitter| emitter.copy(x.over(Rows::Run), y.over(Rows::RunPlace), false));
            }
        }
        Vec::new()
    }

    /// `input_wants` is whether anything trained lies below the stage's input.
    pub fn backward_stage(&mut self, index: usize, spans: Vec<Span>, input_wants: bool) {
        let stage = &self.graph.stages[index];
        let dy = self.streams[stage.output().0].gradient.expect("a stage that is differentiated has one");
        self.lane = self.graph.stream(stage.output()).lane;
        match *stage {
            Stage::Lookup { table, scale, .. } => self.look_up_backward(table, scale, dy),
            Stage::Map { net, from, to } => {
                // A map in place only adds to its stream, so the gradient passes through it as it is.
                let (net, from) = (self.graph.net(net), from.filter(|&from| from != to));
                self.with_gradients(&net.params, |emitter| {
                    emitter.for_blocks_of(net, from, |emitter, values| emitter.differentiate_net(values, from, dy));
                });
            }
            Stage::Stack(ref stack) => self.backward_spans(self.stack_pass(index, stack), spans, dy, input_wants),
            Stage::Place { from, .. } => {
                let runs = Loop::Runs(self.graph.stream(from).lane);
                let dx = self.streams[from.0].gradient.expect("something trained lies below it");
                self.repeat(runs, |emitter| emitter.copy(dy.over(Rows::RunPlace), dx.over(Rows::Run), false));
            }
        }
    }

    fn stack_pass(&self, index: usize, stack: &'a Stack) -> StackPass<'a> {
        StackPass { stack, whole_layers: stack.depth() - u32::from(!self.graph.is_read_after(index, stack.stream)) }
    }

    fn look_up(&mut self, table: ParamId, scale: f32, x: Operand) {
        let mut parts = self.ports.params[table.0].clone();
        // Looking the text up on the host sends far less over the bus than fetching its table would.
        let is_on_host = self.lane == TEXT && self.tensor(parts[0].tensor).space == Space::Host;
        let host_tokens = self.host_tokens.filter(|_| is_on_host);
        if host_tokens.is_none() {
            parts = parts.into_iter().map(|part| self.fetch(part)).collect();
        }
        self.blocks(|emitter| {
            let (mut tokens, mut y) = (emitter.tokens(), x);
            if let Some(host_tokens) = host_tokens {
                tokens = emitter.whole(host_tokens);
                y = emitter.scratch("embeddings".to_owned(), Rows::Block, x.cols);
                emitter.tensors[y.tensor.0].space = Space::Host;
            }
            for part in parts {
                emitter.push(Op::Embed { tokens, table: emitter.whole(part.tensor), y, first_id: part.first, scale });
            }
            if y != x {
                emitter.copy(y, x, false);
            }
        });
    }

    fn look_up_backward(&mut self, table: ParamId, scale: f32, dy: Operand) {
        let count = self.gradients[table.0].len();
        // A part's gradient depends on no other's, so ranks can send each before they make the next.
        let together = if self.spec.rank.is_some() { 1 } else { count.max(1) };
        for parts in Vec::from_iter((0..count).map(|part| (table.0, part))).chunks(together) {
            self.with_gradients_of(parts, |emitter| {
                emitter.blocks(|emitter| {
                    for &(id, part) in parts {
                        let Part { tensor, first } = emitter.gradients[id][part];
                        let (tokens, d_table) = (emitter.tokens(), emitter.whole(tensor));
                        emitter.push(Op::EmbedBackward { tokens, dy, d_table, first_id: first, scale });
                    }
                });
            });
        }
    }

    pub fn for_blocks_of(&mut self, net: &'a Net, from: Option<StreamId>, write: impl FnOnce(&mut Self, &mut Values)) {
        self.enter(net);
        self.fetch_weights();
        let mut values = Values::new(net.nodes.len());
        values.at[INPUT.0] = from.map(|from| self.streams[from.0].at);
        self.for_blocks(&mut values, write);
    }

    /// `y = net(from)`, for a net outside a stack.
    pub fn apply(&mut self, net: &'a Net, from: Option<StreamId>, y: Operand) {
        self.for_blocks_of(net, from, |emitter, values| emitter.compute(values, net.output(), y));
    }

    /// Of the current net, from `dy` to its parameters and to the gradient of the stream `from`, if that has one.
    pub fn differentiate_net(&mut self, values: &mut Values, from: Option<StreamId>, dy: Operand) {
        let dx = from.and_then(|from| self.streams[from.0].gradient);
        let mut gradients = vec![None; self.net.nodes.len()];
        (gradients[INPUT.0], gradients[self.net.output().0]) = (dx, Some(dy));
        dx.into_iter().for_each(|dx| self.zero(dx));
        self.differentiate(values, gradients, &self.wants_gradient(dx.is_some()), &[]);
    }
}
