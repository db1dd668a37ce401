//! Tells packets lost to a bad cable or a noisy neighbour from packets lost to a full queue.
//!
//! A window that is cut at every loss settles at about ten packets under 1% of random loss, and
//! batches that small cost twice as much a byte. A full queue drops runs of packets, or many, or
//! shows as delay. So a lone loss on a path with none of those signs spares a small window.

use std::time::Duration;

/// Two full batches. A larger window is cut whatever the cause.
const SPARED_WINDOW: usize = 128 << 10;
/// The share of packets lost is averaged over about so many.
const HORIZON: f32 = 256.0;
const SHARE_MAX: f32 = 0.025;
/// The most that one ack may report lost.
const RUN_MAX: u32 = 2;
/// A longer round trip has a queue in it, or crosses networks that others share.
const RTT_MAX: Duration = Duration::from_micros(600);

#[derive(Debug, Default)]
pub(crate) struct Chance {
    share: f32,
}

impl Chance {
    /// Books what one ack settled.
    #[inline]
    pub fn note(&mut self, acked: u32, lost: u32) {
        if lost > 0 || self.share > 1e-4 {
            self.share = self.share * (1.0 - (acked + lost) as f32 / HORIZON).max(0.0) + lost as f32 / HORIZON;
        }
    }

    /// Whether the `lost` packets of one ack may pass for chance. `crowded`: others are sending to
    /// the same receiver, and their losses add up.
    pub fn explains(&self, lost: u32, window: usize, rtt: Duration, crowded: bool) -> bool {
        !crowded && lost <= RUN_MAX && self.share < SHARE_MAX && rtt < RTT_MAX && window <= SPARED_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rare_lone_losses_on_a_short_private_path_are_chance() {
        let after = |every: u32| {
            let mut chance = Chance::default();
            (0..100).for_each(|_| chance.note(every - 1, 1));
            chance
        };
        let (window, rtt) = (64 << 10, Duration::from_micros(100));
        assert!(after(100).explains(1, window, rtt, false));
        assert!(!after(20).explains(1, window, rtt, false));
        assert!(!after(100).explains(3, window, rtt, false));
        assert!(!after(100).explains(1, 4 * window, rtt, false));
        assert!(!after(100).explains(1, window, 10 * rtt, false));
        assert!(!after(100).explains(1, window, rtt, true));
    }
}
