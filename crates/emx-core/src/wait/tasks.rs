//! How a future waits, which may neither block nor be relied on to come back.
//!
//! It spins by being polled again and again. Where a thread would then sleep, it hands the
//! endpoint over to the standby thread, whose hook wakes it.

use std::time::Instant;

use emx_proto::tuning::tuning;

use super::lock::Guard;
use super::spin::Spin;
use crate::settings::Wait;

impl<S> Guard<'_, S> {
    /// One round of progress for a task. Returns whether `EMX_WAIT` wants it to go on spinning.
    #[inline]
    pub fn spin(&mut self, spin: &mut Spin) -> bool {
        let idle = self.round();
        if self.shared.policy == Wait::Sleep {
            self.cancel_yield();
        }
        spin.goes_on(idle, self.shared.policy)
    }

    /// Reads what else has come, for a caller that can answer many messages at once. A round stops at the first.
    pub fn gather(&mut self) {
        for _ in 0..tuning().gather_rounds {
            let events = self.events();
            self.round();
            if self.events() == events {
                break;
            }
        }
        self.cancel_yield();
    }

    /// Makes the standby thread call its hook at `at` or earlier, whoever is making progress then. Any reminder that
    /// comes due cancels all others.
    #[inline]
    pub fn remind(&mut self, at: Instant) {
        if self.shared.hook.schedule(at) {
            self.shared.standby.wake();
        }
    }

    /// Wakes a task once the lock is let go, since a waker may run code that takes it.
    #[inline]
    pub fn wake_task(&mut self, waker: std::task::Waker) {
        self.locked().tasks.push(waker);
    }
}
