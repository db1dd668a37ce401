//! What a receiver lets all its senders have in flight together.
//!
//! Bytes on the wire are not in the socket, so a long, fast path needs a window that no ordinary user's buffer covers. It is
//! given while the reader keeps up, and each step is no more than the room that the socket has to spare. A reader that then
//! stops dead loses what was on the wire.

use std::time::Duration;

use crate::Time;
use crate::tuning::tuning;

#[derive(Debug, Default)]
pub(super) struct Autotune {
    extra: usize,
    /// The least of all senders'. One sender's may have been measured only under load.
    rtt: Option<Duration>,
    /// The last look at the link, and the bytes since.
    looked_at: Time,
    bytes: usize,
}

impl Autotune {
    /// What may be in flight beside the link's capacity.
    #[inline]
    pub fn extra(&self) -> usize {
        self.extra
    }

    /// `len` bytes have come over a path whose least round trip is `rtt`. `fill` is as [`crate::Io::fill`].
    #[inline]
    pub fn on_body(
        &mut self,
        len: usize,
        rtt: Duration,
        capacity: usize,
        now: Time,
        fill: impl FnOnce() -> Option<f32>,
    ) {
        self.bytes += len;
        let rtt = *self.rtt.insert(self.rtt.map_or(rtt, |least| least.min(rtt)));
        let (span, every) = (now - self.looked_at, tuning().fill_every.max(2 * rtt));
        if span < every {
            return;
        }
        // After a pause the whole window would come at once, as fast as the wire can.
        if span < 4 * every {
            let needed = self.bytes as f32 * tuning().wire_round_trips * rtt.div_duration_f32(span) - capacity as f32;
            let spare = fill().map_or(-1.0, |fill| tuning().fill_target - fill) * capacity as f32;
            self.extra = (self.extra as f32 + spare).min(needed.max(self.extra as f32 * 0.9)) as usize;
        } else {
            (self.extra, self.rtt) = (0, None);
        }
        (self.looked_at, self.bytes) = (now, 0);
    }
}

/// Senders that take turns each meet a shallow queue afresh, and would each have to overflow it to learn of it. The
/// receiver sees all their losses, so it keeps one congestion window for the crowd.
#[derive(Debug, Default)]
pub(super) struct Ceiling {
    window: Option<usize>,
    /// The bytes that have come in this round, and whether it began with a cut.
    round: usize,
    was_cut: bool,
}

impl Ceiling {
    #[inline]
    pub fn get(&self) -> usize {
        self.window.unwrap_or(usize::MAX)
    }

    /// `len` bytes have come, after a `loss` or not, and the link would allow a window of `most`.
    pub fn on_body(&mut self, len: usize, loss: bool, most: usize) {
        let window = self.get().min(most);
        self.round += len;
        if loss && !self.was_cut {
            *self = Self { window: Some((window / 5 * 4).max(tuning().crowd_window_min)), round: 0, was_cut: true };
        } else if self.round > 2 * window {
            let window = self.window.map(|window| window + tuning().crowd_growth).filter(|&window| window < 2 * most);
            *self = Self { window, round: 0, was_cut: false };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The extra window after 20 ms at 10 GB a second.
    fn extra(rtt_us: u64, fill: Option<f32>) -> usize {
        let mut autotune = Autotune::default();
        for step in 0..4000 {
            autotune.on_body(50_000, Duration::from_micros(rtt_us), 200_000, Time(step * 5000), || fill);
        }
        autotune.extra()
    }

    #[test]
    fn a_ceiling_is_cut_once_a_round_and_lifts_without_loss() {
        let mut ceiling = Ceiling::default();
        (0..10).for_each(|_| ceiling.on_body(1000, true, 200_000));
        assert_eq!(ceiling.get(), 160_000);
        (0..10_000).for_each(|_| ceiling.on_body(50_000, false, 200_000));
        assert_eq!(ceiling.get(), usize::MAX);
    }

    #[test]
    fn only_a_long_path_to_a_reader_that_keeps_up_gets_more() {
        assert!((1_000_000..4_000_000).contains(&extra(100, Some(0.1))));
        assert_eq!([extra(4, Some(0.1)), extra(100, Some(0.6)), extra(100, None)], [0; 3]);
    }
}
