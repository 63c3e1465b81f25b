//! One file's way into the cache: retried, resumed and checked. It takes its blob's name only once it is whole.

use std::io::{self, Read, Seek, Write};
use std::time::Duration;
use std::{fs, thread};

use ring::digest::{Context, SHA256};

use super::cache::{Cache, ensure_room, unwritable, write_at};
use super::client::{Blob, Client, Fault};
use super::{Download, Progress};
use crate::error::printable;
use crate::{Error, Result};

/// Tries in a row that may fail without getting any further.
const MAX_TRIES: u32 = 5;
const PIECE_BYTES: usize = 256 << 10;

pub(super) struct Transfer<'a> {
    client: &'a Client,
    progress: &'a Progress,
    backoff: Duration,
    file: &'a str,
    done_bytes: u64,
    total_bytes: u64,
}

impl<'a> Transfer<'a> {
    pub fn new(client: &'a Client, progress: &'a Progress, backoff: Duration, file: &'a str) -> Self {
        Self { client, progress, backoff, file, done_bytes: 0, total_bytes: 0 }
    }

    pub fn notice(&self, text: &str) {
        self.report(Some(printable(format!("{}: {text}", self.place()))));
    }

    /// Repeats `attempt` through passing faults. A poor line that keeps getting further is never given up on.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Fault>) -> Result<T> {
        let (mut failures, mut furthest_bytes) = (0, 0);
        loop {
            let cause = match attempt(self) {
                Ok(value) => return Ok(value),
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Passing(cause)) => cause,
            };
            failures = if self.done_bytes > furthest_bytes { 1 } else { failures + 1 };
            furthest_bytes = furthest_bytes.max(self.done_bytes);
            if failures == MAX_TRIES {
                let next_step = "Check the network and run the same command again; it goes on where it stopped";
                return Err(Error::failure(
                    self.place(),
                    format!("gave up after {failures} tries: {cause}"),
                    next_step,
                ));
            }
            let wait = self.backoff * (1 << (failures - 1));
            self.notice(&format!("{cause}; trying again in {:.1} s", wait.as_secs_f32()));
            thread::sleep(wait);
        }
    }

    /// Makes the file present in the commit's snapshot.
    pub fn store(&mut self, cache: &Cache, commit: &str, blob: &Blob) -> Result<()> {
        self.total_bytes = blob.size_bytes;
        let _lock = cache.lock(&blob.etag, || self.notice("waiting for another program that is downloading it"))?;
        if cache.snapshot(commit).join(self.file).is_file() {
            return Ok(());
        }
        let whole = cache.blob(&blob.etag);
        if !fs::metadata(&whole).is_ok_and(|metadata| metadata.len() == blob.size_bytes) {
            let path = whole.with_extension("incomplete");
            let open = |path: &_| fs::File::options().create(true).truncate(false).read(true).write(true).open(path);
            let mut partial = write_at(&path, open)?;
            let kept_bytes = partial.metadata().map_or(0, |metadata| metadata.len());
            ensure_room(&path, &self.place(), blob.size_bytes.saturating_sub(kept_bytes))?;
            let on_disk = |error| Fault::Final(unwritable(&path, error));
            self.retry(|transfer| {
                transfer.fill(&mut partial, commit, &on_disk)?;
                if transfer.done_bytes == blob.size_bytes && matches_etag(&mut partial, &blob.etag).map_err(on_disk)? {
                    return Ok(());
                }
                partial.set_len(0).map_err(on_disk)?;
                Err(Fault::Passing("what arrived does not match the hub's size or checksum".into()))
            })?;
            write_at(&whole, |whole| partial.sync_all().and_then(|()| fs::rename(&path, whole)))?;
        }
        cache.link(commit, self.file, &blob.etag)
    }

    /// Extends `partial` by one request, until it is at least as long as the file.
    fn fill(
        &mut self,
        partial: &mut fs::File,
        commit: &str,
        on_disk: &dyn Fn(io::Error) -> Fault,
    ) -> Result<(), Fault> {
        self.done_bytes = partial.metadata().map_err(on_disk)?.len();
        if self.done_bytes >= self.total_bytes {
            return Ok(());
        }
        let (body, start_bytes) = self.client.get(commit, self.file, self.done_bytes)?;
        partial.set_len(start_bytes).and_then(|()| partial.seek(io::SeekFrom::End(0))).map_err(on_disk)?;
        self.done_bytes = start_bytes;
        // One byte more than is due shows a body that is too long.
        let mut body = body.into_reader().take((self.total_bytes - start_bytes).saturating_add(1));
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            self.report(None);
            let cause = match body.read(&mut piece) {
                Ok(0) if self.done_bytes >= self.total_bytes => return Ok(()),
                Ok(0) => "the server sent no more".to_owned(),
                Err(error) => error.to_string(),
                Ok(count) => {
                    partial.write_all(&piece[..count]).map_err(on_disk)?;
                    self.done_bytes += count as u64;
                    continue;
                }
            };
            let (done, total) = (self.done_bytes, self.total_bytes);
            return Err(Fault::Passing(format!("the download stopped at {done} of {total} bytes ({cause})")));
        }
    }

    fn place(&self) -> String {
        format!("{}/{}", self.client.id, self.file)
    }

    fn report(&self, notice: Option<String>) {
        let (done_bytes, total_bytes) = (self.done_bytes.min(self.total_bytes), self.total_bytes);
        (self.progress)(Download { file: printable(self.file), done_bytes, total_bytes, notice });
    }
}

/// A large file's etag is its SHA-256. Any other etag passes.
fn matches_etag(file: &mut fs::File, etag: &str) -> io::Result<bool> {
    if etag.len() != 64 || !etag.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(true);
    }
    file.rewind()?;
    let (mut hash, mut piece) = (Context::new(&SHA256), vec![0; PIECE_BYTES]);
    while let count @ 1.. = file.read(&mut piece)? {
        hash.update(&piece[..count]);
    }
    let hex: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(hex.eq_ignore_ascii_case(etag))
}
