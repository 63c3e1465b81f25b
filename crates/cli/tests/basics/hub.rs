//! Hub ids, against a mock of the hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::Desk;

/// The desk's model is `owner/open`, and `owner/gated` is closed. The receiver gets each request's path.
fn desk_with_hub() -> (Desk, Receiver<String>) {
    let (listener, mut desk) = (TcpListener::bind("127.0.0.1:0").unwrap(), Desk::new());
    desk.endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
    let (folder, (sender, paths)) = (desk.path("model"), channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            sender.send(path.to_owned()).ok();
            let name = path.rsplit('/').next().unwrap();
            let commit = format!("x-repo-commit: {}", "c".repeat(40));
            let (head, body) = match (path.split('/').nth(2), std::fs::read(folder.join(name))) {
                (Some("open"), Ok(body)) => (format!("200 OK\r\n{commit}\r\netag: \"{}\"", body.len()), body),
                (Some("open"), Err(_)) => (format!("404 No\r\n{commit}\r\nx-error-code: EntryNotFound"), Vec::new()),
                (Some("gated"), _) => ("401 No\r\nx-error-code: GatedRepo".to_owned(), Vec::new()),
                _ => ("404 No\r\nx-error-code: RepoNotFound".to_owned(), Vec::new()),
            };
            write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            if request[0].starts_with("GET") {
                stream.write_all(&body).unwrap();
            }
        }
    });
    (desk, paths)
}

#[test]
fn weights_are_fetched_only_by_a_run_that_fits() {
    let (desk, paths) = desk_with_hub();
    let plan = |model| desk.run(&format!("plan --model {model} --gpu t4 --host-memory 1GiB --json")).json(0);
    assert_eq!(plan("owner/open"), plan("model"));
    let train = "train --model owner/open --data rows.jsonl --device cpu --steps 1 --out run --json";
    desk.run(&format!("{train} --memory 100KiB")).json(3);
    let asked: Vec<_> = paths.try_iter().collect();
    assert!(!asked.is_empty() && asked.iter().all(|path| path.ends_with("/config.json")), "{asked:?}");

    desk.run(train).json(0);
    assert!(paths.try_iter().any(|path| path.ends_with("/model.safetensors")));
}

#[test]
fn a_built_in_size_is_planned_without_the_hub() {
    let (desk, paths) = desk_with_hub();
    desk.run("plan --model llama-3.1-8b --gpu h100 --json").json(0);
    assert_eq!(paths.try_iter().next(), None);
}

#[test]
fn a_gated_or_unknown_model_says_what_to_do() {
    let (desk, _paths) = desk_with_hub();
    desk.run("plan --model owner/gated").fails(2, &["owner/gated", "licence", "HF_TOKEN"]);
    desk.run("plan --model owner/absent").fails(2, &["owner/absent", "no such model", "spelling"]);
}
