//! A run's result, as downloads.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::channel;

use willfit_formats::{BoxFuture, Error, File, Folder};
use willfit_train::internal::{Events, Export, ExportFormat, HubCommits, Located, Storage, stream_gguf};
use willfit_train::{Event, Result, Run};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::files::storage;
use super::pieces::Pieces;
use crate::control::Control;
use crate::memory::Memory;
use crate::{ExportAs, Update};

/// No file of the user's has a colon first.
const RESULT: &str = ":result";

/// A page cannot write a folder, so this is a zip archive of what the folder would hold.
pub async fn save(run: &mut Run, folder: &str, beside: &[(String, Vec<u8>)]) -> Result<Update> {
    let archive = format!("{folder}.zip");
    let failed = |error: io::Error| Error::failure(&archive, error, "Try the desktop app");
    let mut pieces = Pieces::new();
    let (mut zip, mut open) = (ZipWriter::new_stream(&mut pieces), String::new());
    let mut append = |name: &str, bytes: &[u8]| {
        if open != name {
            name.clone_into(&mut open);
            zip.start_file(name, SimpleFileOptions::default()).map_err(|error| failed(error.into()))?;
        }
        Ok(zip.write_all(bytes).map_err(failed)?)
    };
    run.save(&mut append).await?;
    append("run.json", format!("{:#}\n", run.record()).as_bytes())?;
    beside.iter().try_for_each(|(name, bytes)| append(name, bytes))?;
    zip.finish().map_err(|error| failed(error.into()))?;
    pieces.offer(&archive);
    Ok(Update::Offered { name: archive, step: run.steps_done() })
}

/// The base model is read again from where the run read it.
pub async fn download_gguf(run: &mut Run, format: ExportAs, name: &str, control: &Control) -> Update {
    let (outbox, (remark, remarks)) = (control.outbox.clone(), channel());
    let events = Events(Arc::new(move |event| match event {
        Event::Note(text) | Event::Warning(text) => _ = remark.send(text),
        Event::Working(share) => outbox(Update::Exporting(share)),
        _ => {}
    }));
    let format = if format == ExportAs::GgufAdapter { ExportFormat::GgufAdapter } else { ExportFormat::Gguf };
    let export = async {
        let (mut result, mut record, mut pieces) = (Memory::default(), run.record(), Pieces::new());
        result.save(run, RESULT).await?;
        record["kept_as"] = "download".into();
        result.append(&format!("{RESULT}/run.json"), record.to_string().as_bytes());
        let files = WithResult { result, rest: storage(events.0.clone()) };
        let append =
            |bytes: &[u8]| Ok(pieces.write_all(bytes).map_err(|error| Error::failure(name, error, "Try again"))?);
        for (name, bytes) in stream_gguf(&Export::new(RESULT, format, name), &files, &events, append).await? {
            control.tell(Update::Companion { name, text: String::from_utf8_lossy(&bytes).into_owned() });
        }
        pieces.offer(name);
        Result::Ok(format!("Step {} went to the browser as {name}.", run.steps_done()))
    };
    let outcome = export.await.map_err(|error: willfit_train::Error| error.to_string());
    Update::Exported { remarks: remarks.try_iter().collect(), outcome }
}

struct WithResult {
    result: Memory,
    rest: Box<dyn Storage>,
}

impl Storage for WithResult {
    fn locate(&self, path: &str) -> Option<Located> {
        if path == RESULT { self.result.locate(path) } else { self.rest.locate(path) }
    }

    fn hub(&self, id: &str) -> Box<dyn Folder> {
        self.rest.hub(id)
    }

    fn hub_commits(&self) -> HubCommits {
        self.rest.hub_commits()
    }

    fn pin(&self, commits: &HubCommits) {
        self.rest.pin(commits);
    }

    fn data<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<Box<dyn File>>>> {
        self.rest.data(path)
    }
}
