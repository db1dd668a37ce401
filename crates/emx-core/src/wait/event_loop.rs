//! How a caller's own event loop waits: as a watcher, on the endpoint's one descriptor.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use super::descriptor::Descriptor;
use super::lock::{Guard, Locked};

impl<S> Guard<'_, S> {
    /// A descriptor for `poll` or `epoll`, which stays open for as long as the endpoint lives.
    /// It means something only after [`Guard::arm`].
    pub fn descriptor(&mut self) -> io::Result<RawFd> {
        let descriptor = match &mut self.locked().descriptor {
            Some(descriptor) => descriptor,
            none => none.insert(Box::new(Descriptor::open()?)),
        };
        Ok(descriptor.as_raw_fd())
    }

    /// `true`: the descriptor is not readable, and turns so once there is work to do or
    /// [`Guard::events`] changes, or at [`Guard::wake`]. `false`: make progress, and try again.
    pub fn arm(&mut self) -> bool {
        self.disarm();
        let Some(bell) = self.locked().descriptor.as_ref().map(|it| it.bell.clone()) else { return false };
        let Some(alarm) = self.watch(&bell) else { return false };
        let Some(ready) = self.locked().descriptor.as_mut().and_then(|it| it.set(&alarm)) else { return true };
        self.disarm();
        self.locked().backend.after_sleep(Some(ready));
        false
    }

    /// Says that nobody sleeps on the descriptor any more, which saves ringing it.
    #[inline]
    pub fn disarm(&mut self) {
        if let Locked { descriptor: Some(descriptor), waiters, .. } = self.locked() {
            waiters.stop_watching(|bell| Arc::ptr_eq(bell, &descriptor.bell));
        }
    }
}
