//! A path's congestion window, and its pacing once it has met congestion (RFC 9002, 7).

use std::time::Duration;

use crate::Time;
use crate::tuning::tuning;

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
    /// The window and the threshold before the last cut.
    uncut: Option<(usize, Option<usize>)>,
    /// The bytes of bodies left to send before small messages are no longer expected among them.
    mixed: usize,
    /// How many flows the peer is spread over, and the window when this was last the only one.
    flows: u8,
    alone: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            window: tuning().cwnd_start,
            threshold: None,
            recovery: 0,
            paced_until: Time(0),
            earned: 0,
            uncut: None,
            mixed: 0,
            flows: 1,
            alone: 0,
        }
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

    #[inline]
    pub fn is_spread(&self) -> bool {
        self.flows > 1
    }

    /// A flow that is alone again takes back the cuts that the others have caused.
    pub fn set_flows(&mut self, flows: u8) {
        if std::mem::replace(&mut self.flows, flows) == 1 {
            self.alone = self.window;
        } else if flows == 1 {
            self.window = self.window.max(self.alone);
        }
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
        // Half a packet for each window acknowledged, which with the cut below takes a TCP's share. A window goes with
        // the root of its growth, so several flows take that share together.
        self.earned += bytes;
        let round = self.window.max(packet) * usize::from(self.flows).pow(2);
        self.window += self.earned / round * (packet / 2).min(self.window / 4);
        self.earned %= round;
    }

    /// Takes the last cut back, since its packet was only late (RFC 4015).
    pub fn undo(&mut self) {
        if let Some((window, threshold)) = self.uncut.take() {
            (self.window, self.threshold) = (self.window.max(window), threshold);
        }
    }

    /// A loss of packet `number`, or a mark on it. `next` is the number of the next one to be sent.
    pub fn congested(&mut self, number: u64, next: u64) {
        if number >= self.recovery {
            self.uncut = Some((self.window, self.threshold));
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
        [5, 9].into_iter().for_each(|number| congestion.congested(number, 10));
        assert_eq!(congestion.window(), start);
        congestion.congested(10, 20);
        assert_eq!(congestion.window(), start * 7 / 10);
    }
}
