//! Each value's type. In mixed precision, whoever makes a value writes it as its readers need it.

use willfit_ops::{DType, Op};

use super::emitter::Emitter;
use crate::node::{Dropout, Experts, Linear};
use crate::{Graph, Net, NodeKind, Operand, Param, ParamKind, Rows, Tensor, Value};

/// Up to this many columns, such as an adapter's rank, a value would gain nothing from 16 bits or from matrix units.
pub(super) const THIN_COLS: u32 = 32;

/// Whether products with this weight take `Half` operands, and so can run on cooperative matrices.
pub(super) fn takes_half(graph: &Graph, weight: &Param) -> bool {
    graph.mixed && weight.rows_each().min(weight.cols) > THIN_COLS && weight.kind != ParamKind::Router
}

/// - `Half`: what only products and attention read, perhaps by way of dropout.
/// - bf16: a product's output that only a norm or the gated activation reads. A product's workgroup sees too little of
///   a row to find its scale.
/// - f32: all else, the residual stream above all.
pub(super) fn type_of(graph: &Graph, net: &Net, value: Value) -> DType {
    if matches!(net.kind(value), NodeKind::Choices) {
        return DType::U32;
    }
    if !graph.mixed || value == net.output() {
        return DType::F32;
    }
    let node = &net.nodes[value.0];
    let kinds = net.nodes.iter().map(|node| node.kind);
    let readers: Vec<_> = kinds.filter(|kind| kind.inputs().values().any(|input| input == value)).collect();
    if readers.iter().any(|reader| matches!(reader, NodeKind::Attention(_))) {
        return DType::Half;
    }
    let all_read = |reads: &dyn Fn(NodeKind) -> bool| node.cols > THIN_COLS && readers.iter().copied().all(reads);
    let as_factor = |reader| matches!(reader, NodeKind::Linear(Linear { x, .. }) | NodeKind::Dropout(Dropout { x, .. }) | NodeKind::Experts(Experts { x, .. }) if x == value);
    match node.kind {
        NodeKind::Input
        | NodeKind::Read(_)
        | NodeKind::Fed(_)
        | NodeKind::Columns(_)
        | NodeKind::LayerColumns(_)
        | NodeKind::LogSumExp
        | NodeKind::Residual(_) => DType::F32,
        NodeKind::ExpertHidden => DType::Bf16,
        _ if all_read(&as_factor) => DType::Half,
        NodeKind::Linear(_) if all_read(&|reader| matches!(reader, NodeKind::Norm(_) | NodeKind::Gated(_))) => {
            DType::Bf16
        }
        _ => DType::F32,
    }
}

impl Emitter<'_> {
    pub fn type_of(&self, value: Value) -> DType {
        type_of(self.graph, self.net, value)
    }

    pub fn dtype(&self, operand: Operand) -> DType {
        self.tensor(operand.tensor).dtype
    }

    /// As [`Self::scratch`], of any type.
    pub fn scratch_of(&mut self, dtype: DType, name: String, over: Rows, cols: u32) -> Operand {
        let scratch = self.scratch(name, over, cols);
        self.tensors[scratch.tensor.0].dtype = dtype;
        scratch
    }

    /// Scratch for the same rows and columns as `x`.
    pub fn scratch_like(&mut self, x: Operand, dtype: DType, suffix: &str) -> Operand {
        let Tensor { name, .. } = self.tensor(x.tensor);
        self.scratch_of(dtype, format!("{name}{suffix}"), x.rows, x.cols)
    }

    /// `x` itself if it is of this type, or else a copy that is.
    pub fn cast(&mut self, x: Operand, dtype: DType) -> Operand {
        if self.dtype(x) == dtype {
            return x;
        }
        let y = self.scratch_like(x, dtype, "");
        self.push(Op::Copy { x, y, accumulate: false });
        y
    }

    /// Lets `write`, which can write only f32, make `y`.
    pub fn by_way_of_f32(&mut self, y: Operand, write: impl FnOnce(&mut Self, Operand)) {
        if self.dtype(y) == DType::F32 {
            return write(self, y);
        }
        let x = self.scratch_like(y, DType::F32, "");
        write(self, x);
        self.push(Op::Copy { x, y, accumulate: false });
    }
}
