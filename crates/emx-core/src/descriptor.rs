//! One descriptor that stands for the whole endpoint in a caller's own event loop.
//!
//! A thread that sleeps on it is not the leader: nothing says that it will come back, so blocking
//! calls and the standby thread go on as if it were away, and ring the descriptor if they take
//! what it was waiting for.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use emx_link::wait::{Set, Waker};
use emx_proto::Time;

use crate::Guard;
use crate::alarm::{Alarm, WAKER as BELL};
use crate::endpoint::Locked;

#[derive(Debug)]
pub(crate) struct Descriptor {
    set: Set,
    bell: Waker,
    /// The links' descriptors that are in the set.
    members: Vec<(usize, RawFd)>,
    timer: Time,
    /// Until when its owner may sleep, and the count of events that it has seen.
    promise: (Time, u64),
}

impl Descriptor {
    fn open() -> io::Result<Self> {
        let (set, bell) = (Set::new()?, Waker::new()?);
        set.add(bell.as_fd().as_raw_fd(), BELL)?;
        Ok(Self { set, bell, members: Vec::new(), timer: Time::NEVER, promise: (Time(0), 0) })
    }

    /// Makes it readable if its owner sleeps on an understanding that no longer holds, and tells whether it did.
    pub fn ring_if_stale(&self, events: u64, stirred: bool, deadline: impl FnOnce() -> Time) -> bool {
        let stale = stirred || events != self.promise.1 || deadline() < self.promise.0;
        if stale {
            self.bell.wake();
        }
        stale
    }

    /// A link that the kernel refuses to watch is left to the standby thread, and tried again next time.
    fn watch(&mut self, alarm: &Alarm) {
        self.members.extract_if(.., |member| !alarm.fds.contains(member)).for_each(|(_, fd)| self.set.remove(fd));
        for &(key, fd) in &alarm.fds {
            if !self.members.contains(&(key, fd)) && self.set.add(fd, key).is_ok() {
                self.members.push((key, fd));
            }
        }
    }
}

impl<S> Guard<'_, S> {
    /// A descriptor for `poll` or `epoll`, which stays open for as long as the endpoint lives.
    /// It means something only after [`Guard::arm`].
    pub fn descriptor(&mut self) -> io::Result<RawFd> {
        let descriptor = match &mut self.locked().sleepers.descriptor {
            Some(descriptor) => descriptor,
            none => none.insert(Box::new(Descriptor::open()?)),
        };
        Ok(descriptor.set.as_fd().as_raw_fd())
    }

    /// `true`: the descriptor is not readable, and turns so once there is work to do or
    /// [`Guard::events`] changes, or at [`Guard::wake`]. `false`: make progress, and try again.
    pub fn arm(&mut self) -> bool {
        let events = self.events();
        self.disarm();
        let (hub, Locked { driver, sleepers, .. }) = (self.hub(), self.locked());
        let (Some(descriptor), Some(alarm)) = (&mut sleepers.descriptor, driver.prepare_sleep()) else { return false };
        descriptor.watch(&alarm);
        let ready = descriptor.set.ready();
        if ready.has(BELL) {
            descriptor.bell.drain();
        }
        // Setting a timer costs more than an early wake-up now and then.
        if alarm.at < descriptor.timer || ready.has(Set::TIMER) {
            descriptor.set.set_timer(alarm.timeout);
            descriptor.timer = alarm.at;
        }
        if alarm.fds.iter().any(|&(key, _)| ready.has(key)) {
            driver.after_sleep(Some(ready));
            return false;
        }
        descriptor.promise = (alarm.at, events);
        // Other sleepers hear of what has happened so far, so that it does not count as news here.
        hub.rouse(self.locked());
        self.locked().sleepers.armed = true;
        true
    }

    /// Says that nobody sleeps on the descriptor any more, which saves ringing it.
    #[inline]
    pub fn disarm(&mut self) {
        self.locked().sleepers.armed = false;
    }
}
