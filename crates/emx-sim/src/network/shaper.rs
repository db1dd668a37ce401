//! A queue that drains at a rail's rate.

use emx_proto::Time;

use crate::Rail;

#[derive(Clone, Default)]
pub(super) struct Shaper {
    /// When all that has passed is paid for, in picoseconds, so that rounding costs no rate.
    paid: i128,
}

const PICOS_A_SECOND: i128 = 1_000_000_000_000;

fn picos(rail: &Rail, bytes: usize) -> i128 {
    bytes as i128 * 8 * PICOS_A_SECOND / i128::from(rail.rate)
}

impl Shaper {
    /// The bytes that wait.
    pub fn queued(&self, now: Time, rail: &Rail) -> usize {
        ((self.paid - i128::from(now.0) * 1000).max(0) * i128::from(rail.rate) / (8 * PICOS_A_SECOND)) as usize
    }

    /// Queues `bytes`, and says when the last of them leaves. `burst` adds to the rail's.
    pub fn pass(&mut self, now: Time, rail: &Rail, bytes: usize, burst: usize) -> Time {
        self.paid = self.paid.max(i128::from(now.0) * 1000 - picos(rail, rail.burst + burst)) + picos(rail, bytes);
        now.max(Time((self.paid.max(0) / 1000) as u64))
    }
}
