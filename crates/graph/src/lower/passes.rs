//! The order in which a model's parts run, for training, validation and sampling.

use willfit_ops::DType;

use super::emitter::{Context, Emitter};
use crate::{Expert, Lane, Loop, Operand, Phase, Role, Scope, Statement, Tensor};

impl<'a> Emitter<'a> {
    pub fn micro_batch(&mut self) -> [(Phase, Vec<Statement>); 3] {
        let graph = self.graph;
        let tower_trains = graph.trains(Lane::Patches);
        let decoder_trains = tower_trains || graph.trains(Lane::Text);
        self.context = Context::default();
        let (x, dx) = (self.residual(""), decoder_trains.then(|| self.residual(" gradient")));
        if self.expert().is_some() {
            self.context.text = Some(self.keys_and_values_of_layers("for the expert", Role::SavedActivations));
            let gradients = self.keys_and_values_of_layers("gradient from the expert", Role::SavedActivations);
            gradients.iter().for_each(|gradient| self.tensors[gradient.tensor.0].dtype = DType::F32);
            // Attention needs somewhere to put them even if nothing reads them, but then one layer's room will do.
            for gradient in gradients.iter().filter(|_| !decoder_trains) {
                self.tensors[gradient.tensor.0].layers = None;
            }
            self.context.text_gradients = Some(gradients);
        }

        self.embed(x);
        let tower = self.see(x, tower_trains);
        let decoder = decoder_trains.then(|| self.forward_spans(x));
        if !decoder_trains {
            self.infer_layers(x);
        }
        let expert = self.expert().map(|expert| self.expert_forward(expert, true));
        let forward = std::mem::take(&mut self.body);

        let expert = match expert {
            Some(pass) => Some((self.flow_loss_and_gradient(&pass), pass)),
            None => {
                self.loss(x, dx);
                None
            }
        };
        let loss = std::mem::take(&mut self.body);

        if let Some((gradient, pass)) = expert {
            self.expert_backward(pass, gradient);
        }
        if let Some((spans, dx)) = decoder.zip(dx) {
            self.net = &graph.decoder;
            self.backward_spans(spans, dx, tower_trains || graph.param(graph.embedding.table).trained);
            self.embed_backward(graph.embedding, dx);
            tower.into_iter().for_each(|pass| self.tower_backward(pass, dx));
        }
        self.net = &graph.decoder;
        [(Phase::Forward, forward), (Phase::Loss, loss), (Phase::Backward, std::mem::take(&mut self.body))]
    }

    pub fn validation(&mut self) {
        let text = self.expert().map(|_| self.keys_and_values_of_layers("for the expert", Role::Stream));
        let x = self.inference(text);
        match self.expert() {
            Some(expert) => {
                let pass = self.expert_forward(expert, false);
                self.flow_loss(&pass, None);
            }
            None => self.loss(x, None),
        }
        self.net = &self.graph.decoder;
    }

    pub fn sampling(&mut self) {
        self.row_tokens = self.job.sample_tokens;
        let cache = self.keys_and_values_of_layers("cache", Role::Cache);
        cache.iter().for_each(|half| self.tensors[half.tensor.0].scope = Scope::Phase);
        let Some(expert) = self.expert() else {
            let x = self.inference(Some(cache));
            return self.last_logits(x);
        };
        self.repeat(Loop::IfFed(Lane::Text), |emitter| {
            emitter.inference(Some(cache));
        });
        self.repeat(Loop::IfFed(Lane::Actions), |emitter| emitter.velocity(expert));
        self.net = &self.graph.decoder;
    }

    /// The decoder's output. Its keys and values go to `text`, if that is given.
    fn inference(&mut self, text: Option<[Operand; 2]>) -> Operand {
        self.context = Context { text, ..Context::default() };
        let x = self.residual("");
        self.embed(x);
        self.repeat(Loop::IfFed(Lane::Patches), |emitter| drop(emitter.see(x, false)));
        self.infer_layers(x);
        x
    }

    fn expert(&self) -> Option<&'a Expert> {
        self.graph.policy.as_ref()?.expert.as_ref()
    }

    /// Room for what each of the decoder's layers has of both.
    fn keys_and_values_of_layers(&mut self, purpose: &str, role: Role) -> [Operand; 2] {
        let [_, k, v] = self.net.attention();
        [k, v]
            .map(|value| self.declare(Tensor { layers: Some(0..self.net.layers), ..self.keeper(value, purpose, role) }))
    }
}
