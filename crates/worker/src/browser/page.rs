//! The page's end of the link to the web worker.

use std::cell::OnceCell;

use wasm_bindgen::prelude::*;

use crate::{Command, Update, Updates, Worker, bug_report};

#[wasm_bindgen]
extern "C" {
    /// The class of that name in `web/page.js`.
    #[derive(Clone)]
    pub type Page;

    #[wasm_bindgen(method)]
    fn send(this: &Page, command: &str);
    #[wasm_bindgen(method)]
    fn listen(this: &Page, on_update: JsValue);
    #[wasm_bindgen(method)]
    fn pick(this: &Page, folder: bool);
    #[wasm_bindgen(method)]
    fn fail(this: &Page, message: &str);
    #[wasm_bindgen(method)]
    fn lacks(this: &Page, path: &str) -> bool;
    #[wasm_bindgen(method, getter, js_name = wasTraining)]
    fn was_training(this: &Page) -> bool;

    /// Set by the tests, to which the canvas is otherwise only pixels.
    #[wasm_bindgen(method, getter, js_name = wantsControls)]
    pub fn wants_controls(this: &Page) -> bool;
    #[wasm_bindgen(method, getter, js_name = lacksGpu)]
    pub fn lacks_gpu(this: &Page) -> bool;
    /// Keeps the address and the question before leaving in step with the app.
    #[wasm_bindgen(method)]
    pub fn reflect(this: &Page, link: &str, has_unsaved_work: bool);
    /// The address after `#`, if the user has changed it since the last call.
    #[wasm_bindgen(method, js_name = takeLink)]
    pub fn take_link(this: &Page) -> Option<String>;
}

impl Page {
    /// A panic in the app would otherwise leave a frozen canvas.
    pub fn show_panics(&self) {
        thread_local!(static PAGE: OnceCell<Page> = const { OnceCell::new() });
        PAGE.with(|page| page.set(self.clone())).ok();
        std::panic::set_hook(Box::new(|panic| {
            let message = format!("willfit met a fault of its own: {panic}. Reload the page, and please report this.");
            PAGE.with(|page| page.get().map(|page| page.fail(&message)));
        }));
    }
}

pub struct Link(Page);

impl Link {
    pub fn send(&self, command: Command) {
        self.0.send(&serde_json::json!(command).to_string());
    }
}

impl Worker {
    /// Listens to the page's web worker, and calls `wake` whenever there is something new to poll.
    pub fn connect(page: Page, wake: impl Fn() + 'static) -> Self {
        let updates = Updates::default();
        let queue = updates.clone();
        let on_update = move |update: Option<String>| {
            if let Some(update) = update {
                let unreadable = |error: serde_json::Error| Update::Error(bug_report(&error.to_string()));
                queue.push(serde_json::from_str(&update).unwrap_or_else(unreadable));
            }
            wake();
        };
        page.listen(Closure::<dyn Fn(Option<String>)>::new(on_update).into_js_value());
        Self { link: Link(page), updates }
    }

    /// Opens the browser's dialog: for files or for a folder. [`Update::Files`] follows, as it
    /// does when something is dropped on the page.
    pub fn pick(&self, folder: bool) {
        self.link.0.pick(folder);
    }

    /// Whether `path` can only be a file or folder of the user's, and has not been picked since the page was loaded.
    pub fn lacks(&self, path: &str) -> bool {
        self.link.0.lacks(path)
    }

    /// Whether this very tab was reloaded in the middle of a run.
    pub fn was_training(&self) -> bool {
        self.link.0.was_training()
    }
}
