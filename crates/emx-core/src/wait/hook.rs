//! The function by which the standby thread calls the layer above, and its timer.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const NEVER: u64 = u64::MAX;

pub(super) struct Hook<F> {
    pub function: OnceLock<F>,
    opened: Instant,
    /// When it is next due, in nanoseconds since `opened`. Written only under the endpoint's lock.
    due_at: AtomicU64,
}

impl<F> Hook<F> {
    pub fn new() -> Self {
        Self { function: OnceLock::new(), opened: Instant::now(), due_at: AtomicU64::new(NEVER) }
    }

    /// Makes it due at `at` or earlier. Returns whether that is earlier than before.
    #[inline]
    pub fn schedule(&self, at: Instant) -> bool {
        let at = u64::try_from(at.saturating_duration_since(self.opened).as_nanos()).unwrap_or(NEVER);
        let is_earlier = at < self.due_at.load(Relaxed);
        if is_earlier {
            self.due_at.store(at, Relaxed);
        }
        is_earlier
    }

    pub fn unschedule(&self) {
        self.due_at.store(NEVER, Relaxed);
    }

    pub fn is_due(&self) -> bool {
        self.limit(None) == Some(Duration::ZERO)
    }

    /// How long the standby thread may sleep, if it would otherwise for `longest`.
    pub fn limit(&self, longest: Option<Duration>) -> Option<Duration> {
        let due_at = Some(self.due_at.load(Relaxed)).filter(|&at| at != NEVER);
        let left = due_at.map(|at| Duration::from_nanos(at).saturating_sub(self.opened.elapsed()));
        left.into_iter().chain(longest).min()
    }
}
