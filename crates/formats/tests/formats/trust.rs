//! What is believed, and what is kept: checksums, absent files and tokens.

use std::fs;

use crate::mock::Mishap::FlipAByte;
use crate::mock::{COMMIT, CONFIG, Mock, TOKEN, WEIGHTS, read, weight_bytes};
use crate::{assert_error, assert_refused};

const TEMPLATE: &str = "chat_template.jinja";
const TEXT: &[u8] = b"{\"rope_theta\": 10000}\n";
/// Of [`TEXT`], from `git hash-object` and `sha1sum`.
const GIT_SHA1: &str = "457054d66ceb32a40d312e988d71d686d1a79fe7";
const PLAIN_SHA1: &str = "eaeace93b265bfc8b246277ef15568d222703c1b";

#[test]
fn a_small_file_with_a_changed_byte_is_fetched_again_and_never_cached() {
    for etag in [GIT_SHA1, PLAIN_SHA1] {
        let mock = Mock::start();
        mock.add(COMMIT, CONFIG, etag, TEXT);
        mock.state().mishaps.extend([FlipAByte; 6]);
        assert_error(read(&mock.model(), CONFIG), false, &["checksum"]);
        assert!(!mock.cached("blobs").join(etag).exists());
        assert_eq!(read(&mock.model(), CONFIG).unwrap().unwrap(), TEXT);
    }
}

#[cfg(unix)]
#[test]
fn a_small_file_that_has_changed_in_the_cache_is_set_aside_and_fetched_again() {
    let mut mock = Mock::start();
    mock.add(COMMIT, CONFIG, GIT_SHA1, TEXT);
    read(&mock.model(), WEIGHTS).unwrap();
    read(&mock.model(), CONFIG).unwrap();
    let (blob, changed) = (mock.cached("blobs").join(GIT_SHA1), b"{\"rope_theta\": 10001}\n");
    fs::write(&blob, changed).unwrap();
    mock.hub.offline = true;
    assert_refused(
        read(&mock.model(), CONFIG),
        &["checksum", "hub in reach", &format!("snapshots/{COMMIT} as a folder")],
    );
    mock.hub.offline = false;
    assert_eq!(read(&mock.model().pinned(COMMIT), CONFIG).unwrap().unwrap(), TEXT);
    assert_eq!(fs::read(blob.with_extension("changed")).unwrap(), changed);
    assert!(mock.notices()[0].contains(".changed and downloaded again"));
}

#[test]
fn a_proxys_404_for_a_file_that_the_hub_lists_is_not_believed() {
    let mock = Mock::start();
    mock.add(COMMIT, TEMPLATE, "t", b"template");
    let model = mock.model();
    read(&model, CONFIG).unwrap();
    mock.state().interruptions.extend([(TEMPLATE, 404, ""); 6]);
    assert_error(read(&model, TEMPLATE), false, &["the hub lists this file", "proxy"]);
    assert_eq!(read(&model, TEMPLATE).unwrap().unwrap(), b"template");
    assert!(!mock.cached(".no_exist").exists());
}

#[test]
fn a_404_that_nothing_confirms_holds_for_one_run_and_offline() {
    let mut mock = Mock::start();
    mock.add(COMMIT, TEMPLATE, "t", b"template");
    mock.state().lacks = vec!["/api/"];
    mock.state().interruptions.push_back((TEMPLATE, 404, ""));
    for (offline, expected) in [(false, None), (true, None), (false, Some(b"template".to_vec()))] {
        mock.hub.offline = offline;
        let model = mock.model();
        read(&model, CONFIG).unwrap();
        assert_eq!(read(&model, TEMPLATE).unwrap(), expected);
    }
    assert!(mock.notices()[0].contains("for this run only") && !mock.cached(".no_exist").exists());
}

/// As an export does, which first looks for an adapter.
#[test]
fn the_first_file_asked_for_may_be_absent_without_a_word() {
    for bare_404 in [false, true] {
        let mut mock = Mock::start();
        mock.state().bare_404 = bare_404;
        for offline in [false, false, true] {
            mock.hub.offline = offline;
            let model = mock.model();
            assert_eq!(read(&model, "adapter_config.json").unwrap(), None);
            assert_eq!(read(&model, WEIGHTS).unwrap().unwrap(), weight_bytes());
            // As in a cache that training filled.
            for folder in [".no_exist", ".listings"] {
                fs::remove_dir_all(mock.cached(folder)).ok();
            }
        }
        assert_eq!(mock.notices(), [""; 0]);
    }
}

#[test]
fn an_expired_token_is_dropped_for_a_public_model_and_named_for_a_gated_one() {
    let mut mock = Mock::start();
    mock.hub.token = Some(TOKEN.into());
    mock.state().refuses_tokens = true;
    let model = mock.model();
    assert_eq!(read(&model, CONFIG).unwrap().unwrap(), b"{}");
    assert_eq!(read(&model, WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert_eq!(mock.state().requests.iter().filter(|request| request.token.is_some()).count(), 1);
    let [notice] = &mock.notices()[..] else { panic!("{:?}", mock.notices()) };
    assert!(notice.contains("expired") && !notice.contains(TOKEN), "{notice}");

    mock.state().refusal = Some((401, "GatedRepo"));
    assert_refused(read(&mock.model(), "other.safetensors"), &["gated", "may have expired", "/settings/tokens"]);
}
