//! A run into a checkpoint, and back.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek};

use willfit_graph::{Graph, Program};
use willfit_inputs::RobotData;
use willfit_job::{Error, Result, StepMetrics};
use willfit_runtime::state::Whole;
use willfit_weights::checkpoint::{Checkpoint, Entry, Header};
use xxhash_rust::xxh3::Xxh3;

use crate::evaluation::Best;
use crate::run::{Progress, Run};

fn header(run: &Run, log_bytes: BTreeMap<String, u64>, tensors: Vec<Entry>) -> Header {
    let Progress { steps_done, unreported, best, validations_since_best, samples } = run.progress.clone();
    let unreported =
        unreported.map(|step| ([step.loss, step.grad_norm, step.lr, step.seconds].map(f64::to_bits), step.tokens));
    let best = best.map(|best| (best.step, best.eval_loss.to_bits()));
    let (record, statistics) = (run.record(), run.inputs.robot.as_ref().and_then(RobotData::statistics_json));
    Header { record, log_bytes, steps_done, unreported, best, validations_since_best, samples, statistics, tensors }
}

fn progress(header: &Header) -> Progress {
    let step =
        |(floats, tokens): ([u64; 4], u64)| StepMetrics::new(header.steps_done, floats.map(f64::from_bits), tokens);
    let unreported = header.unreported.map(step);
    Progress {
        steps_done: header.steps_done,
        unreported,
        best: header.best.map(|(step, bits)| Best { step, eval_loss: f64::from_bits(bits) }),
        validations_since_best: header.validations_since_best,
        samples: header.samples.clone(),
    }
}

/// Every tensor that a step hands on to the next. Gradients are zero between steps.
fn state(graph: &Graph, program: &Program) -> Vec<(Entry, Whole)> {
    let (ports, [first, second]) = (&program.ports, &program.ports.moments);
    let kinds =
        [("weight", &ports.params), ("first_moment", first), ("second_moment", second), ("average", &ports.averages)];
    let describe = |kind: &str, whole: Whole| {
        let rows = whole.rows as usize;
        let (name, shape, size_bytes) = (whole.name.clone(), whole.shape.clone(), rows as u64 * whole.row_bytes as u64);
        (Entry { name, kind: kind.to_owned(), dtype: whole.dtype.name().to_owned(), shape, size_bytes }, whole)
    };
    let of_kind = |(kind, parts): (&'static str, &Vec<_>)| {
        Whole::each(graph, program, parts).into_iter().map(move |whole| describe(kind, whole))
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

/// A checkpoint's size, with a generous guess at its header.
pub(crate) fn size_bytes(graph: &Graph, program: &Program) -> u64 {
    (16 << 10) + state(graph, program).iter().map(|(entry, _)| entry.size_bytes + 256).sum::<u64>()
}

/// Hands the file to `append`, a piece at a time.
pub(crate) async fn write(
    run: &mut Run,
    log_bytes: BTreeMap<String, u64>,
    mut append: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (entries, tensors): (_, Vec<_>) = state(&run.graph, &run.runtime.plan.program).into_iter().unzip();
    let mut hasher = Xxh3::new();
    let mut summed = |bytes: &[u8]| {
        hasher.update(bytes);
        append(bytes)
    };
    summed(&header(run, log_bytes, entries).to_bytes())?;
    for tensor in tensors {
        tensor.read(&mut run.runtime, &mut summed).await?;
    }
    append(&hasher.digest().to_le_bytes())
}

/// Puts the run back to where the checkpoint was written.
pub(crate) async fn restore(checkpoint: &mut Checkpoint<impl Read + Seek>, run: &mut Run) -> Result<()> {
    let (place, entries) = (checkpoint.path.display().to_string(), std::mem::take(&mut checkpoint.header.tensors));
    let foreign = |entry: &Entry| {
        let cause = format!("it and this run disagree about the {} of {}", entry.kind, entry.name);
        Error::bad_input(&place, cause, "Resume with the command that started the run")
    };
    let unreadable =
        |error| Error::failed(&place, format!("it cannot be read: {error}"), "Check the disk, and try again");
    let mut wanted: HashMap<_, _> = state(&run.graph, &run.runtime.plan.program).into_iter().collect();
    let progress = progress(&checkpoint.header);
    let mut file = checkpoint.tensor_bytes().map_err(unreadable)?;
    for entry in &entries {
        let tensor = wanted.remove(entry).ok_or_else(|| foreign(entry))?;
        tensor.write(&mut run.runtime, |row| file.read_exact(row).map_err(unreadable)).await?;
    }
    if let Some(entry) = wanted.keys().next() {
        return Err(foreign(entry));
    }
    run.progress = progress;
    run.last_losses = Default::default();
    Ok(())
}
