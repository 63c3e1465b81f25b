//! Where tokens are kept, and the held-out split.

use std::io;

use willfit_data::{Error, Spill};

use super::*;

/// Row `n` starts with `n / 100` and `n % 100`. Every third has a label that is not its token.
fn numbered(rows: usize, length: usize, spill: Option<Spill>) -> Result<Dataset> {
    let line = |n: usize| {
        let ids = [vec![n / 100, n % 100], vec![3; length - 2]].concat();
        let labels = [vec![-100, -100], vec![if n.is_multiple_of(3) { 4 } else { 3 }; length - 2]].concat();
        format!("{}\n", json!({"input_ids": ids, "labels": labels}))
    };
    InMemory::new("a.jsonl", String::from_iter((0..rows).map(line)).as_bytes())
        .dataset(None, &Options { spill, ..options() })
}

fn numbers(dataset: &Dataset) -> Vec<u32> {
    dataset.rows().iter().map(|row| row.input_ids[0] * 100 + row.input_ids[1]).collect()
}

#[test]
fn spilled_tokens_come_back_as_they_went() {
    let spill = Spill { after_bytes: 5000, open: || Ok(Box::new(io::Cursor::new(Vec::new()))) };
    let (kept, spilled) = (numbered(300, 800, None).unwrap(), numbered(300, 800, Some(spill)).unwrap());
    assert!(numbers(&spilled).into_iter().eq(0..300));
    assert_eq!([297, 299].map(|index| spilled.row(index).unwrap().labels[799]), [4, 3]);
    assert!(spilled.rows() == kept.rows());
    assert_eq!(spilled.fingerprint(), kept.fingerprint());
}

#[test]
fn a_full_disk_is_an_error_and_small_data_needs_no_disk() {
    let spill = Spill { after_bytes: 5000, open: || Ok(Box::new(io::Cursor::new([0; 100]))) };
    assert!(matches!(numbered(300, 10, Some(spill)), Err(Error::Scratch(_))));
    assert_eq!(numbered(30, 10, Some(spill)).unwrap().rows().len(), 30);
}

#[test]
fn the_fingerprint_follows_tokens_labels_and_row_boundaries() {
    let files = [
        r#"[{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}]"#,
        r#"[{"input_ids": [1, 2, 9]}, {"input_ids": [4, 5]}]"#,
        r#"[{"input_ids": [1, 2, 3], "labels": [1, -100, 3]}, {"input_ids": [4, 5]}]"#,
        r#"[{"input_ids": [4, 5]}, {"input_ids": [1, 2, 3]}]"#,
        r#"[{"input_ids": [1, 2, 3, 4, 5], "labels": [1, 2, 3, -100, 5]}]"#,
    ];
    let prints = files.map(|file| read(None, 9, "a.json", file).unwrap().fingerprint());
    assert_eq!(std::collections::BTreeSet::from(prints).len(), files.len());
}

#[test]
fn a_split_is_seeded_disjoint_and_never_empty() {
    let split = |rows, share, seed| {
        let mut kept = numbered(rows, 3, None).unwrap();
        kept.split_off(share, seed).map(|held| (numbers(&kept), numbers(&held), kept.fingerprint()))
    };
    let (kept, held, print) = split(200, 0.1, 1).unwrap();
    assert_eq!(held.len(), 20);
    assert!((0..200).filter(|number| !held.contains(number)).eq(kept));
    assert_eq!(split(200, 0.1, 1).unwrap().1, held);
    let (_, other, other_print) = split(200, 0.1, 2).unwrap();
    assert!(other != held && other_print != print);
    assert_eq!([1e-9, 0.999].map(|share| split(3, share, 0).unwrap().1.len()), [1, 2]);
    assert_eq!(split(1, 0.5, 0), None);
}

#[test]
fn random_rows_take_no_memory_until_they_are_asked_for() {
    let terabytes = Dataset::random(1 << 18, 1 << 20, 50, 0);
    assert_eq!(terabytes.sizes().len(), 1 << 18);
    let rows = Dataset::random(2, 99, 50, 0).rows();
    assert!(rows[0] != rows[1] && rows.iter().all(|row| row.trained_tokens() == 98));
    assert_eq!(terabytes.row(1).unwrap().input_ids[..99], rows[1].input_ids);
}
