//! Where the core finds its files. It has no file system of its own, so the same code runs in a browser.

use willfit_formats::{BoxFuture, File, Folder};

use crate::Result;

pub trait Storage {
    /// What a path of the user's names, if anything.
    fn locate(&self, path: &str) -> Option<Located>;

    /// If the path names a stopped run or a checkpoint, the folder that the run would have saved at that step.
    fn checkpoint<'a>(&'a self, _path: &'a str) -> BoxFuture<'a, Result<Option<Located>>> {
        Box::pin(async { Ok(None) })
    }

    fn hub(&self, id: &str) -> Box<dyn Folder>;

    /// The files that a `--data` path stands for.
    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<Box<dyn File>>>>;
}

impl dyn Storage + '_ {
    /// As [`Storage::locate`], for a path that should hold weights.
    pub async fn locate_weights(&self, path: &str) -> Result<Option<Located>> {
        Ok(self.checkpoint(path).await?.or_else(|| self.locate(path)))
    }
}

pub struct Located {
    /// The folder itself, or the one that holds the file.
    pub folder: Box<dyn Folder>,
    pub file: Option<String>,
    /// A path that names the same thing from any working directory.
    pub lasting_path: String,
}

/// Whether a name that is no local path could be a repository on the hub.
pub fn is_hub_id(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, repository)| is_word(owner) && is_word(repository))
}
