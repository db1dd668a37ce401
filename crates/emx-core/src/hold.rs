//! Bounds how long a small send waits to share a packet, where its caller goes on to compute.
//!
//! The standby thread's ticks are too far apart for that behind a caller that has been spinning. So a timer covers the
//! sends that are held. A caller that keeps holding sends pushes it back before it runs out, at the cost of one system
//! call in each [`PERIOD`], and nobody is woken.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use emx_link::wait::Timer;
use emx_proto::Time;

use crate::backend::Backend;
use crate::endpoint::Hub;

/// The longest that a send is held.
const LIMIT: Duration = Duration::from_millis(1);
/// One setting of the timer covers the sends that are held within this long.
const PERIOD: Duration = Duration::from_micros(750);

pub(crate) struct HoldTimer {
    pub timer: Timer,
    /// The timer covers the sends that were held before this [`Time`].
    covers: AtomicU64,
}

impl HoldTimer {
    pub fn new() -> io::Result<Self> {
        Ok(Self { timer: Timer::new()?, covers: AtomicU64::new(0) })
    }

    /// Every caller does this before it lets go of the lock.
    #[inline]
    pub fn cover(&self, backend: &mut Backend) {
        if let Some(since) = backend.held_since().filter(|since| since.0 >= self.covers.load(Relaxed)) {
            self.restart(backend, since);
        }
    }

    /// What is held leaves now, since some of it may have been waiting for the last setting to run out.
    #[cold]
    fn restart(&self, backend: &mut Backend, now: Time) {
        backend.send_held();
        self.covers.store((now + PERIOD).0, Relaxed);
        self.timer.set(Some(LIMIT));
    }
}

impl<S> Hub<S> {
    /// For the standby thread, once the timer has run out. If a caller has the lock, that one sends what is held.
    pub(crate) fn on_hold_timer(&self) {
        self.hold.timer.drain();
        self.hold.covers.store(0, Relaxed);
        if let Some(mut locked) = self.try_lock() {
            locked.driver.send_held();
            self.rouse(&mut locked);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::time::Duration;

    use crate::{Buffer, Context, Endpoint, Label, Memory, SendMode, Settings};

    #[test]
    fn no_send_is_left_held_without_the_timer_running() {
        let settings = Settings::from_pairs([("EMX_LINKS", "udp"), ("EMX_INTERFACES", "lo")], None).unwrap();
        let [a, b] = [(); 2].map(|()| Endpoint::open(&settings, ()).unwrap());
        let peer = a.lock().add_peer(b.address()).unwrap();
        let _ = a.lock().send(peer, Label::default(), Memory::nothing(), SendMode::Delivered, Context(0, 0));
        a.wait(None, |guard| guard.next_completion());
        a.stop_standby();
        let mut held = 0;
        for _ in 0..200 {
            let mut guard = a.lock();
            guard.expect_more();
            let _ = guard.send(peer, Label::default(), Memory::nothing(), SendMode::Standard, Context(0, 0));
            drop(guard);
            if a.hub.lock().driver.held_since().is_some() {
                held += 1;
                assert!(emx_link::wait::sleep(&[a.hub.hold.timer.as_fd()], Some(Duration::from_secs(20))).any());
                a.hub.on_hold_timer();
                assert!(a.hub.lock().driver.held_since().is_none());
            }
        }
        assert!(held > 0);
    }
}
