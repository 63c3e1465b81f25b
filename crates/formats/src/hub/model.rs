//! A hub repository as a folder: which commit it shows, and when the cache stands in for the network.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;

use super::cache::{Cache, Entry};
use super::client::{Client, Fault, Head};
use super::download::Transfer;
use super::{Hub, Kind, Progress};
use crate::folder::stays_inside;
use crate::local::{file_names, open_path};
use crate::{BoxFuture, Error, File, Folder, Result};

/// Downloads the files that are opened, all from the commit that the first one came from.
pub struct HubModel {
    hub: Hub,
    client: Client,
    cache: Cache,
    progress: Progress,
    commit: OnceCell<String>,
    /// Offline by choice, or because the hub failed when the commit was chosen.
    without_hub: Cell<bool>,
}

impl HubModel {
    pub(super) fn new(hub: &Hub, kind: Kind, id: &str, progress: Progress) -> Self {
        Self {
            hub: hub.clone(),
            client: Client::new(hub, kind, id),
            cache: Cache::new(&hub.cache, kind, id),
            progress,
            commit: OnceCell::new(),
            without_hub: Cell::new(hub.offline),
        }
    }

    /// Where `file` is in the cache, after a download if need be.
    fn locate(&self, file: &str) -> Result<Option<PathBuf>> {
        self.check_names(file)?;
        let mut transfer = Transfer::new(&self.client, &self.progress, self.hub.backoff, file);
        let pinned = self.commit.get().map(String::as_str);
        let cached = pinned.map(str::to_owned).or_else(|| self.cache.main_commit());
        let entry = cached.as_ref().map_or(Entry::Unknown, |commit| self.cache.look_up(commit, file));

        let head = match entry {
            Entry::Unknown if self.hub.offline => {
                let cause =
                    format!("{file} is not in the cache at {}, and offline mode is on", self.hub.cache.display());
                let next_step = "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it, or give a folder";
                return Err(Error::bad_input(self.name(), cause, next_step));
            }
            Entry::Unknown => Some(transfer.retry(|_| self.client.head(pinned, file))?),
            _ if self.without_hub.get() => None,
            _ if pinned.is_none() => self.ask_once(file, &transfer),
            Entry::LikelyAbsent => Some(transfer.retry(|_| self.client.head(pinned, file))?),
            Entry::Present(_) | Entry::Absent => None,
        };
        if let Some(head) = head {
            return self.fetch(file, head, &mut transfer);
        }
        if let Some(commit) = cached {
            self.commit.get_or_init(|| commit);
        }
        if let Entry::LikelyAbsent = entry {
            transfer.notice("not in the cache, so the model is taken to have no such file");
        }
        Ok(if let Entry::Present(path) = entry { Some(path) } else { None })
    }

    /// Looks for a newer commit. The cache has an answer, so a failure is not worth retrying.
    fn ask_once(&self, file: &str, transfer: &Transfer) -> Option<Head> {
        match self.client.head(None, file) {
            Ok(head) => return Some(head),
            Err(Fault::Passing(cause)) => transfer.notice(&format!("{cause}; using the cached copy")),
            Err(Fault::Final(error)) => transfer.notice(&format!("using the cached copy, because of {error}")),
        }
        self.without_hub.set(true);
        None
    }

    fn fetch(&self, file: &str, Head { commit, blob }: Head, transfer: &mut Transfer) -> Result<Option<PathBuf>> {
        let path = self.cache.snapshot(&commit).join(file);
        match &blob {
            None => self.cache.mark_absent(&commit, file),
            Some(_) if path.is_file() => {}
            Some(blob) => transfer.store(&self.cache, &commit, blob)?,
        }
        if self.commit.get().is_none() {
            self.cache.set_main_commit(&commit)?;
            self.commit.get_or_init(|| commit);
        }
        Ok(blob.map(|_| path))
    }

    /// Both names become parts of addresses and of paths.
    fn check_names(&self, file: &str) -> Result<()> {
        let id = &self.client.id;
        let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        if !plain || !stays_inside(id) || id.split('/').count() > 2 || id.contains("--") {
            let next_step = match self.client.kind {
                Kind::Model => "Give an existing folder, or an id such as HuggingFaceTB/SmolLM2-135M-Instruct",
                Kind::Dataset => "Write it as OWNER/NAME; only the main branch can be read",
            };
            return Err(Error::bad_input(format!("`{id}`"), "it is not a hub id", next_step));
        }
        if !stays_inside(file) {
            let cause = format!("`{file}` is a path outside the {}", self.client.kind.noun());
            return Err(Error::bad_input(id, cause, "Name a file in it"));
        }
        Ok(())
    }
}

impl Folder for HubModel {
    fn name(&self) -> String {
        self.client.id.clone()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { self.locate(file)?.map(|path| open_path(&path)).transpose() })
    }

    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async {
            let Some(commit) = self.commit.get() else { return Vec::new() };
            let listed = if self.without_hub.get() { None } else { self.client.list(commit) };
            listed.unwrap_or_else(|| file_names(&self.cache.snapshot(commit)))
        })
    }
}
