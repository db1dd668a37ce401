//! Keeps batches from filling this host's own transmit queue.
//!
//! Where that queue is the bottleneck, flows share the link as they share the queue, and TCP puts
//! only a few batches in it. A small socket buffer would do the same, but would refuse acks too.

use std::net::IpAddr;
use std::time::{Duration, Instant};

/// A TCP flow was measured to queue two batches, and what it sends in a few milliseconds.
const LIMIT_MIN: usize = 128 << 10;
const SPAN: Duration = Duration::from_millis(2);
const TRUST_MAX: usize = 1 << 20;
/// What has not moved for this long is waiting for a neighbour or a link that is dead.
const STUCK_AFTER: Duration = Duration::from_millis(30);
/// The kernel counts a socket's queue, not an interface's. So that a slow interface never holds a
/// fast one back, there is no limit for this long after batches have gone to two networks.
const MIXED_FOR: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Backlog {
    limit: usize,
    /// Batches leave the rest of the socket's buffer to acks and small messages.
    limit_max: usize,
    /// How much may be sent before the kernel is asked again.
    allowance: usize,
    /// That grows while the queue is always found empty, since asking costs as much as a tenth of a train.
    trust: usize,
    /// The part of the queue that does not count, since it does not move.
    stuck: usize,
    /// When the queue was full, and how much has been sent since.
    measured_from: Option<Instant>,
    sent: usize,
    full_since: Option<Instant>,
    /// Where the last batch went, and when that last changed.
    network: Option<u64>,
    mixed_at: Option<Instant>,
}

impl Backlog {
    pub fn new(buffer: usize) -> Self {
        Self {
            limit: LIMIT_MIN,
            limit_max: (buffer / 4 * 3).max(LIMIT_MIN),
            allowance: LIMIT_MIN,
            trust: 0,
            stuck: 0,
            measured_from: None,
            sent: 0,
            full_since: None,
            network: None,
            mixed_at: None,
        }
    }

    /// Whether `len` more bytes may go to `to`. `queued` gives the socket's bytes that have yet to leave.
    #[inline(never)]
    pub fn admits(
        &mut self,
        to: IpAddr,
        len: usize,
        queued: impl FnOnce() -> usize,
        now: impl Fn() -> Instant,
    ) -> bool {
        // A guess, by the usual sizes of a subnet.
        let network = match to {
            IpAddr::V4(ip) => u64::from(ip.to_bits() >> 8),
            IpAddr::V6(ip) => (ip.to_bits() >> 64) as u64,
        };
        if self.network.replace(network).is_some_and(|last| last != network) {
            self.mixed_at = Some(now());
        }
        if self.allowance == 0 {
            let queued = queued();
            self.stuck = self.stuck.min(queued);
            self.trust = if queued == 0 { (2 * self.trust + LIMIT_MIN).min(TRUST_MAX) } else { 0 };
            self.allowance = self.limit.saturating_sub(queued - self.stuck).max(self.trust);
            if self.allowance == 0 && self.mixed_at.is_none_or(|at| now() - at > MIXED_FOR) {
                self.on_full(queued, now());
                return false;
            }
            self.full_since = None;
        }
        (self.allowance, self.sent) = (self.allowance.saturating_sub(len), self.sent.saturating_add(len));
        true
    }

    #[cold]
    fn on_full(&mut self, queued: usize, now: Instant) {
        if now - *self.full_since.get_or_insert(now) > STUCK_AFTER {
            self.stuck = queued;
        }
        // Between two moments at which the queue is full, what was sent is what has left.
        match self.measured_from {
            Some(_) if self.sent < self.limit => return,
            Some(from) => {
                let share =
                    (self.sent as f64 * SPAN.as_secs_f64() / (now - from).as_secs_f64()).min(self.limit_max as f64);
                // A pause in the traffic makes the link look slow.
                self.limit = (LIMIT_MIN + share as usize).clamp(self.limit / 2, self.limit_max);
            }
            None => {}
        }
        (self.measured_from, self.sent) = (Some(now), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOMY: usize = 8 << 20;

    /// Sends all it may for 200 ms, to a link that takes `rate` bytes each 100 µs, behind `stuck`
    /// bytes that never leave. Returns the share of the rate that was used, and the last queue.
    fn run(rate: usize, stuck: usize, buffer: usize) -> (f64, usize) {
        let (mut backlog, start, mut queue, mut left) = (Backlog::new(buffer), Instant::now(), 0, 0);
        for step in 0..2000 {
            while backlog.admits(
                [192, 0, 2, 1].into(),
                60_000,
                || stuck + queue,
                || start + Duration::from_micros(100) * step,
            ) {
                queue += 60_000;
            }
            left += queue.min(rate);
            queue -= queue.min(rate);
        }
        (left as f64 / (2000 * rate) as f64, queue)
    }

    #[test]
    fn a_slow_link_gets_a_short_queue_and_a_fast_one_is_kept_busy() {
        let (slow, fast) = (run(2500, 0, ROOMY), run(1_250_000, 0, ROOMY));
        assert!(slow.0 == 1.0 && slow.1 < 300_000, "{slow:?}");
        assert!(fast.0 > 0.99, "{fast:?}");
    }

    #[test]
    fn batches_leave_room_for_acks_in_an_ordinary_buffer() {
        let (used, queue) = run(60_000, 0, 425_984);
        assert!(used == 1.0 && queue + 60_000 < 400_000, "{used} {queue}");
    }

    #[test]
    fn a_full_queue_to_one_network_holds_up_no_batch_to_another() {
        let (mut backlog, now) = (Backlog::new(ROOMY), Instant::now());
        let mut admits = |ip: [u8; 4]| backlog.admits(ip.into(), LIMIT_MIN, || LIMIT_MIN, || now);
        assert_eq!([[192, 0, 2, 1], [192, 0, 2, 2], [198, 51, 100, 1]].map(&mut admits), [true, false, true]);
    }

    #[test]
    fn packets_that_never_leave_hold_up_no_others_for_long() {
        assert!(run(12_500, 1 << 20, ROOMY).0 > 0.8);
    }
}
