//! Collects a program's tensors and statements.

use willfit_ops::{DType, Dropout, Norm, Op, Transpose};

use crate::net::NodeKind;
use crate::{
    Graph, Job, Lane, Levers, Loop, Net, Operand, ParamId, Part, Ports, Role, Route, Rows, Scope, Signal, Space,
    Statement, Tensor, TensorId,
};

pub(super) struct Emitter<'a> {
    pub graph: &'a Graph,
    pub job: &'a Job,
    pub levers: &'a Levers,
    pub tensors: Vec<Tensor>,
    pub ports: Ports,
    /// For each parameter, where ops find it now. That is a fetched copy when it lives on the host.
    pub weights: Vec<Vec<Part>>,
    /// For each parameter, where ops add its gradient now.
    pub gradients: Vec<Vec<Part>>,
    /// For each parameter, its largest magnitude, if products with it take `Half` operands.
    pub peaks: Vec<Option<Operand>>,
    /// The net being written, whose lane the blocks are of.
    pub net: &'a Net,
    /// What the expert reads besides its own stream.
    pub context: Context,
    /// Room for the decoder's tokens, in the phase being written.
    pub row_tokens: u32,
    /// Whether dropout applies in the phase being written.
    pub training: bool,
    pub body: Vec<Statement>,
}

#[derive(Default)]
pub(super) struct Context {
    pub condition: Option<Operand>,
    pub condition_gradient: Option<Operand>,
    /// The decoder's keys and values, for each layer.
    pub text: Option<[Operand; 2]>,
    pub text_gradients: Option<[Operand; 2]>,
}

impl<'a> Emitter<'a> {
    pub fn new(graph: &'a Graph, job: &'a Job, levers: &'a Levers) -> Self {
        let port = |name: &str, space, dtype, rows, by_token| {
            let (name, role, scope) = (name.to_owned(), Role::Inputs, Scope::Run);
            Tensor { name, role, space, scope, rows, cols: 4, dtype, layers: None, by_token }
        };
        let mut tensors = Vec::new();
        let mut declare = |tensor| {
            tensors.push(tensor);
            TensorId(tensors.len() - 1)
        };
        let fed = levers.micro_batch_tokens.max(job.sample_tokens);
        let mut tokens = vec![declare(port("tokens", Space::Device, DType::U32, fed, true))];
        if levers.offload.weights {
            tokens.push(declare(port("tokens", Space::Host, DType::U32, fed, true)));
        }
        let targets = declare(port("targets", Space::Device, DType::U32, fed, true));
        let drops =
            job.optimizer.is_some() && graph.decoder.find(|kind| matches!(kind, NodeKind::Dropout { .. })).is_some();
        let noise = drops.then(|| declare(port("dropout keys", Space::Device, DType::U32, fed, true)));
        let loss = declare(port("metrics", Space::Device, DType::F32, 1, false));
        let metrics = if levers.offload.optimizer || job.rank.is_some() {
            declare(port("metrics", Space::Host, DType::F32, 1, false))
        } else {
            loss
        };
        let none = vec![Vec::new(); graph.params.len()];
        let ports = Ports {
            params: none.clone(),
            moments: [none.clone(), none.clone()],
            averages: none.clone(),
            state: Vec::new(),
            tokens,
            targets,
            noise,
            loss,
            metrics,
            logits: Vec::new(),
            signals: Vec::new(),
            velocity: None,
        };
        Self {
            graph,
            job,
            levers,
            tensors,
            ports,
            weights: none.clone(),
            gradients: none,
            peaks: vec![None; graph.params.len()],
            net: &graph.decoder,
            context: Context::default(),
            row_tokens: levers.micro_batch_tokens,
            training: false,
            body: Vec::new(),
        }
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }

    pub fn declare(&mut self, tensor: Tensor) -> Operand {
        self.tensors.push(tensor);
        self.whole(TensorId(self.tensors.len() - 1))
    }

    /// All of a tensor; or, if it has a row for each token, the current block's rows.
    pub fn whole(&self, id: TensorId) -> Operand {
        let tensor = self.tensor(id);
        let rows = if tensor.by_token { Rows::Block } else { Rows::All };
        Operand { tensor: id, rows, first_col: 0, cols: tensor.cols, fold: 1 }
    }

    /// The room in a lane that goes with this much for the decoder's tokens.
    fn room(&self, lane: Lane, row_tokens: u32) -> u32 {
        match &self.graph.policy {
            Some(policy) if lane != Lane::Text => policy.shape.rows_in(row_tokens) * policy.shape.tokens(lane).max(1),
            _ => row_tokens,
        }
    }

    /// The current block's rows of what the host feeds. It gets its port when it is first asked for.
    pub fn signal(&mut self, signal: Signal, cols: u32) -> Operand {
        if let Some(&(_, tensor)) = self.ports.signals.iter().find(|(found, _)| *found == signal) {
            return self.whole(tensor);
        }
        let (lane, like) = (signal.lane(), self.tensor(self.ports.targets).clone());
        let name = format!("{}{}", lane.label(), signal.name());
        let port = self.declare(Tensor { name, rows: self.room(lane, like.rows), cols, dtype: signal.dtype(), ..like });
        self.ports.signals.push((signal, port.tensor));
        port
    }

    /// A short-lived f32 tensor on the device, with a row for each token.
    pub fn by_token(&self, name: String, role: Role, cols: u32) -> Tensor {
        let (space, scope, dtype) = (Space::Device, Scope::Uses, DType::F32);
        let rows = self.room(self.net.lane, self.row_tokens);
        Tensor { name, role, space, scope, rows, cols, dtype, layers: None, by_token: true }
    }

    pub fn stream(&mut self, name: String, cols: u32) -> Operand {
        self.declare(self.by_token(name, Role::Stream, cols))
    }

    /// Room for one block's or one tile's rows.
    pub fn scratch(&mut self, name: String, over: Rows, cols: u32) -> Operand {
        let rows = if over == Rows::Tile { self.levers.tile_tokens } else { self.levers.block_tokens };
        let tensor = self.by_token(name, Role::Scratch, cols);
        self.declare(Tensor { rows: rows.min(tensor.rows), by_token: false, ..tensor }).over(over)
    }

    pub fn tokens(&mut self) -> Operand {
        match self.net.lane {
            Lane::Text => self.whole(self.ports.tokens[0]),
            Lane::Patches => self.signal(Signal::PatchTokens, 4),
            Lane::Actions => self.signal(Signal::ActionTokens, 4),
        }
    }

    /// A parameter that is never split.
    pub fn vector(&self, parts: &[Part]) -> Operand {
        self.whole(parts[0].tensor)
    }

    pub fn push(&mut self, op: Op<Operand>) {
        self.body.push(Statement::Op(op));
    }

    pub fn zero(&mut self, y: Operand) {
        self.push(Op::Fill { y, value: 0.0 });
    }

    /// Saves a block's rows of an activation, in the type and the space of `to`.
    pub fn save(&mut self, from: Operand, to: Operand) {
        if self.dtype(from) == self.dtype(to) {
            return self.copy(from, to, false);
        }
        let y = self.device_side_of(to);
        self.copy(from, y, false);
        if y != to {
            self.copy(y, to, false);
        }
    }

    /// Undoes [`Self::save`].
    pub fn restore(&mut self, from: Operand, to: Operand) {
        if self.dtype(from) == self.dtype(to) {
            return self.copy(from, to, false);
        }
        let x = self.device_side_of(from);
        if x != from {
            self.copy(from, x, false);
        }
        self.copy(x, to, false);
    }

    /// A saved activation itself or, if it lives on the host, room for a block of it to pass through.
    fn device_side_of(&mut self, saved: Operand) -> Operand {
        let Tensor { space, dtype, .. } = *self.tensor(saved.tensor);
        if space == Space::Device { saved } else { self.scratch_like(saved, dtype, "") }
    }

    /// Within a space or between the two.
    pub fn copy(&mut self, from: Operand, to: Operand, accumulate: bool) {
        if self.tensor(from.tensor).space == self.tensor(to.tensor).space {
            self.push(Op::Copy { x: from, y: to, accumulate });
        } else {
            self.body.push(Statement::Transfer { from, to, route: if accumulate { Route::Add } else { Route::Copy } });
        }
    }

    pub fn capture(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.body);
        write(self);
        std::mem::replace(&mut self.body, outer)
    }

    pub fn repeat(&mut self, over: Loop, write: impl FnOnce(&mut Self)) {
        let body = self.capture(write);
        if !body.is_empty() {
            self.body.push(Statement::Loop(over, body));
        }
    }

    pub fn blocks(&mut self, write: impl FnOnce(&mut Self)) {
        self.repeat(Loop::Blocks(self.net.lane), write);
    }

    /// The columns of `y` that one part of a weight makes.
    pub fn outputs_of(&self, part: Part, y: Operand) -> Operand {
        y.columns(part.first, self.tensor(part.tensor).rows)
    }

    pub fn matmul(&mut self, [a, b, c]: [Operand; 3], transpose: Transpose, scale: f32, accumulate: bool) {
        self.push(Op::Matmul { a, b, c, peak: None, transpose, scale, accumulate });
    }

    /// The peak of `weight`, if that lets its product with `a` run on cooperative matrices.
    pub fn peak_for(&self, a: Operand, weight: ParamId) -> Option<Operand> {
        self.peaks[weight.0].filter(|_| self.dtype(a) == DType::Half)
    }

    pub fn dropout(&mut self, x: Operand, y: Operand, dropout: Dropout, accumulate: bool) {
        let noise = match self.net.lane {
            Lane::Text => self.whole(self.ports.noise.expect("training with dropout has keys")),
            _ => self.signal(Signal::DropoutKeys, 4),
        };
        self.push(Op::Dropout { noise, x, y, dropout, accumulate });
    }

    /// A norm with no weight of its own gets zeros, to which its offset adds 1.
    fn norm_weight(&mut self, weight: Option<ParamId>, cols: u32) -> Operand {
        if let Some(weight) = weight {
            return self.vector(&self.weights[weight.0]);
        }
        let zeros = self.scratch("zeros".to_owned(), Rows::All, cols);
        self.tensors[zeros.tensor.0].rows = 1;
        self.zero(zeros);
        zeros
    }

    /// Heads must start on 16 bytes to be read as rows of their own.
    fn foldable(&mut self, x: Operand, cols: u32) -> Operand {
        if cols == x.cols || cols.is_multiple_of(8) { x } else { self.cast(x, DType::F32) }
    }

    /// With `saved`, it also saves `x` there, as bf16.
    pub fn norm(&mut self, [x, y]: [Operand; 2], weight: Option<ParamId>, norm: Norm, saved: Option<Operand>) {
        let weight = self.norm_weight(weight, x.cols);
        if weight.cols < x.cols {
            saved.into_iter().for_each(|saved| self.save(x, saved));
            let x = self.foldable(x, weight.cols).folded_to(weight.cols);
            return self.by_way_of_f32(y, |emitter, y| {
                emitter.push(Op::RmsNorm { x, weight, y: y.folded_to(weight.cols), saved: None, norm });
            });
        }
        let on_device = saved.map(|saved| self.device_side_of(saved));
        self.push(Op::RmsNorm { x, weight, y, saved: on_device, norm });
        if let Some((from, to)) = on_device.zip(saved).filter(|(from, to)| from != to) {
            self.copy(from, to, false);
        }
    }

    pub fn norm_backward(&mut self, [x, dy, dx]: [Operand; 3], param: Option<ParamId>, norm: Norm, accumulate: bool) {
        let weight = self.norm_weight(param, x.cols);
        let x = self.foldable(x, weight.cols);
        let [x, dy, dx] = [x, dy, dx].map(|operand| operand.folded_to(weight.cols));
        // One value a folded row, and each row takes four floats' room.
        let inverse_rms = self.scratch("inverse rms".to_owned(), x.rows, 4 * x.fold).folded_to(4).columns(0, 1);
        self.push(Op::RmsNormBackward { x, weight, dy, dx, inverse_rms, norm, accumulate });
        if let Some(param) = param.filter(|&param| self.graph.param(param).trained) {
            let d_weight = self.vector(&self.gradients[param.0]);
            self.push(Op::RmsNormWeightBackward { x, dy, inverse_rms, d_weight });
        }
    }
}
