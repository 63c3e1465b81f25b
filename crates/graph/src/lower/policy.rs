//! A robot policy's parts around the decoder: the vision tower before it, and the action expert with its loss after.

use willfit_ops::Op;

use super::backward::wants_gradient;
use super::emitter::Emitter;
use super::forward::Values;
use super::layers::Span;
use crate::net::INPUT;
use crate::{Embedding, Expert, Loop, Net, Operand, Rows, Scope, Signal, Tower};

/// A stack after its forward pass.
pub(super) struct Pass<Part> {
    part: Part,
    /// The last layer's output.
    x: Operand,
    spans: Vec<Span>,
}

impl<'a> Emitter<'a> {
    /// Puts the images' tokens in their places in `text`. Gives what the backward pass needs, if it `trains`.
    pub fn see(&mut self, text: Operand, trains: bool) -> Option<Pass<&'a Tower>> {
        let tower = &self.graph.policy.as_ref()?.tower;
        self.net = &tower.layer;
        let x = self.residual("");
        for part in self.ports.params[tower.positions.0].clone() {
            let (table, tokens) = (self.fetch(part).tensor, self.tokens());
            let op = Op::Embed { tokens, table: self.whole(table), y: x, first_id: part.first, scale: 1.0 };
            self.blocks(|emitter| emitter.push(op));
        }
        self.apply(&tower.entry, Some(x), x);
        let spans = self.through_layers(&tower.layer, x, trains);
        let tokens = self.stream("image tokens".to_owned(), text.cols);
        self.apply(&tower.exit, Some(x), tokens);
        self.repeat(Loop::Images, |emitter| emitter.copy(tokens.over(Rows::Image), text.over(Rows::ImagePlace), false));
        self.net = &self.graph.decoder;
        trains.then_some(Pass { part: tower, x, spans })
    }

    pub fn tower_backward(&mut self, Pass { part: tower, x, spans }: Pass<&'a Tower>, d_text: Operand) {
        self.net = &tower.layer;
        let (dy, dx) = (self.stream("image tokens gradient".to_owned(), d_text.cols), self.residual(" gradient"));
        self.repeat(Loop::Images, |emitter| emitter.copy(d_text.over(Rows::ImagePlace), dy.over(Rows::Image), false));
        self.apply_backward(&tower.exit, Some((x, dx)), dy);
        self.net = &tower.layer;
        self.backward_spans(spans, dx, true);
        self.apply_backward(&tower.entry, None, dx);
        self.embed_backward(Embedding { table: tower.positions, scale: 1.0 }, dx);
    }

    pub fn expert_forward(&mut self, expert: &'a Expert, trains: bool) -> Pass<&'a Expert> {
        self.net = &expert.layer;
        let x = self.residual("");
        if let Some(net) = &expert.condition {
            let condition = self.stream("expert condition".to_owned(), net.width());
            self.apply(net, None, condition);
            self.context.condition = Some(condition);
        }
        self.apply(&expert.entry, None, x);
        Pass { part: expert, x, spans: self.through_layers(&expert.layer, x, trains) }
    }

    /// Returns the gradient of the expert's stream.
    pub fn flow_loss_and_gradient(&mut self, pass: &Pass<&'a Expert>) -> Operand {
        if let Some(condition) = self.context.condition {
            let gradient = self.stream("expert condition gradient".to_owned(), condition.cols);
            self.blocks(|emitter| emitter.zero(gradient));
            self.context.condition_gradient = Some(gradient);
        }
        let dx = self.residual(" gradient");
        self.flow_loss(pass, Some(dx));
        dx
    }

    /// Adds the squared error of the velocity to the metrics.
    pub fn flow_loss(&mut self, pass: &Pass<&'a Expert>, dx: Option<Operand>) {
        let exit = &pass.part.exit;
        let trained = if dx.is_some() { &exit.params[..] } else { &[] };
        self.net = exit;
        self.with_gradients(trained, |emitter| {
            emitter.for_blocks_of(exit, Some(pass.x), |emitter, values| {
                let prediction = emitter.value(values, exit.output());
                let (target, weight) =
                    (emitter.signal(Signal::Velocity, exit.width()), emitter.signal(Signal::LossWeight, 1));
                let stats = emitter.scratch("loss statistics".to_owned(), Rows::Block, 4);
                emitter.push(Op::SquaredError { target, weight, prediction, stats });
                emitter.push(Op::LossSum { stats, metrics: emitter.whole(emitter.ports.loss) });
                if dx.is_some() {
                    emitter.differentiate_net(values, prediction, dx);
                }
            });
        });
    }

    pub fn expert_backward(&mut self, Pass { part: expert, spans, .. }: Pass<&'a Expert>, dx: Operand) {
        self.net = &expert.layer;
        self.backward_spans(spans, dx, true);
        self.apply_backward(&expert.entry, None, dx);
        if let Some((net, gradient)) = expert.condition.as_ref().zip(self.context.condition_gradient) {
            self.apply_backward(net, None, gradient);
        }
    }

    /// Leaves the expert's output for the host to read.
    pub fn velocity(&mut self, expert: &'a Expert) {
        let x = self.expert_forward(expert, false).x;
        let velocity = self.stream("velocity".to_owned(), expert.exit.width());
        self.tensors[velocity.tensor.0].scope = Scope::Phase;
        self.ports.velocity = Some(velocity.tensor);
        self.apply(&expert.exit, Some(x), velocity);
    }

    fn through_layers(&mut self, layer: &'a Net, x: Operand, trains: bool) -> Vec<Span> {
        self.net = layer;
        if trains {
            return self.forward_spans(x);
        }
        self.infer_layers(x);
        Vec::new()
    }

    fn for_blocks_of(&mut self, net: &'a Net, x: Option<Operand>, write: impl FnOnce(&mut Self, &mut Values)) {
        self.net = net;
        self.fetch_weights();
        let mut values = Values::new(net.nodes.len());
        values.at[INPUT.0] = x;
        self.for_blocks(&mut values, write);
    }

    /// `y = net(x)`, for a net that does not repeat.
    fn apply(&mut self, net: &'a Net, x: Option<Operand>, y: Operand) {
        self.for_blocks_of(net, x, |emitter, values| {
            values.home[net.output().0] = Some(y);
            emitter.value(values, net.output());
        });
    }

    /// Such nets are small, so they keep nothing and compute their values again. `input` is `x` and its gradient.
    fn apply_backward(&mut self, net: &'a Net, input: Option<(Operand, Operand)>, dy: Operand) {
        let (x, dx) = input.unzip();
        self.with_gradients(&net.params, |emitter| {
            emitter.for_blocks_of(net, x, |emitter, values| emitter.differentiate_net(values, dy, dx));
        });
    }

    fn differentiate_net(&mut self, values: &mut Values, dy: Operand, dx: Option<Operand>) {
        let mut grads = vec![None; self.net.nodes.len()];
        (grads[INPUT.0], grads[self.net.output().0]) = (dx, Some(dy));
        dx.into_iter().for_each(|dx| self.zero(dx));
        self.differentiate(values, grads, &wants_gradient(self.graph, self.net, dx.is_some()), &[]);
    }
}
