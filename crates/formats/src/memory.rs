//! A file that exists only in memory.

use std::sync::Arc;

use crate::{BoxFuture, Error, File, Result};

#[derive(Clone)]
pub struct MemoryFile {
    pub name: String,
    pub bytes: Arc<Vec<u8>>,
}

impl File for MemoryFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let bytes = self.bytes.get(offset_bytes as usize..).and_then(|rest| rest.get(..into.len()));
            into.copy_from_slice(bytes.ok_or_else(|| Error::failure(&self.name, "it ends too soon", "Start again"))?);
            Ok(())
        })
    }
}
