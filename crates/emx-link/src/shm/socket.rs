//! An endpoint's abstract Unix socket: its doorbell, its sign of life, and how queues change hands.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use crate::sys::{check, context};
use crate::unix::{self, Name, Received, send, unbound};

/// Names this layout of the queue and these notes. Endpoints that differ do not find each other.
const PREFIX: &[u8] = b"emx/shm1/";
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

fn name(id: u64) -> Name {
    let digits = (0..16).rev().map(|digit| b"0123456789abcdef"[(id >> (4 * digit)) as usize % 16]);
    Name::new(PREFIX.iter().copied().chain(digits))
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
        let fd = unix::bind(&name(id))?;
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
        send(reply.as_fd(), None, &self.note(GRANT, seat), Some(queue.as_fd()))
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
        let (name, note) = (name(peer), self.note(kind, 0));
        let sent = send(self.fd.as_fd(), Some(&name), &note, fd);
        if !failed_with(&sent, libc::EAGAIN) {
            return sent;
        }
        // Our own buffer may be full of notes that other peers have not read. A new socket's is not.
        match send(unbound()?.as_fd(), Some(&name), &note, fd) {
            // This thread may be in another network namespace than the endpoint.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(io::ErrorKind::Other.into()),
            sent => sent,
        }
    }

    pub(super) fn receive(&self) -> Option<Note> {
        let mut note = [0u8; NOTE];
        let Received { len, sender, fd, lost_fd, .. } = unix::receive(self.fd.as_fd(), &mut note)?;
        if len != NOTE {
            return Some(Note::Ring);
        }
        if lost_fd {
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

fn connect(socket: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    unix::connect(socket, &name(id))
}
