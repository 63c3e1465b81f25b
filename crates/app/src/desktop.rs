//! Opens the window, or says why it cannot.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::ExitCode;

use eframe::egui::ViewportBuilder;
use willfit_app::{App, Start};
use willfit_worker::Worker;

const USAGE: &str = "Plans and runs fine-tunes in a window.

Usage: willfit-app [LINK]

LINK is `demo`, or a link copied from the app or its web page, such as `learn/offloading`.";

const NEEDS: &str = if cfg!(any(windows, target_os = "macos")) {
    "It needs OpenGL 2: install your graphics card's driver."
} else {
    "It needs a desktop (DISPLAY or WAYLAND_DISPLAY; over SSH, use `ssh -X`) and OpenGL. On Debian or Ubuntu:\n  \
     sudo apt install libgl1 libegl1 libgl1-mesa-dri libxkbcommon-x11-0 libxcursor1 libxi6"
};

pub fn run() -> ExitCode {
    willfit_train::internal::hide_caught_panics();
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let link = match &words[..] {
        [] => None,
        [word] if word == "--help" || word == "-h" => return say(USAGE),
        [word] if word == "--version" => return say(concat!("willfit-app ", env!("CARGO_PKG_VERSION"))),
        [link] if !link.starts_with('-') => Some(link.clone()),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let Err(cause) = open(link) else { return ExitCode::SUCCESS };
    let message = format!("willfit-app cannot open a window: {cause}\n{NEEDS}\n`willfit train` needs no window.");
    eprintln!("{message}");
    if cfg!(windows) {
        rfd::MessageDialog::new().set_title("willfit").set_description(message).show();
    }
    ExitCode::FAILURE
}

fn say(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn open(link: Option<String>) -> Result<(), String> {
    let viewport = ViewportBuilder::default().with_inner_size([1280.0, 720.0]).with_min_inner_size([360.0, 480.0]);
    let options = eframe::NativeOptions { viewport: viewport.with_app_id("willfit"), ..Default::default() };
    let opened = Cell::new(false);
    let create = |cc: &eframe::CreationContext| {
        opened.set(true);
        let ctx = cc.egui_ctx.clone();
        let worker = Worker::spawn(move || ctx.request_repaint_after_secs(0.05));
        Ok(Box::new(App::new(cc, Start { worker, link })) as Box<dyn eframe::App>)
    };
    // The window libraries panic when a system library that they load is missing.
    match catch_unwind(AssertUnwindSafe(|| eframe::run_native("willfit", options, Box::new(create)))) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(panic) if opened.get() => resume_unwind(panic),
        Err(_) => Err("see above.".to_owned()),
    }
}
