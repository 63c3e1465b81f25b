//! The model hub, through the cache that Python's `huggingface_hub` also uses.

mod api;
mod cache;
mod checksum;
mod client;
mod download;
mod model;
mod rate_limit;
mod refusal;
mod retry;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

pub use model::HubModel;

/// The revision of a name that gives none.
const MAIN: &str = "main";

/// Where the hub and its cache are. It is not `Debug`, so that the token cannot be printed by accident.
#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    /// Sent to `endpoint` only.
    pub token: Option<String>,
    /// Use the cache and make no request.
    pub offline: bool,
    /// How long a connection may be silent before it counts as stalled.
    pub timeout: Duration,
    /// The wait before the first retry. It doubles with each failure in a row.
    pub backoff: Duration,
    /// Every wait goes through this, a fraction of a second at a time.
    pub sleep: Arc<dyn Fn(Duration) + Send + Sync>,
    /// The hub's storage serves a larger file only through Xet, its own protocol.
    pub largest_file_bytes: u64,
}

/// How far a file's download is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Download {
    pub file: String,
    pub done_bytes: u64,
    /// Zero until the size is known.
    pub total_bytes: u64,
    /// A line to show the user: a retry, a wait for another program, or a fall back on the cache.
    pub notice: Option<String>,
}

pub type Progress = Arc<dyn Fn(Download) + Send + Sync>;

impl Hub {
    /// Online, with no token.
    pub fn new(endpoint: impl Into<String>, cache: impl Into<PathBuf>) -> Self {
        Self {
            endpoint: endpoint.into(),
            cache: cache.into(),
            token: None,
            offline: false,
            timeout: Duration::from_secs(20),
            backoff: Duration::from_millis(500),
            sleep: Arc::new(thread::sleep),
            largest_file_bytes: 50_000_000_000,
        }
    }

    /// Reads the variables and the token file of `huggingface_hub`, with the same precedence.
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var(name).ok(), env::home_dir().unwrap_or_default())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>, user_home: PathBuf) -> Self {
        let trimmed = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let text = |name: &str| variable(name).and_then(trimmed);
        let path = |name: &str| {
            let path = PathBuf::from(text(name)?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };
        let home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache")).join("huggingface"));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));

        let mut hub = Self::new(text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()), cache);
        hub.token = text("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok().and_then(trimmed));
        hub.offline = text("HF_HUB_OFFLINE")
            .or_else(|| text("TRANSFORMERS_OFFLINE"))
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        if let Some(seconds @ 1..) = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok()) {
            hub.timeout = Duration::from_secs(seconds.into());
        }
        hub
    }

    /// A model such as `HuggingFaceTB/SmolLM2-135M-Instruct`, with `@` and a branch, tag or commit if it is not the main
    /// branch. Nothing is fetched until a file is opened, and opening blocks the thread while that file downloads.
    pub fn model(&self, id: &str, progress: Progress) -> HubModel {
        HubModel::new(self, RepositoryKind::Model, id, progress)
    }

    /// As [`Hub::model`], for the files of a data set.
    pub fn dataset(&self, id: &str, progress: Progress) -> HubModel {
        HubModel::new(self, RepositoryKind::Dataset, id, progress)
    }
}

/// What a repository holds.
#[derive(Clone, Copy, PartialEq)]
enum RepositoryKind {
    Model,
    Dataset,
}

impl RepositoryKind {
    fn noun(self) -> &'static str {
        if self == Self::Model { "model" } else { "data set" }
    }

    /// As the cache's folders and the hub's API spell it.
    fn plural(self) -> &'static str {
        if self == Self::Model { "models" } else { "datasets" }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Hub::from_variables(variable, "/nobody".into())
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let all = [("HF_HUB_CACHE", "~/c"), ("HF_HOME", "/h"), ("XDG_CACHE_HOME", "/x")];
        let expected = ["/nobody/c", "/h/hub", "/x/huggingface/hub", "/nobody/.cache/huggingface/hub"];
        for (skipped, expected) in expected.into_iter().enumerate() {
            assert_eq!(hub(&all[skipped..]).cache, Path::new(expected));
        }
    }

    #[test]
    fn the_token_variable_beats_the_token_file() {
        let folder = tempfile::tempdir().unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        assert_eq!(hub(&[home]).token, None);
        fs::write(folder.path().join("token"), "from-file\n").unwrap();
        assert_eq!(hub(&[home, ("HF_TOKEN", "")]).token.unwrap(), "from-file");
        assert_eq!(hub(&[home, ("HF_TOKEN", "from-variable")]).token.unwrap(), "from-variable");
    }

    #[test]
    fn offline_and_the_endpoint_are_read() {
        assert!(hub(&[("HF_HUB_OFFLINE", "True")]).offline);
        assert!(!hub(&[("HF_HUB_OFFLINE", "0")]).offline);
        assert_eq!(hub(&[("HF_ENDPOINT", "http://mirror.test")]).endpoint, "http://mirror.test");
    }
}
