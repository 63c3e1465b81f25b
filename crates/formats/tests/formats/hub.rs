//! The cache, commits, tokens and refusals.

use std::fs;
use std::sync::Arc;

use pollster::block_on;
use willfit_formats::Checkpoint;

use crate::checkpoint::weights;
use crate::mock::{COMMIT, CONFIG, Mock, NEWER, SHA256, TOKEN, WEIGHTS, read, weight_bytes};
use crate::{assert_error, assert_refused};

const TEMPLATE: &str = "chat_template.jinja";

#[test]
fn only_opened_files_are_fetched_and_they_lie_where_python_looks() {
    let mock = Mock::start();
    mock.add(COMMIT, "sub/a b.txt", "ab", b"nested");
    let model = mock.model();
    assert_eq!(read(&model, CONFIG).unwrap().unwrap(), b"{}");
    assert!(mock.state().requests.iter().all(|request| request.path.ends_with(CONFIG)));
    assert_eq!(read(&model, "sub/a b.txt").unwrap().unwrap(), b"nested");
    assert_eq!(read(&model, TEMPLATE).unwrap(), None);

    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), COMMIT);
    assert!(mock.cached(&format!(".no_exist/{COMMIT}/{TEMPLATE}")).is_file());
    #[cfg(unix)]
    for (file, target) in [(CONFIG, "../../blobs/c0"), ("sub/a b.txt", "../../../blobs/ab")] {
        assert_eq!(fs::read_link(mock.cached(&format!("snapshots/{COMMIT}/{file}"))).unwrap().as_os_str(), target);
    }
}

#[test]
fn a_second_run_only_asks_for_the_commit() {
    for bare_404 in [false, true] {
        let mock = Mock::start();
        mock.state().bare_404 = bare_404;
        let run = |model| [CONFIG, WEIGHTS, TEMPLATE].map(|file| read(&model, file).unwrap());
        let first = run(mock.model());
        mock.state().requests.clear();
        assert_eq!(run(mock.model()), first);
        assert!(mock.state().requests.iter().all(|request| request.method == "HEAD" && request.path.ends_with(CONFIG)));
    }
}

#[test]
fn a_run_stays_on_its_commit_and_the_next_one_moves_on() {
    let mock = Mock::start();
    let model = mock.model();
    read(&model, CONFIG).unwrap();
    mock.add(NEWER, WEIGHTS, "w2", b"newer");
    mock.state().main = NEWER.into();
    assert_eq!(read(&model, WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert_eq!(read(&mock.model(), WEIGHTS).unwrap().unwrap(), b"newer");
    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), NEWER);
}

#[test]
fn with_no_network_the_cache_stands_in() {
    let mock = Mock::start();
    read(&mock.model(), CONFIG).unwrap();
    mock.state().refusal = Some((0, ""));
    let model = mock.model();
    assert_eq!(read(&model, CONFIG).unwrap().unwrap(), b"{}");
    assert!(mock.notices()[0].contains("using the cached copy"));
    assert_error(read(&model, WEIGHTS), false, &["no answer from http://127.0.0.1", "Check the network"]);
}

#[test]
fn offline_makes_no_request_and_tells_absent_from_not_fetched() {
    let mut mock = Mock::start();
    mock.hub.offline = true;
    assert_refused(read(&mock.model(), CONFIG), &["config.json is not in the cache", "HF_HUB_OFFLINE"]);

    let snapshot = mock.cached(&format!("snapshots/{COMMIT}"));
    for folder in [&snapshot, &mock.cached("refs"), &mock.cached("trees")] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(mock.cached("refs/main"), COMMIT).unwrap();
    assert_refused(read(&mock.model(), TEMPLATE), &["not in the cache"]);

    fs::write(snapshot.join(WEIGHTS), "whole").unwrap();
    assert_eq!(read(&mock.model(), WEIGHTS).unwrap().unwrap(), b"whole");
    assert_eq!(read(&mock.model(), TEMPLATE).unwrap(), None);
    assert!(mock.notices()[0].contains("taken to have no such file"));
    assert_refused(read(&mock.model(), "shard.safetensors"), &["not in the cache"]);

    fs::write(mock.cached(&format!("trees/{COMMIT}.json")), r#"{"files": {"chat_template.jinja": {}}}"#).unwrap();
    assert_refused(read(&mock.model(), TEMPLATE), &["not in the cache"]);
    assert_eq!(read(&mock.model(), "shard.safetensors").unwrap(), None);
    assert!(mock.state().requests.is_empty());
}

#[cfg(unix)]
#[test]
fn a_deleted_blob_is_fetched_again() {
    let mock = Mock::start();
    read(&mock.model(), WEIGHTS).unwrap();
    fs::remove_file(mock.cached("blobs").join(SHA256)).unwrap();
    assert_eq!(read(&mock.model(), WEIGHTS).unwrap().unwrap(), weight_bytes());
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_storage() {
    let mut mock = Mock::start();
    mock.hub.token = Some(TOKEN.into());
    let model = mock.model();
    read(&model, CONFIG).unwrap();
    read(&model, WEIGHTS).unwrap();
    assert_eq!(mock.ranges(), [0]);
    for request in &mock.state().requests {
        assert_eq!(request.token.as_deref(), (!request.at_storage).then_some(TOKEN), "{request:?}");
    }
    let mut mock = Mock::start();
    mock.hub.token = Some(format!("{TOKEN}\nmore"));
    assert_refused(read(&mock.model(), CONFIG), &["HF_TOKEN"]);
}

#[test]
fn missing_private_and_gated_models_have_their_own_messages() {
    let cases = [
        (401, "GatedRepo", None, ["no token is set", "Accept its licence at http", "set HF_TOKEN"]),
        (403, "GatedRepo", Some(TOKEN), ["token has no access", "Accept its licence at http", "/owner/name"]),
        (401, "", None, ["no such model, or it is private", "spelling", "set HF_TOKEN"]),
        (401, "", Some(TOKEN), ["did not accept your token", "spelling", "/settings/tokens"]),
        (404, "RepoNotFound", Some(TOKEN), ["no such model", "spelling", "private"]),
        (404, "", None, ["no such model", "no config.json", "spelling"]),
        (403, "", None, ["refused access", "gated", "HF_TOKEN"]),
    ];
    for (status, code, token, parts) in cases {
        let mut mock = Mock::start();
        mock.hub.token = token.map(str::to_owned);
        mock.state().refusal = Some((status, code));
        assert_refused(read(&mock.model(), CONFIG), &parts);
        assert_eq!(mock.slept(), std::time::Duration::ZERO);
        assert_eq!(fs::read_dir(&mock.hub.cache).unwrap().count(), 0);
    }
}

#[test]
fn names_that_would_leave_the_cache_are_refused() {
    let mut mock = Mock::start();
    for id in ["", "../x", "./x", "a/b/c", "a b", "a?b", "a--b"] {
        assert_refused(read(&mock.hub.model(id, Arc::new(drop)), CONFIG), &["not a hub id"]);
    }
    assert_refused(read(&mock.model(), "../x"), &["outside"]);
    mock.add(COMMIT, CONFIG, "../x", b"{}");
    assert_error(read(&mock.model(), CONFIG), false, &["no valid etag"]);
    mock.state().refusal = Some((200, ""));
    assert_error(read(&mock.model(), CONFIG), false, &["no valid commit"]);
    mock.hub.endpoint = "not an address".into();
    assert_refused(read(&mock.model(), CONFIG), &["HF_ENDPOINT"]);
}

#[test]
fn a_sharded_model_opens_online_and_then_offline() {
    let mut mock = Mock::start();
    mock.state().main = NEWER.into();
    mock.add(NEWER, "model.safetensors.index.json", "i", br#"{"weight_map": {"a": "1.safetensors"}}"#);
    mock.add(NEWER, "1.safetensors", "s1", &weights(&["a"]));
    for offline in [false, true] {
        mock.hub.offline = offline;
        assert_eq!(block_on(Checkpoint::open(&mock.model())).unwrap().tensors()["a"].shape, [2, 3]);
    }
}

#[test]
fn pickle_weights_are_named_without_being_downloaded() {
    let mock = Mock::start();
    mock.add(COMMIT, "adapter_model.bin", "p", b"pickle");
    mock.state().files.retain(|(_, file), _| file != WEIGHTS);
    assert_refused(block_on(Checkpoint::open_file(&mock.model(), "adapter_model.safetensors")), &["adapter_model.bin"]);
    assert!(mock.state().requests.iter().all(|request| !request.path.ends_with(".bin")));
}
