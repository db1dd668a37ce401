//! A network namespace of one's own, for the raw link.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

/// Moves this thread, and the threads and processes that it starts later, to a namespace with only loopback.
/// It needs root.
pub fn enter() -> io::Result<()> {
    let check = |status| if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: the request is plain bits, and outlives the call.
    check(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })
}
