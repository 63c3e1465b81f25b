//! How long a busy server asks to be left alone.

use std::time::{Duration, SystemTime};

use chrono::DateTime;
use ureq::http::HeaderMap;

/// The longer of what `RateLimit` and `Retry-After` say.
pub(super) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let texts = |name: &'static str| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let limits = texts("ratelimit").flat_map(|limits| limits.split(',')).filter_map(seconds_to_reset);
    let retries = texts("retry-after").filter_map(|after| seconds_until(after, texts("date").next()));
    limits.chain(retries).max().map(Duration::from_secs)
}

/// One limit is such as `"resolvers";r=0;t=55`: `r` requests remain for the next `t` seconds.
fn seconds_to_reset(limit: &str) -> Option<u64> {
    let parameter = |name: &str| {
        let (_, value) =
            limit.split(';').filter_map(|pair| pair.split_once('=')).find(|(key, _)| key.trim() == name)?;
        value.trim().parse::<u64>().ok()
    };
    parameter("t").filter(|_| parameter("r").unwrap_or(0) == 0)
}

/// `Retry-After` holds seconds or a date. A date is taken by the server's own clock, if it gives that.
fn seconds_until(retry_after: &str, server_date: Option<&str>) -> Option<u64> {
    if let Ok(seconds) = retry_after.trim().parse() {
        return Some(seconds);
    }
    let since_epoch = |date: &str| u64::try_from(DateTime::parse_from_rfc2822(date.trim()).ok()?.timestamp()).ok();
    let now = server_date.and_then(since_epoch).or(SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.as_secs()))?;
    Some(since_epoch(retry_after)?.saturating_sub(now))
}
