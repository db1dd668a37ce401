//! A path's congestion window, and its pacing once it has met congestion.

use std::time::Duration;

use crate::Time;

/// It is sent blind, so senders that start together lose most of it. A larger one would save a
/// path one round trip, once.
const WINDOW_START: usize = 32 << 10;
/// Less than a packet: pacing then spreads single packets over several round trips, which is how
/// many senders fit through one shallow queue.
const WINDOW_MIN: usize = 256;
/// Unused sending time that a path may catch up on, since a sleeper wakes late.
const PACING_SLACK: Duration = Duration::from_micros(50);

/// From this many senders on, a standing queue is taken to be theirs together.
const CROWD: u16 = 6;
/// A small window in a crowd grows by one part in this many for each packet. A loss takes back
/// three tenths, so about 0.6% of packets are lost.
const CROWDED_GROWTH: usize = 512;
/// Below about a packet, one loss says too little to take its whole size off a window.
const DEEP_CUT_MIN: usize = 1024;

/// After a small message has had to pass bodies, so many more bytes of them keep the queue short.
const SHARED_BYTES: usize = 32 << 20;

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
    many: bool,
    queued: bool,
    /// The bytes of bodies left to send before small messages are no longer expected among them.
    shared: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            window: WINDOW_START,
            threshold: None,
            recovery: 0,
            paced_until: Time(0),
            earned: 0,
            widest: 0,
            many: false,
            queued: false,
            shared: 0,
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
        (self.many, self.queued) = (window <= self.widest / CROWD, queued);
    }

    /// The earliest time for the next body, where the path is paced.
    #[inline]
    pub fn paced_until(&self) -> Option<Time> {
        self.threshold.map(|_| self.paced_until)
    }

    /// Notes that a small message was sent while bodies were on their way.
    pub fn share(&mut self) {
        self.shared = SHARED_BYTES;
    }

    /// Whether small messages have lately been sent among bodies.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.shared > 0
    }

    pub fn sent_body(&mut self, bytes: usize, rtt: Duration, now: Time) {
        self.shared = self.shared.saturating_sub(bytes);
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
        // Windows of a packet or two that all grew so would overrun their queue every round trip.
        let most =
            if self.many && self.queued { self.window * round / packet / CROWDED_GROWTH + 1 } else { self.window / 4 };
        self.window += self.earned / round * (packet / 2).min(most);
        self.earned %= round;
    }

    /// So many `bytes` were lost, in packets up to `number`.
    pub fn lost(&mut self, number: u64, next: u64, bytes: usize) {
        let again = number < self.recovery;
        self.congested(number, next);
        // A crowd that starts together overshoots many times over, and cuts alone would take as
        // many rounds of loss to undo that.
        if self.many && (again || bytes > self.window / 2) {
            self.window = self.window.saturating_sub(bytes).max(self.window.min(DEEP_CUT_MIN));
        }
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
