//! The hub's etags are checksums: SHA-256 for a large file, and git's SHA-1 for a small one.

use std::fs;
use std::io::{self, Read, Seek};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

pub(super) const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;
pub(super) const PIECE_BYTES: usize = 256 << 10;

/// An etag that is no checksum passes.
pub(super) fn matches_etag(file: &mut fs::File, etag: &str) -> io::Result<bool> {
    let mut hashes = if is_hex(etag, SHA256_DIGITS) {
        vec![Context::new(&SHA256)]
    } else if is_hex(etag, SHA1_DIGITS) {
        let mut git = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        git.update(format!("blob {}\0", file.metadata()?.len()).as_bytes());
        // A mirror may give the SHA-1 of the contents alone.
        vec![git, Context::new(&SHA1_FOR_LEGACY_USE_ONLY)]
    } else {
        return Ok(true);
    };
    file.rewind()?;
    let mut piece = vec![0; PIECE_BYTES];
    while let count @ 1.. = file.read(&mut piece)? {
        hashes.iter_mut().for_each(|hash| hash.update(&piece[..count]));
    }
    let hex = |hash: Context| hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    Ok(hashes.into_iter().any(|hash| hex(hash).eq_ignore_ascii_case(etag)))
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
