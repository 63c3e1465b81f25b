//! The `--out` folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::output::FILES;
use crate::{Error, Result, Run, StepMetrics};

/// Where a run writes its metrics and its result. It never overwrites another run's, and a file appears only whole.
pub struct RunFolder {
    path: PathBuf,
    /// Created by the first step, so that a run which never starts leaves nothing.
    metrics: Option<File>,
}

impl RunFolder {
    /// Checks that a run could be written here, and changes nothing.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let place = format!("--out {}", path.display());
        if let Some(name) = FILES.iter().find(|name| path.join(name).symlink_metadata().is_ok()) {
            return Err(Error::bad_input(
                place,
                format!("it already holds {name}"),
                "Choose another folder, or move this one",
            ));
        }
        let unusable = |error: io::Error| {
            Error::bad_input(&place, format!("it cannot be written: {error}"), "Choose another folder")
        };
        let absolute = std::path::absolute(&path).map_err(unusable)?;
        let nearest = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&absolute);
        tempfile::tempfile_in(nearest).map_err(unusable)?;
        Ok(Self { path, metrics: None })
    }

    /// Claims the folder, and writes the run's first record.
    pub fn begin(&mut self, run: &Run) -> Result<()> {
        let path = self.path.join("metrics.jsonl");
        let created = fs::create_dir_all(&self.path).and_then(|()| File::create_new(&path));
        self.metrics = Some(created.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                Error::bad_input(path.display(), "another run has just taken this folder", "Choose another --out")
            }
            _ => unwritable(&path, &error),
        })?);
        self.write_record(run)
    }

    /// Adds a line to `metrics.jsonl`.
    pub fn log(&mut self, run: &Run, step: &StepMetrics) -> Result<()> {
        if self.metrics.is_none() {
            self.begin(run)?;
        }
        let line = format!("{}\n", serde_json::json!(step));
        let written = self.metrics.as_mut().map_or(Ok(()), |file| file.write_all(line.as_bytes()));
        written.map_err(|error| unwritable(&self.path.join("metrics.jsonl"), &error))
    }

    /// Writes the result, and brings the record up to date.
    pub async fn save(&mut self, run: &mut Run) -> Result<()> {
        let mut open: Option<Partial> = None;
        run.save(|name, bytes| {
            let path = self.path.join(name);
            open.take_if(|file| file.path != path).map(Partial::finish).transpose()?;
            let file = match &mut open {
                Some(file) => file,
                None => open.insert(Partial::create(path)?),
            };
            file.append(bytes)
        })
        .await?;
        open.map(Partial::finish).transpose()?;
        self.write_record(run)
    }

    fn write_record(&self, run: &Run) -> Result<()> {
        let mut file = Partial::create(self.path.join("run.json"))?;
        file.append(format!("{:#}\n", run.record()).as_bytes())?;
        file.finish()
    }
}

/// A file under a passing name until it is whole.
struct Partial {
    path: PathBuf,
    file: tempfile::NamedTempFile,
}

impl Partial {
    fn create(path: PathBuf) -> Result<Self> {
        let folder = path.parent().unwrap_or(&path);
        // Opened by hand to get the user's usual permissions, not a temporary file's.
        let create = || tempfile::Builder::new().prefix(".partial-").make_in(folder, |path| File::create_new(path));
        let file = fs::create_dir_all(folder).and_then(|()| create()).map_err(|error| unwritable(&path, &error))?;
        Ok(Self { path, file })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| unwritable(&self.path, &error))
    }

    fn finish(self) -> Result<()> {
        let Self { path, file } = self;
        let renamed = file.as_file().sync_all().and_then(|()| Ok(file.persist(&path)?));
        renamed.map(drop).map_err(|error| unwritable(&path, &error))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::failed(
        path.display(),
        format!("it cannot be written: {error}"),
        "Check the disk's free space and permissions",
    )
}
