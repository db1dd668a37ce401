//! Flow control by credit: how an endpoint shares its room for unexpected messages among its peers.

use std::time::Duration;

use emx_wire::{Credit, MessageNumber};

use crate::EAGER_MAX;
use crate::memory::{TINY, charge};
use crate::tuning::tuning;

/// Above what is ever in flight to one peer, so that credit never slows a stream.
pub(crate) const WINDOW_MAX: usize = 4 << 20;
/// How far a peer may run ahead in messages. It also bounds those that wait for an earlier one.
const MESSAGE_WINDOW: u64 = 16_384;
/// No credit for more messages is given while this many are unexpected, or one for each
/// [`TINY`] bytes of a pool so large that this is more.
const ENVELOPES_MAX: usize = 4 << 20;

/// The endpoint's room for unexpected payload. What is held and promised never exceeds it.
#[derive(Debug)]
pub(crate) struct Pool {
    size: usize,
    pub held: usize,
    promised: usize,
    pub sessions: usize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, held: 0, promised: 0, sessions: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// What any peer is promised. Promises cannot be taken back, so past `credit_start` for each, this falls faster than
    /// peers come. Ten thousand then leave a third of the pool to those that use their credit.
    fn share(&self) -> usize {
        let even = self.size / (4 * self.sessions.max(1));
        let start = tuning().credit_start.max(1);
        if even >= start { even } else { (even * even / start).max(even / 4) }
    }

    pub fn free(&self) -> usize {
        self.size.saturating_sub(self.held + self.promised)
    }
}

/// The endpoint's room for copies of messages whose sends have been reported complete.
#[derive(Debug)]
pub(crate) struct Copies {
    size: usize,
    pub held: usize,
    /// How far stalled injects may go beyond the size.
    overdraft: usize,
}

impl Copies {
    pub fn new(size: usize) -> Self {
        Self { size, held: 0, overdraft: 0 }
    }

    /// Bodies that stay behind for want of credit may not take the last eighth, so that one full peer never blocks sends
    /// to the others.
    #[inline]
    pub fn has_room(&self, charge: usize, is_credited: bool) -> bool {
        self.held + charge <= if is_credited { self.size } else { self.size - self.size / 8 }
    }

    /// For an inject whose peer has taken nothing for the length of `stall`. Its caller may retry for ever, while the peer
    /// waits for a later message. So the room grows with the longest stall, until half of it is free again.
    #[cold]
    pub fn overdraw(&mut self, charge: usize, stall: Duration) -> bool {
        let earned = stall.saturating_sub(tuning().overdraft_after).as_secs_f64() * tuning().overdraft_rate as f64;
        self.overdraft = (earned as usize).max(if 2 * self.held > self.size { self.overdraft } else { 0 });
        self.overdraft > 0 && self.held + charge <= self.size + self.overdraft
    }
}

/// What the peer lets this end send.
#[derive(Debug)]
pub(crate) struct Allowance {
    next: MessageNumber,
    credit: Credit,
    spent: u64,
}

impl Allowance {
    pub fn new(first: MessageNumber) -> Self {
        Self { next: first, credit: Credit::default(), spent: 0 }
    }

    /// The number that the next message gets.
    #[inline]
    pub fn next(&self) -> MessageNumber {
        self.next
    }

    #[inline]
    pub fn bytes_left(&self) -> usize {
        (self.credit.bytes - self.spent) as usize
    }

    #[inline]
    pub fn numbers_left(&self) -> u64 {
        self.credit.messages.0.saturating_sub(self.next.0)
    }

    /// Whether a message of `len` bytes can have its number now. Credit that is not tight is on its way, and is better
    /// waited for than done without.
    #[inline]
    pub fn admits(&self, len: usize) -> bool {
        self.next < self.credit.messages && (len > EAGER_MAX || charge(len) <= self.bytes_left() || self.credit.tight)
    }

    /// Whether the peer has said that many bytes wait for its receives.
    pub fn peer_lags(&self) -> bool {
        self.credit.lags
    }

    /// Whether the peer takes no more envelopes.
    pub fn is_exhausted(&self) -> bool {
        self.credit.serial > 0 && self.numbers_left() == 0
    }

    #[inline]
    pub fn take_number(&mut self, charge: usize) -> MessageNumber {
        self.spent += charge as u64;
        self.next.0 += 1;
        MessageNumber(self.next.0 - 1)
    }

    pub fn refund(&mut self, charge: usize) {
        self.spent -= charge as u64;
    }

    /// Returns whether `credit` is news.
    pub fn on_credit(&mut self, credit: Credit) -> bool {
        let is_news = credit.serial > self.credit.serial && credit.bytes >= self.spent;
        if is_news {
            self.credit = credit;
        }
        is_news
    }
}

/// What one peer has been promised.
#[derive(Debug)]
pub(crate) struct Grant {
    given: Credit,
    /// The part of `given.bytes` that no message has been seen to use.
    unused: usize,
    window: usize,
}

impl Grant {
    pub fn new(first: MessageNumber) -> Self {
        Self {
            given: Credit { messages: first, tight: true, ..Credit::default() },
            unused: 0,
            window: tuning().credit_start / 2,
        }
    }

    #[inline]
    pub fn allows(&self, number: MessageNumber) -> bool {
        number < self.given.messages
    }

    /// Books a message. `false`: the peer had no credit for it.
    #[inline]
    pub fn spend(&mut self, pool: &mut Pool, charge: usize) -> bool {
        let Some(unused) = self.unused.checked_sub(charge) else { return false };
        self.unused = unused;
        pool.promised -= charge;
        true
    }

    /// Whether half of either window is used.
    #[inline]
    pub fn is_low(&self, next: MessageNumber) -> bool {
        self.unused < self.window / 2 || self.lacks_messages(next)
    }

    #[inline]
    pub fn lacks_messages(&self, next: MessageNumber) -> bool {
        self.given.messages.0 < next.0 + MESSAGE_WINDOW / 2
    }

    /// New credit, where there is something worth telling. A peer that has not been told that
    /// credit is tight waits for it, so it must be left enough for any eager message.
    pub fn renew(&mut self, pool: &mut Pool, next: MessageNumber, unexpected: usize) -> Option<Credit> {
        let earned = (self.given.bytes as usize).min(pool.free() / tuning().busy_peers);
        let share = pool.share().max(earned).min(self.unused + pool.free() / 4);
        let window = share.min(2 * self.window).min(WINDOW_MAX);
        let more = if window >= 2 * self.unused { window - self.unused } else { 0 };
        let tight = self.unused + more < EAGER_MAX;
        let roomy = unexpected < ENVELOPES_MAX.max(pool.size / TINY);
        let messages = self.lacks_messages(next) && roomy;
        self.window = window.max(2 * EAGER_MAX);
        if more == 0 && !messages && tight == self.given.tight {
            return None;
        }
        self.unused += more;
        pool.promised += more;
        self.given = Credit {
            serial: self.given.serial + 1,
            bytes: self.given.bytes + more as u64,
            messages: if roomy { MessageNumber(next.0 + MESSAGE_WINDOW) } else { self.given.messages },
            tight,
            lags: pool.held > tuning().lagging,
        };
        Some(self.given)
    }

    /// Takes back what a peer that is gone will never use.
    pub fn revoke(&mut self, pool: &mut Pool) {
        pool.promised -= std::mem::take(&mut self.unused);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdraft_follows_the_longest_stall_and_ends_when_the_room_is_free() {
        let (mut copies, after) = (Copies { held: 1000, ..Copies::new(1000) }, tuning().overdraft_after);
        assert!(!copies.has_room(1, true) && !copies.overdraw(1, after));
        assert!(copies.overdraw(60_000, after + Duration::from_millis(1)) && !copies.overdraw(70_000, after));
        assert!(copies.overdraw(60_000, Duration::ZERO));
        copies.held = 500;
        assert!(!copies.overdraw(1, Duration::ZERO));
    }

    #[test]
    fn a_few_busy_peers_among_ten_thousand_get_credit_for_any_eager_message() {
        let (mut pool, next) = (Pool::new(64 << 20), MessageNumber(0));
        let mut meet = |_| {
            let mut grant = Grant::new(next);
            pool.sessions += 1;
            grant.renew(&mut pool, next, 0);
            grant
        };
        let mut grants: Vec<Grant> = (0..10_000).map(&mut meet).collect();
        for grant in &mut grants[9974..] {
            for _ in 0..12 {
                grant.spend(&mut pool, grant.unused);
                grant.renew(&mut pool, next, 0);
            }
            assert!(!grant.given.tight, "{grant:?}");
        }
    }

    #[test]
    fn the_pool_is_never_overdrawn_and_no_peer_waits_untold() {
        let (mut rng, next) = (fastrand::Rng::with_seed(3), MessageNumber(0));
        let mut pool = Pool { sessions: 20, ..Pool::new(8 << 20) };
        let mut grants: Vec<Grant> = (0..20).map(|_| Grant::new(next)).collect();
        for _ in 0..50_000 {
            let (grant, charge) = (&mut grants[rng.usize(..20)], 1 << rng.u32(5..16));
            if grant.spend(&mut pool, charge) {
                pool.held += charge;
            }
            if grant.is_low(next) {
                grant.renew(&mut pool, next, 0);
            }
            assert!(grant.given.tight || grant.unused >= EAGER_MAX);
            assert!(pool.held + pool.promised <= pool.size);
            if rng.u32(..5000) == 0 {
                pool.held = 0;
            }
        }
    }
}
