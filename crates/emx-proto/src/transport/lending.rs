//! Whether large bodies are lent to a stream or copied into it.
//!
//! Lending saves a copy, and costs some work for each page. Which weighs more depends on the processor, the device and the
//! size, by a third either way. So the other way is tried now and then, and the one that delivers faster is kept.

use std::time::Duration;

use crate::tuning::tuning;

/// The most trials in a row that count for the way in use.
const LEAD_MAX: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Lending {
    /// The way in use, outside trials.
    copies: bool,
    /// How sure that is. Trials are further apart, the more so.
    lead: u8,
    /// The epochs since the last trial.
    epochs: u8,
    /// What this epoch has delivered, and the nanoseconds for which that was under way.
    bytes: u32,
    busy: f32,
    /// The last epoch's nanoseconds for a byte.
    cost: f32,
}

impl Lending {
    fn is_trial(&self) -> bool {
        self.epochs == 2 << self.lead
    }

    #[inline]
    pub fn lends(&self) -> bool {
        self.copies == self.is_trial()
    }

    /// Large bodies have been under way for `busy` more, and `bytes` more of them are delivered.
    pub fn record(&mut self, bytes: usize, busy: Duration) {
        self.bytes = self.bytes.saturating_add(bytes as u32);
        self.busy += busy.as_nanos() as f32;
        if (self.bytes as usize) < tuning().lend_epoch {
            return;
        }
        let cost = std::mem::take(&mut self.busy) / std::mem::take(&mut self.bytes) as f32;
        if !self.is_trial() {
            (self.cost, self.epochs) = (cost, self.epochs + 1);
            return;
        }
        let wins = cost * tuning().lend_margin < self.cost;
        self.copies ^= wins && self.lead == 0;
        self.lead = if wins { 0 } else { (self.lead + 1).min(LEAD_MAX) };
        self.epochs = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 1 MiB bodies that is lent, where one takes so many microseconds each way.
    fn share(lending: &mut Lending, lent: u64, copied: u64) -> f64 {
        let mut send = |_: &_| {
            let lends = lending.lends();
            lending.record(1 << 20, Duration::from_micros(if lends { lent } else { copied }));
            lends
        };
        (0..10_000).filter(&mut send).count() as f64 / 10_000.0
    }

    #[test]
    fn the_faster_way_is_kept_and_a_tie_changes_nothing() {
        let mut lending = Lending::default();
        assert!(share(&mut lending, 200, 300) > 0.9);
        assert!(share(&mut lending, 200, 200) > 0.9);
        assert!(share(&mut lending, 300, 200) < 0.1);
        assert!(share(&mut lending, 200, 200) < 0.1);
        assert!(share(&mut lending, 200, 300) > 0.9);
    }
}
