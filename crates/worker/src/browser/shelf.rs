//! Checkpoints in the browser's storage, as `web/shelf.js` offers them.

use std::io::{self, Read, Seek, SeekFrom};

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use super::pieces::Pieces;

#[wasm_bindgen(js_namespace = willfitShelf)]
extern "C" {
    #[wasm_bindgen(catch)]
    async fn claim() -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch, js_name = newestNote)]
    async fn newest_note() -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch)]
    async fn put(draft: Pieces, note: String, held: Vec<u32>) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch)]
    async fn open(step: u32) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch)]
    async fn clear() -> Result<JsValue, JsValue>;
}

#[wasm_bindgen]
extern "C" {
    type Source;
    #[wasm_bindgen(method, getter)]
    fn size(this: &Source) -> f64;
    #[wasm_bindgen(method, catch, js_name = readNow)]
    fn read_now(this: &Source, offset: f64, length: usize) -> Result<JsValue, JsValue>;
}

/// There is one for the whole site, and the first tab that uses it has it until it is closed.
#[derive(Default)]
pub struct Shelf {}

pub struct Stored {
    source: Source,
    position: u64,
}

impl Shelf {
    pub async fn newest_note() -> Option<String> {
        newest_note().await.ok()?.as_string()
    }

    pub async fn draft(&mut self) -> io::Result<Pieces> {
        claim().await.map(|_| Pieces::new()).map_err(in_words)
    }

    /// The draft becomes the last of `held`, and the steps that are not among those go: all of that, or nothing.
    pub async fn put(&mut self, draft: Pieces, note: String, held: &[u32]) -> io::Result<()> {
        put(draft, note, held.to_vec()).await.map(drop).map_err(in_words)
    }

    pub async fn open(&mut self, step: u32) -> io::Result<Stored> {
        Ok(Stored { source: open(step).await.map_err(in_words)?.unchecked_into(), position: 0 })
    }

    pub async fn clear(&mut self) -> io::Result<()> {
        clear().await.map(drop).map_err(in_words)
    }
}

impl Read for Stored {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = Uint8Array::new(&self.source.read_now(self.position as f64, into.len()).map_err(in_words)?);
        let length = bytes.length() as usize;
        bytes.copy_to(&mut into[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Stored {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => (self.source.size() as u64).saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

fn in_words(fault: JsValue) -> io::Error {
    io::Error::other(String::from(fault.unchecked_into::<js_sys::Error>().message()))
}
