//! Every frame is found, wherever it lies, and meets its own picture; or the set is refused.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::damage::{VIDEO, assert_refused, changed};
use crate::writer::{episode, mark, set};

const FIRST: &str = "chunk-000/file-000.parquet";

/// Each frame's mark, which its state, its action and its picture must agree on.
fn marks(set: &TempDir) -> Result<Vec<u8>> {
    let mut recordings = Recordings::new(Selection { prompt: Some("reach".into()), ..selection() });
    let frames: Vec<_> = block_on(recordings.add(&LocalFolder::new(set.path())))?.into_iter().flatten().collect();
    let pictures = recordings.pictures(&frames, 2)?;
    let mark = |frame: &usize| {
        let mark = pictures[frame][0].rgb[0];
        assert_eq!(recordings.state(*frame), [f32::from(mark)]);
        assert!(recordings.chunk(*frame, 1).eq([[-f32::from(mark)]]));
        mark
    };
    Ok(frames.iter().map(mark).collect())
}

#[test]
fn episodes_are_found_whatever_file_the_list_names() {
    let (listed, all) = ([(0, 2), (1, 3), (2, 1), (3, 2)], [0, 1, 10, 11, 12, 20, 30, 31]);
    let later = [
        ("chunk-000/file-005.parquet", [episode(3, 2), episode(1, 3)].concat()),
        ("chunk-002/file-000.parquet", episode(2, 1)),
    ];
    // The named file holds one of them, and then is not there at all.
    for first in [FIRST, "chunk-001/file-001.parquet"] {
        let set = set(&listed, &[&later[..], &[(first, episode(0, 2))]].concat());
        fs::write(set.path().join("data/chunk-000/._file-005.parquet"), "left by macOS").unwrap();
        fs::write(set.path().join("data/chunk-000/notes.txt"), "no table").unwrap();
        assert_eq!(marks(&set).unwrap(), all);
    }
}

#[test]
fn shuffled_frames_are_put_in_order_with_their_pictures() {
    let frames = [episode(0, 5), episode(1, 6)].concat();
    for stride in [3, 7, 10] {
        let shuffled = (0..frames.len()).map(|index| frames[index * stride % frames.len()]).collect();
        let expected: Vec<_> = frames.iter().copied().map(mark).collect();
        assert_eq!(marks(&set(&[(0, 5), (1, 6)], &[(FIRST, shuffled)])).unwrap(), expected);
    }
}

#[test]
fn an_order_that_is_in_doubt_is_refused() {
    let with = |frames: &[_]| marks(&set(&[(0, 3)], &[(FIRST, frames.to_vec())]));
    assert_refused(with(&[(0, 1, 1), (0, 0, 0), (0, 1, 2)]), &["rows 1 and 3", "have the frame_index 1"]);
    assert_refused(with(&[(0, 0, 0), (0, 1, 2), (0, 2, 1)]), &["rows 2 and 3", "opposite orders"]);
}

#[test]
fn frames_that_the_list_does_not_account_for_are_refused_until_it_does() {
    const SECOND: &str = "chunk-000/file-001.parquet";
    let together = vec![(FIRST, [episode(0, 2), episode(4, 1)].concat())];
    let apart = vec![(FIRST, episode(0, 2)), (SECOND, episode(4, 1))];
    for files in [together, apart] {
        assert_refused(marks(&set(&[(0, 2)], &files)), &[files.last().unwrap().0, "episode 4 is not in", "Add it"]);
        assert_eq!(marks(&set(&[(0, 2), (4, 1)], &files)).unwrap(), [0, 1, 40]);
    }
    let twice = set(&[(0, 2)], &[(FIRST, episode(0, 2)), (SECOND, episode(0, 2))]);
    assert_refused(marks(&twice), &[SECOND, FIRST, "left over"]);
    fs::remove_file(twice.path().join("data").join(SECOND)).unwrap();
    assert_eq!(marks(&twice).unwrap(), [0, 1]);
    assert_refused(marks(&set(&[(0, 2), (1, 2)], &[(FIRST, episode(0, 2))])), &["0 frames of episode 1"]);

    let older = changed("v2.1", VIDEO, Some);
    let file = |number| older.path().join(format!("data/chunk-000/episode_00000{number}.parquet"));
    fs::copy(file(2), file(3)).unwrap();
    assert_refused(read(older.path(), selection()), &["episode_000003.parquet", "not in the set's list"]);
}

/// The same frames at another rate: only the ticks in a second change.
fn retimed(mut video: Vec<u8>, factor: f64) -> Option<Vec<u8>> {
    let ticks = video.windows(4).position(|name| name == b"mdhd")? + 16;
    let ticks = video[ticks..].first_chunk_mut()?;
    *ticks = ((f64::from(u32::from_be_bytes(*ticks)) * factor) as u32).to_be_bytes();
    Some(video)
}

#[test]
fn a_video_at_another_rate_is_refused_before_a_frame_is_decoded() {
    const JOINED: &str = "videos/observation.images.top/chunk-000/file-000.mp4";
    for (version, file) in [("v2.1", VIDEO), ("v3.0", JOINED)] {
        for (factor, rate) in [(0.5, "15.0"), (25.0 / 30.0, "25.0"), (2.0, "60.0")] {
            let set = changed(version, file, |video| retimed(video, factor));
            assert_refused(read(set.path(), selection()), &[file, &format!("{rate} frames a second"), "is 30"]);
        }
        read(changed(version, file, |video| retimed(video, 0.999)).path(), selection()).unwrap();
    }
}

#[test]
fn the_advice_for_a_slow_video_brings_its_frames_back() {
    let set = changed("v2.1", VIDEO, |_| None);
    let (slow, mended) = (set.path().join("slow.mp4"), set.path().join(VIDEO));
    let encode = |rate: &str, old: &Path, new: &Path| {
        let mut ffmpeg = Command::new("ffmpeg");
        assert!(ffmpeg.args(["-v", "error", "-y", "-r", rate, "-i"]).args([old, new]).status().unwrap().success());
    };
    encode("15", &fixture("v2.1").join(VIDEO), &slow);
    fs::copy(&slow, &mended).unwrap();
    assert_refused(read(set.path(), selection()), &["`ffmpeg -r 30 -i OLD.mp4 NEW.mp4`"]);
    encode("30", &slow, &mended);
    // The background's red is 30 + 10 × the frame's number.
    let pictures = read(set.path(), selection()).unwrap().pictures(&[13, 20], 96).unwrap();
    for frame in [13, 20] {
        let red = pictures[&frame][0].rgb[3 * (70 * 96 + 5)];
        assert!(usize::from(red).abs_diff(30 + 10 * frame) < 5, "{frame}: {red}");
    }
}

#[test]
fn a_depth_camera_takes_no_slot_unless_it_is_named() {
    let with = |key: &str, info: Value, cameras: &[&str]| {
        let set = changed("v3.0", "meta/info.json", |bytes| {
            let mut set: Value = serde_json::from_slice(&bytes).unwrap();
            set["features"][key] = json!({"dtype": "video", "shape": [64, 96, 3], "info": info});
            Some(set.to_string().into())
        });
        let cameras = cameras.iter().map(|name| name.to_string()).collect();
        read(set.path(), Selection { cameras, numbers_only: true, ..selection() })
    };
    for (key, info) in [
        ("observation.images.right_wrist_Depth", json!({"video.is_depth_map": false})),
        ("observation.depths.hand", Value::Null),
        ("observation.images.gripper", json!({"video.pix_fmt": "gray12le"})),
        ("observation.images.arm", json!({"is_depth_map": true})),
    ] {
        let recordings = with(key, info, &[]).unwrap();
        assert_eq!(recordings.camera_names(), ["observation.images.top", "observation.images.left_wrist", "none"]);
        assert_eq!(recordings.sets[0].depth_cameras, [key]);
    }
    // A camera that takes a slot is looked up in the list of episodes, which does not have these.
    assert_refused(with("depth_camera_rgb", Value::Null, &[]), &["videos/depth_camera_rgb/"]);
    assert_refused(with("depth", Value::Null, &["depth"]), &["videos/depth/"]);
}
