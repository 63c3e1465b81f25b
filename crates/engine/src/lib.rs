//! The wasm module of the page's training worker. Internal to willfit: no stable API.
//!
//! It is apart from the app's, so that the first view does not wait for the tokenizers, the executors and the readers.

#![cfg(target_arch = "wasm32")]

use wasm_bindgen::prelude::*;

/// `web/worker.js` holds it.
#[wasm_bindgen]
pub struct Engine(willfit_worker::Engine);

#[wasm_bindgen]
impl Engine {
    pub fn start(findings: &str) -> Self {
        Self(willfit_worker::Engine::start(findings))
    }

    pub fn receive(&self, command: &str) {
        self.0.receive(command);
    }
}
