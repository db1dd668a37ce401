//! When a thread that polls gives its core to another.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use emx_link::wait;

use crate::settings::Wait;

/// A thread that has found nothing for this long yields once, to learn whether its core is shared.
const YIELD_EVERY: Duration = Duration::from_micros(80);
/// After a yield that ran another thread, so many more are made on trust,
const TRUSTED_YIELDS: u32 = 16;
/// and the core then counts as shared until so many in a row have come straight back. The scheduler often lets
/// several do so while the other thread waits, and each wrong verdict costs that thread [`YIELD_EVERY`].
const CHECKED_YIELDS: u32 = 32;

#[derive(Debug, Default)]
pub(crate) struct Courtesy {
    /// How long nothing had come for at the last yield.
    yielded_after: Duration,
}

impl Courtesy {
    /// `crowded` is above zero while another thread has lately been seen to want the core.
    #[inline]
    pub fn should_yield(&mut self, policy: Wait, crowded: &AtomicU32, idle: Duration) -> bool {
        self.yielded_after = self.yielded_after.min(idle);
        let yields = match policy {
            Wait::Auto => idle - self.yielded_after > YIELD_EVERY || crowded.load(Relaxed) > 0,
            policy => policy == Wait::Sleep,
        };
        if yields {
            self.yielded_after = idle;
        }
        yields
    }
}

/// Yields the core when dropped, if it holds a place to note whether another thread took it.
pub(crate) struct Yield<'a>(pub Option<&'a AtomicU32>);

impl Drop for Yield<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(crowded) = self.0 {
            yield_and_note(crowded);
        }
    }
}

#[inline(never)]
fn yield_and_note(crowded: &AtomicU32) {
    let left = crowded.load(Relaxed);
    // Time cannot tell: on a slow machine a bare yield takes as long as a switch on a fast one.
    let before = (left <= CHECKED_YIELDS).then(wait::switches);
    wait::yield_now();
    let switched = before.is_some_and(|before| wait::switches() != before);
    crowded.store(if switched { TRUSTED_YIELDS + CHECKED_YIELDS } else { left.saturating_sub(1) }, Relaxed);
}
