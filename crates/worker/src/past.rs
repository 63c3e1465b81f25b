//! Reads the folders of earlier runs, for comparing them.

use serde::Deserialize;
use willfit_formats::{Error, Folder, parse_json, read_whole};
use willfit_train::internal::{Located, RunRecord, Storage};
use willfit_train::{Result, StepMetrics};

use crate::PastRun;

/// About a million steps.
const MOST_LOG_BYTES: u64 = 128 << 20;
const NEXT_STEP: &str = "Give the folder that a run wrote, or one that holds several";

/// What [`RunRecord`] leaves out of `run.json`.
#[derive(Deserialize)]
struct Summary {
    device: String,
    plan: Plan,
}

#[derive(Deserialize)]
struct Plan {
    device_bytes: u64,
    steps: u32,
}

/// The run in a folder, or else those in the folders that it holds.
pub async fn read(path: &str, storage: &dyn Storage) -> Vec<Result<PastRun>> {
    let path = path.trim_end_matches(['/', '\\']);
    let refusal = |cause| vec![Err(Error::bad_input(path, cause, NEXT_STEP).into())];
    let folder = match storage.locate(path) {
        Some(Located { folder, file: None, .. }) => folder,
        Some(_) => return refusal("it is a file"),
        None => return refusal("there is no such folder"),
    };
    if let Some(run) = read_one(path, &*folder).await.transpose() {
        return vec![run];
    }
    let mut runs = Vec::new();
    for name in folder.entries("").await.unwrap_or_default() {
        let inner = format!("{path}/{}", name.trim_end_matches('/'));
        if let Some(Located { folder, file: None, .. }) = storage.locate(&inner) {
            runs.extend(read_one(&inner, &*folder).await.transpose());
        }
    }
    if runs.is_empty() { refusal("it has no run.json of willfit's") } else { runs }
}

async fn read_one(path: &str, folder: &dyn Folder) -> Result<Option<PastRun>> {
    let Some(RunRecord { settings, .. }) = RunRecord::read(folder).await? else { return Ok(None) };
    let Some(log) = read_whole(folder, "metrics.jsonl", MOST_LOG_BYTES).await? else {
        return Err(Error::bad_input(path, "it holds a result, and no metrics.jsonl", NEXT_STEP).into());
    };
    let record = read_whole(folder, "run.json", MOST_LOG_BYTES).await?.unwrap_or_default();
    let Summary { device, plan } = parse_json(&format!("{path}/run.json"), &record)?;
    let steps = steps(&encoding_rs::UTF_8.decode(&log).0, path)?;
    let (planned_bytes, steps_planned) = (plan.device_bytes, plan.steps);
    Ok(Some(PastRun { path: path.to_owned(), settings, device, planned_bytes, steps_planned, steps }))
}

fn steps(log: &str, path: &str) -> Result<Vec<StepMetrics>> {
    let mut steps = Vec::new();
    for (index, line) in log.split_inclusive('\n').enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(step) => steps.push(step),
            // A run that is still going, or was killed, may be in the middle of its last line.
            Err(error) if error.is_eof() && !line.ends_with('\n') => {}
            Err(error) => {
                let place = format!("{path}/metrics.jsonl, line {}", index + 1);
                return Err(
                    Error::bad_input(place, format!("it is no step ({error})"), "Mend or remove the line").into()
                );
            }
        }
    }
    Ok(steps)
}
