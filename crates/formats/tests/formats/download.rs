//! Downloads that go wrong.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::mock::Mishap::*;
use crate::mock::{CONFIG, Mishap, Mock, SHA256, WEIGHTS, read, weight_bytes};
use crate::{assert_error, assert_refused};

fn mock_with(mishaps: &[Mishap]) -> Mock {
    let mock = Mock::start();
    mock.state().mishaps.extend(mishaps);
    mock
}

#[track_caller]
fn assert_downloads(mock: &Mock, ranges: &[usize]) {
    assert_eq!(read(&mock.model(), WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert_eq!(mock.ranges(), ranges);
}

#[test]
fn a_cut_download_resumes_for_as_long_as_it_gets_further() {
    let mock = mock_with(&[CutAfter(100); 7]);
    assert_downloads(&mock, &[0, 100, 200, 300, 400, 500, 600, 700]);
    assert_eq!(mock.notices().len(), 7);
    assert!(mock.notices()[0].contains("stopped at 100 of 1000 bytes"));
    let last = mock.events.lock().unwrap().pop().unwrap();
    assert_eq!((last.file.as_str(), last.done_bytes, last.total_bytes), (WEIGHTS, 1000, 1000));
}

#[test]
fn a_stalled_download_resumes() {
    let mut mock = mock_with(&[StallAfter(300)]);
    mock.hub.timeout = Duration::from_secs(2);
    assert_downloads(&mock, &[0, 300]);
}

#[test]
fn a_busy_server_and_an_expired_address_are_tried_again() {
    assert_downloads(&mock_with(&[Status(503), Status(429), Status(403)]), &[0; 4]);
}

#[test]
fn a_server_that_ignores_the_range_starts_the_file_again() {
    assert_downloads(&mock_with(&[CutAfter(300), IgnoreRange]), &[0, 300]);
}

#[test]
fn a_wrong_checksum_or_size_starts_the_file_again() {
    assert_downloads(&mock_with(&[CutAfter(300), FlipAByte]), &[0, 300, 0]);
    assert_eq!(read(&mock_with(&[TooLong]).model(), CONFIG).unwrap().unwrap(), b"{}");
}

#[test]
fn a_file_that_is_always_wrong_is_never_cached() {
    let mock = mock_with(&[FlipAByte; 9]);
    assert_error(read(&mock.model(), WEIGHTS), false, &["checksum"]);
    assert!(!mock.cached("blobs").join(SHA256).exists());
}

#[test]
fn a_download_that_gave_up_is_not_cached_and_the_next_run_resumes_it() {
    let mut mock = Mock::start();
    let model = mock.model();
    read(&model, CONFIG).unwrap();
    mock.state().mishaps.extend([CutAfter(400), CutAfter(0), Status(500), CutAfter(0), CutAfter(0)]);
    assert_error(read(&model, WEIGHTS), false, &["owner/name/model.safetensors", "gave up after 5 tries"]);
    assert!(!mock.cached("blobs").join(SHA256).exists());

    mock.hub.offline = true;
    assert_refused(read(&mock.model(), WEIGHTS), &["not in the cache"]);
    mock.hub.offline = false;
    mock.state().requests.clear();
    assert_downloads(&mock, &[400]);
}

#[test]
fn a_leftover_is_checked_before_it_is_trusted() {
    for (leftover, ranges) in [(weight_bytes(), &[][..]), (vec![0; 1000], &[0]), (vec![0; 2000], &[0])] {
        let mock = Mock::start();
        fs::create_dir_all(mock.cached("blobs")).unwrap();
        fs::write(mock.cached(&format!("blobs/{SHA256}.incomplete")), leftover).unwrap();
        assert_downloads(&mock, ranges);
    }
}

#[test]
fn a_blob_that_another_program_is_writing_is_waited_for() {
    let mock = Mock::start();
    let locks = mock.hub.cache.join(".locks/models--owner--name");
    fs::create_dir_all(&locks).unwrap();
    let lock = fs::File::create(locks.join(format!("{SHA256}.lock"))).unwrap();
    lock.lock().unwrap();
    let (lock, blobs) = (Mutex::new(Some(lock)), mock.cached("blobs"));
    let finish_when_waited_for = move |event: willfit_formats::Download| {
        assert!(event.notice.unwrap().contains("waiting"));
        fs::create_dir_all(&blobs).unwrap();
        fs::write(blobs.join(SHA256), weight_bytes()).unwrap();
        lock.lock().unwrap().take();
    };
    let model = mock.hub.model("owner/name", Arc::new(finish_when_waited_for));
    assert_eq!(read(&model, WEIGHTS).unwrap().unwrap(), weight_bytes());
    assert!(mock.ranges().is_empty());
}

#[test]
fn a_cache_that_cannot_be_written_is_a_failure_with_its_path() {
    let mock = Mock::start();
    fs::write(mock.hub.cache.join("models--owner--name"), "a file where the folder belongs").unwrap();
    assert_error(read(&mock.model(), WEIGHTS), false, &["models--owner--name", "HF_HUB_CACHE"]);
}

#[test]
fn a_file_that_the_disk_has_no_room_for_is_refused_before_its_first_byte() {
    let mock = Mock::start();
    mock.state().claimed_bytes = Some(1 << 60);
    assert_error(read(&mock.model(), WEIGHTS), false, &["model.safetensors needs 1099511627776 MiB", "HF_HUB_CACHE"]);
    assert!(mock.ranges().is_empty());
}

#[test]
fn a_data_set_has_its_own_addresses_and_its_own_folder_in_the_cache() {
    let mut mock = Mock::start();
    mock.add(crate::mock::COMMIT, "data/train.csv", "d0", b"text");
    let rows = |mock: &Mock, file| read(&mock.hub.dataset("owner/name", Arc::new(drop)), file);
    assert_eq!(rows(&mock, "data/train.csv").unwrap().unwrap(), b"text");
    assert_eq!(mock.state().requests[0].path, "/datasets/owner/name/resolve/main/data/train.csv");
    assert!(mock.hub.cache.join("datasets--owner--name/blobs/d0").is_file());
    assert_refused(rows(&mock, "../a.csv"), &["outside the data set"]);

    mock.state().refusal = Some((401, "GatedRepo"));
    assert_refused(rows(&mock, "other.csv"), &["this data set is gated", "/datasets/owner/name"]);
    mock.hub.offline = true;
    assert_eq!(rows(&mock, "data/train.csv").unwrap().unwrap(), b"text");
}
