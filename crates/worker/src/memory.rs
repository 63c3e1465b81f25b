//! Files that exist only in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use willfit_formats::{BoxFuture, File, Folder, MemoryFile};
use willfit_train::internal::{Located, Storage};
use willfit_train::{Result, Run};

/// By path. Every name that is not a data file's is a folder.
#[derive(Clone, Default)]
pub struct Memory(BTreeMap<String, Arc<Vec<u8>>>);

struct Directory(String, Memory);

impl Memory {
    pub fn append(&mut self, path: &str, bytes: &[u8]) {
        Arc::make_mut(self.0.entry(path.to_owned()).or_default()).extend(bytes);
    }

    /// Puts a run's result into a folder.
    pub async fn save(&mut self, run: &mut Run, folder: &str) -> Result<()> {
        let keep = |name: &str, bytes: &[u8]| {
            self.append(&format!("{folder}/{name}"), bytes);
            Ok(())
        };
        run.save(keep).await
    }

    /// The files of one folder, by their whole paths.
    pub fn under(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let inside = self.0.iter().filter(|(path, _)| path.starts_with(&format!("{folder}/")));
        inside.map(|(path, bytes)| (path.clone(), bytes.to_vec())).collect()
    }

    fn open(&self, name: String) -> Option<Box<dyn File>> {
        Some(Box::new(MemoryFile { bytes: self.0.get(&name)?.clone(), name }))
    }
}

impl Storage for Memory {
    fn locate(&self, path: &str) -> Option<Located> {
        Some(Located { folder: self.hub(path), file: None, lasting_path: path.to_owned() })
    }

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        Box::new(Directory(id.to_owned(), self.clone()))
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<Box<dyn File>>>> {
        Box::pin(async move { Ok(self.open(path.to_owned()).into_iter().collect()) })
    }
}

impl Folder for Directory {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, willfit_formats::Result<Option<Box<dyn File>>>> {
        Box::pin(async move { Ok(self.1.open(format!("{}/{file}", self.0))) })
    }
}
