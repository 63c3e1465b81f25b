//! Trying again: after a passing fault, and after the wait that a rate limit asks for.

use std::time::Duration;

use super::Download;
use super::client::{Client, Fault};
use crate::error::printable;
use crate::{Error, Result};

/// Tries in a row that may fail without getting any further.
const MAX_TRIES: u32 = 5;
/// With no time given, this many doubling waits outlast the hub's window of five minutes.
const MAX_WAITS: u32 = 12;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Of all the waits in a row: three of the hub's windows.
const PATIENCE: Duration = Duration::from_secs(15 * 60 + 3);
/// A server rounds its seconds down.
const MARGIN: Duration = Duration::from_secs(1);
pub(super) const TICK: Duration = Duration::from_millis(200);

/// The work on one file or one listing, and how far it is.
pub(super) struct Transfer<'a> {
    pub client: &'a Client,
    pub file: &'a str,
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// What to do if it never gets anywhere, where more is known than that the network failed.
    pub advice: Option<String>,
}

/// Since a transfer last got further.
#[derive(Default)]
struct Setbacks {
    failures: u32,
    waits: u32,
    waited: Duration,
}

impl<'a> Transfer<'a> {
    pub fn new(client: &'a Client, file: &'a str) -> Self {
        Self { client, file, done_bytes: 0, total_bytes: 0, advice: None }
    }

    /// Repeats `attempt` through passing faults. A poor line that keeps getting further is never given up on.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Fault>) -> Result<T> {
        let (mut setbacks, mut furthest_bytes) = (Setbacks::default(), 0);
        loop {
            let fault = match attempt(self) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            if self.done_bytes > furthest_bytes {
                (setbacks, furthest_bytes) = (Setbacks::default(), self.done_bytes);
            }
            let (cause, wait) = match fault {
                Fault::Final(error) => return Err(error),
                Fault::Passing(cause) => {
                    let wait = self.after_failure(&mut setbacks, &cause)?;
                    (cause, wait)
                }
                Fault::Busy { cause, asked } => {
                    let wait = self.after_rate_limit(&mut setbacks, &cause, asked)?;
                    (cause, wait)
                }
            };
            self.notice(&format!("{cause}; trying again in {:.1} s", wait.as_secs_f32()));
            self.pause(wait);
        }
    }

    fn after_failure(&self, setbacks: &mut Setbacks, cause: &str) -> Result<Duration> {
        setbacks.failures += 1;
        if setbacks.failures < MAX_TRIES {
            return Ok(self.backoff(setbacks.failures));
        }
        let usual = "Check the network and run the same command again; it goes on where it stopped";
        let next_step = self.advice.as_deref().filter(|_| self.done_bytes == 0).unwrap_or(usual);
        Err(Error::failure(self.place(), format!("gave up after {MAX_TRIES} tries: {cause}"), next_step))
    }

    fn after_rate_limit(&self, setbacks: &mut Setbacks, cause: &str, asked: Option<Duration>) -> Result<Duration> {
        setbacks.waits += 1;
        let wait = asked.map_or(self.backoff(setbacks.waits), |asked| asked.saturating_add(MARGIN));
        setbacks.waited = setbacks.waited.saturating_add(wait);
        if setbacks.waits <= MAX_WAITS && setbacks.waited <= PATIENCE {
            return Ok(wait);
        }
        let when = asked.map_or("later".to_owned(), |_| format!("in {} min", wait.as_secs().div_ceil(60)));
        let token = if self.client.sends_token() { "" } else { ". A token in HF_TOKEN raises the hub's limit" };
        let next_step = format!("Run the same command again {when}; it goes on where it stopped{token}");
        Err(Error::failure(self.place(), format!("gave up waiting: {cause}"), next_step))
    }

    fn backoff(&self, count: u32) -> Duration {
        (self.client.hub.backoff * (1 << (count - 1))).min(LONGEST_BACKOFF)
    }

    /// Reports all the while, since the progress callback is where an interface breaks a download off.
    pub fn pause(&self, mut wait: Duration) {
        while !wait.is_zero() {
            self.report(None);
            (self.client.hub.sleep)(wait.min(TICK));
            wait = wait.saturating_sub(TICK);
        }
    }

    pub fn notice(&self, text: &str) {
        self.report(Some(printable(format!("{}: {text}", self.place()))));
    }

    pub fn place(&self) -> String {
        format!("{}/{}", self.client.name(), self.file).trim_end_matches('/').to_owned()
    }

    pub fn report(&self, notice: Option<String>) {
        let (done_bytes, total_bytes) = (self.done_bytes.min(self.total_bytes), self.total_bytes);
        (self.client.progress)(Download { file: printable(self.file), done_bytes, total_bytes, notice });
    }
}
