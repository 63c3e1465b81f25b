//! A hub repository as a folder: which commit it shows, and when the cache stands in for the network.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;

use super::api::Pages;
use super::cache::{Cache, Entry, is_plain_name};
use super::checksum::{SHA1_DIGITS, is_hex};
use super::client::{CHECK_ENDPOINT, Client, Fault, Found, Head};
use super::retry::Transfer;
use super::{Hub, Progress, RepositoryKind};
use crate::folder::{split_path, stays_inside};
use crate::local::{entries_in, file_names, open_path};
use crate::{BoxFuture, Error, File, Folder, Result};

const GO_ONLINE: &str = "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE";

/// Downloads the files that are opened, all from the commit that the first one came from.
pub struct HubModel {
    client: Client,
    cache: Cache,
    commit: OnceCell<String>,
    contact: Cell<Contact>,
}

#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Untried,
    Answered,
    /// Offline by choice, or because the hub failed while the cache had an answer.
    Lost,
}

impl HubModel {
    pub(super) fn new(hub: &Hub, kind: RepositoryKind, name: &str, progress: Progress) -> Self {
        let client = Client::new(hub, kind, name, progress);
        let named_commit = client.revision.as_ref().filter(|revision| is_hex(revision, SHA1_DIGITS));
        Self {
            cache: Cache::new(&hub.cache, kind, &client.id),
            commit: named_commit.map_or(OnceCell::new(), |commit| commit.to_lowercase().into()),
            contact: Cell::new(if hub.offline { Contact::Lost } else { Contact::Untried }),
            client,
        }
    }

    /// Shows `commit`, which the name stood for when a run started, whatever it stands for now.
    #[must_use]
    pub fn pinned(mut self, commit: &str) -> Self {
        if is_plain_name(commit) && self.commit.set(commit.to_owned()).is_ok() {
            self.client.pinned = Some(commit.to_owned());
        }
        self
    }

    /// Known once a file has been asked for.
    pub fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str)
    }

    /// As [`Self::locate`], but a small file that has changed in the cache is fetched again.
    fn locate_intact(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.locate(file)?;
        let Some(blob) = path.as_deref().and_then(|path| self.cache.changed_blob(path)) else { return Ok(path) };
        let (transfer, cause) =
            (Transfer::new(&self.client, file), "the cached copy does not match the hub's checksum");
        if self.contact.get() == Contact::Lost {
            let snapshot = self.cache.snapshot(self.commit().unwrap_or_default());
            let next_step = format!(
                "Run the command with the hub in reach to download it again or, if the change is yours, give {} as a folder",
                snapshot.display()
            );
            return Err(Error::bad_input(transfer.place(), cause, next_step));
        }
        let kept = Cache::set_aside(&blob)?;
        transfer.notice(&format!("{cause}, so it is moved to {} and downloaded again", kept.display()));
        self.locate(file)
    }

    /// Where `file` is in the cache, after a download if need be.
    fn locate(&self, file: &str) -> Result<Option<PathBuf>> {
        self.check_names(file)?;
        let mut transfer = Transfer::new(&self.client, file);
        let cached = self.commit.get().cloned().or_else(|| self.cache.commit_of(self.client.revision()));
        let look_up = || cached.as_ref().map_or(Entry::Unknown, |commit| self.cache.look_up(commit, file));
        let mut entry = look_up();
        let may_be_outdated = match entry {
            Entry::Present(_) | Entry::Absent => self.commit().is_none(),
            Entry::LikelyAbsent => true,
            Entry::Unknown => false,
        };
        if may_be_outdated && self.contact.get() == Contact::Untried {
            if let Some(head) = self.ask_once(file) {
                return self.fetch(head, &mut transfer);
            }
            entry = look_up();
        }
        let path = match entry {
            Entry::Present(path) => Some(path),
            Entry::Absent => None,
            Entry::LikelyAbsent if self.contact.get() == Contact::Lost => {
                // Every export asks for this one, and whole weights show that the repository is no adapter.
                if file != "adapter_config.json" {
                    transfer.notice("not in the cache, so it is taken to have no such file");
                }
                None
            }
            Entry::Unknown if self.client.hub.offline => return Err(self.not_cached(file)),
            Entry::Unknown | Entry::LikelyAbsent => {
                let head = transfer.retry(|_| self.ask(file))?;
                return self.fetch(head, &mut transfer);
            }
        };
        self.commit.get_or_init(|| cached.expect("the cache has answered for a commit"));
        Ok(path)
    }

    /// The cache has an answer, so a failure is not worth retrying.
    fn ask_once(&self, file: &str) -> Option<Head> {
        let (contact, cause) = match self.ask(file) {
            Ok(head) => return Some(head),
            Err(Fault::Busy { cause, .. }) => (Contact::Answered, format!("{cause}.")),
            Err(Fault::Passing(cause)) => (Contact::Lost, format!("{cause}.")),
            Err(Fault::Final(error)) => (Contact::Lost, error.to_string()),
        };
        self.contact.set(contact);
        self.client.notice(&format!("using the cached copy, because the hub did not confirm it: {cause}"));
        None
    }

    /// A 404 that is not the hub's own is held against the folder's listing.
    fn ask(&self, file: &str) -> Result<Head, Fault> {
        let mut head = self.client.head(self.commit(), file)?;
        if !matches!(head.found, Found::Unconfirmed) {
            return Ok(head);
        }
        let (folder, name) = split_path(file);
        match self.listing(&head.commit, folder, &mut Pages::default()) {
            Ok(Some(entries)) if entries.iter().any(|entry| entry == name) => {
                let cause = format!("the hub lists this file, but a proxy or {} answered 404", self.client.endpoint);
                return Err(Fault::Passing(cause));
            }
            Ok(Some(_)) => head.found = Found::Absent,
            Ok(None) | Err(Fault::Passing(_)) => {}
            Err(fault) => return Err(fault),
        }
        Ok(head)
    }

    fn fetch(&self, Head { commit, found }: Head, transfer: &mut Transfer) -> Result<Option<PathBuf>> {
        let path = self.cache.snapshot(&commit).join(transfer.file);
        match &found {
            Found::Absent => self.cache.mark_absent(&commit, transfer.file),
            Found::Unconfirmed => {
                self.cache.mark_unconfirmed(&commit, transfer.file);
                transfer.notice("a 404 that is not the hub's own is taken to mean no such file, for this run only");
            }
            Found::Blob(_) if path.is_file() => {}
            Found::Blob(blob) => transfer.store(&self.cache, &commit, blob)?,
        }
        if self.commit().is_none() {
            self.cache.set_commit(self.client.revision(), &commit)?;
            self.commit.get_or_init(|| commit);
        }
        self.contact.set(Contact::Answered);
        Ok(matches!(found, Found::Blob(_)).then_some(path))
    }

    /// A commit never changes, so its listings are kept.
    fn listing(&self, commit: &str, folder: &str, pages: &mut Pages) -> Result<Option<Vec<String>>, Fault> {
        if let Some(entries) = self.cache.listing(commit, folder) {
            return Ok(Some(entries));
        }
        let entries = self.client.entries(commit, folder, pages)?;
        Ok(entries.inspect(|entries| self.cache.keep_listing(commit, folder, entries)))
    }

    fn entries_of(&self, folder: &str) -> Result<Vec<String>> {
        if self.commit().is_none() {
            // Asking for it as a file settles the commit.
            self.locate(folder)?;
        }
        if !folder.is_empty() {
            self.check_names(folder)?;
        }
        let (commit, mut transfer) = (self.commit().unwrap_or_default(), Transfer::new(&self.client, folder));
        if let Some(entries) = self.cache.listing(commit, folder) {
            return Ok(entries);
        }
        if self.contact.get() == Contact::Lost {
            let cached = entries_in(&self.cache.snapshot(commit).join(folder)).unwrap_or_default();
            if cached.is_empty() {
                return Err(self.not_cached(folder));
            }
            transfer.notice("the hub's list of its files is not in the cache, so the cached files are taken to be all");
            return Ok(cached);
        }
        let mut pages = Pages::default();
        let listed = transfer.retry(|transfer| {
            let listed = self.listing(commit, folder, &mut pages);
            transfer.done_bytes = pages.count();
            listed
        })?;
        let cause = format!("{} does not list a repository's files", self.client.endpoint);
        listed.ok_or_else(|| Error::failure(transfer.place(), cause, CHECK_ENDPOINT))
    }

    fn not_cached(&self, file: &str) -> Error {
        let (hub, id) = (&self.client.hub, &self.client.id);
        let (why, way_online) = if hub.offline {
            ("offline mode is on", GO_ONLINE)
        } else {
            ("the hub is out of reach", "Check the network")
        };
        let cause = format!("{file} is not in the cache at {}, and {why}", hub.cache.display());
        let other = match self.cache.commit_with(file) {
            Some(commit) => format!("name {id}@{commit}, another commit, whose copy is there"),
            None => "give a folder".to_owned(),
        };
        Error::bad_input(self.name(), cause, format!("{way_online} to download it, or {other}"))
    }

    /// All three names become parts of addresses and of paths.
    fn check_names(&self, file: &str) -> Result<()> {
        let (id, revision) = (&self.client.id, self.client.revision());
        let is_plain = |name: &str, marks: &[u8]| {
            stays_inside(name) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
        };
        if !is_plain(id, b"-_./") || id.split('/').count() > 2 || id.contains("--") || !is_plain(revision, b"-_./+") {
            let next_step = match self.client.kind {
                RepositoryKind::Model => {
                    "Give an existing folder, or an id such as HuggingFaceTB/SmolLM2-135M-Instruct"
                }
                RepositoryKind::Dataset => "Write it as OWNER/NAME or OWNER/NAME@REVISION",
            };
            return Err(Error::bad_input(format!("`{}`", self.name()), "it is not a hub id", next_step));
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
        self.client.name()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { self.locate_intact(file)?.map(|path| open_path(&path)).transpose() })
    }

    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async {
            let Some(commit) = self.commit() else { return Vec::new() };
            let listed = if self.contact.get() == Contact::Lost { None } else { self.client.all_files(commit) };
            listed.unwrap_or_else(|| file_names(&self.cache.snapshot(commit)))
        })
    }

    fn entries<'a>(&'a self, folder: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move { self.entries_of(folder) })
    }
}
