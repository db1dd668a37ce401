//! An endpoint's abstract Unix sockets: its doorbell, its sign of life, and how queues change hands.
//!
//! Notes are datagrams, which a full socket drops. A queue goes over a connection, which tells whose the other end is before
//! anything is sent. No socket is ever passed: while one is in flight, Linux before 6.10 walks them all at each close.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::OnceLock;

use crate::sys::{self, check, context};
use crate::unix::{self, Name, Received, send, unbound};

/// Names this layout of the queue and these notes. Endpoints that differ do not find each other.
const PREFIX: &[u8] = b"emx/shm2/";
/// A note is its kind, a spare byte, a seat and its sender's id.
const NOTE: usize = 12;
const RING: u8 = 0;
const REQUEST: u8 = 1;
const GRANT: u8 = 2;
const REFUSAL: u8 = 3;
/// The most connections that one look for a grant accepts, so that a flood cannot hold it.
const CALLERS_AT_ONCE: usize = 64;
/// The user that the kernel reports for anyone whom our user namespace cannot name.
const OVERFLOW_UID: libc::uid_t = 65534;

/// A datagram that was received.
#[derive(Debug)]
pub(super) enum Note {
    /// A doorbell, or something that makes no sense.
    Ring,
    /// An endpoint of this user asks for our queue.
    Request { from: u64, pid: libc::pid_t },
    /// An endpoint asks for our queue, and may not have it.
    BadRequest { from: u64 },
    /// A [`Grant`] waits.
    Granted,
    /// An endpoint's queue is not to be had.
    Refusal { from: u64 },
}

/// An endpoint of this user gives us its queue.
#[derive(Debug)]
pub(super) struct Grant {
    pub from: u64,
    pub pid: libc::pid_t,
    pub seat: u16,
    pub queue: File,
}

/// A connection from a process of this user, whose grant may be yet to come.
#[derive(Debug)]
pub(super) struct Granter(OwnedFd, libc::pid_t);

fn name_text(id: u64) -> impl Iterator<Item = u8> {
    let digits = (0..16).rev().map(move |digit| b"0123456789abcdef"[(id >> (4 * digit)) as usize % 16]);
    PREFIX.iter().copied().chain(digits)
}

fn name(id: u64) -> Name {
    Name::new(name_text(id))
}

fn listener_name(id: u64) -> Name {
    Name::new(name_text(id).chain(*b"/grants"))
}

/// The kind, the seat and the sender.
fn parse([kind, _, low, high, from @ ..]: [u8; NOTE]) -> (u8, u16, u64) {
    (kind, u16::from_ne_bytes([low, high]), u64::from_ne_bytes(from))
}

#[derive(Debug)]
pub(super) struct Socket {
    id: u64,
    /// A datagram tells the real user, and a connection the effective one.
    uid: libc::uid_t,
    effective_uid: libc::uid_t,
    fd: OwnedFd,
    listener: UnixListener,
    /// Connecting this tells whether a name is bound, and disturbs nobody.
    probe: OwnedFd,
    /// The first thing that a limit of this process made fail.
    failure: OnceLock<io::Error>,
}

impl Socket {
    pub(super) fn bind(id: u64) -> io::Result<Self> {
        // SAFETY: the calls take nothing and cannot fail.
        let (uid, effective_uid) = unsafe { (libc::getuid(), libc::geteuid()) };
        let names_all = || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        if [uid, effective_uid].contains(&OVERFLOW_UID) && !names_all() {
            return Err(io::Error::other("this user cannot be told from those outside its user namespace"));
        }
        let (fd, listener) = (unix::bind(&name(id))?, unix::listen(&listener_name(id))?);
        Ok(Self { id, uid, effective_uid, fd, listener, probe: unbound()?, failure: OnceLock::new() })
    }

    pub(super) fn note_failure(&self, error: io::Error) {
        let _ = self.failure.set(error);
    }

    pub(super) fn failure(&self) -> Option<&io::Error> {
        self.failure.get()
    }

    /// Returns an error that is not transient.
    fn note_no_descriptor(&self, error: io::Error) -> io::Error {
        self.note_failure(context("cannot exchange queues in shared memory")(error));
        io::ErrorKind::Other.into()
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
        match self.post(peer, RING) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }

    pub(super) fn request(&self, peer: u64) -> io::Result<()> {
        self.post(peer, REQUEST)
    }

    /// Gives `peer` the queue, unless another user has taken over its name.
    pub(super) fn grant(&self, peer: u64, seat: u16, queue: &File) -> io::Result<()> {
        let socket =
            sys::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0).map_err(|error| self.note_no_descriptor(error))?;
        unix::connect(socket.as_fd(), &listener_name(peer))?;
        self.own_process(socket.as_fd()).ok_or(io::ErrorKind::PermissionDenied)?;
        send(socket.as_fd(), None, &self.note(GRANT, seat), Some(queue.as_fd()))?;
        // A socket with no room for this has notes, which wake its owner as well.
        let _ = self.post(peer, GRANT);
        Ok(())
    }

    /// The process at the other end of `connection`, if it is this user's.
    fn own_process(&self, connection: BorrowedFd<'_>) -> Option<libc::pid_t> {
        unix::peer_of(connection).ok().filter(|peer| peer.uid == self.effective_uid).map(|peer| peer.pid)
    }

    /// The next grant. `granters` keeps the connections that have brought none yet. `Err`: this process has no room for one.
    pub(super) fn next_grant(&self, granters: &mut Vec<Granter>) -> io::Result<Option<Grant>> {
        let (mut at, mut note) = (0, [0; NOTE]);
        for _ in 0..granters.len() + CALLERS_AT_ONCE {
            let Some(&Granter(ref connection, pid)) = granters.get(at) else {
                match self.listener.accept().and_then(|(it, _)| it.set_nonblocking(true).map(|()| OwnedFd::from(it))) {
                    Ok(it) => granters.extend(self.own_process(it.as_fd()).map(|pid| Granter(it, pid))),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => return Err(self.note_no_descriptor(error)),
                }
                continue;
            };
            let Some(Received { len, fd, lost_fd, .. }) = unix::receive(connection.as_fd(), &mut note) else {
                at += 1;
                continue;
            };
            granters.swap_remove(at);
            if lost_fd {
                return Err(self.note_no_descriptor(io::Error::from_raw_os_error(libc::EMFILE)));
            } else if let (NOTE, (GRANT, seat, from), Some(queue)) = (len, parse(note), fd) {
                return Ok(Some(Grant { from, pid, seat, queue: queue.into() }));
            }
        }
        Ok(None)
    }

    pub(super) fn refuse(&self, peer: u64) -> io::Result<()> {
        self.post(peer, REFUSAL)
    }

    fn note(&self, kind: u8, seat: u16) -> [u8; NOTE] {
        let mut note = [kind; NOTE];
        note[2..4].copy_from_slice(&seat.to_ne_bytes());
        note[4..].copy_from_slice(&self.id.to_ne_bytes());
        note
    }

    /// Sends a note by name. `WouldBlock` means that the peer has notes waiting, and no room for more.
    fn post(&self, peer: u64, kind: u8) -> io::Result<()> {
        let (name, note) = (name(peer), self.note(kind, 0));
        let sent = send(self.fd.as_fd(), Some(&name), &note, None);
        if !failed_with(&sent, libc::EAGAIN) {
            return sent;
        }
        // Our own buffer may be full of notes that other peers have not read. A new socket's is not.
        match send(unbound()?.as_fd(), Some(&name), &note, None) {
            // This thread may be in another network namespace than the endpoint.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(io::ErrorKind::Other.into()),
            sent => sent,
        }
    }

    pub(super) fn receive(&self) -> Option<Note> {
        let mut note = [0u8; NOTE];
        let Received { len, sender, .. } = unix::receive_bytes(self.fd.as_fd(), &mut note)?;
        let (kind, _, from) = parse(note);
        Some(match (kind, sender.filter(|sender| sender.uid == self.uid)) {
            _ if len != NOTE => Note::Ring,
            (REQUEST, Some(sender)) => Note::Request { from, pid: sender.pid },
            (REQUEST, None) => Note::BadRequest { from },
            (GRANT, _) => Note::Granted,
            (REFUSAL, _) => Note::Refusal { from },
            _ => Note::Ring,
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Whether a request or a grant that failed so may succeed later.
pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS))
}

fn failed_with<T>(result: &io::Result<T>, code: i32) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(code))
}

fn connect(socket: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    unix::connect(socket, &name(id))
}
