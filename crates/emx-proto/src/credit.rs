//! Receiver credit: how an endpoint shares its room for unexpected messages among its peers.

use emx_wire::{Credit, MessageNumber};

use crate::EAGER_MAX;
use crate::memory::TINY;

/// What a new peer gets. A window doubles each time that it is used up.
const WINDOW_START: usize = 4 * EAGER_MAX;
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

    pub fn free(&self) -> usize {
        self.size.saturating_sub(self.held + self.promised)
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
            window: WINDOW_START / 2,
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
        let share = (pool.size / (4 * pool.sessions.max(1))).min(self.unused + pool.free() / 4);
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
