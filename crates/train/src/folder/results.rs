//! A folder of weights with their record: writing it, and mending it.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;
use willfit_job::{Error, Result};
use willfit_runtime::save::Version;
use willfit_weights::files::{RECORD, pretty};
use willfit_weights::native::{read_json, read_record};

use super::files::Partial;
use crate::run::Run;

/// Whether the folder's record says that the result beside it is this run's, as it is now.
pub(super) fn is_result_of(folder: &Path, run: &Run) -> bool {
    let is_current = |record: Value| record["finished"] == true && record["steps_done"] == run.steps_done();
    run.is_finished() && read_record(folder).is_some_and(is_current)
}

/// A record says `finished` only once the result is beside it.
pub(super) fn write_record(folder: &Path, run: &Run, finished: bool) -> Result<()> {
    let mut record = run.record();
    record["finished"] = finished.into();
    store_record(folder, &record)
}

/// It tells `chat` and `export` what the weights beside it were trained on.
pub(super) fn store_record(folder: &Path, record: &Value) -> Result<()> {
    let mut file = Partial::create(folder.join(RECORD))?;
    file.append(&pretty(record))?;
    file.finish()
}

/// An adapter or a model.
pub(super) async fn write_weights(folder: &Path, run: &mut Run, version: Version) -> Result<()> {
    write_files(folder, run, version, |_| true).await
}

async fn write_files(folder: &Path, run: &mut Run, version: Version, wanted: impl Fn(&Path) -> bool) -> Result<()> {
    let mut open: Option<Partial> = None;
    run.save_version(version, |name, bytes| {
        let path = folder.join(name);
        open.take_if(|file| file.path != path).map(Partial::finish).transpose()?;
        match &mut open {
            Some(file) => file.append(bytes),
            None if wanted(&path) => open.insert(Partial::create(path)?).append(bytes),
            None => Ok(()),
        }
    })
    .await?;
    open.map_or(Ok(()), Partial::finish)
}

/// How a file on the disk compares with what the run would write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Same,
    /// It is missing, or is only the start of that.
    Cut,
    Other,
}

/// Writes again the files that are missing or damaged. A config that the user has edited stays.
pub(super) async fn restore(folder: &Path, run: &mut Run, version: Version) -> Result<()> {
    let mut damaged = Vec::new();
    for (path, found) in compare(folder, run, version).await? {
        let ending = path.extension().unwrap_or_default();
        let is_broken = ending == "safetensors" || ending == "json" && read_json(&path).is_none();
        if found == Found::Other && is_broken {
            // It could be something that the user put there.
            let aside = path.with_extension("damaged");
            fs::rename(&path, &aside).map_err(|error| Error::unwritable(&aside, &error))?;
            run.inputs.events.warn(format!(
                "{} is not what the run wrote, and is now {}.",
                path.display(),
                aside.display()
            ));
        }
        if found == Found::Cut || found == Found::Other && is_broken {
            damaged.push(path);
        }
    }
    if !damaged.is_empty() {
        write_files(folder, run, version, |path| damaged.iter().any(|damaged| damaged == path)).await?;
    }
    for path in damaged {
        run.inputs.events.note(format!("{} was missing or damaged, and is restored.", path.display()));
    }
    Ok(())
}

async fn compare(folder: &Path, run: &mut Run, version: Version) -> Result<Vec<(PathBuf, Found)>> {
    let mut files: Vec<(PathBuf, Found, u64)> = Vec::new();
    let (mut open, mut held) = (None::<BufReader<File>>, Vec::<u8>::new());
    run.save_version(version, |name, bytes| {
        let path = folder.join(name);
        if files.last().is_none_or(|(last, ..)| *last != path) {
            open = File::open(&path).ok().map(BufReader::new);
            files.push((path, Found::Same, 0));
        }
        let (_, found, size_bytes) = files.last_mut().expect("there is one by now");
        *size_bytes += bytes.len() as u64;
        if *found == Found::Same {
            held.clear();
            let read = open.as_mut().map(|file| file.take(bytes.len() as u64).read_to_end(&mut held));
            if matches!(read, Some(Err(_))) || !bytes.starts_with(&held) {
                *found = Found::Other;
            } else if held.len() < bytes.len() {
                *found = Found::Cut;
            }
        }
        Ok(())
    })
    .await?;
    let with_length = |(path, found, size_bytes): (PathBuf, Found, u64)| {
        let is_longer = path.metadata().is_ok_and(|file| file.len() > size_bytes);
        (path, if is_longer { Found::Other } else { found })
    };
    Ok(files.into_iter().map(with_length).collect())
}
