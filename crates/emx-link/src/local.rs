//! Datagrams within this host, each with the kernel's word for whether this user sent it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::unix::{self, Name};

/// The user who owns the files that this process makes.
pub fn effective_user() -> u32 {
    // SAFETY: the call takes no pointers, and cannot fail.
    unsafe { libc::geteuid() }
}

/// A socket with an abstract name, which never blocks.
#[derive(Debug)]
pub struct Socket(OwnedFd);

/// Where a datagram came from.
#[derive(Debug)]
pub struct Heard {
    /// How much of it is in the buffer.
    pub len: usize,
    /// The sender's abstract name, if it has one.
    pub from: Option<String>,
    /// Whether the sender has this process's real uid.
    pub same_user: bool,
}

impl Socket {
    /// Fails with `AddrInUse` where the name is taken.
    pub fn bind(name: &str) -> io::Result<Self> {
        unix::bind(&Name::new(name.bytes())).map(Self)
    }

    /// Fails with `ConnectionRefused` where nothing has the name `to`.
    pub fn send(&self, to: &str, bytes: &[u8]) -> io::Result<()> {
        unix::send(self.0.as_fd(), Some(&Name::new(to.bytes())), bytes, None)
    }

    /// Takes the oldest datagram that waits.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<Heard> {
        let received = unix::receive_bytes(self.0.as_fd(), buffer)?;
        // SAFETY: the call takes no pointers, and cannot fail.
        let user = unsafe { libc::getuid() };
        Some(Heard {
            len: received.len.min(buffer.len()),
            from: received.from.text(),
            same_user: received.sender.is_some_and(|sender| sender.uid == user),
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether some socket has the name. It disturbs nobody.
pub fn is_bound(name: &str) -> bool {
    unix::unbound().and_then(|probe| unix::connect(probe.as_fd(), &Name::new(name.bytes()))).is_ok()
}
