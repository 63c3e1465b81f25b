//! The app's wasm module, for the web page. Internal to willfit: no stable API.
//!
//! `web/main.js` calls [`start`].

#![cfg(target_arch = "wasm32")]

mod controls;

use eframe::egui::{Context, Ui};
use wasm_bindgen::prelude::*;
use willfit_app::{App, Start};
use willfit_worker::{Page, Worker};

struct InPage {
    app: App,
    page: Page,
}

#[wasm_bindgen]
pub async fn start(canvas: web_sys::HtmlCanvasElement, page: Page) -> Result<(), JsValue> {
    page.show_panics();
    let create = move |cc: &eframe::CreationContext| {
        let (ctx, asked) = (cc.egui_ctx.clone(), page.clone());
        // Without a graphics card, each frame takes its time from the run.
        let wake = move || ctx.request_repaint_after_secs(if asked.lacks_gpu() { 0.5 } else { 0.05 });
        let worker = Worker::connect(page.clone(), wake);
        if page.wants_controls() {
            controls::publish(&cc.egui_ctx);
        }
        let app = App::new(cc, Start { worker, link: page.take_link() });
        Ok(Box::new(InPage { app, page }) as Box<dyn eframe::App>)
    };
    eframe::WebRunner::new().start(canvas, eframe::WebOptions::default(), Box::new(create)).await
}

impl eframe::App for InPage {
    fn logic(&mut self, ctx: &Context, frame: &mut eframe::Frame) {
        if let Some(link) = self.page.take_link() {
            self.app.follow(&link);
        }
        self.app.logic(ctx, frame);
    }

    fn save(&mut self, storage: &mut dyn eframe::Storage) {
        self.app.save(storage);
    }

    fn ui(&mut self, ui: &mut Ui, frame: &mut eframe::Frame) {
        self.app.ui(ui, frame);
        self.page.reflect(&self.app.link(), self.app.has_unsaved_work());
    }
}
