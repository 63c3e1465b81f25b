//! A file being written. The browser holds its pieces, so it is never whole in wasm memory.

use std::io::{self, Write};

use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_namespace = willfitHost)]
extern "C" {
    /// The class of that name in `web/worker.js`.
    pub type Pieces;

    #[wasm_bindgen(constructor)]
    pub fn new() -> Pieces;
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(method)]
    fn add(this: &Pieces, bytes: &[u8]);
    /// Hands the file to the browser's downloads.
    #[wasm_bindgen(method)]
    pub fn offer(this: &Pieces, name: &str);
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
