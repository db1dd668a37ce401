//! Tells packets lost to a bad cable or a noisy neighbour from packets lost to a full queue.
//!
//! A window that is cut at every loss settles at about ten packets under 1% of random loss, and
//! batches that small cost twice as much a byte. A full queue drops runs of packets, or many, or
//! shows as delay. So a lone loss on a path with none of those signs spares a small window.

use std::time::Duration;

use crate::tuning::tuning;

/// The share of packets lost is averaged over about so many.
const HORIZON: f32 = 256.0;
/// The most that one ack may report lost.
const RUN_MAX: u32 = 2;

#[derive(Debug, Default)]
pub(crate) struct LossClassifier {
    share: f32,
}

impl LossClassifier {
    /// Books what one ack settled.
    #[inline]
    pub fn note(&mut self, acked: u32, lost: u32) {
        if lost > 0 || self.share > 1e-4 {
            self.share = self.share * (1.0 - (acked + lost) as f32 / HORIZON).max(0.0) + lost as f32 / HORIZON;
        }
    }

    /// The share of packets that were lost lately.
    pub fn share(&self) -> f32 {
        self.share
    }

    /// Whether the `lost` packets of one ack may pass for random. `crowded`: other senders or flows go to
    /// the same receiver, and their losses add up.
    pub fn is_random(&self, lost: u32, window: usize, rtt: Duration, crowded: bool) -> bool {
        !crowded
            && lost <= RUN_MAX
            && self.share < tuning().random_loss_share
            && rtt < tuning().random_loss_rtt
            && window <= tuning().random_loss_window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rare_lone_losses_on_a_short_private_path_are_random() {
        let after = |every: u32| {
            let mut losses = LossClassifier::default();
            (0..100).for_each(|_| losses.note(every - 1, 1));
            losses
        };
        let (window, rtt) = (64 << 10, Duration::from_micros(100));
        assert!(after(100).is_random(1, window, rtt, false));
        assert!(!after(20).is_random(1, window, rtt, false));
        assert!(!after(100).is_random(3, window, rtt, false));
        assert!(!after(100).is_random(1, 4 * window, rtt, false));
        assert!(!after(100).is_random(1, window, 10 * rtt, false));
        assert!(!after(100).is_random(1, window, rtt, true));
    }
}
