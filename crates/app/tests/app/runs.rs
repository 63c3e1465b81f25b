use std::path::Path;

use serde_json::{Value, json};
use willfit_train::{RunFolder, Settings, Setup, Task};

use crate::{DESKTOP, User, fixture};

fn train(out: &Path, more: Value) {
    let given =
        json!({"model": fixture("llama/model"), "data": fixture("llama/rows.jsonl"), "device": "cpu", "steps": 3});
    let settings =
        serde_json::from_value::<Settings>(given).unwrap().overridden_by(&serde_json::from_value(more).unwrap());
    pollster::block_on(async {
        let mut folder = RunFolder::new(out)?;
        let mut run = folder.start(Setup::new(settings, Task::Train, drop).await?).await?;
        while folder.step(&mut run).await?.is_some() {}
        folder.save(&mut run).await
    })
    .unwrap();
}

#[test]
fn earlier_runs_are_compared_by_their_losses_and_the_settings_that_differ() {
    let (mut user, folder) = (User::open("runs", DESKTOP), tempfile::tempdir().unwrap());
    train(&folder.path().join("narrow"), json!({"rank": 2}));
    train(&folder.path().join("wide"), json!({"rank": 8, "lr": 0.02}));
    user.drop_files([folder.path()]);
    user.wait_for("Close wide");
    let texts = user.texts();
    let row = |name: &str| texts.iter().position(|text| text == name).map(|at| texts[at + 1..at + 3].join(" | "));
    assert_eq!((row("Rank").unwrap(), row("Learning rate").unwrap()), ("2 | 8".into(), "0.0003 | 0.02".into()));
    assert_eq!((row("Steps done").unwrap(), row("Batch")), ("3 of 3 | 3 of 3".into(), None));
    let log = std::fs::read_to_string(folder.path().join("wide/metrics.jsonl")).unwrap();
    let losses = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["loss"].as_f64().unwrap());
    assert!(row("Final loss").unwrap().ends_with(&format!("{:.4}", losses.sum::<f64>() / 3.0)));

    user.press("Close narrow");
    assert!(!user.sees("narrow") && !user.sees("Learning rate"));
    user.press("Train wide again");
    assert!(user.link().starts_with("train?") && user.settings().rank == Some(8));
}

#[test]
fn a_log_as_people_leave_it_is_read_and_a_wrong_one_is_named() {
    let (mut user, folder) = (User::open("runs", DESKTOP), tempfile::tempdir().unwrap());
    let (run, path) = (folder.path().join("run"), folder.path().join("run/metrics.jsonl"));
    train(&run, json!({}));
    let log = std::fs::read_to_string(&path).unwrap();
    for (text, wanted) in [
        (format!("\u{feff}{}\r\n", log.replace('\n', "\r\n")), "3 of 3"),
        (log[..log.len() - 20].to_owned(), "2 of 3"),
        (String::new(), "0 of 3"),
        (log.replacen("\n{", "\n<", 1), "metrics.jsonl, line 2: it is no step"),
    ] {
        std::fs::write(&path, text).unwrap();
        user.fill("Folder", &run.display().to_string());
        user.press("Open");
        user.wait_for(wanted);
    }
    for (path, cause) in
        [(fixture("llama"), "no run.json"), (fixture("llama/rows.jsonl"), "a file"), ("lost".into(), "no such folder")]
    {
        user.fill("Folder", &path);
        user.press("Open");
        user.wait_for(cause);
    }
}
