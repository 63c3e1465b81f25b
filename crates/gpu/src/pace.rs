//! Sizes submissions by how fast the device has been getting through them. Where work is cut changes no result.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use web_time::Instant;

use crate::AdapterKind;

/// Long beside the cost of submitting. A stretch of kernels twenty times slower than the mean still ends before a
/// watchdog's two seconds.
const TARGET_SECONDS: f64 = 0.04;
/// The host sees work end late, and several submissions at once, so a rate is taken over at least this long.
const WINDOW: Duration = Duration::from_millis(300);
/// How far the size may move from its first guess, down and up.
const RANGE: [u64; 2] = [16, 64];

pub struct Pace {
    pub flops_per_submission: u64,
    first_guess: u64,
    sent_flops: u64,
    /// What `sent_flops` was after the last submission that has ended.
    done_flops: Arc<AtomicU64>,
    /// The last observation, if the device had work left then.
    busy_since: Option<Instant>,
    /// How long the device has been busy since `done_flops` was `window_start_flops`.
    window: Duration,
    window_start_flops: u64,
}

impl Pace {
    /// Starts at about a tenth of a second on a slow device of this kind.
    pub fn new(kind: AdapterKind) -> Self {
        let first_guess = match kind {
            AdapterKind::Discrete => 50_000_000_000,
            AdapterKind::Integrated | AdapterKind::Virtual | AdapterKind::Other => 10_000_000_000,
            AdapterKind::Software => 1_000_000_000,
        };
        Self {
            flops_per_submission: first_guess,
            first_guess,
            sent_flops: 0,
            done_flops: Arc::default(),
            busy_since: None,
            window: Duration::ZERO,
            window_start_flops: 0,
        }
    }

    /// Notes a submission, and returns what is to be called when it ends. The sums may wrap.
    pub fn send(&mut self, flops: u64) -> impl FnOnce() + Send + use<> {
        self.sent_flops = self.sent_flops.wrapping_add(flops);
        let (done_flops, sent_flops) = (self.done_flops.clone(), self.sent_flops);
        move || done_flops.store(sent_flops, Relaxed)
    }

    /// For after each submission and each wait.
    pub fn observe(&mut self, now: Instant) {
        let done_flops = self.done_flops.load(Relaxed);
        self.window += self.busy_since.map_or(Duration::ZERO, |since| now - since);
        self.busy_since = (done_flops != self.sent_flops).then_some(now);
        if self.window < WINDOW {
            return;
        }
        let rate = done_flops.wrapping_sub(self.window_start_flops) as f64 / self.window.as_secs_f64();
        // A pause of the host's looks like a slow device, so one window counts for little.
        let size = ((rate * TARGET_SECONDS) as u64).clamp(self.flops_per_submission / 2, self.flops_per_submission * 2);
        self.flops_per_submission = size.clamp(self.first_guess / RANGE[0], self.first_guess * RANGE[1]);
        self.window = Duration::ZERO;
        self.window_start_flops = done_flops;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 400 submissions on an imagined device, idle for `pause` after each. Returns the last one's seconds.
    fn settle(pace: &mut Pace, flops_per_second: f64, pause: Duration) -> f64 {
        let (mut now, mut seconds) = (Instant::now(), 0.0);
        for _ in 0..400 {
            seconds = pace.flops_per_submission as f64 / flops_per_second;
            let ended = pace.send(pace.flops_per_submission);
            pace.observe(now);
            now += Duration::from_secs_f64(seconds);
            ended();
            pace.observe(now);
            now += pause;
        }
        seconds
    }

    #[test]
    fn submissions_come_to_take_the_same_time_on_slow_and_fast_cards() {
        for (flops_per_second, pause) in [(2e11, 0), (3e13, 0), (3e13, 5)] {
            let seconds = settle(&mut Pace::new(AdapterKind::Discrete), flops_per_second, Duration::from_secs(pause));
            assert!((0.035..0.045).contains(&seconds), "{seconds} s at {flops_per_second}");
        }
    }

    #[test]
    fn a_card_that_slows_down_gets_less_and_a_stalled_host_costs_little() {
        let mut pace = Pace::new(AdapterKind::Discrete);
        settle(&mut pace, 3e13, Duration::ZERO);
        assert!(settle(&mut pace, 1e12, Duration::ZERO) < 0.045);

        let (before, now) = (pace.flops_per_submission, Instant::now());
        let ended = pace.send(before);
        pace.observe(now);
        ended();
        pace.observe(now + Duration::from_secs(600));
        assert_eq!(pace.flops_per_submission, before / 2);
    }
}
