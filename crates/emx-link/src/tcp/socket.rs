//! The system calls on one TCP socket. None blocks but [`Socket::drain`], and none raises `SIGPIPE`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use libc::{c_int, c_long};

use crate::sockaddr::Name;
use crate::sys::{self, check};

/// A packet waits this long for a neighbour that does not answer, and no queue holds one longer.
const DRAIN_MAX: Duration = Duration::from_secs(4);
/// Keepalives give a host that is gone up after 15 minutes, as resends do: seconds idle, seconds between, and how many.
const KEEPALIVE: [(c_int, c_int); 3] = [(libc::TCP_KEEPIDLE, 60), (libc::TCP_KEEPINTVL, 60), (libc::TCP_KEEPCNT, 14)];
/// Of `struct tcp_info`, as 32-bit words.
const TOTAL_RETRANS: usize = 25;
const BYTES_ACKED: usize = 30;
const ESTABLISHED: u8 = 1;
const CLOSE_WAIT: u8 = 8;
/// `SO_MEMINFO`, and the place in it of the bytes that queues and drivers hold.
const MEMINFO: c_int = 55;
const WMEM_ALLOC: usize = 2;

/// A listener, or one end of a connection.
#[derive(Debug)]
pub struct Socket(OwnedFd);

/// Turns "not now" into no bytes.
fn moved(result: c_long) -> io::Result<usize> {
    match check(result) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => Ok(0),
        result => result.map(|len| len as usize),
    }
}

pub(super) fn part(bytes: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}

impl Socket {
    fn open(v6: bool) -> io::Result<Self> {
        let socket = Self(sys::socket(if v6 { libc::AF_INET6 } else { libc::AF_INET }, libc::SOCK_STREAM, 0)?);
        // An accepted socket inherits these.
        socket.set(libc::SOL_TCP, libc::TCP_NODELAY, 1);
        socket.set(libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1);
        KEEPALIVE.into_iter().for_each(|(name, value)| socket.set(libc::SOL_TCP, name, value));
        Ok(socket)
    }

    /// The unspecified IPv6 address serves IPv4 too.
    pub(super) fn listen(at: SocketAddr) -> io::Result<Self> {
        let socket = Self::open(at.is_ipv6())?;
        socket.set(libc::SOL_IPV6, libc::IPV6_V6ONLY, 0);
        socket.set(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1);
        socket.call_with(libc::bind, &Name::new(&at, at.is_ipv6()))?;
        // SAFETY: the call takes no pointers.
        check(unsafe { libc::listen(socket.0.as_raw_fd(), libc::SOMAXCONN) }).map(|_| socket)
    }

    pub(super) fn connect(to: &SocketAddr, from: Option<IpAddr>) -> io::Result<Self> {
        let socket = Self::open(to.is_ipv6())?;
        if let Some(from) = from {
            socket.call_with(libc::bind, &Name::new(&SocketAddr::new(from, 0), to.is_ipv6()))?;
        }
        match socket.call_with(libc::connect, &Name::new(to, to.is_ipv6())) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    pub(super) fn accept(&self) -> io::Result<(Self, SocketAddr)> {
        let (mut from, mut room, flags) = (Name::default(), Name::ROOM, libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        // SAFETY: the name is writable for `room` bytes.
        let fd = check(unsafe { libc::accept4(self.0.as_raw_fd(), (&raw mut from).cast(), &mut room, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok((Self(unsafe { OwnedFd::from_raw_fd(fd) }), from.get()))
    }

    fn call_with(
        &self,
        call: unsafe extern "C" fn(c_int, *const libc::sockaddr, libc::socklen_t) -> c_int,
        name: &Name,
    ) -> io::Result<()> {
        // SAFETY: `bind` and `connect` only read the name, for its length.
        check(unsafe { call(self.0.as_raw_fd(), name.as_ptr().cast(), name.len()) }).map(drop)
    }

    /// All options can be done without.
    fn set(&self, level: c_int, name: c_int, value: c_int) {
        // SAFETY: an integer holds no pointer.
        let _ = unsafe { sys::set_option(self.0.as_fd(), level, name, &value) };
    }

    fn get<const N: usize>(&self, level: c_int, name: c_int) -> Option<[u32; N]> {
        let (mut words, mut len) = ([0u32; N], 4 * N as libc::socklen_t);
        // SAFETY: `words` is writable for `len` bytes.
        check(unsafe { libc::getsockopt(self.0.as_raw_fd(), level, name, words.as_mut_ptr().cast(), &mut len) })
            .ok()
            .map(|_| words)
    }

    /// Returns how many bytes it took. With `more`, they wait for those that follow.
    pub(super) fn send<const N: usize>(&self, parts: [&[u8]; N], more: bool) -> io::Result<usize> {
        let (mut parts, flags) = (parts.map(part), libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 });
        // SAFETY: zeros are a valid header. It leads only to the parts, which outlive the call and are only read.
        moved(unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), N as _);
            libc::syscall(libc::SYS_sendmsg, c_long::from(self.0.as_raw_fd()), &raw const message, c_long::from(flags))
        })
    }

    /// Moves up to `len` bytes from `pipe`, and returns how many. The call has no flag against `SIGPIPE`, so that is blocked.
    pub(super) fn splice_from(&self, pipe: BorrowedFd<'_>, len: usize) -> io::Result<usize> {
        // SAFETY: a signal set is plain bits, and every pointer is null or to a local that outlives its call.
        unsafe {
            let (mut broken, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigaddset(&mut broken, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &broken, &mut before);
            let (from, to, none) = (pipe.as_raw_fd(), self.0.as_raw_fd(), ptr::null_mut());
            let spliced = moved(libc::splice(from, none, to, none, len, libc::SPLICE_F_NONBLOCK) as c_long);
            // A call that has moved some bytes before it failed reports those, and has raised the signal all the same.
            if spliced.as_ref().ok() != Some(&len) && libc::sigismember(&before, libc::SIGPIPE) == 0 {
                libc::sigtimedwait(&broken, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            spliced
        }
    }

    /// Fills `first` and then `rest`, as far as bytes have come. The end of the stream is an error.
    pub fn read(&self, first: &mut [u8], rest: &mut [u8]) -> io::Result<usize> {
        let fd = c_long::from(self.0.as_raw_fd());
        // SAFETY: both parts are writable for their lengths, and zeros are a valid header.
        let len = unsafe {
            if first.is_empty() {
                libc::syscall(libc::SYS_recvfrom, fd, rest.as_mut_ptr(), rest.len(), 0usize, 0usize, 0usize)
            } else {
                let mut parts =
                    [first, rest].map(|it| libc::iovec { iov_base: it.as_mut_ptr().cast(), iov_len: it.len() });
                let mut message: libc::msghdr = mem::zeroed();
                (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
                libc::syscall(libc::SYS_recvmsg, fd, &raw mut message, 0usize)
            }
        };
        if len == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { moved(len) }
    }

    /// Whether it has been made, and not been reset.
    pub(super) fn is_connected(&self) -> bool {
        self.get(libc::SOL_TCP, libc::TCP_INFO)
            .is_some_and(|[first]| matches!(first.to_ne_bytes()[0], ESTABLISHED | CLOSE_WAIT))
    }

    pub(super) fn resends(&self) -> u32 {
        self.get::<{ TOTAL_RETRANS + 1 }>(libc::SOL_TCP, libc::TCP_INFO).map_or(0, |info| info[TOTAL_RETRANS])
    }

    /// How many bytes the peer's host has acknowledged. Linux tells from 4.1 on.
    pub(super) fn acked(&self) -> u64 {
        let info = self.get::<{ BYTES_ACKED + 2 }>(libc::SOL_TCP, libc::TCP_INFO);
        info.map_or(0, |[.., first, second]| {
            u64::from_ne_bytes(std::array::from_fn(|at| [first, second][at / 4].to_ne_bytes()[at % 4]))
        })
    }

    /// The bytes of its packets that have yet to leave the host. Linux tells from 4.12 on.
    pub(super) fn in_host(&self) -> Option<u32> {
        self.get::<{ WMEM_ALLOC + 1 }>(libc::SOL_SOCKET, MEMINFO).map(|info| info[WMEM_ALLOC])
    }

    /// Whether the peer's host has yet to acknowledge anything.
    pub(super) fn has_unacked(&self) -> bool {
        let mut bytes: c_int = 0;
        // SAFETY: the request, which sockets know as SIOCOUTQ, writes one integer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }

    /// Waits until none of its packets is in the host's queues. Returns whether any was.
    pub(super) fn drain(&self) -> bool {
        let (start, mut waited) = (Instant::now(), false);
        while self.in_host().is_some_and(|bytes| bytes > 0) && start.elapsed() < DRAIN_MAX {
            std::thread::sleep(Duration::from_micros(20));
            waited = true;
        }
        waited
    }

    /// Resets the connection, and drops all that it would have sent or resent.
    pub(super) fn reset(&self) {
        let _ = self.call_with(libc::connect, &Name::default());
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
