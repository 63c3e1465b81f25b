//! Asking the user for files. The dialogs do not block the window.

pub use host::Picker;

#[cfg(not(target_arch = "wasm32"))]
mod host {
    use std::sync::mpsc::{Receiver, Sender, channel};
    use std::time::{Duration, Instant};

    use eframe::egui::Context;
    use rfd::{AsyncFileDialog, FileHandle};
    use willfit_worker::{Command, FileKind, Update, Worker};

    /// A dialog that cannot open answers as if it were cancelled, only sooner than anyone could.
    const FASTEST_CANCEL: Duration = Duration::from_millis(400);
    const NO_DIALOG: &str = "No file dialog opened; on Linux it needs xdg-desktop-portal or zenity. Type the path, or \
                             drop the file on this window.";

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
                    None if start.elapsed() < FASTEST_CANCEL => Update::Error(NO_DIALOG.to_owned()),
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
            self.picked.1.try_iter().collect()
        }
    }
}

/// The page takes both picks and drops, and the worker reports them.
#[cfg(target_arch = "wasm32")]
mod host {
    use eframe::egui::Context;
    use willfit_worker::{FileKind, Update, Worker};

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
