//! The checkpoint file; docs/runs.md describes it. Every version that was ever written must stay readable.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use willfit_graph::{Graph, Program};
use xxhash_rust::xxh3::Xxh3;

use super::files::Partial;
use crate::robot::RobotData;
use crate::run::Progress;
use crate::weights::{PIECE_BYTES, Whole};
use crate::{Best, Error, Result, Run, Sample, StepMetrics};

const MAGIC: &[u8; 8] = b"willfit\0";
const VERSION: u32 = 1;
/// The magic, the version and the header's length.
const PREFIX_BYTES: u64 = 16;
const CHECKSUM_BYTES: u64 = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    /// `run.json` as it was then.
    pub record: Value,
    /// How long each log was.
    pub log_bytes: BTreeMap<String, u64>,
    pub steps_done: u32,
    /// `loss`, `grad_norm`, `lr` and `seconds`, and then `tokens`. These floats, like the best loss, are kept as
    /// their bits, because reading JSON can be off in the last digit.
    unreported: Option<([u64; 4], u64)>,
    best: Option<(u32, u64)>,
    validations_since_best: u32,
    samples: Vec<Sample>,
    /// A policy's `norm_stats.json`, without which its weights cannot be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistics: Option<String>,
    /// In the order of their bytes.
    tensors: Vec<Entry>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Entry {
    name: String,
    kind: String,
    dtype: String,
    shape: Vec<usize>,
    size_bytes: u64,
}

impl Header {
    fn new(run: &Run, log_bytes: BTreeMap<String, u64>, tensors: Vec<Entry>) -> Self {
        let Progress { steps_done, unreported, best, validations_since_best, samples } = run.progress.clone();
        let unreported =
            unreported.map(|step| ([step.loss, step.grad_norm, step.lr, step.seconds].map(f64::to_bits), step.tokens));
        let best = best.map(|best| (best.step, best.eval_loss.to_bits()));
        let (record, statistics) = (run.record(), run.inputs.robot.as_ref().and_then(RobotData::statistics_json));
        Self { record, log_bytes, steps_done, unreported, best, validations_since_best, samples, statistics, tensors }
    }

    fn progress(&self) -> Progress {
        let unreported = self.unreported.map(|(floats, tokens)| {
            let [loss, grad_norm, lr, seconds] = floats.map(f64::from_bits);
            StepMetrics { step: self.steps_done, loss, grad_norm, lr, tokens, seconds, eval_loss: None }
        });
        Progress {
            steps_done: self.steps_done,
            unreported,
            best: self.best.map(|(step, bits)| Best { step, eval_loss: f64::from_bits(bits) }),
            validations_since_best: self.validations_since_best,
            samples: self.samples.clone(),
        }
    }
}

/// Every tensor that a step hands on to the next. Gradients are zero between steps.
fn state(graph: &Graph, program: &Program) -> Vec<(Entry, Whole)> {
    let (ports, [first, second]) = (&program.ports, &program.ports.moments);
    let kinds =
        [("weight", &ports.params), ("first_moment", first), ("second_moment", second), ("average", &ports.averages)];
    let describe = |kind: &str, whole: Whole| {
        let rows = if whole.shape.len() > 1 { whole.shape[0] } else { 1 };
        let (name, shape, size_bytes) = (whole.name.clone(), whole.shape.clone(), rows as u64 * whole.row_bytes as u64);
        (Entry { name, kind: kind.to_owned(), dtype: whole.dtype.name().to_owned(), shape, size_bytes }, whole)
    };
    let of_kind = |(kind, parts): (&'static str, &Vec<_>)| {
        Whole::each(graph, program, parts).into_iter().map(move |whole| describe(kind, whole))
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

/// A checkpoint's size, with a generous guess at its header.
pub(super) fn size_bytes(graph: &Graph, program: &Program) -> u64 {
    (16 << 10) + state(graph, program).iter().map(|(entry, _)| entry.size_bytes + 256).sum::<u64>()
}

pub(super) async fn write(run: &mut Run, path: PathBuf, log_bytes: BTreeMap<String, u64>) -> Result<()> {
    let (entries, tensors): (_, Vec<_>) = state(&run.graph, &run.machine.plan.program).into_iter().unzip();
    let header = serde_json::to_vec(&Header::new(run, log_bytes, entries)).expect("a header is plain data");
    let (mut file, mut hasher) = (Partial::create(path)?, Xxh3::new());
    let mut append = |bytes: &[u8]| {
        hasher.update(bytes);
        file.append(bytes)
    };
    append(&[&MAGIC[..], &VERSION.to_le_bytes(), &(header.len() as u32).to_le_bytes(), &header].concat())?;
    for tensor in tensors {
        tensor.read(&mut run.machine, &mut append).await?;
    }
    file.append(&hasher.digest().to_le_bytes())?;
    file.finish()
}

/// A file whose checksum was right.
pub(super) struct Checkpoint {
    pub path: PathBuf,
    pub header: Header,
    file: BufReader<File>,
    tensors_start_bytes: u64,
}

pub(super) enum Unusable {
    /// With the cause.
    Damaged(String),
    /// It is sound, but of this later version.
    Version(u32),
}

impl Unusable {
    pub fn error(self, path: &Path) -> Error {
        match self {
            Self::Damaged(cause) => Error::bad_input(path.display(), cause, "Use a sound copy, or another checkpoint"),
            Self::Version(version) => {
                let cause = format!("it is of version {version}, which a later willfit wrote");
                Error::bad_input(path.display(), cause, "Update willfit")
            }
        }
    }
}

impl From<io::Error> for Unusable {
    fn from(error: io::Error) -> Self {
        Self::Damaged(format!("it cannot be read: {error}"))
    }
}

impl Checkpoint {
    /// Reads the whole file once, to check it.
    pub fn open(path: &Path) -> Result<Self, Unusable> {
        let mut file = File::open(path)?;
        let summed_bytes = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES);
        if summed_bytes < PREFIX_BYTES || checksum(&mut file, summed_bytes)?.to_le_bytes() != next(&mut file)? {
            return Err(Unusable::Damaged("its checksum is wrong".to_owned()));
        }
        file.rewind()?;
        let mut file = BufReader::with_capacity(PIECE_BYTES as usize, file);
        if next(&mut file)? != *MAGIC {
            return Err(Unusable::Damaged("it is not a checkpoint".to_owned()));
        }
        let [version, header_bytes] = [next(&mut file)?, next(&mut file)?].map(u32::from_le_bytes);
        if version != VERSION {
            return Err(Unusable::Version(version));
        }
        let header = serde_json::from_reader((&mut file).take(header_bytes.into()))
            .map_err(|error| Unusable::Damaged(format!("its header is wrong: {error}")))?;
        Ok(Self { path: path.to_owned(), header, file, tensors_start_bytes: PREFIX_BYTES + u64::from(header_bytes) })
    }

    /// The names and shapes of the tensors of one kind, which follow one another, and the file's bytes that hold them.
    pub fn tensors(&self, kind: &str) -> (Vec<(String, Vec<usize>)>, Range<u64>) {
        let all = || self.header.tensors.iter();
        let before_bytes: u64 = all().take_while(|entry| entry.kind != kind).map(|entry| entry.size_bytes).sum();
        let own = all().filter(|entry| entry.kind == kind);
        let start = self.tensors_start_bytes + before_bytes;
        let end = start + own.clone().map(|entry| entry.size_bytes).sum::<u64>();
        (own.map(|entry| (entry.name.clone(), entry.shape.clone())).collect(), start..end)
    }

    pub fn into_file(self) -> File {
        self.file.into_inner()
    }

    /// Puts the run back to where the checkpoint was written.
    pub async fn restore(&mut self, run: &mut Run) -> Result<()> {
        let Self { path, header, file, tensors_start_bytes } = self;
        let foreign = |entry: &Entry| {
            let cause = format!("it and this run disagree about the {} of {}", entry.kind, entry.name);
            Error::bad_input(path.display(), cause, "Resume with the command that started the run")
        };
        let unreadable = |error| {
            Error::failed(path.display(), format!("it cannot be read: {error}"), "Check the disk, and try again")
        };
        let mut wanted: HashMap<_, _> = state(&run.graph, &run.machine.plan.program).into_iter().collect();
        file.seek(SeekFrom::Start(*tensors_start_bytes)).map_err(unreadable)?;
        for entry in &header.tensors {
            let tensor = wanted.remove(entry).ok_or_else(|| foreign(entry))?;
            tensor.write(&mut run.machine, |row| file.read_exact(row).map_err(unreadable)).await?;
        }
        if let Some(entry) = wanted.keys().next() {
            return Err(foreign(entry));
        }
        run.progress = header.progress();
        run.last_losses = Default::default();
        run.cached.clear();
        Ok(())
    }
}

fn checksum(file: &mut File, size_bytes: u64) -> io::Result<u64> {
    let (mut hasher, mut piece) = (Xxh3::new(), Vec::new());
    for start in (0..size_bytes).step_by(PIECE_BYTES as usize) {
        piece.resize(PIECE_BYTES.min(size_bytes - start) as usize, 0);
        file.read_exact(&mut piece)?;
        hasher.update(&piece);
    }
    Ok(hasher.digest())
}

fn next<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}
