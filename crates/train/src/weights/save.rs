//! Streams the trained weights out as a safetensors file.

use willfit_formats::{Encoding, NewTensor, typed_safetensors_header};
use willfit_graph::Graph;
use willfit_ops::DType;

use super::state::Whole;
use super::{PIECE_BYTES, stored_name};
use crate::Result;
use crate::machine::Machine;
use crate::source::ModelSource;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Latest,
    Average,
}

/// Writes the whole `model`, frozen parts too, in its own layout; or without one, the adapter.
pub(crate) async fn write_safetensors(
    graph: &Graph,
    machine: &mut Machine,
    version: Version,
    model: Option<&ModelSource>,
    mut append: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (program, naming) = (&machine.plan.program, model.map(ModelSource::naming));
    let mut tensors = Vec::new();
    for (id, param, layer) in graph.instances() {
        let names = match &naming {
            Some(naming) if param.is_base() => naming.written(param, layer),
            None if param.trained => vec![stored_name(param, layer)],
            _ => continue,
        };
        let is_averaged = version == Version::Average && param.trained;
        let parts = if is_averaged { &program.ports.averages } else { &program.ports.params };
        let encoding = match param.dtype {
            DType::Bf16 => Encoding::Bf16,
            DType::F16 => Encoding::F16,
            DType::F32 => Encoding::F32,
            _ => unreachable!("a full fine-tune is not quantised"),
        };
        for name in names {
            let whole = Whole::new(program, param, layer, &parts[id.0]).expect("every parameter has a place");
            tensors.push((NewTensor { name, shape: param.shape(), encoding }, whole));
        }
    }
    // The format has no padding, so the wider type goes first to stay aligned.
    tensors.sort_by_key(|(tensor, _)| tensor.encoding != Encoding::F32);
    let unused = naming.zip(model).and_then(|(naming, source)| naming.unused_head(&source.model));
    append(&typed_safetensors_header(tensors.iter().map(|(tensor, _)| tensor).chain(&unused)))?;
    for (_, whole) in tensors {
        whole.read(machine, &mut append).await?;
    }
    append_zeros(unused.map_or(0, |tensor| tensor.size_bytes()), append)
}

pub(crate) fn append_zeros(size_bytes: u64, mut append: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let zeros = vec![0; size_bytes.min(PIECE_BYTES) as usize];
    let mut starts = (0..size_bytes).step_by(PIECE_BYTES as usize);
    starts.try_for_each(|start| append(&zeros[..(size_bytes - start).min(PIECE_BYTES) as usize]))
}
