//! Numbers, as people say them.

pub use willfit_train::internal::{count, duration};

pub fn parameters(number: u64) -> String {
    match number {
        1_000_000_000.. => format!("{:.1} billion", number as f64 / 1e9),
        1_000_000.. => format!("{:.1} million", number as f64 / 1e6),
        _ => count(number),
    }
}

/// How a step's time changes, from the ratio of the new time to the old.
pub fn time_change(ratio: f64) -> String {
    match 100.0 * (ratio - 1.0) {
        -0.5..0.5 => "same time".to_owned(),
        percent => format!("{percent:+.0}% time").replace('-', "−"),
    }
}
