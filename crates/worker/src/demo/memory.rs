//! Files that exist only in memory.

use std::collections::BTreeMap;

use willfit_formats::{BoxFuture, Error, File, Folder};
use willfit_train::internal::{Located, Storage};

/// By path. Every name that is not a data file's is a folder.
#[derive(Clone, Default)]
pub struct Memory(BTreeMap<String, Vec<u8>>);

struct Directory(String, Memory);

struct Bytes(String, Vec<u8>);

impl Memory {
    pub fn append(&mut self, path: &str, bytes: &[u8]) {
        self.0.entry(path.to_owned()).or_default().extend(bytes);
    }

    /// The files of one folder, by their whole paths.
    pub fn under(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let prefix = format!("{folder}/");
        self.0.clone().into_iter().filter(|(path, _)| path.starts_with(&prefix)).collect()
    }

    fn open(&self, path: String) -> Option<Box<dyn File>> {
        let bytes = self.0.get(&path)?.clone();
        Some(Box::new(Bytes(path, bytes)))
    }
}

impl Storage for Memory {
    fn locate(&self, path: &str) -> Option<Located> {
        Some(Located { folder: self.hub(path), file: None, lasting_path: path.to_owned() })
    }

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        Box::new(Directory(id.to_owned(), self.clone()))
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, willfit_train::Result<Vec<Box<dyn File>>>> {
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

impl File for Bytes {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn size_bytes(&self) -> u64 {
        self.1.len() as u64
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, willfit_formats::Result<()>> {
        Box::pin(async move {
            let bytes = self.1.get(offset_bytes as usize..).and_then(|rest| rest.get(..into.len()));
            into.copy_from_slice(bytes.ok_or_else(|| Error::failure(&self.0, "it ends too soon", "Start again"))?);
            Ok(())
        })
    }
}
