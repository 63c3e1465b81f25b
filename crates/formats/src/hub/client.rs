//! Requests about one repository, and what their answers mean.

use std::sync::Arc;

use ureq::http::{HeaderValue, Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::cache::is_plain_name;
use super::{Hub, Kind};
use crate::Error;

const MAX_REDIRECTS: usize = 10;
const CHECK_ENDPOINT: &str = "Check HF_ENDPOINT and any proxy, or download the files yourself and give their path";

pub(super) enum Fault {
    /// Worth another try, for this cause.
    Passing(String),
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
    /// `None` when the commit has no such file.
    pub blob: Option<Blob>,
}

pub(super) struct Blob {
    pub etag: String,
    pub size_bytes: u64,
}

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    pub kind: Kind,
    pub id: String,
}

impl Client {
    pub fn new(hub: &Hub, kind: Kind, id: &str) -> Self {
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
        let endpoint = hub.endpoint.trim_end_matches('/').to_owned();
        Self { agent: config.build().into(), endpoint, token: hub.token.clone(), kind, id: id.to_owned() }
    }

    /// Asks about `file` at `commit`, or on the main branch.
    pub fn head(&self, commit: Option<&str>, file: &str) -> Result<Head, Fault> {
        let hops = self.follow(Method::HEAD, self.file_url(commit.unwrap_or("main"), file), 0)?;
        let last = &hops[hops.len() - 1];
        let any = |name| hops.iter().find_map(|hop| header(hop, name));
        let lacks = |what| {
            let cause = format!("{} did not answer as a model hub: it gave no valid {what} for {file}", self.endpoint);
            Error::failure(&self.id, cause, CHECK_ENDPOINT)
        };

        let commit = commit.or_else(|| any("x-repo-commit")).filter(|commit| is_plain_name(commit));
        // Mirrors send no error code, but a known commit shows that the repository is there.
        if let Some(commit) = commit
            && last.status() == 404
            && header(last, "x-error-code").is_none_or(|code| code == "EntryNotFound")
        {
            return Ok(Head { commit: commit.to_owned(), blob: None });
        }
        self.check_status(last, file)?;
        let commit = commit.ok_or_else(|| lacks("commit"))?.to_owned();
        let etag = any("x-linked-etag").or_else(|| header(last, "etag")).unwrap_or_default();
        let etag = Some(etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| is_plain_name(etag));
        let size = any("x-linked-size").or_else(|| header(last, "content-length")).and_then(|size| size.parse().ok());
        let blob =
            Blob { etag: etag.ok_or_else(|| lacks("etag"))?.into(), size_bytes: size.ok_or_else(|| lacks("size"))? };
        Ok(Head { commit, blob: Some(blob) })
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

    pub fn list(&self, commit: &str) -> Option<Vec<String>> {
        let url = format!("{}/api/{}/{}/revision/{commit}", self.endpoint, self.kind.plural(), self.id);
        let mut response = self.fetch(url, 0).ok()?;
        let info: serde_json::Value = serde_json::from_slice(&response.body_mut().read_to_vec().ok()?).ok()?;
        info["siblings"].as_array()?.iter().map(|file| Some(file["rfilename"].as_str()?.to_owned())).collect()
    }

    fn file_url(&self, revision: &str, file: &str) -> String {
        let encode = |byte: u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'/' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        format!("{}/resolve/{revision}/{}", self.page(), file.bytes().map(encode).collect::<String>())
    }

    fn page(&self) -> String {
        format!("{}/{}{}", self.endpoint, if self.kind == Kind::Model { "" } else { "datasets/" }, self.id)
    }

    fn fetch(&self, url: String, from_bytes: u64) -> Result<Response<Body>, Fault> {
        let mut hops = self.follow(Method::GET, url, from_bytes)?;
        Ok(hops.remove(hops.len() - 1))
    }

    /// Every response on the way to `url`'s content: at least one.
    fn follow(&self, method: Method, url: String, from_bytes: u64) -> Result<Vec<Response<Body>>, Fault> {
        let parse =
            |url: &str| url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let mut uri = parse(&url).ok_or_else(|| {
            let cause = format!("`{}` is not a web address", self.endpoint);
            Error::bad_input("HF_ENDPOINT", cause, "Unset it, or set it to an address that starts with https://")
        })?;
        let hub_origin = origin(&uri);
        let mut hops = Vec::new();
        while hops.len() <= MAX_REDIRECTS {
            let mut request = Request::builder().method(&method).uri(&uri).header("accept-encoding", "identity");
            if from_bytes > 0 {
                request = request.header("range", format!("bytes={from_bytes}-"));
            }
            let at_hub = origin(&uri) == hub_origin;
            if let Some(token) = self.token.as_ref().filter(|_| at_hub) {
                request = request.header("authorization", bearer(token)?);
            }
            // Messages give only the origin: the rest of a storage address is a signed secret.
            let response = (request.body(()).map_err(ureq::Error::from))
                .and_then(|request| self.agent.run(request))
                .map_err(|error| Fault::Passing(format!("no answer from {} ({error})", origin(&uri))))?;
            // Storage refusing a signed address says nothing about the user's access, and a retry gets a new one.
            if method == Method::GET && !at_hub && response.status().is_client_error() {
                return Err(Fault::Passing(format!("{} answered {}", origin(&uri), response.status())));
            }
            let described = ["x-linked-etag", "x-linked-size"].iter().all(|name| header(&response, name).is_some());
            if !response.status().is_redirection() || (method == Method::HEAD && described) {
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

    fn check_status(&self, response: &Response<Body>, file: &str) -> Result<(), Fault> {
        let (status, id, endpoint) = (response.status(), &self.id, &self.endpoint);
        let refuse = |cause: &str, next_step: &str| Err(Error::bad_input(id, cause, next_step).into());
        let (noun, page) = (self.kind.noun(), self.page());
        let new_token = format!("set HF_TOKEN to a token from {endpoint}/settings/tokens");
        let spelling = format!("Check the spelling at {page}");
        match (status.as_u16(), header(response, "x-error-code"), self.token.is_some()) {
            (200..=399, ..) => Ok(()),
            (408 | 429 | 500.., ..) => Err(Fault::Passing(format!("{endpoint} answered {status}"))),
            (_, Some("GatedRepo"), false) => refuse(
                &format!("this {noun} is gated, and no token is set"),
                &format!("Accept its licence at {page}, then {new_token}"),
            ),
            (_, Some("GatedRepo"), true) => refuse(
                &format!("this {noun} is gated, and your token has no access to it"),
                &format!("Accept its licence at {page}, and check that HF_TOKEN may read gated {noun}s"),
            ),
            (_, Some("RevisionNotFound"), _) => {
                refuse(&format!("the hub has no such revision of this {noun}"), &spelling)
            }
            // The hub does not tell a stranger whether a private model exists.
            (401, _, false) => refuse(
                &format!("the hub has no such {noun}, or it is private"),
                &format!("{spelling}; if it is private, {new_token}"),
            ),
            (401, _, true) => refuse(
                &format!("the hub did not accept your token for this {noun}"),
                &format!("{spelling}; if it is right, {new_token}"),
            ),
            (403, ..) => refuse(
                &format!("the hub refused access to this {noun}"),
                &format!("{spelling}; if it is private or gated, get access and {new_token}"),
            ),
            (404, Some("RepoNotFound"), _) => refuse(
                &format!("the hub has no such {noun}"),
                &format!("{spelling}; if it is private, HF_TOKEN needs access to it"),
            ),
            (404, ..) => refuse(&format!("the hub has no such {noun}, or the {noun} has no {file}"), &spelling),
            _ => Err(Error::failure(id, format!("{endpoint} answered {status} for {file}"), CHECK_ENDPOINT).into()),
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
        Error::bad_input("HF_TOKEN or the token file", "the token has a character that no token has", "Copy it again")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Scheme, host and port.
fn origin(uri: &Uri) -> String {
    format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |authority| authority.as_str()))
}
