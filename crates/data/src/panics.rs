//! The Parquet and Arrow libraries assert on some damaged files. Their panics are caught, and become errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

/// Keeps the reports of those panics off the terminal. It wraps the process's panic hook, so it is for a program to call
/// as it starts.
pub fn hide_caught_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if cfg!(panic = "abort") || !GUARDED.get() {
            report(info);
        }
    }));
}

/// `None` if the work panics.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(false);
    result.ok()
}
