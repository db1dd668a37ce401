//! A timer that one thread sets and another sleeps on.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr};

use crate::sys::{check, context};

/// Its descriptor is readable from when it runs out until it is set again.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    /// A timer that is stopped.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = check(unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_NONBLOCK | libc::TFD_CLOEXEC) })
            .map_err(context("cannot open a timerfd"))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Starts the timer anew, or stops it. Either way it no longer counts as run out.
    pub fn set(&self, after: Option<Duration>) {
        // SAFETY: zeros are a valid `itimerspec`, and mean a stopped timer.
        let mut time: libc::itimerspec = unsafe { mem::zeroed() };
        if let Some(after) = after.map(|after| after.max(Duration::from_nanos(1))) {
            time.it_value.tv_sec = after.as_secs().min(i32::MAX as u64) as _;
            time.it_value.tv_nsec = after.subsec_nanos() as _;
        }
        // SAFETY: `time` outlives the call, which cannot fail for a timer and a time in range.
        unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &time, ptr::null_mut()) };
    }

    /// Makes a timer that has run out unreadable. One that has been set since goes on.
    pub fn drain(&self) {
        let mut count = 0_u64;
        // SAFETY: `count` is writable for its length.
        unsafe { libc::read(self.0.as_raw_fd(), (&raw mut count).cast(), size_of_val(&count)) };
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
