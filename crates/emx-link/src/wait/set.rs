//! Many descriptors and a timer behind one descriptor, for a program that has its own event loop.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use super::{MAX_FDS, Ready, Timer};
use crate::sys::{check, context};

/// Readable while one of its members is, or once its timer has run out.
#[derive(Debug)]
pub struct Set {
    epoll: OwnedFd,
    timer: Timer,
}

impl Set {
    /// The index by which [`Set::ready`] tells of the timer.
    pub const TIMER: usize = MAX_FDS - 1;

    /// A set with no members, whose timer is stopped.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let epoll = check(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })
            .map_err(context("cannot open a descriptor to poll"))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let set = Self { epoll: unsafe { OwnedFd::from_raw_fd(epoll) }, timer: Timer::new()? };
        set.add(set.timer.as_fd().as_raw_fd(), Self::TIMER)?;
        Ok(set)
    }

    /// Adds a member, which [`Set::ready`] tells of by `index`.
    pub fn add(&self, fd: RawFd, index: usize) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, index).map_err(context("cannot watch a descriptor"))
    }

    /// Removes a member, if it is one.
    pub fn remove(&self, fd: RawFd) {
        let _ = self.control(libc::EPOLL_CTL_DEL, fd, 0);
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, index: usize) -> io::Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: index as u64 };
        // SAFETY: the event outlives the call, which neither reads nor closes `fd`.
        check(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), operation, fd, &mut event) }).map(drop)
    }

    /// Starts the timer anew, or stops it. Either way it no longer counts as run out.
    pub fn set_timer(&self, after: Option<Duration>) {
        self.timer.set(after);
    }

    /// Which members are readable now.
    pub fn ready(&self) -> Ready {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; MAX_FDS];
        // SAFETY: `events` is writable for its length.
        let count = unsafe { libc::epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), MAX_FDS as libc::c_int, 0) };
        events[..count.max(0) as usize].iter().fold(Ready::default(), |ready, event| {
            ready.with(event.u64 as usize, event.events & libc::EPOLLERR as u32 != 0)
        })
    }
}

impl AsFd for Set {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
