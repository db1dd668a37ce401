//! An endpoint's abstract Unix socket: its doorbell, its sign of life, and how queues change hands.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::{mem, ptr};

use crate::sys::{self, check, context};

/// Names this layout of the queue and these notes. Endpoints that differ do not find each other.
const PREFIX: &[u8] = b"\0emx/shm1/";
/// A note is its kind, a spare byte, a seat and its sender's id.
const NOTE: usize = 12;
const RING: u8 = 0;
const REQUEST: u8 = 1;
const GRANT: u8 = 2;
const REFUSAL: u8 = 3;
/// The user that the kernel reports for anyone whom our user namespace cannot name.
const OVERFLOW_UID: libc::uid_t = 65534;

/// A datagram that was received.
#[derive(Debug)]
pub(super) enum Note {
    /// A doorbell, or something that makes no sense.
    Ring,
    /// An endpoint of this user asks for our queue. `reply` is connected to its very socket, so the
    /// queue cannot reach a stranger who takes over its name.
    Request { from: u64, pid: libc::pid_t, reply: OwnedFd },
    /// An endpoint asks for our queue, and may not have it.
    BadRequest { from: u64 },
    /// An endpoint of this user gives us its queue.
    Grant { from: u64, pid: libc::pid_t, seat: u16, queue: File },
    /// An endpoint's queue is not to be had.
    Refusal { from: u64 },
}

struct Name(libc::sockaddr_un);

impl Name {
    const LEN: libc::socklen_t = (mem::offset_of!(libc::sockaddr_un, sun_path) + PREFIX.len() + 16) as _;

    fn of(id: u64) -> Self {
        let digits = (0..16).rev().map(|digit| b"0123456789abcdef"[(id >> (4 * digit)) as usize % 16]);
        let mut name = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        for (to, byte) in name.sun_path.iter_mut().zip(PREFIX.iter().copied().chain(digits)) {
            *to = byte as libc::c_char;
        }
        Self(name)
    }

    fn as_ptr(&self) -> *const libc::sockaddr {
        ptr::from_ref(&self.0).cast()
    }
}

#[derive(Debug)]
pub(super) struct Socket {
    id: u64,
    uid: libc::uid_t,
    fd: OwnedFd,
    /// Connecting this tells whether a name is bound, and disturbs nobody.
    probe: OwnedFd,
    /// The first thing that a limit of this process made fail.
    failure: OnceLock<io::Error>,
}

impl Socket {
    pub(super) fn bind(id: u64) -> io::Result<Self> {
        // SAFETY: the call takes nothing and cannot fail.
        let uid = unsafe { libc::getuid() };
        let names_all = || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        if uid == OVERFLOW_UID && !names_all() {
            return Err(io::Error::other("this user cannot be told from those outside its user namespace"));
        }
        let fd = unbound()?;
        // SAFETY: the option is an integer, and the name is readable for the length given.
        unsafe {
            sys::set_option(fd.as_fd(), libc::SOL_SOCKET, libc::SO_PASSCRED, &1)?;
            check(libc::bind(fd.as_raw_fd(), Name::of(id).as_ptr(), Name::LEN))?;
        }
        Ok(Self { id, uid, fd, probe: unbound()?, failure: OnceLock::new() })
    }

    pub(super) fn note_failure(&self, error: io::Error) {
        let _ = self.failure.set(error);
    }

    pub(super) fn failure(&self) -> Option<&io::Error> {
        self.failure.get()
    }

    fn note_no_descriptor(&self, code: Option<i32>) {
        let error = io::Error::from_raw_os_error(code.unwrap_or(libc::EMFILE));
        self.note_failure(context("cannot exchange queues in shared memory")(error));
    }

    /// Whether the endpoint `id` may still be open. `pid` is its process, or 0 if we cannot see that.
    pub(super) fn is_alive(&self, id: u64, pid: libc::pid_t) -> bool {
        // The socket alone would not do: a forked child keeps it open.
        // SAFETY: signal 0 is never delivered; it only asks whether the process exists.
        let ended = pid > 0 && failed_with(&check(unsafe { libc::kill(pid, 0) }), libc::ESRCH);
        !ended && !failed_with(&connect(self.probe.as_fd(), id), libc::ECONNREFUSED)
    }

    /// Makes `peer`'s socket readable. `ConnectionRefused` means that it is gone.
    pub(super) fn ring(&self, peer: u64) -> io::Result<()> {
        match self.post(peer, RING, None) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }

    pub(super) fn request(&self, peer: u64) -> io::Result<()> {
        let reply = unbound().inspect_err(|error| self.note_no_descriptor(error.raw_os_error()))?;
        connect(reply.as_fd(), self.id)?;
        self.post(peer, REQUEST, Some(reply.as_fd()))
    }

    pub(super) fn grant(&self, reply: &OwnedFd, seat: u16, queue: &File) -> io::Result<()> {
        send(reply.as_fd(), None, self.note(GRANT, seat), Some(queue.as_fd()))
    }

    pub(super) fn refuse(&self, peer: u64) -> io::Result<()> {
        self.post(peer, REFUSAL, None)
    }

    fn note(&self, kind: u8, seat: u16) -> [u8; NOTE] {
        let mut note = [kind; NOTE];
        note[2..4].copy_from_slice(&seat.to_ne_bytes());
        note[4..].copy_from_slice(&self.id.to_ne_bytes());
        note
    }

    /// Sends a note by name. `WouldBlock` means that the peer has notes waiting, and no room for more.
    fn post(&self, peer: u64, kind: u8, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let (name, note) = (Name::of(peer), self.note(kind, 0));
        let sent = send(self.fd.as_fd(), Some(&name), note, fd);
        if !failed_with(&sent, libc::EAGAIN) {
            return sent;
        }
        // Our own buffer may be full of notes that other peers have not read. A new socket's is not.
        match send(unbound()?.as_fd(), Some(&name), note, fd) {
            // This thread may be in another network namespace than the endpoint.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(io::ErrorKind::Other.into()),
            sent => sent,
        }
    }

    pub(super) fn receive(&self) -> Option<Note> {
        let mut note = [0u8; NOTE];
        let mut control = [0usize; 16];
        let mut part = libc::iovec { iov_base: note.as_mut_ptr().cast(), iov_len: NOTE };
        let mut message = message(&mut part);
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control) as _;
        let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_TRUNC;
        // SAFETY: `message` points at `note` and `control`, with their lengths.
        let len = check(unsafe { libc::recvmsg(self.fd.as_raw_fd(), &mut message, flags) }).ok()?;
        // SAFETY: the kernel has just filled `message`.
        let (sender, fd) = unsafe { take_attachments(&message) };
        if len as usize != NOTE {
            return Some(Note::Ring);
        }
        if fd.is_none() && message.msg_flags & libc::MSG_CTRUNC != 0 {
            self.note_no_descriptor(None);
        }
        let [kind, _, low, high, from @ ..] = note;
        let (from, seat) = (u64::from_ne_bytes(from), u16::from_ne_bytes([low, high]));
        let pid = sender.filter(|sender| sender.uid == self.uid).map(|sender| sender.pid);
        Some(match (kind, pid.zip(fd)) {
            (REQUEST, Some((pid, reply))) => Note::Request { from, pid, reply },
            (REQUEST, None) => Note::BadRequest { from },
            (GRANT, Some((pid, queue))) => Note::Grant { from, pid, seat, queue: queue.into() },
            (GRANT | REFUSAL, _) => Note::Refusal { from },
            _ => Note::Ring,
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn failed_with<T>(result: &io::Result<T>, code: i32) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(code))
}

fn unbound() -> io::Result<OwnedFd> {
    sys::socket(libc::AF_UNIX, libc::SOCK_DGRAM, 0)
}

fn connect(socket: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    // SAFETY: the name is readable for the length given.
    check(unsafe { libc::connect(socket.as_raw_fd(), Name::of(id).as_ptr(), Name::LEN) }).map(drop)
}

fn message(part: &mut libc::iovec) -> libc::msghdr {
    // SAFETY: all zeros is a message with nothing in it.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    message.msg_iov = part;
    message.msg_iovlen = 1;
    message
}

fn send(socket: BorrowedFd<'_>, to: Option<&Name>, mut note: [u8; NOTE], fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut control = [0usize; 4];
    let mut part = libc::iovec { iov_base: note.as_mut_ptr().cast(), iov_len: NOTE };
    let mut message = message(&mut part);
    if let Some(name) = to {
        (message.msg_name, message.msg_namelen) = (name.as_ptr().cast_mut().cast(), Name::LEN);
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
    // SAFETY: all that `message` points at outlives the call.
    check(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) }).map(drop)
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
