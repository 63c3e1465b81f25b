//! Starts a job, and holds its result.
//!
//! A job and its result travel as JSON on the desktop too, so the desktop's tests cover what the page sends.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use eframe::egui::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use willfit_worker::bug_report;

use super::explain::Explain;
use super::job::Job;
use super::plan::{Draw, DrawRun, Price, Trade};

pub struct Pending<T> {
    receiver: Receiver<Result<T, String>>,
    result: Option<Result<T, String>>,
}

impl<T: DeserializeOwned + Send + 'static> Pending<T> {
    /// A frame follows when the job is done.
    pub fn start<J: Job<Output = T>>(ctx: &Context, job: J) -> Self {
        let (sender, receiver) = channel();
        spawn(ctx.clone(), job, sender);
        Self { receiver, result: None }
    }

    /// `None` until the job is done.
    pub fn get(&mut self) -> Option<&Result<T, String>> {
        self.result = self.take();
        self.result.as_ref()
    }

    /// As [`Self::get`], but only once.
    pub fn take(&mut self) -> Option<Result<T, String>> {
        self.result.take().or_else(|| match self.receiver.try_recv() {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(bug_report("the planner stopped"))),
        })
    }
}

/// `web/planner.js` calls this.
#[cfg_attr(target_arch = "wasm32", wasm_bindgen::prelude::wasm_bindgen)]
pub fn work(name: &str, job: &str) -> String {
    fn run<J: Job>(job: &str) -> String {
        write(&read(job).and_then(J::run))
    }
    match name {
        Draw::NAME => run::<Draw>(job),
        DrawRun::NAME => run::<DrawRun>(job),
        Explain::NAME => run::<Explain>(job),
        Price::NAME => run::<Price>(job),
        Trade::NAME => run::<Trade>(job),
        _ => unreachable!("every job is listed here"),
    }
}

fn write(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("jobs and results are plain data")
}

fn read<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| bug_report(&error.to_string()))
}

#[cfg(not(target_arch = "wasm32"))]
fn spawn<J: Job>(ctx: Context, job: J, sender: Sender<Result<J::Output, String>>) {
    std::thread::spawn(move || {
        let job = write(&job);
        if let Ok(result) = std::panic::catch_unwind(|| work(J::NAME, &job)) {
            sender.send(read(&result).flatten()).ok();
        }
        drop(sender);
        ctx.request_repaint();
    });
}

#[cfg(target_arch = "wasm32")]
#[wasm_bindgen::prelude::wasm_bindgen]
extern "C" {
    /// Has a web worker call [`work`]. It is refused with the cause in words. See `web/aside.js`.
    #[wasm_bindgen(js_name = willfitAside)]
    fn work_aside(name: &str, job: &str) -> js_sys::Promise;
}

#[cfg(target_arch = "wasm32")]
fn spawn<J: Job>(ctx: Context, job: J, sender: Sender<Result<J::Output, String>>) {
    let reply = wasm_bindgen_futures::JsFuture::from(work_aside(J::NAME, &write(&job)));
    wasm_bindgen_futures::spawn_local(async move {
        let result = match reply.await {
            Ok(json) => read(&json.as_string().unwrap_or_default()).flatten(),
            Err(cause) => Err(bug_report(&cause.as_string().unwrap_or_default())),
        };
        sender.send(result).ok();
        ctx.request_repaint();
    });
}
