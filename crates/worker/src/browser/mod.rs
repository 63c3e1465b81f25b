//! The engine in a web worker. `web/page.js` starts it, and `web/worker.js` lends it files and the network.

mod download;
mod files;
mod page;
mod pieces;
mod shelf;

use std::sync::Arc;

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use willfit_train::internal::{keep_findings, kept_findings};
use willfit_train::{Device, Event, Precision, Result, Settings, Setup, Task};

pub use self::download::{download_gguf, save};
pub use self::files::storage;
pub use self::page::{Link, Page};
pub use self::shelf::Shelf;
use crate::control::{Control, Outbox, Router};
use crate::tiny::play::Player;
use crate::{ExportAs, Update, bug_report, engine, lookup};

#[wasm_bindgen(js_namespace = willfitHost)]
extern "C" {
    fn post(update: &str);
    /// The page then replaces this worker.
    fn die(message: &str);
    #[wasm_bindgen(js_name = rest)]
    async fn let_messages_in();
    #[wasm_bindgen(js_name = whyNoGpu)]
    fn explain_missing_gpu(has_software: bool) -> String;
    #[wasm_bindgen(js_name = storeFindings)]
    async fn write_findings(json: &str);
}

/// The worker's end.
pub struct Engine(Router);

impl Engine {
    /// With the tuner's findings from earlier visits.
    pub fn start(findings: &str) -> Self {
        keep_findings(findings);
        std::panic::set_hook(Box::new(|panic| die(&bug_report(&panic.to_string()))));
        let outbox: Outbox = Arc::new(|update| post(&serde_json::json!(update).to_string()));
        let (mut control, router, [mut lookups, recipes]) = Control::new(outbox.clone());
        spawn_local(async move { engine::serve(&mut control).await });
        let mut player = Player::new(recipes, outbox.clone());
        spawn_local(async move { player.serve().await });
        spawn_local(async move {
            outbox(Update::Backend(Box::new(lookup::backend().await)));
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

pub async fn why_no_gpu(has_software: bool) -> String {
    explain_missing_gpu(has_software)
}

/// The library's own `auto` would note on each run that there is no GPU, which the page has said.
async fn completed(mut settings: Settings) -> Settings {
    if settings.device.unwrap_or_default() == Device::Auto {
        let backend = lookup::backend().await;
        settings.device = Some(if backend.backend == "cpu" { Device::Cpu } else { Device::Gpu });
        settings.precision = settings.precision.filter(|&asked| asked != Precision::Auto).or(backend.precision);
    }
    settings
}

pub async fn setup(settings: Settings, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Setup> {
    let on_event = Arc::new(on_event);
    Setup::with_storage(completed(settings).await, Task::Train, storage(on_event.clone()), on_event).await
}

pub fn export(_: String, _: ExportAs, _: String, outbox: Outbox) {
    outbox(Update::Error("A browser has no folder to export from.".to_owned()));
}

/// So that the next visit need not tune again.
pub async fn store_findings() {
    write_findings(&kept_findings()).await;
}
