//! Asking the user for files. The dialogs do not block the window.

use eframe::egui::Ui;
pub use host::{Picker, save};
use willfit_models::built_in;
use willfit_train::Settings;
use willfit_train::internal::EXAMPLE;
use willfit_worker::{FileKind, Worker};

use crate::widgets::alert;

/// What a link names and the page does not have, as after a reload: a browser lends files only until then.
#[derive(Default)]
pub struct Missing(Vec<String>);

impl Missing {
    pub fn of(settings: &Settings, worker: &Worker) -> Self {
        Self(
            paths(settings)
                .filter(|path| built_in(path).is_none() && !path.starts_with(EXAMPLE) && worker.lacks(path))
                .cloned()
                .collect(),
        )
    }

    /// Returns whether all of these were missing. The settings then already say what each is for.
    pub fn find(&mut self, picked: &[String]) -> bool {
        let were_missing = picked.iter().all(|path| self.0.contains(path));
        self.0.retain(|path| !picked.contains(path));
        were_missing
    }

    /// Forgets what the settings no longer name, and returns whether anything is left.
    pub fn is_needed(&mut self, settings: &Settings) -> bool {
        self.0.retain(|missing| paths(settings).any(|path| path == missing));
        !self.0.is_empty()
    }

    pub fn ask(&self, ui: &mut Ui, picker: &Picker, worker: &Worker) {
        let names = self.0.join(", ");
        alert(ui, &format!("Drop or choose {names:.200} again. A page keeps your files only until it is reloaded."));
        ui.horizontal(|ui| {
            for (label, folder) in [("Choose files again…", false), ("Choose a folder again…", true)] {
                if ui.button(label).clicked() {
                    picker.pick(worker, FileKind::Data, folder);
                }
            }
        });
    }
}

fn paths(settings: &Settings) -> impl Iterator<Item = &String> {
    let Settings { model, adapter, tokenizer, data, eval_data, .. } = settings;
    [model, adapter, tokenizer].into_iter().flatten().chain(data).chain(eval_data)
}

#[cfg(not(target_arch = "wasm32"))]
mod host {
    use std::sync::mpsc::{Receiver, Sender, channel};
    use std::time::{Duration, Instant};

    use eframe::egui::{Context, Id};
    use rfd::{AsyncFileDialog, FileHandle};
    use willfit_worker::{Command, FileKind, Update, Worker};

    /// A dialog that cannot open answers as if it were cancelled, only sooner than anyone could.
    const FASTEST_CANCEL: Duration = Duration::from_millis(400);
    const NO_DIALOG: &str = "No file dialog opened; on Linux it needs xdg-desktop-portal or zenity.";
    /// Where [`save`] leaves its fault for the next frame.
    const UNSAVED: &str = "unsaved file";

    /// Asks where a file should go, and writes it there.
    pub fn save(ctx: &Context, name: &str, text: String) {
        let (ctx, dialog) = (ctx.clone(), AsyncFileDialog::new().set_file_name(name).save_file());
        std::thread::spawn(move || {
            let start = Instant::now();
            let fault = match pollster::block_on(dialog) {
                Some(file) => std::fs::write(file.path(), text).err().map(|error| {
                    format!("{}: it cannot be written: {error}. Choose another place.", file.path().display())
                }),
                None if start.elapsed() < FASTEST_CANCEL => {
                    ctx.copy_text(text);
                    Some(format!("{NO_DIALOG} The file's text is on the clipboard instead."))
                }
                None => None,
            };
            if let Some(fault) = fault {
                ctx.data_mut(|data| data.insert_temp(Id::unique(UNSAVED), fault));
            }
            ctx.request_repaint();
        });
    }

    pub struct Picker {
        ctx: Context,
        picked: (Sender<Update>, Receiver<Update>),
    }

    impl Picker {
        pub fn new(ctx: &Context) -> Self {
            Self { ctx: ctx.clone(), picked: channel() }
        }

        pub fn pick(&self, _: &Worker, kind: FileKind, folder: bool) {
            let dialog = AsyncFileDialog::new().set_title(if kind == FileKind::Data {
                "Choose the data"
            } else {
                "Choose a model"
            });
            if !folder {
                self.wait_for(kind, dialog.pick_files());
            } else {
                let folder = dialog.pick_folder();
                self.wait_for(kind, async { folder.await.map(|folder| vec![folder]) });
            }
        }

        fn wait_for(&self, kind: FileKind, dialog: impl Future<Output = Option<Vec<FileHandle>>> + Send + 'static) {
            let (ctx, picked) = (self.ctx.clone(), self.picked.0.clone());
            std::thread::spawn(move || {
                let start = Instant::now();
                let update = match pollster::block_on(dialog) {
                    Some(files) => Update::Files {
                        kind,
                        paths: files.iter().map(|file| file.path().display().to_string()).collect(),
                    },
                    None if start.elapsed() < FASTEST_CANCEL => {
                        Update::NotTaken(format!("{NO_DIALOG} Type the path, or drop the file on this window."))
                    }
                    None => return,
                };
                picked.send(update).ok();
                ctx.request_repaint();
            });
        }

        /// What has been picked. What was dropped goes to the worker, which says what it is.
        pub fn poll(&self, worker: &Worker) -> Vec<Update> {
            let dropped = self.ctx.input_mut(|input| std::mem::take(&mut input.raw.dropped_files));
            let paths: Vec<_> = dropped.iter().map(|file| file.path().display().to_string()).collect();
            if !paths.is_empty() {
                worker.send(Command::Identify { paths });
            }
            let unsaved = self.ctx.data_mut(|data| data.remove_temp::<String>(Id::unique(UNSAVED)));
            self.picked.1.try_iter().chain(unsaved.map(Update::NotTaken)).collect()
        }
    }
}

/// The page takes both picks and drops, and the worker reports them.
#[cfg(target_arch = "wasm32")]
mod host {
    use eframe::egui::Context;
    use willfit_worker::{FileKind, Update, Worker};

    #[wasm_bindgen::prelude::wasm_bindgen]
    extern "C" {
        /// See `web/main.js`.
        #[wasm_bindgen(js_name = willfitSave)]
        fn download(name: &str, text: &str);
    }

    pub fn save(_: &Context, name: &str, text: String) {
        download(name, &text);
    }

    pub struct Picker;

    impl Picker {
        pub fn new(_: &Context) -> Self {
            Self
        }

        pub fn pick(&self, worker: &Worker, _: FileKind, folder: bool) {
            worker.pick(folder);
        }

        pub fn poll(&self, _: &Worker) -> Vec<Update> {
            Vec::new()
        }
    }
}
