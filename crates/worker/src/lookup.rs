//! Questions about the device and the files, which are answered beside any run.

use std::sync::{Arc, Mutex, PoisonError};

use futures_channel::mpsc::UnboundedReceiver;
use willfit_formats::read_whole;
use willfit_train::internal::{Located, Storage, usual_hardware};
use willfit_train::snapshot::{Rows, model_config};
use willfit_train::{Event, Precision, Result, Settings, TokenRow};

use crate::control::Outbox;
use crate::{Backend, Command, Preview, Span, Update, dropped, host, past};

/// A page holds several copies of a text on its way.
const MOST_TEXT_BYTES: u64 = 128 << 20;

/// What may wait for the hub is done aside, so that it holds up nothing else.
pub async fn serve(inbox: &mut UnboundedReceiver<Command>, outbox: &Outbox) {
    while let Ok(command) = inbox.recv().await {
        let storage = host::storage(Arc::new(drop));
        match command {
            Command::Identify { paths } => {
                let found = dropped::sorted(paths, &*storage).await;
                found.into_iter().for_each(|(kind, paths)| outbox(Update::Files { kind, paths }));
            }
            Command::FetchConfig { model } => host::aside(outbox.clone(), || config(model)),
            Command::ReadText { path } => {
                let text = read_text(&path, &*storage).await;
                outbox(Update::Text { path, text });
            }
            Command::ReadRuns { path } => {
                let runs = past::read(&path, &*storage).await.into_iter();
                outbox(Update::PastRuns(runs.map(|run| run.map_err(|error| error.to_string())).collect()));
            }
            Command::Preview { settings, rows } => host::aside(outbox.clone(), move || async move {
                let preview = preview(&settings, rows).await.map_err(|error| error.to_string());
                Update::Preview { settings, preview }
            }),
            Command::Export { source, format, out } => host::export(source, format, out, outbox.clone()),
            _ => unreachable!("the router sends only look-ups here"),
        }
    }
}

/// The device that `--device auto` picks.
pub async fn backend() -> Backend {
    let devices = willfit_train::devices().await;
    let device = devices.iter().find(|device| device.kind != "software").expect("the CPU is always listed");
    let why = match device.kind {
        "cpu" => Some(host::why_no_gpu(devices.len() > 1).await),
        _ => None,
    };
    let hardware = usual_hardware(device.device).await.expect("a listed device can be picked");
    // Natively, only matrix units make mixed precision the default, and a browser has none.
    let precision = (cfg!(target_arch = "wasm32") && device.features.contains(&"f16")).then_some(Precision::Mixed);
    Backend { backend: device.backend.to_owned(), name: device.name.clone(), why, hardware, precision }
}

async fn config(model: String) -> Update {
    let config = model_config(&model, &*host::storage(Arc::new(drop))).await.map_err(|error| error.to_string());
    Update::Config { model, config }
}

async fn read_text(path: &str, storage: &dyn Storage) -> std::result::Result<String, String> {
    let no_file = || format!("{path} is not a file. Drop a log, or a trainer's config.");
    let Some(Located { folder, file: Some(file), .. }) = storage.locate(path) else { return Err(no_file()) };
    let bytes = read_whole(&*folder, &file, MOST_TEXT_BYTES).await.map_err(|error| error.to_string())?;
    Ok(encoding_rs::UTF_8.decode(&bytes.ok_or_else(no_file)?).0.into_owned())
}

async fn preview(settings: &Settings, count: usize) -> Result<Preview> {
    let remarks = Arc::new(Mutex::new(Vec::new()));
    let heard = remarks.clone();
    let on_event = Arc::new(move |event| {
        if let Event::Note(text) | Event::Warning(text) = event {
            heard.lock().unwrap_or_else(PoisonError::into_inner).push(text);
        }
    });
    let data = Rows::read(settings.clone(), host::storage(on_event.clone()), on_event).await?;
    let report = data.report(count);
    let rows = report.rows.iter().map(|row| spans(row, &data)).collect();
    let remarks = remarks.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok(Preview { rows, lengths: data.lengths(), cut: report.cut, dropped: report.dropped, remarks })
}

fn spans(row: &TokenRow, data: &Rows) -> Vec<Span> {
    let mut rest = &row.input_ids[..];
    let runs = row.labels.chunk_by(|a, b| (*a >= 0) == (*b >= 0)).map(|labels| {
        let ids = rest.split_off(..labels.len()).unwrap_or_default();
        Span { text: data.decode(ids).unwrap_or_else(|| format!("{ids:?}")), trained: labels[0] >= 0 }
    });
    runs.collect()
}
