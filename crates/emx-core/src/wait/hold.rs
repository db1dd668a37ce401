//! Bounds how long a small send is held for coalescing, where its caller goes on to compute.
//!
//! The standby thread's ticks are too far apart for that after a caller has been spinning, so a timer wakes it. A caller
//! that keeps holding sends restarts the timer before it runs out, once in each `hold_timer_period`.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use emx_link::wait::Timer;
use emx_proto::Time;
use emx_proto::tuning::tuning;

pub(super) struct HoldTimer {
    pub timer: Timer,
    /// The timer covers the sends that were held before this [`Time`].
    covers: AtomicU64,
}

impl HoldTimer {
    pub fn new() -> io::Result<Self> {
        Ok(Self { timer: Timer::new()?, covers: AtomicU64::new(0) })
    }

    #[inline]
    pub fn covers(&self, held_since: Time) -> bool {
        held_since.0 < self.covers.load(Relaxed)
    }

    /// The caller must send what is held, since some of it may have been waiting for the timer to run out.
    pub fn restart(&self, now: Time) {
        self.covers.store((now + tuning().hold_timer_period).0, Relaxed);
        self.timer.set(Some(tuning().hold_timer));
    }

    pub fn on_expiry(&self) {
        self.timer.drain();
        self.covers.store(0, Relaxed);
    }
}
