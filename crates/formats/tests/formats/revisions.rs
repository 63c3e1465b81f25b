//! Branches, tags, commits and pins.

use std::fs;

use crate::assert_refused;
use crate::mock::{COMMIT, CONFIG, Mock, NEWER, WEIGHTS, read, weight_bytes};

/// The main branch has moved on from [`COMMIT`].
fn moved_on() -> Mock {
    let mock = Mock::start();
    mock.add(NEWER, CONFIG, "c2", b"[]");
    mock.add(NEWER, WEIGHTS, "w2", b"newer");
    mock.state().main = NEWER.into();
    mock
}

#[test]
fn a_branch_a_tag_or_a_commit_is_named_after_an_at_sign_and_then_works_offline() {
    for (revision, reference) in
        [("v1.0", Some("v1.0")), ("refs/pr/7", Some("refs/pr/7")), ("refs%2Fpr%2F7", Some("refs/pr/7")), (COMMIT, None)]
    {
        let mut mock = moved_on();
        mock.state().references = ["v1.0", "refs%2Fpr%2F7"].map(|name| (name.into(), COMMIT.into())).into();
        for offline in [false, true] {
            mock.hub.offline = offline;
            let model = mock.named(&format!("owner/name@{revision}"));
            assert_eq!(read(&model, WEIGHTS).unwrap().unwrap(), weight_bytes(), "{revision}");
            assert_eq!(model.commit(), Some(COMMIT));
        }
        assert!(!mock.cached("refs/main").exists());
        if let Some(reference) = reference {
            assert_eq!(fs::read_to_string(mock.cached("refs").join(reference)).unwrap(), COMMIT);
        }
    }
}

#[test]
fn a_revision_that_is_not_there_or_is_no_name_is_refused() {
    let mock = Mock::start();
    assert_refused(
        read(&mock.named("owner/name@v9"), CONFIG),
        &["no branch, tag or commit `v9`", "leave the revision"],
    );
    for name in ["owner/name@", "owner/name@../x", "owner/name@a b", "owner/name@a@b", "owner/name@..%2Fx"] {
        assert_refused(read(&mock.named(name), CONFIG), &["not a hub id"]);
    }
}

#[test]
fn a_pin_outlasts_a_new_commit_and_needs_no_request_for_what_is_cached() {
    let mock = moved_on();
    assert_eq!(read(&mock.model().pinned(COMMIT), WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert_eq!(read(&mock.model(), CONFIG).unwrap().unwrap(), b"[]");
    mock.state().requests.clear();
    assert_eq!(read(&mock.model().pinned(COMMIT), WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert!(mock.state().requests.is_empty());
    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), NEWER);
}

#[test]
fn a_pin_that_the_hub_has_lost_says_how_to_leave_it() {
    let mock = moved_on();
    mock.state().files.retain(|(commit, _), _| commit != COMMIT);
    assert_refused(read(&mock.model().pinned(COMMIT), CONFIG), &[COMMIT, "no longer has", "Name owner/name@main in"]);
    assert_eq!(read(&mock.named("owner/name@main"), CONFIG).unwrap().unwrap(), b"[]");
}

#[test]
fn offline_a_file_that_only_an_older_commit_has_is_pointed_to() {
    let mut mock = moved_on();
    read(&mock.named(&format!("owner/name@{COMMIT}")), WEIGHTS).unwrap();
    read(&mock.model(), CONFIG).unwrap();
    mock.hub.offline = true;
    assert_refused(read(&mock.model(), WEIGHTS), &[&format!("name owner/name@{COMMIT},")]);
    assert_eq!(read(&mock.named(&format!("owner/name@{COMMIT}")), WEIGHTS).unwrap().unwrap(), weight_bytes());
}
