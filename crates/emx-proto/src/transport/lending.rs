//! Whether large bodies are lent to a stream or copied into it.
//!
//! Lending saves a copy, and costs some work for each page. Which weighs more depends on the processor, the device and the
//! size, by a third either way. So the other way is tried now and then, for one epoch, and the two are compared. An epoch counts
//! by the median of its samples, since a receiver that is late for a few bodies says nothing of the way that they went.
//! Copying comes first and wins a tie, since that is what TCP's users get, and a short job never earns back a wrong guess.

use std::mem::take;
use std::time::Duration;

use crate::tuning::tuning;

/// The most trials in a row that count for the way in use.
const LEAD_MAX: u8 = 4;
/// The most samples in an epoch.
const SAMPLES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Lending {
    /// The way in use, outside trials.
    lends: bool,
    /// How sure that is. Trials are further apart, the more so.
    lead: u8,
    /// The epochs since the last trial.
    epochs: u8,
    /// What this epoch has delivered.
    delivered: usize,
    /// What its present sample has, and for how long that was under way.
    bytes: usize,
    busy: Duration,
    /// Its earlier samples, in nanoseconds for a byte.
    samples: Vec<f32>,
    /// The last epoch's median.
    cost: f32,
}

impl Lending {
    pub fn new(lends: bool) -> Self {
        Self { lends, ..Self::default() }
    }

    fn is_trial(&self) -> bool {
        self.epochs == 2 << self.lead
    }

    #[inline]
    pub fn lends(&self) -> bool {
        self.lends != self.is_trial()
    }

    /// A call to an idle path `took` so long. Acks tell how long later calls take.
    pub fn on_first_call(&mut self, took: Duration) {
        self.busy += took;
    }

    /// Large bodies have been under way for `busy` more, and `bytes` more of them are delivered. Acks come in lumps, so a
    /// sample ends where the path `is_idle`, or else after a whole window.
    pub fn on_delivered(&mut self, bytes: usize, busy: Duration, is_idle: bool) {
        self.bytes += bytes;
        self.busy += busy;
        if self.bytes < if is_idle { tuning().lend_epoch / SAMPLES } else { tuning().stream_window } {
            return;
        }
        self.delivered += self.bytes;
        self.samples.push(take(&mut self.busy).as_nanos() as f32 / take(&mut self.bytes) as f32);
        if self.delivered >= tuning().lend_epoch {
            self.samples.sort_by(f32::total_cmp);
            self.end_epoch(self.samples[(self.samples.len() - 1) / 2]);
            self.samples.clear();
            self.delivered = 0;
        }
    }

    /// The receiver has left lent pages unread for a probe timeout. Only a copy lets their sender go on, so lending has lost.
    pub fn on_receiver_away(&mut self) {
        if self.lends() {
            *self = Self { lead: if self.lends { 0 } else { (self.lead + 1).min(LEAD_MAX) }, ..Self::default() };
        }
    }

    fn end_epoch(&mut self, cost: f32) {
        if !self.is_trial() {
            (self.cost, self.epochs) = (cost, self.epochs + 1);
            return;
        }
        let (lent, copied) = if self.lends { (self.cost, cost) } else { (cost, self.cost) };
        let wins = (lent * tuning().lend_margin < copied) != self.lends;
        self.lends ^= wins && self.lead == 0;
        self.lead = if wins { 0 } else { (self.lead + 1).min(LEAD_MAX) };
        self.epochs = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 1 MiB bodies that is lent, where one takes so many microseconds each way. The receiver is late for
    /// a random part of them, which is `late` in a hundred.
    fn share(lending: &mut Lending, lent: u64, copied: u64, late: u32) -> f64 {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut send = |_: &_| {
            let (lends, wait) = (lending.lends(), if rng.u32(..100) < late { rng.u64(..50_000) } else { 0 });
            lending.on_delivered(1 << 20, Duration::from_micros(wait + if lends { lent } else { copied }), true);
            lends
        };
        (0..10_000).filter(&mut send).count() as f64 / 10_000.0
    }

    #[test]
    fn the_faster_way_is_kept_and_copying_wins_a_tie() {
        let mut lending = Lending::new(false);
        assert!(!lending.lends());
        assert!(share(&mut lending, 200, 300, 0) > 0.9);
        assert!(share(&mut lending, 200, 200, 0) < 0.1);
        assert!(share(&mut lending, 300, 200, 0) < 0.1);
        assert!(share(&mut lending, 200, 300, 0) > 0.9);
    }

    #[test]
    fn a_receiver_that_is_often_late_does_not_sway_the_choice() {
        assert!(share(&mut Lending::new(false), 200, 300, 25) > 0.9);
        assert!(share(&mut Lending::new(false), 300, 200, 25) < 0.1);
    }
}
