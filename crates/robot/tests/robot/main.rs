//! Against fixtures that lerobot and openpi made: see tests/reference/lerobot_sets.py and robot_rows.py.

mod damage;
#[path = "../../../../tests/support/folders.rs"]
mod folders;
mod order;
mod rows;
mod sets;
mod writer;

use std::fs;
use std::path::{Path, PathBuf};

use pollster::block_on;
use serde::de::DeserializeOwned;
use willfit_formats::LocalFolder;
use willfit_robot::{Recordings, Result, Selection};

const FRAMES: usize = 21;
const HORIZON: usize = 4;
const JOINTS: usize = 14;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn json<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

fn selection() -> Selection {
    Selection { slots: 3, ..Selection::default() }
}

fn read(folder: &Path, selection: Selection) -> Result<Recordings> {
    let mut recordings = Recordings::new(selection);
    block_on(recordings.add(&LocalFolder::new(folder)))?;
    Ok(recordings)
}

fn all_frames() -> Vec<usize> {
    (0..FRAMES).collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "value {at} is {actual}, not {expected}");
    }
}
