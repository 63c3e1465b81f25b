//! A range of rows, written as `datasets` writes it between a split's brackets.

use std::ops::Range;

use crate::{Error, Result};

/// `FROM:TO` among `count` rows. Either may be absent, a percentage, or negative to count from the end.
pub fn rows_in(flag: &str, slice: &str, count: usize) -> Result<Range<usize>> {
    let bound = |text: &str, absent: usize| {
        let place = match text.trim().strip_suffix('%') {
            _ if text.trim().is_empty() => return Some(absent),
            Some(percent) => {
                let percent = percent.parse::<f64>().ok().filter(|percent| percent.abs() <= 100.0)?;
                (percent * count as f64 / 100.0).round_ties_even()
            }
            None => text.trim().parse::<i64>().ok()? as f64,
        };
        Some(((if place < 0.0 { count as f64 + place } else { place }) as usize).min(count))
    };
    let range = slice.split_once(':').and_then(|(from, to)| Some(bound(from, 0)?..bound(to, count)?));
    range.ok_or_else(|| Error::bad_input(flag, format!("`{slice}` is no range"), "Write it as :95%, 95%: or 100:600"))
}
