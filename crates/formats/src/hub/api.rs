//! The hub's JSON API: a revision's commit, and what a folder holds. A mirror may have only part of it, or none.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Body;
use ureq::http::Response;

use super::cache::is_plain_name;
use super::client::{Client, Fault, encode, error_code, header};
use crate::folder::entries_among;

/// Of one answer. The hub puts a thousand entries in a page, but describes a whole repository at once.
const ANSWER_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
}

#[derive(Deserialize)]
struct Description {
    sha: Option<String>,
    siblings: Option<Vec<Sibling>>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

/// Where a listing has got to, so that a retry does not ask for its pages again.
#[derive(Default)]
pub(super) struct Pages {
    paths: Vec<String>,
    /// Of the next page.
    query: String,
    seen_queries: BTreeSet<String>,
}

impl Pages {
    pub fn count(&self) -> u64 {
        self.seen_queries.len() as u64
    }
}

impl Client {
    /// The commit that the revision stands for now.
    pub(super) fn commit_of_revision(&self) -> Result<Option<String>, Fault> {
        let description = self.describe(&encode(self.revision(), ""))?;
        Ok(description.and_then(|description| description.sha).filter(|commit| is_plain_name(commit)))
    }

    /// As [`crate::Folder::entries`] gives them. `None` if the server lists nothing.
    pub(super) fn entries(&self, commit: &str, folder: &str, pages: &mut Pages) -> Result<Option<Vec<String>>, Fault> {
        let url = self.api_url(format!("tree/{commit}/{}", encode(folder, "/")).trim_end_matches('/'));
        loop {
            let response = self.fetch(format!("{url}{}", pages.query), 0)?;
            if error_code(&response) == Some("EntryNotFound") {
                return Ok(Some(Vec::new()));
            }
            let (status, next) = (response.status(), header(&response, "link").and_then(next_query));
            let Some(page) = self.parse::<Vec<TreeEntry>>(response)? else {
                if pages.count() > 0 {
                    return Err(Fault::Passing(format!("{} answered {status} amid a listing", self.endpoint)));
                }
                let siblings = self.describe(commit)?.and_then(|description| description.siblings);
                return Ok(siblings.map(|files| entries_among(files.iter().map(|file| &*file.rfilename), folder)));
            };
            let path = |entry: TreeEntry| if entry.kind == "directory" { entry.path + "/" } else { entry.path };
            pages.paths.extend(page.into_iter().map(path));
            let Some(next) = next else {
                return Ok(Some(entries_among(pages.paths.iter().map(String::as_str), folder)));
            };
            if !pages.seen_queries.insert(next.clone()) {
                return Err(Fault::Passing(format!("{} lists the same page again and again", self.endpoint)));
            }
            pages.query = next;
        }
    }

    /// Every file's path, if one request gives them.
    pub(super) fn all_files(&self, commit: &str) -> Option<Vec<String>> {
        Some(self.describe(commit).ok()??.siblings?.into_iter().map(|file| file.rfilename).collect())
    }

    fn describe(&self, revision: &str) -> Result<Option<Description>, Fault> {
        self.parse(self.fetch(self.api_url(&format!("revision/{revision}")), 0)?)
    }

    fn api_url(&self, route: &str) -> String {
        format!("{}/api/{}/{}/{route}", self.endpoint, self.kind.plural(), self.id)
    }

    /// `None` for an answer that is not the API's.
    fn parse<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<Option<T>, Fault> {
        let status = response.status();
        if status.is_server_error() || status == 408 || error_code(&response) == Some("RevisionNotFound") {
            self.check_status(&response, "the list of its files")?;
        }
        if !status.is_success() {
            return Ok(None);
        }
        match serde_json::from_reader(BufReader::new(response.into_body().into_reader().take(ANSWER_BYTES))) {
            Err(error) if error.is_io() => Err(Fault::Passing(format!("the listing broke off ({error})"))),
            parsed => Ok(parsed.ok()),
        }
    }
}

/// The query of the `next` link. Only that is taken, since a mirror's link may lead to the hub itself.
fn next_query(links: &str) -> Option<String> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    let (url, _) = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?;
    Some(url[url.find('?').unwrap_or(url.len())..].to_owned())
}
