//! Streams the trained weights out as a safetensors file.

use willfit_formats::safetensors_header;
use willfit_graph::Graph;

use super::{pieces, stored_name};
use crate::Result;
use crate::machine::Machine;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Latest,
    Average,
}

pub(crate) async fn write_safetensors(
    graph: &Graph,
    machine: &mut Machine,
    version: Version,
    mut append: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let trained = || graph.instances().filter(|(_, param, _)| param.trained);
    let tensors: Vec<_> = trained().map(|(_, param, layer)| (stored_name(param, layer), param.shape())).collect();
    append(&safetensors_header(&tensors))?;
    let mut piece = Vec::new();
    for (id, param, layer) in trained() {
        let [padded, exact] =
            [param.dtype.row_bytes(param.cols), param.dtype.code_bytes(param.cols)].map(|n| n as usize);
        let program = &machine.plan.program;
        let parts = if version == Version::Average { &program.ports.averages } else { &program.ports.params };
        for (part, rows) in pieces(program, &parts[id.0]) {
            piece.resize(rows.len() * padded, 0);
            machine.read(part.tensor, layer, rows.start, &mut piece).await?;
            if exact < padded {
                (1..rows.len()).for_each(|row| piece.copy_within(row * padded..row * padded + exact, row * exact));
            }
            append(&piece[..rows.len() * exact])?;
        }
    }
    Ok(())
}
