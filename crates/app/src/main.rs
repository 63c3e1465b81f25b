//! The desktop app. The page's entry point is in the library.

#![cfg_attr(windows, windows_subsystem = "windows")]

#[cfg(not(target_arch = "wasm32"))]
mod desktop;

fn main() -> std::process::ExitCode {
    #[cfg(not(target_arch = "wasm32"))]
    return desktop::run();
    #[cfg(target_arch = "wasm32")]
    std::process::ExitCode::FAILURE
}
