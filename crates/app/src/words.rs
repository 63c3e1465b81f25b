//! Numbers, as people say them.

pub fn count(number: impl Into<u64>) -> String {
    let digits = number.into().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn parameters(number: u64) -> String {
    match number {
        1_000_000_000.. => format!("{:.1} billion", number as f64 / 1e9),
        1_000_000.. => format!("{:.1} million", number as f64 / 1e6),
        _ => count(number),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..10.0 => format!("{seconds:.1} s"),
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// How a step's time changes, from the ratio of the new time to the old.
pub fn time_change(ratio: f64) -> String {
    match 100.0 * (ratio - 1.0) {
        -0.5..0.5 => "same time".to_owned(),
        percent => format!("{percent:+.0}% time").replace('-', "−"),
    }
}
