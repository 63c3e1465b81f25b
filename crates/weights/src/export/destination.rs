//! Where an export goes. It is written in a hidden folder on the same disk, and moved to its place only when whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};
use willfit_job::{Error, Result, Size};

use super::{Export, ExportFormat, modelfile};

const SCRATCH_PREFIX: &str = ".partial-";

pub(super) struct Destination {
    out: PathBuf,
    kind: Place,
    /// The name of the weights' file in a folder.
    weights: &'static str,
    /// Where the hidden folder goes: in an empty `out`, or else in the nearest folder above it that exists.
    workplace: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    File,
    NewFolder,
    /// It is filled and never replaced, since it may be a mount point, a link, or a shell's working directory.
    EmptyFolder,
}

pub(super) struct Partial {
    destination: Destination,
    /// Before `scratch`, so that it is closed before that is removed.
    weights: File,
    scratch: TempDir,
}

impl Destination {
    /// Checks that the place is free and can be written, and changes nothing.
    pub fn new(request: &Export) -> Result<Self> {
        let out = request.out.clone();
        let place = format!("--out {}", out.display());
        let kind = match request.format.is_folder() {
            true if is_empty_folder(&out) => Place::EmptyFolder,
            true => Place::NewFolder,
            false => Place::File,
        };
        let names_folder = out.to_string_lossy().ends_with(std::path::is_separator);
        let misnamed = |next_step| Err(Error::bad_input(&place, "the export cannot take this name", next_step));
        match kind {
            Place::File if out.file_name().is_none() || names_folder || out.is_dir() => {
                return misnamed("Name a new file, such as model.gguf");
            }
            Place::NewFolder if out.file_name().is_none() => return misnamed("Name a new folder"),
            _ => {}
        }
        let modelfile = (request.format == ExportFormat::Gguf).then(|| modelfile::path(&out)).transpose()?;
        let mut paths = (kind != Place::EmptyFolder).then_some(&out).into_iter().chain(&modelfile);
        if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
            return Err(Error::bad_input(path.display(), "it already exists", "Choose another --out, or move it"));
        }
        let unusable = |error| Error::bad_input(&place, format!("it cannot be written: {error}"), "Choose another");
        let absolute = std::path::absolute(&out).map_err(unusable)?;
        let workplace = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute).to_owned();
        tempfile::tempfile_in(&workplace).map_err(unusable)?;
        let weights =
            if request.format == ExportFormat::MistralLora { "lora.safetensors" } else { "model.safetensors" };
        Ok(Self { out, kind, weights, workplace })
    }

    pub fn begin(self, size_bytes: u64) -> Result<Partial> {
        // A file system that cannot say is given the benefit of the doubt.
        if let Some(free_bytes) = fs4::available_space(&self.workplace).ok().filter(|&free| free < size_bytes) {
            let cause = format!("the export takes {}, and the disk has {} free", Size(size_bytes), Size(free_bytes));
            return Err(Error::bad_input(
                self.out.display(),
                cause,
                "Free some space, or choose another disk or --type",
            ));
        }
        let create = || {
            let scratch = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(&self.workplace)?;
            // A folder of its own inside gets the user's usual permissions, not a temporary one's.
            fs::create_dir(files_in(&scratch))?;
            Ok((File::create_new(files_in(&scratch).join(self.weights))?, scratch))
        };
        let (weights, scratch) = create().map_err(|error| self.unwritable(&error))?;
        Ok(Partial { destination: self, weights, scratch })
    }

    fn unwritable(&self, error: &io::Error) -> Error {
        let next_step = "Check the disk's free space and permissions, and that the name is still free";
        Error::failed(self.out.display(), format!("it cannot be written: {error}"), next_step)
    }

    /// Moves the weights and the named files out of `files`, and returns their new paths.
    fn fill(&self, files: &Path, names: &[&str]) -> io::Result<Vec<PathBuf>> {
        let out = &self.out;
        let names = [self.weights].into_iter().chain(names.iter().copied());
        let place = |name| match self.kind {
            Place::File if name == self.weights => out.clone(),
            Place::File => out.with_file_name(name),
            Place::NewFolder | Place::EmptyFolder => out.join(name),
        };
        if self.kind == Place::NewFolder {
            fs::create_dir_all(out.parent().unwrap_or(out))?;
            // This does not touch a folder that holds anything.
            fs::rename(files, out)?;
            return Ok(names.map(place).collect());
        }
        // Until all are in place, dropping a `TempPath` takes its file away again.
        let mut placed = Vec::new();
        for (name, path) in names.map(|name| (name, place(name))) {
            fs::create_dir_all(path.parent().unwrap_or(out))?;
            TempPath::try_from_path(files.join(name))?.persist_noclobber(&path)?;
            placed.push((TempPath::try_from_path(&path)?, path));
        }
        placed.into_iter().map(|(guard, path)| Ok(guard.keep().map(|_| path)?)).collect()
    }
}

impl Partial {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.weights.write_all(bytes).map_err(|error| self.destination.unwritable(&error))
    }

    /// Adds the small files, and puts everything in its place.
    pub fn finish(self, companions: &[(String, Vec<u8>)]) -> Result<Vec<String>> {
        let Self { destination, weights, scratch } = self;
        let files = files_in(&scratch);
        let finish = || {
            weights.sync_all()?;
            drop(weights); // Windows does not move a folder with an open file
            for (name, bytes) in companions {
                let path = files.join(name);
                fs::create_dir_all(path.parent().unwrap_or(&files))?;
                let mut file = File::create_new(path)?;
                file.write_all(bytes).and_then(|()| file.sync_all())?;
            }
            destination.fill(&files, &companions.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())
        };
        let paths = finish().map_err(|error| destination.unwritable(&error))?;
        Ok(paths.iter().map(|path| path.display().to_string()).collect())
    }
}

/// What a new disk comes with does not count, nor what a killed export has left.
fn is_empty_folder(path: &Path) -> bool {
    let is_incidental = |name: &str| name == "lost+found" || name == ".DS_Store" || name.starts_with(SCRATCH_PREFIX);
    fs::read_dir(path).is_ok_and(|mut files| {
        files.all(|file| file.is_ok_and(|file| is_incidental(&file.file_name().to_string_lossy())))
    })
}

fn files_in(scratch: &TempDir) -> PathBuf {
    scratch.path().join("export")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_the_disk_has_free_is_refused_before_anything_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let request = Export::new("run", ExportFormat::Gguf, folder.path().join("new/model.gguf"));
        let error = Destination::new(&request).unwrap().begin(1 << 62).err().unwrap();
        assert!(error.to_string().contains("the disk has"), "{error}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
