//! The checkpoints on disk: how many, damaged ones, and those of other versions.

use std::fs;
use std::path::Path;

use crate::rig::{ADAPTER, Rig, copy_folder};

fn name(step: u32) -> String {
    format!("step-{step:08}.checkpoint")
}

#[test]
fn checkpoints_come_by_steps_or_by_the_clock_and_only_the_newest_are_kept() {
    let rig = Rig::new("steps = 7");
    rig.train("--out default", 0);
    assert_eq!(rig.list("default/checkpoints"), [name(7)]);
    rig.train("--out steps --save-every 2 --keep-checkpoints 3", 0);
    assert_eq!(rig.list("steps/checkpoints"), [4, 6, 7].map(name));
    rig.train("--out clock --save-minutes 1e-12", 0);
    assert_eq!(rig.list("clock/checkpoints"), [6, 7].map(name));
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let rig = Rig::new("steps = 8\nsave_every = 3");
    rig.train("--out unbroken", 0);
    rig.die_after("whole", "", 7);
    let bytes = rig.read(&format!("whole/checkpoints/{}", name(6)));
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
    let damages = [Vec::new(), bytes[..bytes.len() / 2].to_vec(), flipped(8), flipped(40), flipped(bytes.len() - 99)];
    for (index, damaged) in damages.into_iter().enumerate() {
        let out = format!("damaged-{index}");
        copy_folder(&rig.path("whole"), &rig.path(&out));
        fs::write(rig.path(&format!("{out}/checkpoints/{}", name(6))), damaged).unwrap();
        rig.train(&format!("--out {out} --resume"), 0).says(&format!("{} is damaged", name(6))).says("from step 3");
        rig.assert_same("unbroken", &out);
    }
    [3, 6].iter().for_each(|&step| fs::write(rig.path("whole/checkpoints").join(name(step)), "?").unwrap());
    rig.train("--out whole --resume", 2).says("every checkpoint is damaged");
}

#[test]
fn a_later_version_is_refused_and_not_taken_for_damage() {
    let rig = Rig::new("steps = 2");
    let mut bytes = b"willfit\0\x02\0\0\0\0\0\0\0".to_vec();
    bytes.extend(xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes());
    fs::create_dir_all(rig.path("out/checkpoints")).unwrap();
    fs::write(rig.path("out/checkpoints").join(name(1)), bytes).unwrap();
    rig.train("--out out --resume", 2).says("version 2").says("Update willfit");
}

/// The files in `version-1` were written by willfit 0.1.0. They stand for users' runs, so never make them again.
#[test]
fn a_checkpoint_of_version_1_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resume/version-1");
    let rig = Rig::new(&fs::read_to_string(fixture.join("settings.toml")).unwrap());
    copy_folder(&fixture.join("checkpoints"), &rig.path("old/checkpoints"));
    fs::copy(fixture.join("metrics.jsonl"), rig.path("old/metrics.jsonl")).unwrap();
    rig.train("--out old --resume", 0);
    assert!(rig.read(&format!("old/{ADAPTER}")) == fs::read(fixture.join(ADAPTER)).unwrap());
    assert_eq!(rig.json("old/run.json")["best"]["step"], 4);

    rig.train("--out old --resume --steps 8", 0);
    rig.train("--out new --steps 8", 0);
    rig.assert_close("old", "new");
}
