//! The tuner's findings in the user's cache folder.

use std::path::PathBuf;
use std::{env, fs, io};

use serde_json::Value;

pub use crate::device::journal::FileJournal as Trials;

const FILE: &str = "findings.json";

fn folder(identity: &Value) -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let name = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity.to_string().as_bytes()));
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("willfit/kernels").join(name))
}

pub fn journal(identity: &Value) -> Trials {
    Trials::open(folder(identity))
}

pub fn read(identity: &Value) -> Option<Value> {
    serde_json::from_slice(&fs::read(folder(identity)?.join(FILE)).ok()?).ok()
}

pub fn write(identity: &Value, stored: &Value) -> io::Result<()> {
    let folder = folder(identity).ok_or_else(|| io::Error::other("there is no home folder"))?;
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    serde_json::to_writer_pretty(&mut file, stored)?;
    fs::rename(file.into_temp_path(), folder.join(FILE))
}
