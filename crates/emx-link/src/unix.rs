//! Unix sockets, whose messages tell who sent them and may carry a descriptor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{mem, ptr};

use crate::sys::{self, check};

const PATH_AT: usize = mem::offset_of!(libc::sockaddr_un, sun_path);

/// A socket's address.
pub struct Name {
    address: libc::sockaddr_un,
    len: libc::socklen_t,
}

impl Name {
    /// A name in the abstract namespace. Each network namespace has its own, and frees a name however
    /// its holder ends.
    pub(crate) fn new(text: impl IntoIterator<Item = u8>) -> Self {
        Self::of([0].into_iter().chain(text))
    }

    /// A name in the file system.
    pub fn at(path: &Path) -> Self {
        Self::of(path.as_os_str().as_bytes().iter().copied())
    }

    fn of(bytes: impl Iterator<Item = u8>) -> Self {
        let address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        let mut name = Self { address, len: PATH_AT as libc::socklen_t };
        for (to, byte) in name.address.sun_path.iter_mut().zip(bytes) {
            *to = byte as libc::c_char;
            name.len += 1;
        }
        name
    }

    /// `None` for a socket with no name, or with one in the file system.
    pub(crate) fn text(&self) -> Option<String> {
        match self.address.sun_path.get(..(self.len as usize).checked_sub(PATH_AT)?)? {
            [0, text @ ..] => String::from_utf8(text.iter().map(|byte| byte.to_ne_bytes()[0]).collect()).ok(),
            _ => None,
        }
    }

    fn as_ptr(&self) -> *const libc::sockaddr {
        ptr::from_ref(&self.address).cast()
    }
}

/// A socket with no name.
pub fn unbound() -> io::Result<OwnedFd> {
    sys::socket(libc::AF_UNIX, libc::SOCK_DGRAM, 0)
}

/// A socket with this name, that learns who sends to it.
pub fn bind(name: &Name) -> io::Result<OwnedFd> {
    let fd = unbound()?;
    // SAFETY: the option is an integer.
    unsafe { sys::set_option(fd.as_fd(), libc::SOL_SOCKET, libc::SO_PASSCRED, &1)? };
    named(fd, name)
}

/// A listener with this name, which never blocks.
pub(crate) fn listen(name: &Name) -> io::Result<UnixListener> {
    let fd = named(sys::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0)?, name)?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::listen(fd.as_raw_fd(), libc::SOMAXCONN) }).map(|_| fd.into())
}

fn named(fd: OwnedFd, name: &Name) -> io::Result<OwnedFd> {
    // SAFETY: the name is readable for the length given.
    check(unsafe { libc::bind(fd.as_raw_fd(), name.as_ptr(), name.len) }).map(|_| fd)
}

/// The process that made the other end of `connection`, or its listener.
pub(crate) fn peer_of(connection: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: !0, gid: !0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let (fd, place) = (connection.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `peer` is writable for `len` bytes.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) }).map(|_| peer)
}

/// This also tells whether a name is bound, and disturbs nobody.
pub(crate) fn connect(socket: BorrowedFd<'_>, name: &Name) -> io::Result<()> {
    // SAFETY: the name is readable for the length given.
    check(unsafe { libc::connect(socket.as_raw_fd(), name.as_ptr(), name.len) }).map(drop)
}

fn message(part: &mut libc::iovec) -> libc::msghdr {
    // SAFETY: all zeros is a message with nothing in it.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    message.msg_iov = part;
    message.msg_iovlen = 1;
    message
}

/// Sends `bytes`, and perhaps a descriptor. It never blocks.
pub fn send(socket: BorrowedFd<'_>, to: Option<&Name>, bytes: &[u8], fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut control = [0usize; 4];
    let mut part = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let mut message = message(&mut part);
    if let Some(name) = to {
        (message.msg_name, message.msg_namelen) = (name.as_ptr().cast_mut().cast(), name.len);
    }
    if let Some(fd) = fd {
        message.msg_control = control.as_mut_ptr().cast();
        // SAFETY: `control` is aligned for a header, and holds one with a descriptor after it.
        unsafe {
            message.msg_controllen = libc::CMSG_SPACE(size_of::<RawFd>() as u32) as _;
            let header = libc::CMSG_FIRSTHDR(&message);
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
            ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            libc::CMSG_DATA(header).cast::<RawFd>().write_unaligned(fd.as_raw_fd());
        }
    }
    // SAFETY: all that `message` points at outlives the call, which only reads it.
    check(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) }).map(drop)
}

/// What came with a datagram.
pub struct Received {
    /// Its whole length, which may be more than the buffer's.
    pub len: usize,
    /// The socket that sent it.
    pub from: Name,
    /// The process that sent it.
    pub sender: Option<libc::ucred>,
    /// The descriptor that it carried.
    pub fd: Option<OwnedFd>,
    /// Whether it had a descriptor, and this process no room for one.
    pub lost_fd: bool,
}

pub(crate) fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Option<Received> {
    receive_with(socket, buffer, usize::MAX)
}

/// Takes a datagram, on a socket from [`bind`], with room for the credentials alone: no descriptor enters this process.
pub fn receive_bytes(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Option<Received> {
    // SAFETY: it only adds.
    receive_with(socket, buffer, unsafe { libc::CMSG_SPACE(size_of::<libc::ucred>() as u32) } as usize)
}

fn receive_with(socket: BorrowedFd<'_>, buffer: &mut [u8], control_max: usize) -> Option<Received> {
    let (mut from, mut control) = (Name::new([]), [0usize; 16]);
    let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut message = message(&mut part);
    (message.msg_name, message.msg_namelen) = ((&raw mut from.address).cast(), size_of_val(&from.address) as _);
    (message.msg_control, message.msg_controllen) =
        (control.as_mut_ptr().cast(), size_of_val(&control).min(control_max) as _);
    let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_TRUNC;
    // SAFETY: `message` points at `buffer`, `from` and `control`, with their lengths.
    let len = check(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, flags) }).ok()? as usize;
    from.len = message.msg_namelen;
    // SAFETY: the kernel has just filled `message`.
    let (sender, fd) = unsafe { take_attachments(&message) };
    let lost_fd = fd.is_none() && message.msg_flags & libc::MSG_CTRUNC != 0;
    Some(Received { len, from, sender, fd, lost_fd })
}

/// The sender's credentials and the last descriptor that it passed. Any others are closed.
///
/// # Safety
///
/// `message` must come straight from `recvmsg`, and be passed here once.
unsafe fn take_attachments(message: &libc::msghdr) -> (Option<libc::ucred>, Option<OwnedFd>) {
    let (mut sender, mut fd) = (None, None);
    // SAFETY: the kernel wrote each header with the length of what follows it, and the descriptors
    // there are new.
    unsafe {
        let mut header = libc::CMSG_FIRSTHDR(message);
        while !header.is_null() {
            let data = libc::CMSG_DATA(header);
            let len = ((*header).cmsg_len as usize).saturating_sub(libc::CMSG_LEN(0) as usize);
            match ((*header).cmsg_level, (*header).cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) if len >= size_of::<libc::ucred>() => {
                    sender = Some(data.cast::<libc::ucred>().read_unaligned());
                }
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                    for index in 0..len / size_of::<RawFd>() {
                        fd = Some(OwnedFd::from_raw_fd(data.cast::<RawFd>().add(index).read_unaligned()));
                    }
                }
                _ => {}
            }
            header = libc::CMSG_NXTHDR(message, header);
        }
    }
    (sender, fd)
}
