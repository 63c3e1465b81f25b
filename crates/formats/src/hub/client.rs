//! Requests about one repository's files.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderValue, Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::cache::is_plain_name;
use super::rate_limit::asked_wait;
use super::retry::Transfer;
use super::{Hub, MAIN, Progress, RepositoryKind};
use crate::Error;

const MAX_REDIRECTS: usize = 10;
pub(super) const CHECK_ENDPOINT: &str =
    "Check HF_ENDPOINT and any proxy, or download the files yourself and give their path";

pub(super) enum Fault {
    /// Worth another try, for this cause.
    Passing(String),
    /// A rate limit, and the wait that the server asks for.
    Busy {
        cause: String,
        asked: Option<Duration>,
    },
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// What the hub says of a file.
pub(super) struct Head {
    pub commit: String,
    pub found: Found,
}

pub(super) enum Found {
    Blob(Blob),
    /// The hub itself says that the commit has no such file.
    Absent,
    /// A 404 without the hub's error code: a mirror's for an absent file, or a proxy's for any.
    Unconfirmed,
}

pub(super) struct Blob {
    pub etag: String,
    pub size_bytes: u64,
}

pub(super) struct Client {
    agent: Agent,
    pub hub: Hub,
    pub endpoint: String,
    pub progress: Progress,
    pub kind: RepositoryKind,
    pub id: String,
    /// What follows `@` in the name.
    pub revision: Option<String>,
    /// The commit that a run started from, if that was not named.
    pub pinned: Option<String>,
    /// The hub has refused the token, and answered without it.
    is_anonymous: Cell<bool>,
}

impl Client {
    pub fn new(hub: &Hub, kind: RepositoryKind, name: &str, progress: Progress) -> Self {
        #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but keeps the build lean")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("willfit/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0) // a redirect's own headers describe the file, and each hop decides on the token
            .timeout_resolve(Some(hub.timeout))
            .timeout_connect(Some(hub.timeout))
            .timeout_per_read(Some(hub.timeout));
        let (id, revision) = name.split_once('@').map_or((name, None), |(id, revision)| (id, Some(revision)));
        Self {
            agent: config.build().into(),
            hub: hub.clone(),
            endpoint: hub.endpoint.trim_end_matches('/').to_owned(),
            progress,
            kind,
            id: id.to_owned(),
            // In an `hf://` address a revision's slashes are escaped, since a path follows it.
            revision: revision.map(|revision| revision.replace("%2F", "/").replace("%2f", "/")),
            pinned: None,
            is_anonymous: Cell::new(false),
        }
    }

    pub fn name(&self) -> String {
        self.revision.as_ref().map_or_else(|| self.id.clone(), |revision| format!("{}@{revision}", self.id))
    }

    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or(MAIN)
    }

    pub fn sends_token(&self) -> bool {
        self.hub.token.is_some() && !self.is_anonymous.get()
    }

    /// A line for the user about the repository as a whole.
    pub fn notice(&self, text: &str) {
        Transfer::new(self, "").notice(text);
    }

    /// Asks about `file` at `commit`, or else at the revision.
    pub fn head(&self, commit: Option<&str>, file: &str) -> Result<Head, Fault> {
        let hops = self.request(Method::HEAD, &self.file_url(commit.unwrap_or(self.revision()), file), 0)?;
        let last = &hops[hops.len() - 1];
        let any = |name| hops.iter().find_map(|hop| header(hop, name));
        let lacks = |what| {
            let cause = format!("{} did not answer as a model hub: it gave no valid {what} for {file}", self.endpoint);
            Error::failure(&self.id, cause, CHECK_ENDPOINT)
        };

        let commit = commit.or_else(|| any("x-repo-commit")).filter(|commit| is_plain_name(commit)).map(str::to_owned);
        let absence = match (last.status().as_u16(), error_code(last)) {
            (404, Some("EntryNotFound")) => Some(Found::Absent),
            (404, None) => Some(Found::Unconfirmed),
            _ => None,
        };
        // A commit shows that the repository is there, and a mirror's 404 names none.
        let commit = if commit.is_none() && absence.is_some() { self.commit_of_revision()? } else { commit };
        if let (Some(commit), Some(found)) = (&commit, absence) {
            return Ok(Head { commit: commit.clone(), found });
        }
        self.check_status(last, file)?;
        let commit = commit.ok_or_else(|| lacks("commit"))?;
        let etag = any("x-linked-etag").or_else(|| header(last, "etag")).unwrap_or_default();
        let etag = Some(etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| is_plain_name(etag));
        let size = any("x-linked-size").or_else(|| header(last, "content-length")).and_then(|size| size.parse().ok());
        let blob =
            Blob { etag: etag.ok_or_else(|| lacks("etag"))?.into(), size_bytes: size.ok_or_else(|| lacks("size"))? };
        Ok(Head { commit, found: Found::Blob(blob) })
    }

    /// The file from `from_bytes` on, and the byte at which the body really starts: a server may ignore the range.
    pub fn get(&self, commit: &str, file: &str, from_bytes: u64) -> Result<(Body, u64), Fault> {
        let response = self.fetch(self.file_url(commit, file), from_bytes)?;
        self.check_status(&response, file)?;
        if response.status() != 206 {
            return Ok((response.into_body(), 0));
        }
        if !header(&response, "content-range").is_some_and(|range| range.starts_with(&format!("bytes {from_bytes}-"))) {
            return Err(Fault::Passing("the server sent the wrong part of the file".into()));
        }
        Ok((response.into_body(), from_bytes))
    }

    fn file_url(&self, revision: &str, file: &str) -> String {
        format!("{}/resolve/{}/{}", self.page(), encode(revision, ""), encode(file, "/"))
    }

    pub fn page(&self) -> String {
        format!("{}/{}{}", self.endpoint, if self.kind == RepositoryKind::Model { "" } else { "datasets/" }, self.id)
    }

    pub fn fetch(&self, url: String, from_bytes: u64) -> Result<Response<Body>, Fault> {
        let mut hops = self.request(Method::GET, &url, from_bytes)?;
        Ok(hops.remove(hops.len() - 1))
    }

    /// The hub refuses an expired token even for a public repository, which needs none.
    fn request(&self, method: Method, url: &str, from_bytes: u64) -> Result<Vec<Response<Body>>, Fault> {
        let is_refused = |hops: &[Response<Body>]| hops[hops.len() - 1].status() == 401;
        let token = self.hub.token.as_deref().filter(|_| self.sends_token());
        let hops = self.follow(&method, url, from_bytes, token)?;
        if token.is_none() || !is_refused(&hops) {
            return Ok(hops);
        }
        let anonymous = self.follow(&method, url, from_bytes, None)?;
        if is_refused(&anonymous) {
            return Ok(hops);
        }
        self.is_anonymous.set(true);
        self.notice("the hub did not accept your token, which may have expired; going on without it");
        Ok(anonymous)
    }

    /// Every response on the way to `url`'s content: at least one.
    fn follow(
        &self,
        method: &Method,
        url: &str,
        from_bytes: u64,
        token: Option<&str>,
    ) -> Result<Vec<Response<Body>>, Fault> {
        let parse =
            |url: &str| url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let mut uri = parse(url).ok_or_else(|| {
            let cause = format!("`{}` is not a web address", self.endpoint);
            Error::bad_input("HF_ENDPOINT", cause, "Unset it, or set it to an address that starts with https://")
        })?;
        let hub_origin = origin(&uri);
        let mut hops = Vec::new();
        while hops.len() <= MAX_REDIRECTS {
            let mut request = Request::builder().method(method).uri(&uri).header("accept-encoding", "identity");
            if from_bytes > 0 {
                request = request.header("range", format!("bytes={from_bytes}-"));
            }
            let at_hub = origin(&uri) == hub_origin;
            if let Some(token) = token.filter(|_| at_hub) {
                request = request.header("authorization", bearer(token)?);
            }
            // Messages give only the origin: the rest of a storage address is a signed secret.
            let response = (request.body(()).map_err(ureq::Error::from))
                .and_then(|request| self.agent.run(request))
                .map_err(|error| Fault::Passing(format!("no answer from {} ({error})", origin(&uri))))?;
            let (status, asked) = (response.status(), asked_wait(response.headers()));
            if status == 429 || status == 503 && asked.is_some() {
                return Err(Fault::Busy { cause: format!("{} is limiting requests ({status})", origin(&uri)), asked });
            }
            // Storage refusing a signed address says nothing about the user's access, and a retry gets a new one.
            let is_refusal = if *method == Method::GET { status.is_client_error() } else { status == 403 };
            if is_refusal && !at_hub && error_code(&response).is_none() {
                return Err(Fault::Passing(format!("{} answered {status}", origin(&uri))));
            }
            let described = ["x-linked-etag", "x-linked-size"].iter().all(|name| header(&response, name).is_some());
            if !status.is_redirection() || (*method == Method::HEAD && described) {
                hops.push(response);
                return Ok(hops);
            }
            let next = header(&response, "location").and_then(|location| match location.starts_with('/') {
                true => parse(&format!("{}{location}", origin(&uri))),
                false => parse(location),
            });
            let Some(next) = next.filter(|next| next.scheme() == uri.scheme() || next.scheme_str() == Some("https"))
            else {
                break;
            };
            uri = next;
            hops.push(response);
        }
        let cause = format!("{} redirects in a loop, or to an invalid or unencrypted address", origin(&uri));
        Err(Error::failure(&self.id, cause, CHECK_ENDPOINT).into())
    }
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
        Error::bad_input("HF_TOKEN or the token file", "the token has a character that no token has", "Copy it again")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// Percent-encodes all but letters, digits, `-_.` and the marks to be `kept`.
pub(super) fn encode(text: &str, kept: &str) -> String {
    let encode = |byte: u8| match char::from(byte) {
        plain if plain.is_ascii_alphanumeric() || "-_.".contains(plain) || kept.contains(plain) => plain.to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

/// Only the hub itself sends one.
pub(super) fn error_code(response: &Response<Body>) -> Option<&str> {
    header(response, "x-error-code")
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Scheme, host and port.
fn origin(uri: &Uri) -> String {
    format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |authority| authority.as_str()))
}
