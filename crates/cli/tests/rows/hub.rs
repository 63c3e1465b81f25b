//! `hf://datasets/` addresses, against a hub on a loopback port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

const FILES: [(&str, &str); 3] =
    [("data/b.jsonl", r#"{"input_ids": [3, 4]}"#), ("data/a.jsonl", r#"{"input_ids": [1, 2]}"#), ("README.md", "a")];

fn answer(path: &str) -> (u16, usize, Vec<u8>) {
    if path == "/api/datasets/owner/name/revision/c0" {
        return (200, 0, json!({"siblings": FILES.map(|(name, _)| json!({"rfilename": name}))}).to_string().into());
    }
    let file = path.strip_prefix("/datasets/owner/name/resolve/").and_then(|rest| Some(rest.split_once('/')?.1));
    let index = FILES.iter().position(|(name, _)| Some(*name) == file);
    index.map_or((404, 0, Vec::new()), |index| (200, index, FILES[index].1.into()))
}

/// `answer` gives the status, the tag and the body for a path. Returns the address.
pub fn serve(answer: fn(&str) -> (u16, usize, Vec<u8>)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
            let request = Vec::from_iter(lines).remove(0);
            let (status, etag, body) = answer(request.split(' ').nth(1).unwrap());
            let headers = format!("x-repo-commit: c0\r\netag: e{etag}\r\ncontent-length: {}", body.len());
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n\r\n").ok();
            stream.write_all(if request.starts_with("HEAD") { &[] } else { &body }).ok();
        }
    });
    address
}

#[test]
fn a_data_sets_file_or_folder_is_downloaded_and_then_works_offline() {
    let (place, endpoint) = (Place::new(), serve(answer));
    let variables = [("HF_ENDPOINT", endpoint.as_str()), ("HF_HUB_OFFLINE", "0"), ("NO_PROXY", "127.0.0.1")];
    let online = |path: &str| place.run_with(&format!("data --json --data hf://datasets/owner/name{path}"), &variables);
    let ids = |outcome: Outcome| {
        let report = outcome.says(0, &[]).json();
        Value::from_iter(report["rows"].as_array().unwrap().iter().map(|row| row["input_ids"].clone()))
    };
    assert_eq!(ids(online("/data/b.jsonl")), json!([[3, 4]]));
    assert_eq!(ids(online("/data")), json!([[1, 2], [3, 4]]));
    online("/train.jsonl").says(2, &["no such file or folder", "data/a.jsonl"]);
    online("").says(2, &["OWNER/NAME/PATH"]);
    assert_eq!(ids(place.run("data --json --data hf://datasets/owner/name/data/a.jsonl")), json!([[1, 2]]));
    assert_eq!(ids(place.run("data --json --data hf://datasets/owner/name/data")), json!([[1, 2], [3, 4]]));
    for revision in ["@v1", "@refs/convert/parquet", "@refs%2Fpr%2F3"] {
        assert_eq!(ids(online(&format!("{revision}/data/b.jsonl"))), json!([[3, 4]]));
        let branch = revision[1..].replace("%2F", "/");
        assert!(place.0.path().join("cache/datasets--owner--name/refs").join(branch).is_file(), "{revision}");
    }
}
