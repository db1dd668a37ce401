//! What a backend gives a thread to sleep on, and what it hears back.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use emx_link::wait::{self, Ready, Set, Waker};
use emx_proto::Time;
use smallvec::SmallVec;

/// The key of the sleeper's own waker. The keys below it are the backend's to give out.
pub(crate) const WAKER: usize = Set::TIMER - 1;

/// What a thread needs to sleep until the backend has work.
pub(crate) struct Alarm {
    /// Descriptors with their keys, which they may share. Each stays open for as long as the backend lives, since
    /// sleepers watch them by number: a link whose sockets come and go keeps them in a [`Set`] of its own.
    pub fds: SmallVec<[(usize, RawFd); 8]>,
    pub at: Time,
    pub timeout: Option<Duration>,
}

impl Alarm {
    /// An alarm with no descriptors and no deadline.
    pub fn never() -> Self {
        Self { fds: SmallVec::new(), at: Time::NEVER, timeout: None }
    }

    /// An alarm for `at`, with no descriptors yet.
    pub fn at(at: Time, now: Time) -> Self {
        Self { at, timeout: (at != Time::NEVER).then(|| at - now), ..Self::never() }
    }

    /// Ends the sleep too when one of `fds` is readable or has an error, which is then told by `key`.
    pub fn watch(&mut self, key: usize, fds: impl IntoIterator<Item = impl AsFd>) {
        debug_assert!(key < WAKER);
        self.fds.extend(fds.into_iter().map(|fd| (key, fd.as_fd().as_raw_fd())));
    }

    /// Ends the sleep too when `other` would. They are of different backends, so `at` no longer means anything.
    pub fn merge(&mut self, other: Self) {
        self.fds.extend(other.fds);
        self.timeout = self.timeout.into_iter().chain(other.timeout).min();
    }

    /// Sleeps until the alarm or `waker`, for `longest` at most. Returns the keys that are ready.
    pub fn sleep(&self, waker: &Waker, longest: Option<Duration>) -> Ready {
        let fds = self.fds.iter().copied().chain([(WAKER, waker.as_fd().as_raw_fd())]);
        let ready = wait::sleep_keyed(fds, self.timeout.into_iter().chain(longest).min());
        if ready.has(WAKER) {
            waker.drain();
        }
        ready
    }
}
