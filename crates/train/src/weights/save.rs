//! Streams the trained weights out as a safetensors file.

use willfit_formats::safetensors_header;
use willfit_graph::Graph;

use super::state::Whole;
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
    let program = &machine.plan.program;
    let parts = if version == Version::Average { &program.ports.averages } else { &program.ports.params };
    let tensors = Whole::each(graph, program, parts);
    append(&safetensors_header(&tensors.iter().map(|tensor| (&tensor.name, &tensor.shape)).collect::<Vec<_>>()))?;
    for tensor in tensors {
        tensor.read(machine, &mut append).await?;
    }
    Ok(())
}
