//! One descriptor that stands for the whole endpoint: a set of a bell, a timer and the links.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use emx_link::wait::{Ready, Set, Waker};
use emx_proto::Time;

use crate::alarm::{Alarm, WAKER};

pub(super) struct Descriptor {
    pub bell: Arc<Waker>,
    set: Set,
    /// The links' descriptors that are in the set, with their keys.
    links: Vec<(usize, RawFd)>,
    /// When the set's timer runs out.
    timer: Time,
}

impl Descriptor {
    pub fn open() -> io::Result<Self> {
        let (set, bell) = (Set::new()?, Arc::new(Waker::new()?));
        set.add(bell.as_fd().as_raw_fd(), WAKER)?;
        Ok(Self { bell, set, links: Vec::new(), timer: Time::NEVER })
    }

    /// Makes it unreadable until `alarm` or the bell, unless a link is ready, which it returns.
    pub fn set(&mut self, alarm: &Alarm) -> Option<Ready> {
        self.links.extract_if(.., |link| !alarm.fds.contains(link)).for_each(|(_, fd)| self.set.remove(fd));
        for &(key, fd) in &alarm.fds {
            // A link that the kernel refuses to watch is left to the standby thread, and tried again next time.
            if !self.links.contains(&(key, fd)) && self.set.add(fd, key).is_ok() {
                self.links.push((key, fd));
            }
        }
        let ready = self.set.ready();
        if ready.has(WAKER) {
            self.bell.drain();
        }
        // Setting a timer costs more than an early wake-up now and then.
        if alarm.at < self.timer || ready.has(Set::TIMER) {
            self.set.set_timer(alarm.timeout);
            self.timer = alarm.at;
        }
        alarm.fds.iter().any(|&(key, _)| ready.has(key)).then_some(ready)
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.set.as_fd().as_raw_fd()
    }
}
