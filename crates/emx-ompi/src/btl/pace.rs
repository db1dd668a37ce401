//! How often the endpoint is polled.
//!
//! While all of a rank's traffic is small messages within its host, which Open MPI's shared memory carries, each poll of
//! the endpoint only delays them.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// An idle endpoint gets one round in so many, and one in each tick of the clock.
const IDLE_ROUNDS: u32 = 256;

#[derive(Default)]
pub struct Pace {
    /// Whether the endpoint carries fragments, which may come at any time.
    carries_fragments: AtomicBool,
    /// The large messages and windows that are registered.
    registrations: AtomicU32,
    skipped: AtomicU32,
    polled_at: AtomicU64,
}

impl Pace {
    #[inline]
    pub fn poll_from_now_on(&self) {
        if !self.carries_fragments.load(Relaxed) {
            self.carries_fragments.store(true, Relaxed);
        }
    }

    pub fn begin(&self) {
        self.registrations.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.registrations.fetch_sub(1, Relaxed);
    }

    /// Threads may race here, and then poll a little more or less often.
    #[inline]
    pub fn is_due(&self, now: impl FnOnce() -> u64) -> bool {
        if self.carries_fragments.load(Relaxed) || self.registrations.load(Relaxed) > 0 {
            return true;
        }
        let (skipped, now) = (self.skipped.load(Relaxed), now());
        if skipped < IDLE_ROUNDS && now == self.polled_at.load(Relaxed) {
            self.skipped.store(skipped + 1, Relaxed);
            return false;
        }
        self.skipped.store(0, Relaxed);
        self.polled_at.store(now, Relaxed);
        true
    }
}

/// Milliseconds, in the kernel's ticks of 1 to 10. It costs a few memory reads.
#[inline]
pub fn coarse_clock() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls(pace: &Pace, clock: impl Fn(u64) -> u64) -> usize {
        (0..1000).filter(|&round| pace.is_due(|| clock(round))).count()
    }

    #[test]
    fn an_idle_endpoint_is_spared_only_by_a_caller_that_spins() {
        let pace = Pace::default();
        assert_eq!(polls(&pace, |_| 0), 3);
        assert_eq!(polls(&pace, |round| 1 + round), 1000);
    }

    #[test]
    fn a_used_endpoint_gets_every_round() {
        let pace = Pace::default();
        pace.begin();
        assert_eq!(polls(&pace, |_| 0), 1000);
        pace.end();
        assert_eq!(polls(&pace, |_| 0), 3);
        pace.poll_from_now_on();
        assert_eq!(polls(&pace, |_| 0), 1000);
    }
}
