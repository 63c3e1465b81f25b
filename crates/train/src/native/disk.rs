//! The user's files and the hub.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use willfit_data::reads_extension;
use willfit_formats::{BoxFuture, Download, File, Folder, Hub, LocalFolder, open_path};

use crate::event::Events;
use crate::storage::{Located, Storage};
use crate::{Error, Event, Result};

pub(crate) struct Disk {
    events: Events,
}

impl Disk {
    pub fn new(events: Events) -> Self {
        Self { events }
    }

    /// A folder's data files, in order of name. What it passes over is named, since a user may expect it read.
    fn files_in(&self, folder: &str) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(|error| unreadable(folder, &error))?;
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        paths.retain(|path| !name(path).starts_with('.'));
        paths.sort();
        let is_data = |path: &PathBuf| {
            path.is_file() && reads_extension(&name(path)) && !name(path).to_lowercase().starts_with("readme.")
        };
        let (files, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_data);
        if files.is_empty() {
            return Err(Error::bad_input(folder, "the folder holds no data files", "Name the file itself"));
        }
        let list = |paths: &[PathBuf]| {
            let more = if paths.len() > 8 { format!(" and {} more", paths.len() - 8) } else { String::new() };
            paths.iter().take(8).map(name).collect::<Vec<_>>().join(", ") + &more
        };
        let passed = if others.is_empty() { String::new() } else { format!("; not {}", list(&others)) };
        self.events.note(format!("From {folder}, reading {}{passed}.", list(&files)));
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

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        let events = self.events.clone();
        let progress = move |Download { file, done_bytes, total_bytes, notice }| match notice {
            Some(notice) => events.note(notice),
            None => events.send(Event::Download { file, done_bytes, total_bytes }),
        };
        Box::new(Hub::from_env().model(id, Arc::new(progress)))
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<Box<dyn File>>>> {
        Box::pin(async move {
            let files = if Path::new(path).is_dir() { self.files_in(path)? } else { vec![path.into()] };
            files.iter().map(|file| Ok(open_path(file)?)).collect()
        })
    }
}

fn unreadable(path: &str, error: &io::Error) -> Error {
    Error::bad_input(path, format!("it cannot be read: {error}"), "Check the path")
}
