//! How often the endpoint is polled.
//!
//! While all of a rank's traffic is small messages within its host, which Open MPI's shared memory carries, each poll of
//! the endpoint only delays them. So it does accesses to a rank's own windows, which are complete once posted, and of
//! which `osc/rdma` makes two dozen for one accumulate.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// One round in `ROUNDS`, and one in each tick of the clock.
#[derive(Default)]
struct Ration<const ROUNDS: u32> {
    skipped: AtomicU32,
    polled_at: AtomicU64,
}

impl<const ROUNDS: u32> Ration<ROUNDS> {
    /// Threads may race here, and then poll a little more or less often.
    #[inline]
    fn is_due(&self, now: u64) -> bool {
        let skipped = self.skipped.load(Relaxed) + 1;
        if skipped < ROUNDS && now == self.polled_at.load(Relaxed) {
            self.skipped.store(skipped, Relaxed);
            return false;
        }
        self.skipped.store(0, Relaxed);
        self.polled_at.store(now, Relaxed);
        true
    }
}

#[derive(Default)]
pub struct Pace {
    /// Whether the endpoint carries fragments, which may come at any time.
    carries_fragments: AtomicBool,
    /// The large messages and windows that are registered.
    registrations: AtomicU32,
    while_idle: Ration<256>,
    /// A rank may be trying a lock in its own window, which only a poll lets a peer release.
    while_calls_are_due: Ration<32>,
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

    #[inline]
    pub fn is_due(&self, now: impl FnOnce() -> u64) -> bool {
        self.carries_fragments.load(Relaxed) || self.registrations.load(Relaxed) > 0 || self.while_idle.is_due(now())
    }

    /// For a round that has something to tell Open MPI already.
    #[inline]
    pub fn is_due_beside_calls(&self, now: u64) -> bool {
        self.while_calls_are_due.is_due(now)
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
    fn calls_that_are_due_put_off_a_poll_for_few_rounds_and_for_no_tick() {
        let pace = Pace::default();
        assert_eq!((0..320).filter(|_| pace.is_due_beside_calls(0)).count(), 10);
        assert!((1..100).all(|tick| pace.is_due_beside_calls(tick)));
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
