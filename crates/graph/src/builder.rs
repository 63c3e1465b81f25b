//! The vocabulary in which a model file states its forward pass.

mod policy;

use willfit_ops::{Activation, DType, Dropout, Heads, Norm};

use crate::net::{Node, NodeKind};
use crate::{
    ALL_LINEAR, Dora, Embedding, Graph, Head, Lane, Lora, Net, Param, ParamId, ParamKind, TargetError, Treatment,
    Tuning, Value,
};

pub struct Builder<'a> {
    tuning: &'a Tuning,
    /// The checkpoint's type.
    stored_as: DType,
    params: Vec<Param>,
    /// Of the net being stated.
    nodes: Vec<Node>,
    lane: Lane,
    /// For the parameters that follow.
    pub treatment: Treatment,
    decoder: Option<Net>,
    doras: Vec<Dora>,
    windows: Vec<Option<u32>>,
    /// Inside a stack, the path of a layer's modules and the number of layers.
    stack: Option<(String, u32)>,
    /// The last word of each projection's path.
    projections: Vec<String>,
    matched_targets: Vec<&'a str>,
    partly_adapted: Option<String>,
}

impl<'a> Builder<'a> {
    pub fn new(tuning: &'a Tuning, stored_as: DType) -> Self {
        Self {
            tuning,
            stored_as,
            params: Vec::new(),
            nodes: Vec::new(),
            lane: Lane::Text,
            treatment: Treatment::AsTuned,
            decoder: None,
            doras: Vec::new(),
            windows: Vec::new(),
            stack: None,
            projections: Vec::new(),
            matched_targets: Vec::new(),
            partly_adapted: None,
        }
    }

    pub fn table(&mut self, module: &str, vocabulary: u32, width: u32) -> ParamId {
        let id = self.param(&format!("{module}.weight"), ParamKind::Table, vocabulary, width);
        if matches!(self.tuning, Tuning::Lora(lora) if lora.tables.iter().any(|table| module.ends_with(table))) {
            let param = &mut self.params[id.0];
            (param.trained, param.in_adapter, param.dtype) = (true, true, DType::F32);
        }
        id
    }

    /// As in PEFT, an adapter that trains either table of a tied model gets a copy of its own.
    pub fn unties(&self) -> bool {
        matches!(self.tuning, Tuning::Lora(lora) if !lora.tables.is_empty())
    }

    pub fn norm_weight(&mut self, module: &str, cols: u32, norm: Norm) -> ParamId {
        self.param(&format!("{module}.weight"), ParamKind::Vector { neutral: 1.0 - norm.weight_offset }, 1, cols)
    }

    /// States the decoder's layer, which repeats for each entry of `windows`.
    pub fn layers(
        &mut self,
        path: &str,
        width: u32,
        windows: &[Option<u32>],
        layer: impl FnOnce(&mut Self, Value) -> Value,
    ) {
        self.windows = windows.to_vec();
        self.decoder = Some(self.stack(Lane::Text, path, width, windows.len() as u32, layer));
    }

    /// States a layer once. It has one attention, and ends in a [`Self::residual`].
    pub fn stack(
        &mut self,
        lane: Lane,
        path: &str,
        width: u32,
        layers: u32,
        layer: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Net {
        self.stack = Some((format!("{path}.*."), layers));
        let net = Net { layers, ..self.net(lane, width, layer) };
        self.stack = None;
        let attentions = net.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Attention { .. }));
        assert_eq!(attentions.count(), 1, "a layer has one attention");
        assert!(matches!(net.nodes[net.output().0].kind, NodeKind::Residual { .. }));
        net
    }

    /// States what is done to each token once. Its input is `width` wide, and its output is its last node.
    pub fn net(&mut self, lane: Lane, width: u32, state: impl FnOnce(&mut Self, Value) -> Value) -> Net {
        let first_param = self.params.len();
        self.lane = lane;
        let input = self.node("input", width, NodeKind::Input);
        let output = state(self, input);
        self.lane = Lane::Text;
        let params = (first_param..self.params.len()).map(ParamId).collect();
        let net = Net { lane, nodes: std::mem::take(&mut self.nodes), layers: 1, params };
        assert_eq!(output, net.output());
        net
    }

    /// A projection, with its adapter if the tuning gives it one.
    pub fn linear(&mut self, module: &str, x: Value, cols: u32, bias: bool) -> Value {
        let weight = self.param(&format!("{module}.weight"), ParamKind::Matrix, cols, self.cols(x));
        let y = match self.adapter_for(module) {
            Some(lora) => self.adapted(module, x, weight, lora),
            None => self.product(module, x, weight, 1.0, None),
        };
        if bias { self.biased(module, y) } else { y }
    }

    fn biased(&mut self, module: &str, y: Value) -> Value {
        let cols = self.cols(y);
        let bias = self.param(&format!("{module}.bias"), ParamKind::Vector { neutral: 0.0 }, 1, cols);
        self.node(module, cols, NodeKind::Bias { x: y, bias })
    }

    fn product(&mut self, name: &str, x: Value, weight: ParamId, scale: f32, onto: Option<Value>) -> Value {
        self.node(name, self.params[weight.0].rows, NodeKind::Linear { x, weight, scale, onto })
    }

    /// With `d` for `x` after dropout, LoRA is `W x + s B A d`. DoRA is `W (x - d) + m / ‖W + s B A‖ (W d + s B A d)`.
    fn adapted(&mut self, module: &str, x: Value, weight: ParamId, lora: &Lora) -> Value {
        let (cols, scale) = (self.params[weight.0].rows, lora.scale());
        let a = self.param(module, ParamKind::LoraA, lora.rank, self.cols(x));
        let b = self.param(module, ParamKind::LoraB, cols, lora.rank);
        let dropout = Dropout { probability: lora.dropout as f32, stream: a.0 as u32, remainder: false };
        let drop = |builder: &mut Self, dropout| {
            builder.node(&format!("{module} dropout"), builder.cols(x), NodeKind::Dropout { x, dropout })
        };
        let kept = if lora.dropout > 0.0 { drop(self, dropout) } else { x };
        let base = self.product(module, if lora.dora { kept } else { x }, weight, 1.0, None);
        let narrow = self.product(&format!("{module}.lora_A"), kept, a, 1.0, None);
        let y = self.product(module, narrow, b, scale, Some(base));
        if !lora.dora {
            return y;
        }
        let magnitude = self.param(module, ParamKind::Magnitude, 1, cols);
        let norms = self.param(&format!("{module} row norms"), ParamKind::RowNorms, 1, cols);
        self.doras.push(Dora { weight, a, b, scale, magnitude, norms });
        let y = self.node(module, cols, NodeKind::Rescale { x: y, magnitude, norms });
        if kept == x {
            return y;
        }
        let rest = drop(self, Dropout { remainder: true, ..dropout });
        self.product(module, rest, weight, 1.0, Some(y))
    }

    /// Normalises each run of `cols` columns.
    pub fn rms_norm(&mut self, module: &str, x: Value, cols: u32, norm: Norm) -> Value {
        let weight = Some(self.norm_weight(module, cols, norm));
        self.node(module, self.cols(x), NodeKind::Norm { x, weight, norm })
    }

    /// Takes each layer's frequencies, in radians a position.
    pub fn frequencies(&mut self, layers: &[Vec<f32>]) -> ParamId {
        let turns = |&radians: &f32| (f64::from(radians) / std::f64::consts::TAU * 2f64.powi(32)).round() as u64 as u32;
        let table = layers.iter().map(|layer| layer.iter().map(turns).collect()).collect();
        self.param("rope_frequencies", ParamKind::Frequencies(table), 1, layers[0].len() as u32)
    }

    /// Uses `x` up.
    pub fn rope(&mut self, x: Value, frequencies: ParamId) -> Value {
        self.nodes.push(Node { kind: NodeKind::Rope { x, frequencies }, ..self.nodes[x.0].clone() });
        Value(self.nodes.len() - 1)
    }

    pub fn attention(&mut self, q: Value, k: Value, v: Value, heads: Heads) -> Value {
        let lse = self.node("attention log-sum-exp", heads.heads, NodeKind::LogSumExp);
        self.node("attention", self.cols(q), NodeKind::Attention { q, k, v, lse, heads })
    }

    /// Uses `gate` and `up` up.
    pub fn gated(&mut self, gate: Value, up: Value, activation: Activation) -> Value {
        self.node("mlp activation", self.cols(gate), NodeKind::Gated { gate, up, activation })
    }

    /// `x + branch(x)`. Uses `x` up: the residual stream and its gradient change in place.
    pub fn residual(&mut self, name: &str, x: Value, branch: impl FnOnce(&mut Self, Value) -> Value) -> Value {
        let branch = branch(self, x);
        assert_eq!(self.cols(x), self.cols(branch), "{name}: the branch must keep the stream's width");
        self.node(name, self.cols(x), NodeKind::Residual { x, branch })
    }

    pub fn finish(self, embedding: Embedding, head: Option<Head>) -> Result<Graph, TargetError> {
        if let Some(module) = self.partly_adapted {
            return Err(TargetError::SomeLayers(module));
        }
        if let Tuning::Lora(lora) = self.tuning
            && let Some(target) = lora.targets.iter().find(|target| !self.matched_targets.contains(&target.as_str()))
        {
            return Err(TargetError::Unknown { target: target.clone(), known: self.projections.join(",") });
        }
        let Self { params, doras, decoder, windows, .. } = self;
        let decoder = decoder.expect("every model has a decoder");
        Ok(Graph { params, embedding, head, policy: None, doras, decoder, windows, mixed: false })
    }

    fn adapter_for(&mut self, module: &str) -> Option<&'a Lora> {
        let (Tuning::Lora(lora), Treatment::AsTuned, Some((prefix, layers))) =
            (self.tuning, self.treatment, &self.stack)
        else {
            return None;
        };
        let word = module.rsplit('.').next().map(str::to_owned);
        self.projections.extend(word.filter(|word| !self.projections.contains(word)));
        let pattern = format!(".{prefix}{module}");
        let mut adapted_layers = 0;
        for layer in 0..*layers {
            let path = pattern.replace('*', &layer.to_string());
            let names = |target: &&str| {
                *target == ALL_LINEAR || path.strip_suffix(*target).is_some_and(|rest| rest.ends_with('.'))
            };
            let before = self.matched_targets.len();
            self.matched_targets.extend(lora.targets.iter().map(String::as_str).filter(names));
            adapted_layers += u32::from(self.matched_targets.len() > before);
        }
        if (1..*layers).contains(&adapted_layers) {
            self.partly_adapted = Some(module.to_owned());
        }
        (adapted_layers > 0).then_some(lora)
    }

    fn cols(&self, value: Value) -> u32 {
        self.nodes[value.0].cols
    }

    fn node(&mut self, name: &str, cols: u32, kind: NodeKind) -> Value {
        self.nodes.push(Node { name: format!("{}{name}", self.lane.label()), cols, kind });
        Value(self.nodes.len() - 1)
    }

    fn param(&mut self, name: &str, kind: ParamKind, rows: u32, cols: u32) -> ParamId {
        let adapts = matches!(self.tuning, Tuning::Lora(_));
        let full = *self.tuning != Tuning::Nothing
            && match self.treatment {
                Treatment::AsTuned => !adapts,
                Treatment::Frozen => false,
                Treatment::Whole => true,
            };
        let (trained, dtype) = match kind {
            ParamKind::LoraA | ParamKind::LoraB | ParamKind::Magnitude => (true, DType::F32),
            ParamKind::RowNorms => (false, DType::F32),
            ParamKind::Frequencies(_) => (false, DType::U32),
            ParamKind::Matrix | ParamKind::Table if !full => (false, self.stored_as),
            // Vectors are too small for a narrow type to be worth its kernels.
            ParamKind::Matrix | ParamKind::Table | ParamKind::Vector { .. } => (full, DType::F32),
        };
        let (prefix, copies) = self.stack.clone().unwrap_or((String::new(), 1));
        self.params.push(Param {
            name: format!("{prefix}{name}"),
            kind,
            rows,
            cols,
            dtype,
            trained,
            per_layer: self.stack.is_some(),
            copies,
            lane: self.lane,
            in_adapter: trained && adapts,
            patch_size: None,
        });
        ParamId(self.params.len() - 1)
    }
}
