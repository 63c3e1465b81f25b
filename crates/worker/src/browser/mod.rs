//! The engine in a web worker. `web/page.js` starts it, and `web/worker.js` lends it files and the network.

mod files;
mod page;

use std::io::{self, Write};
use std::sync::Arc;

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use willfit_formats::Error;
use willfit_train::{Device, Event, Result, Run, Settings, Setup, StepMetrics, Task};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

pub use self::files::storage;
pub use self::page::{Link, Page};
use crate::control::{Control, Outbox, Router};
use crate::{ExportAs, Update, bug_report, engine, lookup};

#[wasm_bindgen(js_namespace = willfitHost)]
extern "C" {
    fn post(update: &str);
    /// The page then replaces this worker.
    fn die(message: &str);
    #[wasm_bindgen(js_name = rest)]
    async fn let_messages_in();
    #[wasm_bindgen(js_name = whyNoGpu)]
    fn explain_missing_gpu() -> String;
    #[wasm_bindgen(js_name = beginDownload)]
    fn begin_download();
    #[wasm_bindgen(js_name = extendDownload)]
    fn extend_download(bytes: &[u8]);
    #[wasm_bindgen(js_name = offerDownload)]
    fn offer_download(name: &str);
}

/// The worker's end.
#[wasm_bindgen]
pub struct Engine(Router);

#[wasm_bindgen]
impl Engine {
    pub fn start() -> Self {
        std::panic::set_hook(Box::new(|panic| die(&bug_report(&panic.to_string()))));
        let outbox: Outbox = Arc::new(|update| post(&serde_json::json!(update).to_string()));
        let (mut control, router, mut lookups) = Control::new(outbox.clone());
        spawn_local(async move { engine::serve(&mut control).await });
        spawn_local(async move {
            outbox(Update::Backend(lookup::backend().await));
            lookup::serve(&mut lookups, &outbox).await;
        });
        Self(router)
    }

    pub fn receive(&self, command: &str) {
        match serde_json::from_str(command) {
            Ok(command) => self.0.send(command),
            Err(error) => {
                post(&serde_json::json!(Update::Error(format!("The command is wrong: {error}."))).to_string())
            }
        }
    }
}

/// Tells what `work` gives, without waiting for it.
pub fn aside<F: Future<Output = Update> + 'static>(outbox: Outbox, work: impl FnOnce() -> F) {
    let work = work();
    spawn_local(async move { outbox(work.await) });
}

/// Here every read waits for the browser, so loading is simply dropped.
pub fn break_off_loading() {}

pub async fn rest() {
    let_messages_in().await;
}

pub async fn why_no_gpu() -> String {
    explain_missing_gpu()
}

/// `auto` takes whatever WebGPU offers, even in software.
pub async fn completed(mut settings: Settings) -> Settings {
    if settings.device.unwrap_or_default() == Device::Auto {
        settings.device = Some(if lookup::backend().await.backend == "cpu" { Device::Cpu } else { Device::Gpu });
    }
    settings
}

pub async fn setup(settings: Settings, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Setup> {
    let on_event = Arc::new(on_event);
    Setup::with_storage(completed(settings).await, Task::Train, storage(on_event.clone()), on_event).await
}

/// The browser holds the pieces, so the archive is never whole in wasm memory.
struct Download;

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        extend_download(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A page cannot write a folder, so this is a zip archive of what the folder would hold.
pub async fn save(run: &mut Run, folder: &str, beside: &[(String, Vec<u8>)]) -> Result<Update> {
    let archive = format!("{folder}.zip");
    let failed = |error: io::Error| Error::failure(&archive, error, "Try the desktop app");
    begin_download();
    let (mut zip, mut open) = (ZipWriter::new_stream(Download), String::new());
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
    offer_download(&archive);
    Ok(Update::Offered { name: archive, step: run.steps_done() })
}

pub fn export(_: String, _: ExportAs, _: String, outbox: Outbox) {
    outbox(Update::Error("A browser cannot export. Download the adapter, and use `willfit export`.".to_owned()));
}

/// A browser has no folder to keep a run in.
#[derive(Default)]
pub struct RunOutput {}

impl RunOutput {
    pub fn new(out: Option<String>, settings: &mut Settings) -> Result<Self> {
        match out {
            Some(path) => Err(Error::bad_input(path, "a browser cannot write to a folder", "Leave it out").into()),
            None => engine::needs_no_folder(settings).map(|()| Self {}),
        }
    }

    pub async fn prepare(&mut self, _: &mut Setup) -> Result<()> {
        Ok(())
    }

    pub async fn start(&mut self, setup: Setup) -> Result<Run> {
        setup.start().await
    }

    pub async fn step(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        run.step().await
    }

    pub async fn finish(self, _: &mut Run) -> Result<Option<String>> {
        Ok(None)
    }
}
