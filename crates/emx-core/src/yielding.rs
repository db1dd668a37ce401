//! Gives the core of a thread that polls to another, when [`YieldPolicy`] says so.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use emx_link::wait;
use emx_proto::poll::{YieldPolicy, YieldTimer};

use crate::settings::Wait;

/// `policy` holds a [`YieldPolicy`], which is updated outside the lock.
#[inline]
pub(crate) fn should_yield(timer: &mut YieldTimer, wait: Wait, policy: &AtomicU32, idle: Duration) -> bool {
    wait == Wait::Sleep || (wait == Wait::Auto && timer.is_due(YieldPolicy(policy.load(Relaxed)), idle))
}

/// Yields the core when dropped, if it holds a place to note what came of that.
pub(crate) struct Yield<'a>(pub Option<&'a AtomicU32>);

impl Drop for Yield<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(policy) = self.0 {
            yield_and_note(policy);
        }
    }
}

#[inline(never)]
fn yield_and_note(shared: &AtomicU32) {
    let policy = YieldPolicy(shared.load(Relaxed));
    // Time cannot tell a switch: on a slow machine a bare yield takes as long as a switch on a fast one.
    let (before, start) = (policy.counts_switches().then(wait::switches), Instant::now());
    wait::yield_now();
    let switched = before.is_some_and(|before| wait::switches() != before);
    shared.store(policy.after_yield(start.elapsed(), switched).0, Relaxed);
}
