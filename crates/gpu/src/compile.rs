//! Makes the pipelines of some ops and runs nothing, so that a driver's machine code can be studied without its card.

use std::collections::HashSet;

use serde::Serialize;
use web_time::Instant;
use wgpu::BufferUsages;
use willfit_ops::{ALIGN_BYTES, DeviceError, Matrix, Op, Region, Scalars};

use crate::arena::Arena;
use crate::choices::Offers;
use crate::device::Device;
use crate::kernels::Kernels;
use crate::lower::{PARAMS_BYTES, lower};
use crate::tally::Tally;
use crate::{Adapter, Choices};

/// Stands in for every operand, so that nothing of the plan is allocated.
const NOWHERE: Region = Region { buffer: 0, offset_bytes: 0, size_bytes: ALIGN_BYTES };

#[derive(Clone, Debug, Serialize)]
pub struct Compiled {
    /// With all that sets it apart from the other variants.
    pub kernel: String,
    pub entry_point: &'static str,
    pub compile_seconds: f64,
}

/// Each pipeline once, in the order in which the driver got them.
pub async fn compile(
    adapter: &Adapter,
    mixed: bool,
    choices: &Choices,
    ops: &[Op<Matrix>],
) -> Result<Vec<Compiled>, DeviceError> {
    let mut device = Device::open(adapter, adapter.0.limits(), Offers::of(adapter, mixed).features()).await?;
    let arena = Arena::new(&mut device, &[NOWHERE.size_bytes]).await?;
    let uniform = device.create_buffer("params", PARAMS_BYTES, BufferUsages::UNIFORM).await?;
    let mut kernels = Kernels::new(device.raw.clone(), uniform);

    let started = Instant::now();
    Tally::new(&mut device).await?;
    let compile_seconds = started.elapsed().as_secs_f64();
    let mut pipelines = vec![Compiled { kernel: "CountPass".into(), entry_point: "count_pass", compile_seconds }];

    let mut made = HashSet::new();
    let dispatches = ops.iter().flat_map(|op| lower(op, &Scalars::default(), choices));
    for mut dispatch in dispatches.filter(|dispatch| made.insert(dispatch.pipeline)) {
        let (started, kernel) = (Instant::now(), dispatch.pipeline.to_string());
        dispatch.bindings = dispatch.bindings.map(|region| region.and(Some(NOWHERE)));
        kernels.prepare(&dispatch, &arena);
        let compile_seconds = started.elapsed().as_secs_f64();
        device.check().map_err(|error| DeviceError::Failed(format!("{kernel}: {error}")))?;
        pipelines.push(Compiled { kernel, entry_point: dispatch.pipeline.shader().entry_point, compile_seconds });
    }
    Ok(pipelines)
}
