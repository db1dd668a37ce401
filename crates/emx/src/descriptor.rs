//! An endpoint in a program's own event loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use crate::{Endpoint, Result, operation};

/// A file descriptor for `epoll`, `poll` or a runtime's reactor, from [`Endpoint::descriptor`].
///
/// Call [`poll`](Self::poll) until it returns `false`, and then wait for the descriptor to be readable, by level or by
/// edge. Use one descriptor of an endpoint at a time.
///
/// ```
/// # use std::os::fd::AsRawFd;
/// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
/// # endpoint.send(endpoint.add_peer(&endpoint.address())?, 1, "hello")?;
/// let mut descriptor = endpoint.descriptor()?;
/// let request = endpoint.post_receive(1, vec![0; 64]);
/// while !request.is_done() {
///     if !descriptor.poll() {
///         let mut entry = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
///         unsafe { libc::poll(&mut entry, 1, -1) };
///     }
/// }
/// # Ok::<(), emx::Error>(())
/// ```
#[derive(Debug)]
pub struct Descriptor<'a> {
    endpoint: &'a Endpoint,
    fd: RawFd,
    /// What had happened by the last `true`.
    seen: Option<(u64, u64)>,
}

impl Endpoint {
    /// A descriptor that turns readable when the endpoint needs attention.
    ///
    /// Futures need none. But while one exists and is served, a future that has gone to sleep is woken by the thread
    /// that serves it, which saves a switch between threads.
    pub fn descriptor(&self) -> Result<Descriptor<'_>> {
        let mut guard = self.core.lock();
        let fd = guard.descriptor()?;
        guard.state().tasks.descriptors += 1;
        Ok(Descriptor { endpoint: self, fd, seen: None })
    }
}

impl Descriptor<'_> {
    /// Does a round of the endpoint's work, without sleeping.
    ///
    /// `true`: something may have ended or arrived since the last call. Look at your requests, calls and probes, and
    /// call this again. `false`: nothing has, and the descriptor turns readable when something does.
    pub fn poll(&mut self) -> bool {
        let mut guard = self.endpoint.core.lock();
        guard.disarm();
        guard.spin(&mut emx_core::Spin::default());
        let now = Some((operation::reap(&mut guard).changes, guard.events()));
        std::mem::replace(&mut self.seen, now) != now || !guard.arm()
    }
}

impl AsRawFd for Descriptor<'_> {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl AsFd for Descriptor<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open for as long as the endpoint lives, which is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for Descriptor<'_> {
    fn drop(&mut self) {
        let mut guard = self.endpoint.core.lock();
        guard.disarm();
        guard.state().tasks.descriptors -= 1;
    }
}
