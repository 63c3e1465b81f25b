//! The words that only robot policies need.

use willfit_ops::{Activation, Norm};

use super::Builder;
use crate::net::NodeKind;
use crate::{Lane, ParamId, ParamKind, Signal, Value};

impl Builder<'_> {
    /// A learned embedding of each patch's place in its image.
    pub fn positions(&mut self, module: &str, patches: u32, width: u32) -> ParamId {
        let id = self.param(&format!("{module}.weight"), ParamKind::Table, patches, width);
        self.params[id.0].lane = Lane::Patches;
        id
    }

    /// A convolution whose stride is its side, which is a projection of each patch's pixels.
    pub fn patch_convolution(&mut self, module: &str, side: u32, width: u32) -> Value {
        let (pixels, weight) = (self.fed(Signal::Pixels, 3 * side * side), self.params.len());
        let y = self.linear(module, pixels, width, true);
        self.params[weight].patch_size = Some(side);
        y
    }

    pub fn fed(&mut self, signal: Signal, cols: u32) -> Value {
        self.node(signal.name(), cols, NodeKind::Fed(signal))
    }

    /// The output of [`Expert::condition`](crate::Expert::condition).
    pub fn condition(&mut self, cols: u32) -> Value {
        self.node("condition", cols, NodeKind::Condition)
    }

    pub fn layer_norm(&mut self, module: &str, x: Value, epsilon: f32) -> Value {
        let cols = self.cols(x);
        let centred = self.node(&format!("{module} input"), cols, NodeKind::Center { x });
        let y = self.rms_norm(module, centred, cols, Norm { epsilon, weight_offset: 0.0 });
        self.biased(module, y)
    }

    /// A norm whose scale and shift are projected from `condition`. Also gives the gate that is projected with them.
    pub fn adaptive_norm(&mut self, module: &str, x: Value, condition: Value, epsilon: f32) -> (Value, Value) {
        let cols = self.cols(x);
        let all = self.linear(&format!("{module}.dense"), condition, 3 * cols, true);
        let [scale, shift, gate] = [(0, "scale"), (1, "shift"), (2, "gate")].map(|(index, name)| {
            self.node(&format!("{module} {name}"), cols, NodeKind::Columns { x: all, first: index * cols })
        });
        let norm = Norm { epsilon, weight_offset: 1.0 };
        let plain = self.node(module, cols, NodeKind::Norm { x, weight: None, norm });
        let scaled = self.node(module, cols, NodeKind::Product { a: plain, b: scale, offset: 1.0 });
        (self.node(module, cols, NodeKind::Sum { x: scaled, other: shift }), gate)
    }

    pub fn times(&mut self, name: &str, a: Value, b: Value) -> Value {
        self.node(name, self.cols(a), NodeKind::Product { a, b, offset: 0.0 })
    }

    /// For each token, the one of two values whose signal is 1 there.
    pub fn either(&mut self, name: &str, choices: [(Signal, Value); 2]) -> Value {
        let [x, other] = choices.map(|(signal, value)| {
            let chosen = self.fed(signal, 1);
            self.times(name, value, chosen)
        });
        self.node(name, self.cols(x), NodeKind::Sum { x, other })
    }

    /// Uses `x` up.
    pub fn activate(&mut self, name: &str, x: Value, activation: Activation) -> Value {
        self.node(name, self.cols(x), NodeKind::Activate { x, activation })
    }

    /// Uses both up.
    pub fn joined(&mut self, name: &str, left: Value, right: Value) -> Value {
        self.node(name, self.cols(left) + self.cols(right), NodeKind::Joined { left, right })
    }
}
