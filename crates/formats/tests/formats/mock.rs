//! A hub on a loopback port. Like the real one, it redirects small files to itself and weights to a storage server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use pollster::block_on;
use serde_json::{Value, json};
use willfit_formats::{Download, Hub, HubModel, Result, read_whole};

pub const TOKEN: &str = "mock-secret";
pub const COMMIT: &str = "1111111111111111111111111111111111111111";
pub const NEWER: &str = "2222222222222222222222222222222222222222";
pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
/// Of `weight_bytes`, from Python's hashlib.
pub const SHA256: &str = "4e4c294b331f7a2099a379bec34b9f9fc03dc46ab465d998f4d683da53487e6d";

pub fn weight_bytes() -> Vec<u8> {
    (0..1000).map(|index| (index % 251) as u8).collect()
}

/// What goes wrong with one download.
#[derive(Clone, Copy)]
pub enum Mishap {
    CutAfter(usize),
    StallAfter(usize),
    Status(u16),
    IgnoreRange,
    FlipAByte,
    TooLong,
}

#[derive(Debug)]
pub struct Request {
    pub at_storage: bool,
    pub method: String,
    pub path: String,
    pub from_bytes: usize,
    pub token: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub main: String,
    /// Other branches and tags, as an address spells them, and their commits.
    pub references: BTreeMap<String, String>,
    /// Commit and file name to etag and content.
    pub files: BTreeMap<(String, String), (String, Vec<u8>)>,
    pub mishaps: VecDeque<Mishap>,
    /// The status and error code of every answer. Status 0 hangs up.
    pub refusal: Option<(u16, &'static str)>,
    /// Each answers one request whose path has its text, with its status and its headers.
    pub interruptions: VecDeque<(&'static str, u16, &'static str)>,
    /// As a mirror: paths that have one of these get a 404.
    pub lacks: Vec<&'static str>,
    pub refuses_tokens: bool,
    /// As a mirror: a 404 has no headers.
    pub bare_404: bool,
    /// The size that the hub gives for weights, in place of the true one.
    pub claimed_bytes: Option<usize>,
    pub requests: Vec<Request>,
    storage: String,
}

pub struct Mock {
    pub hub: Hub,
    pub events: Arc<Mutex<Vec<Download>>>,
    /// The client's waits, which take no time here.
    pub slept: Arc<Mutex<Duration>>,
    state: Arc<Mutex<State>>,
    _cache: tempfile::TempDir,
}

impl Mock {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { main: COMMIT.into(), ..State::default() }));
        let cache = tempfile::tempdir().unwrap();
        let slept = Arc::new(Mutex::new(Duration::ZERO));
        let clock = slept.clone();
        let sleep = Arc::new(move |time: Duration| *clock.lock().unwrap() += time);
        let hub = Hub { sleep, ..Hub::new(listen(&state, false), cache.path()) };
        let mock = Self { hub, events: Arc::default(), slept, state, _cache: cache };
        mock.state().storage = listen(&mock.state, true);
        mock.add(COMMIT, CONFIG, "c0", b"{}");
        mock.add(COMMIT, WEIGHTS, SHA256, &weight_bytes());
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn add(&self, commit: &str, file: &str, etag: &str, bytes: &[u8]) {
        self.state().files.insert((commit.into(), file.into()), (etag.into(), bytes.into()));
    }

    /// The model as a new run sees it.
    pub fn model(&self) -> HubModel {
        self.named("owner/name")
    }

    pub fn named(&self, name: &str) -> HubModel {
        let events = self.events.clone();
        self.hub.model(name, Arc::new(move |event| events.lock().unwrap().push(event)))
    }

    pub fn slept(&self) -> Duration {
        *self.slept.lock().unwrap()
    }

    pub fn cached(&self, path: &str) -> PathBuf {
        self.hub.cache.join("models--owner--name").join(path)
    }

    pub fn notices(&self) -> Vec<String> {
        self.events.lock().unwrap().iter().filter_map(|event| event.notice.clone()).collect()
    }

    /// The first byte that each request to the storage server asked for.
    pub fn ranges(&self) -> Vec<usize> {
        self.state().requests.iter().filter(|request| request.at_storage).map(|request| request.from_bytes).collect()
    }
}

pub fn read(model: &HubModel, file: &str) -> Result<Option<Vec<u8>>> {
    block_on(read_whole(model, file, 1 << 20))
}

fn listen(state: &Arc<Mutex<State>>, at_storage: bool) -> String {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || serve(stream, &state, at_storage));
        }
    });
    address
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, at_storage: bool) {
    let lines = BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
    let lines: Vec<_> = lines.collect();
    let after = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let words: Vec<_> = lines[0].split(' ').collect();
    let request = Request {
        at_storage,
        method: words[0].into(),
        path: words[1].into(),
        from_bytes: after("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
        token: after("authorization: Bearer ").map(str::to_owned),
    };
    let mut state = state.lock().unwrap();
    let (status, headers, body, mishap) = state.answer(&request);
    state.requests.push(request);
    drop(state);
    if status == 0 {
        return;
    }
    let sent = match mishap {
        Some(Mishap::CutAfter(count) | Mishap::StallAfter(count)) => count.min(body.len()),
        _ if words[0] == "HEAD" => 0,
        _ => body.len(),
    };
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
    if let Some(Mishap::StallAfter(_)) = mishap {
        let _ = stream.read(&mut [0]); // until the client hangs up
    }
}

const NO_REVISION: &str = "x-error-code: RevisionNotFound\r\n";

impl State {
    fn commit<'a>(&'a self, revision: &'a str) -> Option<&'a str> {
        let commit =
            if revision == "main" { &self.main } else { self.references.get(revision).map_or(revision, |to| to) };
        self.files.keys().any(|(known, _)| known == commit).then_some(commit)
    }

    /// `/api/KIND/OWNER/NAME/ROUTE/REVISION/FOLDER`. A tree comes in pages of two, with links that name another host.
    fn api(&self, path: &str) -> (u16, String, Value) {
        let (path, first) =
            path.split_once("?cursor=").map_or((path, 0), |(path, first)| (path, first.parse().unwrap()));
        let words: Vec<_> = path.splitn(8, '/').collect();
        let Some(commit) = self.commit(words[6]) else { return (404, NO_REVISION.into(), Value::Null) };
        let files = self.files.keys().filter(|(known, _)| known == commit).map(|(_, file)| file);
        if words[5] == "revision" {
            let siblings: Vec<_> = files.map(|file| json!({ "rfilename": file })).collect();
            return (200, String::new(), json!({"sha": commit, "siblings": siblings}));
        }
        let folder = words.get(7).map_or(String::new(), |folder| format!("{folder}/"));
        let inside = files.filter_map(|file| file.strip_prefix(&folder));
        let entries = inside.map(|rest| rest.split_once('/').map_or((rest, "file"), |(name, _)| (name, "directory")));
        let entries = BTreeSet::from_iter(entries);
        if entries.is_empty() {
            return (404, "x-error-code: EntryNotFound\r\n".into(), Value::Null);
        }
        let next = format!("link: <http://hub.invalid{path}?cursor={}>; rel=\"next\"\r\n", first + 2);
        let page = entries.iter().skip(first).take(2);
        let page = page.map(|(name, kind)| json!({"type": kind, "path": format!("{folder}{name}")})).collect();
        (200, if first + 2 < entries.len() { next } else { String::new() }, page)
    }

    fn answer(&mut self, request: &Request) -> (u16, String, Vec<u8>, Option<Mishap>) {
        let empty = |status, headers| (status, headers, Vec::new(), None);
        if let Some((status, code)) = self.refusal {
            return empty(status, if code.is_empty() { String::new() } else { format!("x-error-code: {code}\r\n") });
        }
        if let Some((_, status, headers)) = self.interruptions.pop_front_if(|(text, ..)| request.path.contains(*text)) {
            return empty(status, headers.into());
        }
        if self.refuses_tokens && request.token.is_some() {
            return empty(401, String::new());
        }
        if self.lacks.iter().any(|text| request.path.contains(text)) {
            return empty(404, String::new());
        }
        if request.path.starts_with("/api/") {
            let (status, headers, body) = self.api(&request.path);
            return (status, headers, body.to_string().into(), None);
        }
        let path = request.path.trim_start_matches("/datasets");
        let [_, _, _, route, revision, file] = path.splitn(6, '/').collect::<Vec<_>>()[..] else { panic!() };
        let Some(commit) = self.commit(revision) else { return empty(404, NO_REVISION.into()) };
        let at_commit = format!("x-repo-commit: {commit}\r\n");
        let Some((etag, mut body)) = self.files.get(&(commit.into(), file.replace("%20", " "))).cloned() else {
            return empty(404, if self.bare_404 { "".into() } else { at_commit + "x-error-code: EntryNotFound\r\n" });
        };
        if route == "resolve" {
            let location = format!("/owner/name/content/{commit}/{file}");
            let linked =
                format!("x-linked-etag: \"{etag}\"\r\nx-linked-size: {}\r\n", self.claimed_bytes.unwrap_or(body.len()));
            return match file.ends_with(".safetensors") {
                true => empty(302, format!("{at_commit}{linked}location: {}{location}\r\n", self.storage)),
                false => empty(307, format!("{at_commit}location: {location}\r\n")),
            };
        }

        let mishap = if request.method == "GET" { self.mishaps.pop_front() } else { None };
        let mut from = request.from_bytes;
        match mishap {
            Some(Mishap::Status(status)) => return empty(status, String::new()),
            Some(Mishap::IgnoreRange) => from = 0,
            Some(Mishap::FlipAByte) => body[from] ^= 1,
            Some(Mishap::TooLong) => body.push(0),
            _ => {}
        }
        let (status, headers) = match from {
            0 => (200, format!("etag: W/\"{etag}\"\r\n")),
            _ => (206, format!("content-range: bytes {from}-{}/{}\r\n", body.len() - 1, body.len())),
        };
        (status, headers, body.split_off(from), mishap)
    }
}
