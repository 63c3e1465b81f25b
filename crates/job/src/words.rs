//! Numbers as people say them, and commands as they type them, for every front end.

use crate::Settings;

/// With commas between the thousands.
pub fn count(number: impl Into<u64>) -> String {
    let digits = number.into().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// An estimate of tokens a second, to the two figures that it deserves.
pub fn pace(tokens_per_second: f64) -> String {
    if tokens_per_second < 10.0 {
        return format!("{tokens_per_second:.1}");
    }
    let unit = 10f64.powi(tokens_per_second.log10() as i32 - 1);
    count(((tokens_per_second / unit).round() * unit) as u64)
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

/// Quoted, if need be, for a POSIX shell.
pub fn shell_word(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).expect("every character is allowed").into_owned()
}

/// `willfit NAME` with these settings, for a POSIX shell.
pub fn command(name: &str, settings: &Settings) -> String {
    settings.to_flags().iter().fold(format!("willfit {name}"), |line, word| format!("{line} {}", shell_word(word)))
}

/// As [`shell_word`], for a note, which shows only the start of a long text.
pub fn shortened(word: &str) -> String {
    const SHOWN_CHARACTERS: usize = 200;
    match word.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => shell_word(&format!("{}…", &word[..end])),
        None => shell_word(word),
    }
}
