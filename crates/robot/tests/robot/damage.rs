//! A damaged set or a wrong setting is named, with its place.

use tempfile::TempDir;
use willfit_robot::{Joints, Scaling, Statistics};

use super::*;
use crate::folders::copy_folder;

const DATA: &str = "data/chunk-000/episode_000001.parquet";
pub const VIDEO: &str = "videos/chunk-000/observation.images.top/episode_000002.mp4";

/// A copy of a set, under a name that a shell or ffmpeg could misread, with one file changed.
pub fn changed(version: &str, file: &str, change: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) -> TempDir {
    let folder = tempfile::Builder::new().prefix("-it's a [set]; $x %d ").tempdir().unwrap();
    copy_folder(&fixture(version), folder.path());
    let path = folder.path().join(file);
    let bytes = change(fs::read(&path).unwrap());
    bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
    folder
}

fn replaced(version: &str, file: &str, old: &str, new: &str) -> TempDir {
    changed(version, file, |bytes| {
        let text = String::from_utf8(bytes).unwrap();
        assert!(text.contains(old), "{file} has no {old}");
        Some(text.replace(old, new).into())
    })
}

fn use_set(folder: &TempDir) -> Result<()> {
    read(folder.path(), selection())?.pictures(&[12, 20], 8).map(drop)
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
}

#[test]
fn version_2_0_and_files_saved_on_windows_are_read() {
    use_set(&replaced("v2.1", "meta/info.json", "v2.1", "v2.0")).unwrap();
    let windows =
        |bytes| Some(format!("\u{feff}{}\r\n", String::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into());
    use_set(&changed("v2.1", "meta/episodes.jsonl", windows)).unwrap();
}

#[test]
fn wrong_metadata_is_named() {
    for (version, file, old, new, words) in [
        ("v2.1", "meta/info.json", "v2.1", "v4.0", ["info.json", "`v4.0`"]),
        ("v2.1", "meta/info.json", r#""image""#, r#""Image""#, ["left_wrist", "`dtype`"]),
        ("v2.1", "meta/info.json", "{episode_chunk", "{chunk", ["info.json", "not a template"]),
        ("v2.1", "meta/info.json", "\"fps\": 30", "\"fps\": 0", ["info.json", "`fps`"]),
        ("v2.1", "meta/info.json", "\"fps\": 30", "\"fps\": 10", ["`fps` is 10", "make it 30.0"]),
        ("v2.1", "meta/tasks.jsonl", "index\": 1", "index\": 0", ["tasks.jsonl", "two tasks have the task_index 0"]),
        (
            "v2.1",
            "meta/info.json",
            " 96,",
            " 98,",
            ["episode_000002.mp4", "96 by 64, and meta/info.json says 98 by 64"],
        ),
        ("v3.0", "meta/info.json", "\"total_episodes\": 3", "\"total_episodes\": 4", ["meta/episodes", "lists 3"]),
        ("v2.1", "meta/episodes.jsonl", "\"length\": 5", "\"length\": 6", [DATA, "5 frames of episode 1"]),
        ("v2.1", "meta/episodes.jsonl", "\"length\": 5", "\"length\": ", ["episodes.jsonl", "line 2"]),
        ("v2.1", "meta/episodes.jsonl", "index\": 2", "index\": 1", ["episodes.jsonl", "episode 1 twice"]),
        (
            "v2.1",
            "meta/tasks.jsonl",
            "index\": 1",
            "index\": 5",
            ["episode_000001.parquet (row 1)", "--default-prompt"],
        ),
    ] {
        assert_refused(use_set(&replaced(version, file, old, new)), &words);
    }
}

#[test]
fn missing_cut_and_unfetched_files_are_named() {
    let pointer = |_| Some(b"version https://git-lfs.github.com/spec/v1\n".to_vec());
    for file in [DATA, VIDEO] {
        let name = file.rsplit('/').next().unwrap();
        assert_refused(use_set(&changed("v2.1", file, |_| None)), &[name, "missing"]);
        assert_refused(use_set(&changed("v2.1", file, pointer)), &[name, "git lfs pull"]);
        assert_refused(
            use_set(&changed("v2.1", file, |bytes| Some(bytes[..bytes.len() / 2].into()))),
            &[name, "again"],
        );
    }
    let shorter = |_| fs::read(fixture("v2.1").join(VIDEO.replace("02.mp4", "01.mp4"))).ok();
    assert_refused(use_set(&changed("v2.1", VIDEO, shorter)), &["episode_000002.mp4", "frame at 0.267 s"]);
    assert_refused(use_set(&changed("v3.0", "meta/info.json", |_| None)), &["no meta/info.json"]);
}

#[test]
fn no_changed_byte_of_a_table_panics() {
    let folder = changed("v2.1", DATA, Some);
    let (path, wrist) = (folder.path().join(DATA), Selection { cameras: vec!["left_wrist".into()], ..selection() });
    let (bytes, mut refused) = (fs::read(&path).unwrap(), 0);
    for at in (0..bytes.len()).step_by(11) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        if let Err(error) = read(folder.path(), wrist.clone()).and_then(|recordings| recordings.pictures(&[8, 11], 8)) {
            assert!(error.to_string().contains(".parquet"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 30, "{refused}");
}

#[test]
fn settings_that_do_not_suit_the_data_are_named() {
    let with_state = |name: &str| read(&fixture("v3.0"), Selection { state_column: Some(name.into()), ..selection() });
    assert_refused(with_state("joints"), &["`joints`", "--state-column", "`observation.state`"]);
    assert_refused(with_state("observation.images.left_wrist"), &["does not hold numbers"]);
    let narrow = with_state("timestamp").unwrap();
    assert_refused(Joints::new(&narrow, &[], true), &["--aloha", "state has 1"]);
    assert_refused(Joints::new(&narrow, &[2], false), &["--delta-mask"]);
    assert_refused(Joints::new(&narrow, &[1, i32::MIN], false), &["--delta-mask"]);
    let parse = |text: &str, scaling| Statistics::parse("file", text.as_bytes(), &narrow, scaling);
    let spread = serde_json::json!({"mean": vec![0; 32], "std": vec![1; 32]});
    let padded = serde_json::json!({"norm_stats": {"state": spread, "actions": spread}}).to_string();
    assert!(parse(&padded, Scaling::Deviation).is_ok());
    assert_refused(parse(&padded, Scaling::Quantiles), &["0 values of `q01`"]);
    assert_refused(
        parse(&fs::read_to_string(fixture("v3.0/meta/stats.json")).unwrap(), Scaling::Deviation),
        &["not openpi's"],
    );
}
