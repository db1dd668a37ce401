//! A path's congestion window, and its pacing once it has met congestion (RFC 9002, 7).

use std::time::Duration;

use crate::Time;
use crate::tuning::tuning;

/// Below about a packet, one loss says too little to take its whole size off a window.
const DEEP_CUT_MIN: usize = 1024;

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
    /// The largest window that the receiver has told. It divides that among its senders.
    widest: u16,
    /// Whether many senders share the receiver, and whether they keep a queue in front of it.
    incast: bool,
    queued: bool,
    /// The bytes of bodies left to send before small messages are no longer expected among them.
    mixed: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            window: tuning().cwnd_start,
            threshold: None,
            recovery: 0,
            paced_until: Time(0),
            earned: 0,
            widest: 0,
            incast: false,
            queued: false,
            mixed: 0,
        }
    }
}

impl Congestion {
    #[inline]
    pub fn window(&self) -> usize {
        self.window
    }

    /// Takes the window that an ack tells, and whether most of a round trip is spent in queues.
    #[inline]
    pub fn observe(&mut self, window: u16, queued: bool) {
        self.widest = self.widest.max(window);
        self.incast = window <= self.widest / tuning().incast_senders;
        self.queued = queued;
    }

    /// The earliest time for the next body, where the path is paced.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.threshold.map(|_| self.paced_until)
    }

    /// Notes that a small message was sent while bodies were on their way.
    pub fn note_mixed(&mut self) {
        self.mixed = tuning().mixed_for;
    }

    /// Whether small messages have lately been sent among bodies.
    #[inline]
    pub fn is_mixed(&self) -> bool {
        self.mixed > 0
    }

    pub fn sent_body(&mut self, bytes: usize, rtt: Duration, now: Time) {
        self.mixed = self.mixed.saturating_sub(bytes);
        if self.threshold.is_some() {
            // A little faster than a window a round trip, so that the window stays the limit.
            let gap = rtt.mul_f64(0.75 * bytes as f64 / self.window as f64);
            let earliest = Time(now.0.saturating_sub(tuning().pacing_slack.as_nanos() as u64));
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
        // Windows of a packet or two that all grew so would overrun their queue every round trip.
        let most = if self.incast && self.queued {
            self.window * round / packet / tuning().incast_growth + 1
        } else {
            self.window / 4
        };
        self.window += self.earned / round * (packet / 2).min(most);
        self.earned %= round;
    }

    /// So many `bytes` were lost, in packets up to `number`.
    pub fn lost(&mut self, number: u64, next: u64, bytes: usize) {
        let again = number < self.recovery;
        self.congested(number, next);
        // In incast, all senders double their windows in the same round trip, so their sum is many times what the
        // queue holds. A cut of three tenths a round would take many rounds of loss, so all that was lost is taken off.
        if self.incast && (again || bytes > self.window / 2) {
            self.window = self.window.saturating_sub(bytes).max(self.window.min(DEEP_CUT_MIN));
        }
    }

    /// A loss of packet `number`, or a mark on it. `next` is the number of the next one to be sent.
    pub fn congested(&mut self, number: u64, next: u64) {
        if number >= self.recovery {
            // Slow start overshoots by up to double.
            let tenths = if self.threshold.is_none() { 5 } else { 7 };
            self.window = (self.window * tenths / 10).max(tuning().cwnd_min);
            self.threshold = Some(self.window);
            self.recovery = next;
            self.earned = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_doubles_until_a_loss_and_is_cut_once_a_round() {
        let (mut congestion, start) = (Congestion::default(), tuning().cwnd_start);
        congestion.acked(start, 0, start / 4, 1472);
        assert_eq!(congestion.window(), start, "a window that is not used has grown");
        congestion.acked(start, 1, start, 1472);
        assert_eq!((congestion.window(), congestion.paced_until()), (2 * start, None));
        [5, 9].into_iter().for_each(|number| congestion.lost(number, 10, 1472));
        assert_eq!(congestion.window(), start);
        congestion.congested(10, 20);
        assert_eq!(congestion.window(), start * 7 / 10);
    }
}
