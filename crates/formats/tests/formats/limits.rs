//! Rate limits, long listings and huge files.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;
use willfit_formats::{Download, Folder};

use crate::assert_error;
use crate::mock::Mishap::Status;
use crate::mock::{COMMIT, CONFIG, Mock, SHA256, WEIGHTS, read, weight_bytes};

const SPENT: &str =
    "ratelimit: \"resolvers\";r=0;t=299\r\nratelimit-policy: \"fixed window\";\"resolvers\";q=3000;w=300\r\n";

#[test]
fn the_wait_is_what_the_server_asks_for_and_one_second() {
    for (status, headers, seconds) in [
        (429, SPENT, 300),
        (429, "retry-after: 42\r\n", 43),
        (503, "retry-after: 42\r\n", 43),
        (429, "date: Sat, 03 Jan 2026 23:59:00 GMT\r\nretry-after: Sun, 04 Jan 2026 00:01:00 GMT\r\n", 121),
        (429, "ratelimit: \"day\";r=70;t=80000, \"api\"; r=0; t=20\r\nretry-after: 5\r\n", 21),
    ] {
        let mock = Mock::start();
        mock.state().interruptions.push_back(("", status, headers));
        assert_eq!(read(&mock.model(), CONFIG).unwrap().unwrap(), b"{}");
        assert_eq!(mock.slept(), Duration::from_secs(seconds), "{headers}");
        let [notice] = &mock.notices()[..] else { panic!("{:?}", mock.notices()) };
        assert!(notice.contains("is limiting requests") && notice.contains(&format!("in {seconds}.0 s")), "{notice}");
    }
}

#[test]
fn a_limit_that_gives_no_time_is_outlasted_and_one_that_never_ends_is_named() {
    let mut mock = Mock::start();
    mock.hub.backoff = Duration::from_millis(500);
    mock.state().refusal = Some((429, ""));
    assert_error(read(&mock.model(), CONFIG), false, &["gave up waiting", "again later", "HF_TOKEN"]);
    assert!((300..=400).contains(&mock.slept().as_secs()), "{:?}", mock.slept());

    for (headers, when) in [("retry-after: 7199\r\n", "in 120 min"), ("retry-after: 18446744073709551615\r\n", " min")]
    {
        let mock = Mock::start();
        mock.state().interruptions.push_back(("", 429, headers));
        assert_error(read(&mock.model(), CONFIG), false, &["gave up waiting", when]);
        assert_eq!(mock.slept(), Duration::ZERO);
        assert_eq!(read(&mock.model(), CONFIG).unwrap().unwrap(), b"{}");
    }
}

/// The app stops a download by unwinding from the progress callback.
#[test]
fn a_wait_can_be_broken_off() {
    let mock = Mock::start();
    mock.state().interruptions.push_back(("", 429, SPENT));
    let slept = mock.slept.clone();
    let stop_after_a_second = move |_: Download| {
        if *slept.lock().unwrap() >= Duration::from_secs(1) {
            resume_unwind(Box::new(()));
        }
    };
    let model = mock.hub.model("owner/name", Arc::new(stop_after_a_second));
    assert!(catch_unwind(AssertUnwindSafe(|| read(&model, CONFIG))).is_err());
    assert_eq!(mock.slept(), Duration::from_secs(1));
}

#[test]
fn a_listing_is_read_to_its_last_page_through_faults_and_is_kept_for_offline_use() {
    let mut mock = Mock::start();
    let mut expected: Vec<_> = (0..15).map(|index| format!("{index:02}.csv")).collect();
    expected.iter().for_each(|name| mock.add(COMMIT, &format!("data/{name}"), "d", b""));
    mock.add(COMMIT, "data/more/a.csv", "d", b"");
    mock.add(COMMIT, "database.csv", "d", b"");
    expected.push("more/".into());
    // More faults than a transfer that got no further would bear.
    let pages = ["cursor=2", "cursor=4", "cursor=6", "cursor=8", "cursor=10", "cursor=12"];
    mock.state().interruptions.push_back(("/tree/", 429, SPENT));
    mock.state().interruptions.extend(pages.map(|page| (page, 500, "")));
    for offline in [false, true] {
        mock.hub.offline = offline;
        assert_eq!(block_on(mock.model().entries("data")).unwrap(), expected);
    }
    assert!(mock.slept() >= Duration::from_secs(300));
    mock.hub.offline = false;
    assert_eq!(block_on(mock.model().entries("absent")).unwrap(), [""; 0]);
}

#[test]
fn a_mirror_without_pages_is_read_past_ten_mebibytes_and_a_listing_that_fails_is_no_empty_folder() {
    let mock = Mock::start();
    mock.add(COMMIT, "data/a.csv", "d", b"");
    mock.add(COMMIT, &"long".repeat(11 << 18), "d", b"");
    mock.state().lacks = vec!["/tree/"];
    assert_eq!(block_on(mock.model().entries("data")).unwrap(), ["a.csv"]);
    mock.state().lacks = vec!["/api/"];
    assert_error(block_on(mock.model().entries("other")), false, &["does not list"]);
    mock.state().interruptions.extend([("/api/", 502, ""); 5]);
    assert_error(block_on(mock.model().entries("other")), false, &["502", "Check the network"]);
}

#[test]
fn a_file_too_large_for_the_storage_is_named_with_the_command_that_fetches_it() {
    let mut mock = Mock::start();
    mock.hub.largest_file_bytes = 999;
    mock.state().mishaps.extend([Status(400); 9]);
    let command = format!("hf download owner/name 'model.safetensors' --revision {COMMIT}`");
    assert_error(read(&mock.model(), WEIGHTS), false, &["only through Xet", &command]);
    // What that command leaves.
    fs::write(mock.cached("blobs").join(SHA256), weight_bytes()).unwrap();
    assert_eq!(read(&mock.model(), WEIGHTS).unwrap().unwrap(), weight_bytes());
}
