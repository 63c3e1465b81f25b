//! One file's way into the cache: resumed and checked. It takes its blob's name only once it is whole.

use std::fs;
use std::io::{self, Read, Seek, Write};

use super::RepositoryKind;
use super::cache::{Cache, ensure_room, unwritable, write_at};
use super::checksum::{PIECE_BYTES, matches_etag};
use super::client::{Blob, Fault};
use super::retry::{TICK, Transfer};
use crate::Result;

impl Transfer<'_> {
    /// Makes the file present in the commit's snapshot.
    pub fn store(&mut self, cache: &Cache, commit: &str, blob: &Blob) -> Result<()> {
        self.total_bytes = blob.size_bytes;
        let _lock = self.wait_for_lock(cache, &blob.etag)?;
        if cache.snapshot(commit).join(self.file).is_file() {
            return Ok(());
        }
        let whole = cache.blob(&blob.etag);
        if !fs::metadata(&whole).is_ok_and(|metadata| metadata.len() == blob.size_bytes) {
            if blob.size_bytes > self.client.hub.largest_file_bytes {
                self.warn_of_size(commit);
            }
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
            partial.sync_all().map_err(|error| unwritable(&path, error))?;
            drop(partial); // a share on Windows may not rename an open file
            write_at(&whole, |whole| fs::rename(&path, whole))?;
        }
        cache.link(commit, self.file, &blob.etag)
    }

    fn wait_for_lock(&self, cache: &Cache, etag: &str) -> Result<fs::File> {
        if let Some(lock) = cache.try_lock(etag)? {
            return Ok(lock);
        }
        self.notice("waiting for another program that is downloading it");
        loop {
            match cache.try_lock(etag)? {
                Some(lock) => return Ok(lock),
                None => self.pause(TICK),
            }
        }
    }

    /// It is tried all the same, since a mirror has no such limit.
    fn warn_of_size(&mut self, commit: &str) {
        let (client, file) = (self.client, self.file.replace('\'', r"'\''"));
        let kind = if client.kind == RepositoryKind::Dataset { " --repo-type dataset" } else { "" };
        let advice = format!(
            "The hub serves a file of over {} GB only through Xet, which willfit does not speak. Fetch it with \
             `hf download {} '{file}' --revision {commit}{kind}`, and run the same command again",
            client.hub.largest_file_bytes as f64 / 1e9,
            client.id,
        );
        self.notice(&format!("this download may fail. {advice}"));
        self.advice = Some(advice);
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
}
