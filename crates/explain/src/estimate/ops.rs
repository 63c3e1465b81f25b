//! The graph's parts as other trainers write them: the small ops of each, and what those keep.

use willfit_ops::{DType, Heads, Norm};

use super::tape::{Tape, TorchOp, Var};
use super::{Allocation, Extent, Loss, Shape};

impl Tape<'_> {
    pub fn extent(&self, x: Var) -> Extent {
        match self.like(x).shape {
            Shape::Positions(extent, _) | Shape::Scores(extent, _) => extent,
            Shape::Fixed(_) => unreachable!("an activation has positions"),
        }
    }

    pub fn dtype(&self, x: Var) -> DType {
        self.like(x).dtype
    }

    /// An elementwise op that gives a tensor like `x`.
    pub fn map(&mut self, kind: TorchOp, name: &str, x: Var, others: &[Var], saved: &[Var]) -> Var {
        self.apply(kind, self.another(x, name), &[&[x], others].concat(), saved)
    }

    /// One whose gradient needs its output, as softmax's and tanh's do.
    fn map_keeping_output(&mut self, kind: TorchOp, name: &str, x: Var) -> Var {
        let y = self.map(kind, name, x, &[], &[]);
        self.amend(y, |record| record.saved.push(y));
        y
    }

    pub fn cast(&mut self, x: Var, dtype: DType) -> Var {
        self.cast_as(&self.like(x).name.clone(), x, dtype)
    }

    pub fn cast_as(&mut self, name: &str, x: Var, dtype: DType) -> Var {
        if self.dtype(x) == dtype {
            return x;
        }
        self.apply(TorchOp::Copy, Allocation { dtype, ..self.another(x, name) }, &[x], &[])
    }

    /// Each factor is kept only for the other's gradient.
    fn kept_for(&self, a: Var, b: Var) -> Vec<Var> {
        [(a, b), (b, a)].into_iter().filter(|&(_, other)| self.wants(other)).map(|(kept, _)| kept).collect()
    }

    pub fn multiply(&mut self, name: &str, a: Var, b: Var) -> Var {
        self.map(TorchOp::Multiply, name, a, &[b], &self.kept_for(a, b))
    }

    pub fn add(&mut self, name: &str, a: Var, b: Var) -> Var {
        let (wider, other) = if self.dtype(b) == DType::F32 { (b, a) } else { (a, b) };
        let widened = (self.habits.on_cpu && self.dtype(other) != self.dtype(wider))
            .then(|| self.apply(TorchOp::Copy, self.another(wider, name), &[], &[]));
        self.map(TorchOp::Add, name, wider, &[&[other], widened.as_slice()].concat(), &[])
    }

    pub fn linear(&mut self, name: &str, x: Var, weight: Var, cols: u32) -> Var {
        self.linear_over(name, x, weight, Shape::Positions(self.extent(x), cols))
    }

    fn linear_over(&mut self, name: &str, x: Var, mut weight: Var, shape: Shape) -> Var {
        let stored = self.dtype(weight);
        let dtype = self.habits.autocast.unwrap_or(if stored.is_quantised() { self.dtype(x) } else { stored });
        let x = self.cast(x, dtype);
        if !stored.is_quantised() && !self.habits.compiled {
            weight = self.cast(weight, dtype);
        }
        // A weight that is not ready as it lies is widened, narrowed or gathered for each product.
        let is_ready = self.dtype(weight) == dtype && self.habits.shards == 1;
        let passing =
            (!is_ready).then(|| Allocation { dtype, ..self.another(weight, &format!("{name} working weight")) });
        let copy = passing.clone().map(|like| self.apply(TorchOp::Copy, like, &[], &[]));
        let inputs: Vec<_> = [x, weight].into_iter().chain(copy).collect();
        let y = self.apply(TorchOp::Matmul, self.activation(name, shape, dtype), &inputs, &self.kept_for(x, weight));
        self.amend(y, |record| record.scratch.extend(passing));
        y
    }

    /// `base + scale * thin · Bᵀ`, in the type of `base`.
    pub fn adapter_output(&mut self, name: &str, base: Var, thin: Var, b: Var, cols: u32) -> Var {
        if self.habits.compiled {
            return self.map(TorchOp::Add, name, base, &[thin, b], &[thin]);
        }
        let adapter_name = format!("{name} of the adapter");
        let update = self.linear(&adapter_name, thin, b, cols);
        let scaled = self.map(TorchOp::Multiply, &adapter_name, update, &[], &[]);
        let sum = self.add(if self.dtype(scaled) == self.dtype(base) { name } else { &adapter_name }, base, scaled);
        self.cast_as(name, sum, self.dtype(base))
    }

    pub fn dropout(&mut self, name: &str, x: Var) -> Var {
        let mask = self.apply(TorchOp::Fill, Allocation { dtype: DType::Int8, ..self.another(x, name) }, &[], &[]);
        self.map(TorchOp::Multiply, name, x, &[], &[mask])
    }

    pub fn norm(&mut self, name: &str, x: Var, weight: Option<Var>, norm: Norm, is_fused: bool) -> Var {
        if is_fused || self.habits.compiled {
            return self.map(TorchOp::Norm, name, x, weight.as_slice(), &[x]);
        }
        let wide = self.cast_as(name, x, DType::F32);
        let like = self.another(wide, name);
        let squares = self.map(TorchOp::Norm, name, wide, &[], &[wide]);
        self.amend(squares, |record| record.scratch = vec![like.clone(); 2]);
        let column = self.activation(name, Shape::Positions(self.extent(x), 1), DType::F32);
        let inverse_rms = self.apply(TorchOp::Norm, column, &[squares], &[]);
        let mut y = self.multiply(name, wide, inverse_rms);
        self.amend(y, |record| record.scratch = vec![like]);
        // Gemma, whose weights are offsets, applies them before it narrows.
        if norm.weight_offset == 0.0 {
            y = self.cast(y, self.dtype(x));
        }
        y = weight.map_or(y, |weight| self.multiply(name, y, weight));
        self.cast(y, self.dtype(x))
    }

    pub fn rope(&mut self, name: &str, x: Var) -> Var {
        if self.habits.compiled {
            return self.map(TorchOp::Multiply, name, x, &[], &[]);
        }
        let [straight, turned] = [x, x].map(|x| self.map(TorchOp::Multiply, name, x, &[], &[]));
        let turned = self.map(TorchOp::Multiply, name, turned, &[], &[]);
        self.add(name, straight, turned)
    }

    /// The scores are over the positions of `extent`.
    pub fn attention(&mut self, name: &str, [q, k, v]: [Var; 3], heads: Heads, extent: Extent) -> Var {
        let habits = self.habits;
        let repeats = (habits.repeats_keys || habits.whole_scores && !habits.compiled) && heads.heads > heads.kv_heads;
        let [k, v] = [(k, "repeated keys"), (v, "repeated values")]
            .map(|(x, name)| if repeats { self.apply(TorchOp::Copy, self.another(q, name), &[x], &[]) } else { x });
        let output = format!("{name} output");
        if !habits.whole_scores {
            let sums =
                self.activation(&format!("{name} log-sum-exp"), Shape::Positions(extent, heads.heads), DType::F32);
            let sums = self.apply(TorchOp::Fill, sums, &[], &[]);
            let y = self.map(TorchOp::Attention, &output, q, &[k, v], &[q, k, v, sums]);
            self.amend(y, |record| record.saved.push(y));
            return y;
        }
        let (probabilities, name) = (format!("{name} probabilities"), &format!("{name} scores"));
        let dtype = if habits.compiled { DType::F32 } else { self.dtype(q) };
        let like = self.activation(name, Shape::Scores(extent, heads.heads), dtype);
        let mut scores = self.apply(TorchOp::Matmul, like, &[q, k], &self.kept_for(q, k));
        if heads.softcap.is_some() {
            scores = self.map_keeping_output(TorchOp::Multiply, name, scores);
        }
        if !habits.compiled {
            scores = self.map(TorchOp::Multiply, name, scores, &[], &[]);
        }
        let wide = self.cast(scores, DType::F32);
        let probabilities = self.map_keeping_output(TorchOp::Attention, &probabilities, wide);
        let narrow = self.cast(probabilities, self.dtype(v));
        self.hold(&[scores]);
        self.apply(TorchOp::Matmul, self.another(q, &output), &[narrow, v], &self.kept_for(narrow, v))
    }

    /// The head and the cross-entropy over the positions of `extent`. Gives the terms of the loss, and what the
    /// training loop goes on holding.
    pub fn cross_entropy(
        &mut self,
        x: Var,
        extent: Extent,
        table: Var,
        vocabulary: u32,
        capped: bool,
    ) -> [Vec<Var>; 2] {
        let loss = self.habits.loss;
        let chunks = if let Loss::Chunks(chunks) | Loss::LinearChunks(chunks) = loss { chunks } else { 1 };
        let shape = Shape::Positions(Extent { chunks, ..extent }, vocabulary);
        let term = self.activation("loss", Shape::Fixed(vec![1]), DType::F32);
        if loss == Loss::Fused {
            return [vec![self.apply(TorchOp::Loss, term, &[x, table], &[x])], vec![]];
        }
        let name = if chunks > 1 { "logits of one chunk" } else { "logits" };
        let head = |tape: &mut Self| {
            let mut logits = tape.linear_over(name, x, table, shape.clone());
            if capped {
                logits = tape.map_keeping_output(TorchOp::Multiply, name, logits);
                logits = tape.map(TorchOp::Multiply, name, logits, &[], &[]);
            }
            logits
        };
        let early = if matches!(loss, Loss::LinearChunks(_)) { 0 } else { chunks as usize };
        let all_logits: Vec<_> = (0..early).map(|_| head(self)).collect();
        let (mut terms, mut held) = (Vec::new(), Vec::new());
        for chunk in 0..chunks as usize {
            let logits = all_logits.get(chunk).copied().unwrap_or_else(|| head(self));
            if self.habits.compiled && chunks > 1 {
                terms.push(self.apply(TorchOp::Loss, term.clone(), &[logits], &[logits]));
                continue;
            }
            let wide = if loss == Loss::Whole { logits } else { self.cast(logits, DType::F32) };
            let logarithms = self.map_keeping_output(TorchOp::Loss, &format!("log-softmax of the {name}"), wide);
            terms.push(self.apply(TorchOp::Loss, term.clone(), &[logarithms], &[]));
            held.extend((loss == Loss::WidenedAndHeld).then_some(wide));
        }
        if loss != Loss::WidenedAndHeld {
            self.hold(&all_logits);
        }
        [terms, held]
    }
}
