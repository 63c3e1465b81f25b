//! Dropped files, the site's own host and the hub, as `web/files.js` offers them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use willfit_formats::{BoxFuture, Error, File, Folder};
use willfit_train::Event;
use willfit_train::internal::{HubCommits, Located, Storage};

#[wasm_bindgen(js_namespace = willfitFiles)]
extern "C" {
    /// "file" or "folder".
    #[wasm_bindgen(js_name = kindOf)]
    fn kind_of(path: &str) -> Option<String>;
    fn list(folder: &str) -> Vec<String>;
    /// `repository` is empty unless the path is on the hub, and `commit` until that is known.
    #[wasm_bindgen(catch)]
    async fn open(path: &str, repository: &str, commit: &str) -> Result<JsValue, JsValue>;
}

#[wasm_bindgen]
extern "C" {
    type Source;
    #[wasm_bindgen(method, getter)]
    fn size(this: &Source) -> f64;
    #[wasm_bindgen(method, getter)]
    fn commit(this: &Source) -> Option<String>;
    #[wasm_bindgen(method, catch)]
    async fn read(this: &Source, offset: f64, length: usize) -> Result<JsValue, JsValue>;

    type Fault;
    #[wasm_bindgen(method, getter)]
    fn message(this: &Fault) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    fn advice(this: &Fault) -> Option<String>;
}

pub fn storage(on_event: Arc<dyn Fn(Event) + Send + Sync>) -> Box<dyn Storage> {
    Box::new(Browser { on_event, commits: Rc::default() })
}

struct Browser {
    on_event: Arc<dyn Fn(Event) + Send + Sync>,
    commits: Rc<RefCell<HubCommits>>,
}

struct Directory {
    path: String,
    /// For a repository on the hub.
    commits: Option<Rc<RefCell<HubCommits>>>,
}

struct Opened {
    path: String,
    source: Source,
}

impl Storage for Browser {
    fn locate(&self, path: &str) -> Option<Located> {
        let (folder, file) = match kind_of(path)?.as_str() {
            "folder" => (path.trim_end_matches('/'), None),
            _ => path.rsplit_once('/').map_or(("", Some(path)), |(folder, file)| (folder, Some(file))),
        };
        let folder = Box::new(Directory { path: folder.to_owned(), commits: None });
        Some(Located { folder, file: file.map(str::to_owned), lasting_path: path.to_owned() })
    }

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        Box::new(Directory { path: id.to_owned(), commits: Some(self.commits.clone()) })
    }

    fn hub_commits(&self) -> HubCommits {
        self.commits.borrow().clone()
    }

    fn pin(&self, commits: &HubCommits) {
        for (name, commit) in commits {
            self.commits.borrow_mut().entry(name.clone()).or_insert_with(|| commit.clone());
        }
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, willfit_train::Result<Vec<Box<dyn File>>>> {
        Box::pin(async move {
            let mut paths = vec![path.to_owned()];
            if kind_of(path).as_deref() == Some("folder") {
                let is_data =
                    |name: &String| willfit_data::reads_extension(name) && !name.to_lowercase().starts_with("readme.");
                let (names, others): (Vec<_>, Vec<_>) = list(path).into_iter().partition(is_data);
                if names.is_empty() {
                    return Err(Error::bad_input(path, "the folder holds no data files", "Name the file itself").into());
                }
                let passed = if others.is_empty() { String::new() } else { format!("; not {}", others.join(", ")) };
                (self.on_event)(Event::Note(format!("From {path}, reading {}{passed}.", names.join(", "))));
                paths = names.iter().map(|name| format!("{path}/{name}")).collect();
            }
            let mut files = Vec::new();
            for path in paths {
                let missing = Error::bad_input(&path, "the page has no such file", "Pick it, or drop it on the page");
                files.push(Box::new(open_file(path, "", "").await?.ok_or(missing)?) as Box<dyn File>);
            }
            Ok(files)
        })
    }
}

impl Folder for Directory {
    fn name(&self) -> String {
        self.path.clone()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, willfit_formats::Result<Option<Box<dyn File>>>> {
        let path = if self.path.is_empty() { file.to_owned() } else { format!("{}/{file}", self.path) };
        Box::pin(async move {
            let repository = if self.commits.is_some() { self.path.as_str() } else { "" };
            let commit = self.commits.as_ref().and_then(|commits| commits.borrow().get(repository).cloned());
            let opened = open_file(path, repository, commit.as_deref().unwrap_or_default()).await?;
            let found = opened.as_ref().and_then(|opened| opened.source.commit());
            if let (Some(commits), None, Some(found)) = (&self.commits, commit, found) {
                commits.borrow_mut().insert(self.path.clone(), found);
            }
            Ok(opened.map(|opened| Box::new(opened) as Box<dyn File>))
        })
    }

    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async { list(&self.path) })
    }
}

async fn open_file(path: String, repository: &str, commit: &str) -> willfit_formats::Result<Option<Opened>> {
    let source = open(&path, repository, commit).await.map_err(|fault| explain(&path, fault))?;
    Ok((!source.is_undefined()).then(|| Opened { path, source: source.unchecked_into() }))
}

impl File for Opened {
    fn name(&self) -> String {
        self.path.clone()
    }

    fn size_bytes(&self) -> u64 {
        self.source.size() as u64
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, willfit_formats::Result<()>> {
        Box::pin(async move {
            let bytes = self.source.read(offset_bytes as f64, into.len()).await;
            let bytes = Uint8Array::new(&bytes.map_err(|fault| explain(&self.path, fault))?);
            if bytes.length() as usize != into.len() {
                return Err(Error::bad_input(&self.path, "it ends too soon", "Download or copy it again"));
            }
            bytes.copy_to(into);
            Ok(())
        })
    }
}

fn explain(path: &str, fault: JsValue) -> Error {
    let fault: Fault = fault.unchecked_into();
    let cause = fault.message().unwrap_or("it cannot be read".to_owned());
    let advice = fault.advice().unwrap_or("If it has changed since it was picked, pick it again".to_owned());
    Error::failure(path, cause.trim_end_matches('.'), advice)
}
