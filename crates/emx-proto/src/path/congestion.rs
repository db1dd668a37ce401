//! A path's congestion window, and its pacing once it has met congestion.

use std::time::Duration;

use crate::Time;

/// One train.
const WINDOW_START: usize = 64 << 10;
/// Less than a packet: pacing then spreads single packets over several round trips, which is how
/// many senders fit through one shallow queue.
const WINDOW_MIN: usize = 256;
/// Unused sending time that a path may catch up on, since a sleeper wakes late.
const PACING_SLACK: Duration = Duration::from_micros(50);

/// Additive increase and multiplicative decrease, in bytes.
#[derive(Debug)]
pub(crate) struct Congestion {
    window: usize,
    /// Where slow start ends. `None` until the path has met congestion.
    threshold: Option<usize>,
    /// Packets below this were sent before the last cut, and say nothing new.
    recovery: u64,
    paced_until: Time,
    /// Bytes acknowledged towards the next increase.
    earned: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self { window: WINDOW_START, threshold: None, recovery: 0, paced_until: Time(0), earned: 0 }
    }
}

impl Congestion {
    #[inline]
    pub fn window(&self) -> usize {
        self.window
    }

    /// The earliest time for the next body, where the path is paced.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.threshold.map(|_| self.paced_until)
    }

    pub fn sent_body(&mut self, bytes: usize, rtt: Duration, now: Time) {
        if self.threshold.is_some() {
            // A little faster than a window a round trip, so that the window stays the limit.
            let gap = rtt.mul_f64(0.75 * bytes as f64 / self.window as f64);
            let earliest = Time(now.0.saturating_sub(PACING_SLACK.as_nanos() as u64));
            self.paced_until = self.paced_until.max(earliest) + gap;
        }
    }

    /// `flight` is the most that was in flight lately: a window that is not used does not grow.
    #[inline]
    pub fn acked(&mut self, bytes: usize, largest: u64, flight: usize, packet: usize) {
        if largest < self.recovery || 2 * flight < self.window {
            return;
        }
        if self.threshold.is_none() {
            self.window += bytes;
            return;
        }
        // Half a packet for each window acknowledged, which with the cut below takes a TCP's share.
        self.earned += bytes;
        let round = self.window.max(packet);
        self.window += self.earned / round * (packet / 2).min(self.window / 4);
        self.earned %= round;
    }

    /// A loss of packet `number`, or a mark on it. `next` is the number of the next one to be sent.
    pub fn congested(&mut self, number: u64, next: u64) {
        if number >= self.recovery {
            // Slow start overshoots by up to double.
            let tenths = if self.threshold.is_none() { 5 } else { 7 };
            self.window = (self.window * tenths / 10).max(WINDOW_MIN);
            (self.threshold, self.recovery, self.earned) = (Some(self.window), next, 0);
        }
    }
}
