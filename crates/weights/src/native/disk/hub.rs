//! The hub's repositories that one command reads, each at one commit.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use willfit_formats::{Download, Hub, HubModel, Progress};
use willfit_job::event::Events;
use willfit_job::storage::{HUB_DATA, HubCommits};

pub(super) struct Repositories {
    events: Events,
    /// By the names of [`HubCommits`].
    opened: RefCell<BTreeMap<String, Rc<HubModel>>>,
    pins: RefCell<HubCommits>,
}

impl Repositories {
    pub fn new(events: Events) -> Self {
        Self { events, opened: RefCell::default(), pins: RefCell::default() }
    }

    pub fn model(&self, name: &str) -> Rc<HubModel> {
        self.open(name.to_owned(), |hub| hub.model(name, self.progress()))
    }

    pub fn dataset(&self, name: &str) -> Rc<HubModel> {
        self.open(format!("{HUB_DATA}{name}"), |hub| hub.dataset(name, self.progress()))
    }

    pub fn pin(&self, commits: &HubCommits) {
        let mut pins = self.pins.borrow_mut();
        for (name, commit) in commits {
            pins.entry(name.clone()).or_insert_with(|| commit.clone());
        }
    }

    pub fn commits(&self) -> HubCommits {
        let opened = self.opened.borrow();
        opened.iter().filter_map(|(name, repository)| Some((name.clone(), repository.commit()?.to_owned()))).collect()
    }

    fn open(&self, name: String, new: impl FnOnce(Hub) -> HubModel) -> Rc<HubModel> {
        let open = |name: &String| {
            let mut repository = new(Hub::from_env());
            if let Some(commit) = self.pins.borrow().get(name).filter(|_| repository.commit().is_none()) {
                self.events.note(format!("Reading {name} at commit {commit}, which the run started from."));
                repository = repository.pinned(commit);
            }
            Rc::new(repository)
        };
        self.opened.borrow_mut().entry(name).or_insert_with_key(open).clone()
    }

    fn progress(&self) -> Progress {
        let events = self.events.clone();
        Arc::new(move |Download { file, done_bytes, total_bytes, notice }| match notice {
            Some(notice) => events.note(notice),
            None => events.download(file, done_bytes, total_bytes),
        })
    }
}

/// `OWNER/NAME[@REVISION]/PATH` as the repository's name and the path. As in `huggingface_hub`, a revision ends at the
/// next slash, unless it is a pull request's or a conversion's.
pub(super) fn split_address(address: &str) -> Option<(&str, &str)> {
    let words: Vec<_> = address.split('/').collect();
    let is_special = words.get(1)?.ends_with("@refs") && matches!(words.get(2), Some(&("pr" | "convert")));
    let (end, _) = address.match_indices('/').nth(if is_special { 3 } else { 1 })?;
    Some((&address[..end], &address[end + 1..]))
}
