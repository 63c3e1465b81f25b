//! The user's files and the hub.

mod hub;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use hub::{Repositories, split_address};
use willfit_data::{Scratch, reads_extension};
use willfit_formats::{BoxFuture, File, Folder, LocalFolder, open_path};
use willfit_job::event::Events;
use willfit_job::storage::{HUB_DATA, HubCommits, Located, Storage, is_hub_id};
use willfit_job::{Error, Result};

pub struct Disk {
    events: Events,
    repositories: Repositories,
}

impl Disk {
    pub fn new(events: Events) -> Self {
        Self { repositories: Repositories::new(events.clone()), events }
    }

    /// An unnamed file, which the system removes however the program ends. On Linux `/tmp` is often memory, and
    /// `/var/tmp` is not.
    pub fn scratch_file() -> io::Result<Box<dyn Scratch>> {
        let on_disk = Path::new("/var/tmp");
        let is_better = cfg!(unix) && env::var_os("TMPDIR").is_none() && on_disk.is_dir();
        Ok(Box::new(tempfile::tempfile_in(if is_better { on_disk.into() } else { env::temp_dir() })?))
    }

    /// One name for a file, however a path reaches it. A name that is not on this disk stays as it is.
    pub fn real_name(name: &str) -> String {
        fs::canonicalize(name).map_or_else(|_| name.to_owned(), |path| path.display().to_string())
    }

    fn local_data(&self, path: &str) -> Result<Vec<Box<dyn File>>> {
        if !Path::new(path).is_dir() {
            return Ok(vec![open_path(Path::new(path))?]);
        }
        if Path::new(path).join("meta/info.json").is_file() {
            let cause = "it is a LeRobot data set, and the model is a language model";
            return Err(Error::bad_input(path, cause, "Give a robot policy as --model, such as pi0"));
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths = self.data_among(path, entries.map_err(|error| unreadable(path, &error))?, Path::is_file)?;
        let closed = |path: PathBuf| Ok(Box::new(Closed { size_bytes: open_path(&path)?.size_bytes(), path }) as _);
        paths.into_iter().map(closed).collect()
    }

    /// `address` is `OWNER/NAME[@REVISION]/PATH`, and the path is a file or a folder of the data set.
    async fn hub_data(&self, address: &str) -> Result<Vec<Box<dyn File>>> {
        let place = format!("{HUB_DATA}{address}");
        let Some((name, path)) = split_address(address.trim_end_matches('/')) else {
            let next_step = format!("Write it as {HUB_DATA}OWNER/NAME/PATH, with a file or a folder of the data set");
            return Err(Error::bad_input(place, "it names no file", next_step));
        };
        let repository = self.repositories.dataset(name);
        let mut names = vec![path.to_owned()];
        if repository.open(path).await?.is_none() {
            let entries = repository.entries(path).await?;
            if entries.is_empty() {
                let known: Vec<_> = repository.list().await.into_iter().filter(|file| reads_extension(file)).collect();
                let next_step =
                    if known.is_empty() { "Check the path".into() } else { format!("It has {}", list(known)) };
                return Err(Error::bad_input(place, "the data set has no such file or folder", next_step));
            }
            let is_file = |entry: &Path| !entry.to_string_lossy().ends_with('/');
            let inside = self.data_among(&place, entries.into_iter().map(PathBuf::from).collect(), is_file)?;
            names = inside.iter().map(|file| format!("{path}/{}", file_name(file))).collect();
        }
        let mut files = Vec::new();
        for name in names {
            let gone = || Error::failed(&place, format!("the hub lists {name}, but has no such file"), "Try again");
            files.push(repository.open(&name).await?.ok_or_else(gone)?);
        }
        Ok(files)
    }

    /// A folder's data files, in order of name. What it passes over is named, since a user may expect it read.
    fn data_among(&self, folder: &str, mut paths: Vec<PathBuf>, is_file: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        paths.retain(|path| !file_name(path).starts_with('.'));
        paths.sort();
        let is_data = |path: &PathBuf| {
            let name = file_name(path).to_lowercase();
            is_file(path) && reads_extension(&name) && !name.starts_with("readme.")
        };
        let (files, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_data);
        if files.is_empty() {
            return Err(Error::bad_input(folder, "the folder holds no data files", "Name the file itself"));
        }
        let names = |paths: &[PathBuf]| list(paths.iter().map(|path| file_name(path)).collect());
        let passed = if others.is_empty() { String::new() } else { format!("; not {}", names(&others)) };
        self.events.note(format!("From {folder}, reading {}{passed}.", names(&files)));
        Ok(files)
    }
}

impl Storage for Disk {
    fn locate(&self, name: &str) -> Option<Located> {
        let path = Path::new(name);
        let lasting_path = std::path::absolute(path).ok().filter(|_| path.exists())?.display().to_string();
        if path.is_dir() {
            return Some(Located { folder: Box::new(LocalFolder::new(path)), file: None, lasting_path });
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let file = Some(path.file_name()?.to_string_lossy().into_owned());
        Some(Located { folder: Box::new(LocalFolder::new(parent)), file, lasting_path })
    }

    fn checkpoint<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Located>>> {
        Box::pin(super::stopped::locate(path, &self.events))
    }

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        Box::new(self.repositories.model(id))
    }

    fn hub_commits(&self) -> HubCommits {
        self.repositories.commits()
    }

    fn pin(&self, commits: &HubCommits) {
        self.repositories.pin(commits);
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<Box<dyn File>>>> {
        Box::pin(async move {
            match path.strip_prefix(HUB_DATA) {
                Some(address) => self.hub_data(address).await,
                None => self.local_data(path),
            }
        })
    }

    /// A folder, an address on the hub, or a repository's id, which lerobot may have on this disk.
    fn robot_set(&self, name: &str) -> Result<Box<dyn Folder>> {
        let on_hub = |id: &str| Ok(Box::new(self.repositories.dataset(id.trim_end_matches('/'))) as _);
        if let Some(id) = name.strip_prefix(HUB_DATA) {
            return on_hub(id);
        }
        if Path::new(name).exists() || !is_hub_id(name) {
            return Ok(Box::new(LocalFolder::new(name)));
        }
        let Some(recorded) = lerobot_home().map(|home| home.join(name)).filter(|set| set.join("meta").is_dir()) else {
            return on_hub(name);
        };
        self.events.note(format!("Reading {name} from {}.", recorded.display()));
        Ok(Box::new(LocalFolder::new(recorded)))
    }
}

/// Open only while it is read: a folder can hold more files than a program may have open.
struct Closed {
    path: PathBuf,
    size_bytes: u64,
}

impl File for Closed {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, willfit_formats::Result<()>> {
        Box::pin(async move { open_path(&self.path)?.read(offset_bytes, into).await })
    }
}

/// Where lerobot records.
fn lerobot_home() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let shared = || variable("HF_HOME").or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    variable("HF_LEROBOT_HOME").or_else(|| Some(shared()?.join("lerobot")))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn list(names: Vec<String>) -> String {
    const NAMED: usize = 8;
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    names[..names.len().min(NAMED)].join(", ") + &more
}

fn unreadable(path: &str, error: &io::Error) -> Error {
    Error::bad_input(path, format!("it cannot be read: {error}"), "Check the path")
}
