//! Bytes over TCP connections, which are made on demand and bounded in number.
//!
//! A connection takes a send whole, and keeps what its socket has no room for. One descriptor stands for them all.

mod connection;
mod socket;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::connection::{Connection, Pipes};
pub use self::socket::Socket;
use crate::sys::{check, context};

/// The most connections that only make bodies faster. They take at most an eighth of the process's descriptors, and all
/// connections three quarters.
const OPTIONAL_MAX: usize = 256;
/// The most accepted connections that are nobody's yet, and how long they may stay so.
const UNCLAIMED_MAX: usize = 128;
const UNCLAIMED_FOR: Duration = Duration::from_secs(10);
/// Connections and pipes that have been idle this long make room for others.
const IDLE: Duration = Duration::from_secs(1);
/// The most events in one look.
const EVENTS: usize = 32;
const LISTENER: u64 = u64::MAX;

/// Names a connection: its far end, and for one that this end makes, any number that tells it from others to there.
pub type Key = (SocketAddr, u16);

#[derive(Debug)]
struct Entry {
    key: Key,
    connection: Connection,
    owner: Option<u64>,
    /// When it was made, or last seen to have been used, and whether it has been since.
    used_at: Instant,
    used: bool,
    /// Whether it is watched for room.
    waits: bool,
    /// Once it has ended: whether that was because nobody listened.
    refused: Option<bool>,
}

/// A connection that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    /// Its name, which is free again.
    pub key: Key,
    /// Whom it was made for, or claimed by.
    pub owner: Option<u64>,
    /// Whether it was never made, since nobody listened.
    pub refused: bool,
}

/// What [`Streams::look`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It has bytes, or has ended.
    Readable(Key),
    /// A connection of this owner's was full, and takes more.
    Writable(u64),
}

/// The link.
#[derive(Debug)]
pub struct Streams {
    listener: Socket,
    epoll: OwnedFd,
    entries: slab::Slab<Entry>,
    by_key: HashMap<Key, usize, rustc_hash::FxBuildHasher>,
    ended: Vec<usize>,
    /// How many are full, and how many are nobody's.
    full: usize,
    unclaimed: usize,
    pipes: Pipes,
    swept_at: Instant,
    descriptors: usize,
}

impl Streams {
    /// Listens at `at`.
    pub fn open(at: SocketAddr) -> io::Result<Self> {
        let listener = Socket::listen(at).map_err(context("cannot listen for TCP"))?;
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is writable, and the descriptor is new, so nothing else owns it.
        let epoll = unsafe {
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            OwnedFd::from_raw_fd(
                check(libc::epoll_create1(libc::EPOLL_CLOEXEC)).map_err(context("cannot watch TCP connections"))?,
            )
        };
        // By edges, so that a caller who cannot be accepted for want of descriptors keeps nobody awake.
        control(&epoll, libc::EPOLL_CTL_ADD, &listener, libc::EPOLLIN | libc::EPOLLET, LISTENER)?;
        let (entries, by_key, ended, pipes) = Default::default();
        let descriptors = usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX);
        Ok(Self {
            listener,
            epoll,
            entries,
            by_key,
            ended,
            full: 0,
            unclaimed: 0,
            pipes,
            swept_at: Instant::now(),
            descriptors,
        })
    }

    /// Whether there is any connection.
    pub fn any(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Whether any waits for room.
    pub fn any_full(&self) -> bool {
        self.full > 0
    }

    /// Whether [`Streams::take_ended`] has one.
    pub fn any_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    fn live(&self, key: &Key) -> Option<usize> {
        self.by_key.get(key).copied().filter(|&index| self.entries[index].refused.is_none())
    }

    fn add(&mut self, key: Key, socket: Socket, owner: Option<u64>) -> bool {
        let index = self.entries.vacant_key();
        let is_added = !self.by_key.contains_key(&key)
            && control(&self.epoll, libc::EPOLL_CTL_ADD, &socket, libc::EPOLLIN, index as u64).is_ok();
        if is_added {
            let connection = Connection::new(socket);
            self.entries.insert(Entry {
                key,
                connection,
                owner,
                used_at: Instant::now(),
                used: false,
                waits: false,
                refused: None,
            });
            self.by_key.insert(key, index);
            self.unclaimed += usize::from(owner.is_none());
        }
        is_added
    }

    /// The connection that has been idle longest, of those that `owned` says.
    fn idlest(&self, owned: bool) -> Option<(usize, &Entry)> {
        let live = self.entries.iter().filter(|(_, entry)| entry.refused.is_none() && entry.owner.is_some() == owned);
        live.min_by_key(|(_, entry)| (entry.used, entry.used_at))
    }

    /// Whether one more may have an owner. It closes an idle one if need be.
    fn make_room(&mut self, essential: bool) -> bool {
        let most = if essential { self.descriptors / 4 * 3 } else { OPTIONAL_MAX.min(self.descriptors / 8) };
        if self.entries.len() - self.ended.len() - self.unclaimed < most {
            return true;
        }
        let idle = self
            .idlest(true)
            .filter(|(_, entry)| !entry.used && entry.used_at.elapsed() > IDLE)
            .map(|(index, _)| index);
        idle.map(|index| self.end(index, false, false)).is_some()
    }

    /// Begins a connection, unless `key` has one. Returns whether it has now.
    pub fn connect(&mut self, key: Key, from: Option<IpAddr>, owner: u64, essential: bool) -> bool {
        if self.by_key.contains_key(&key) {
            return self.live(&key).is_some_and(|index| self.entries[index].owner == Some(owner));
        }
        self.make_room(essential)
            && Socket::connect(&key.0, from).is_ok_and(|socket| self.add(key, socket, Some(owner)))
    }

    /// Makes an accepted connection `owner`'s. Returns whether it is.
    pub fn claim(&mut self, key: &Key, owner: u64, essential: bool) -> bool {
        let Some(index) = self.live(key) else { return false };
        if self.entries[index].owner.is_none() && self.make_room(essential) {
            self.entries[index].owner = Some(owner);
            self.unclaimed -= 1;
        }
        self.entries[index].owner == Some(owner)
    }

    fn end(&mut self, index: usize, reset: bool, refused: bool) {
        let entry = &mut self.entries[index];
        entry.connection.end(reset);
        entry.refused = Some(refused);
        self.full -= usize::from(std::mem::take(&mut entry.waits));
        self.unclaimed -= usize::from(entry.owner.is_none());
        // A forked child may keep the socket open, and with it the watch.
        let _ = control(&self.epoll, libc::EPOLL_CTL_DEL, &entry.connection.socket, 0, 0);
        self.ended.push(index);
    }

    /// Resets a connection, for which a call may have failed with `error`. No page that it was lent leaves the host after this.
    pub fn disconnect(&mut self, key: &Key, error: Option<&io::Error>) {
        let refused = error.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        self.live(key).into_iter().for_each(|index| self.end(index, true, refused));
    }

    /// Closes `owner`'s connections, with the same effect on lent pages.
    pub fn forget(&mut self, owner: u64) {
        let owned = self.entries.iter().filter(|(_, entry)| entry.owner == Some(owner) && entry.refused.is_none());
        owned.map(|(index, _)| index).collect::<Vec<_>>().into_iter().for_each(|index| self.end(index, false, false));
    }

    /// Each connection is told of once.
    pub fn take_ended(&mut self) -> Option<Ended> {
        let Entry { key, owner, refused, .. } = self.entries.remove(self.ended.pop()?);
        self.by_key.remove(&key);
        Some(Ended { key, owner, refused: refused == Some(true) })
    }

    /// Whether [`Streams::send`] would take more.
    pub fn is_writable(&self, key: &Key) -> bool {
        self.live(key).is_some_and(|index| !self.entries[index].waits)
    }

    /// Whether it has been made, and not been reset.
    pub fn is_connected(&self, key: &Key) -> bool {
        self.live(key).is_some_and(|index| self.entries[index].connection.socket.is_connected())
    }

    /// Whether the peer's host has acknowledged more than a few probes since the last call.
    pub fn has_moved(&mut self, key: &Key) -> bool {
        self.live(key).is_some_and(|index| self.entries[index].connection.has_moved())
    }

    /// What follows a lent tail, if one can be lent now.
    pub fn loan_word(&mut self, key: &Key) -> Option<u64> {
        let index = self.live(key).filter(|_| self.pipes.has_one())?;
        self.entries[index].connection.loan_word()
    }

    /// The peer has said on this connection that it has read some lent bytes. No copy of them leaves the host after this.
    pub fn reclaim(&mut self, key: &Key) {
        self.live(key).into_iter().for_each(|index| self.entries[index].connection.reclaim());
    }

    /// Sends `head` and then `tail`. A `lent` tail is read until the peer has it or the connection ends, and is followed by the
    /// loan word. A full connection gives `WouldBlock`. One that fails otherwise has ended.
    pub fn send(&mut self, key: &Key, head: &[u8], tail: &[u8], lent: bool) -> io::Result<()> {
        let index = self.live(key).ok_or(io::ErrorKind::NotConnected)?;
        if self.entries[index].waits {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let sent = self.entries[index].connection.send(&mut self.pipes, head, tail, lent);
        self.after_write(index, sent)
    }

    fn after_write(&mut self, index: usize, result: io::Result<()>) -> io::Result<()> {
        let entry = &mut self.entries[index];
        let (key, is_full) = (entry.key, entry.connection.is_full());
        entry.used = true;
        if std::mem::replace(&mut entry.waits, is_full) != is_full {
            self.full = if is_full { self.full + 1 } else { self.full - 1 };
            let events = libc::EPOLLIN | if is_full { libc::EPOLLOUT } else { 0 };
            // It fails only for a descriptor that is not watched.
            let _ = control(&self.epoll, libc::EPOLL_CTL_MOD, &entry.connection.socket, events, index as u64);
        }
        result.inspect_err(|error| self.disconnect(&key, Some(error)))
    }

    /// The socket to read. Its errors are to be passed to [`Streams::disconnect`].
    pub fn reader(&mut self, key: &Key) -> Option<Arc<Socket>> {
        let entry = self.live(key).map(|index| &mut self.entries[index])?;
        entry.used |= entry.owner.is_some();
        Some(entry.connection.socket.clone())
    }

    /// Accepts callers, goes on with what was kept for sending, and adds to `events`.
    pub fn look(&mut self, events: &mut Vec<Event>) {
        let mut ready = [libc::epoll_event { events: 0, u64: 0 }; EVENTS];
        // SAFETY: `ready` is writable for its length.
        let count = unsafe { libc::epoll_wait(self.epoll.as_raw_fd(), ready.as_mut_ptr(), EVENTS as libc::c_int, 0) };
        for &libc::epoll_event { events: kinds, u64: data } in &ready[..count.max(0) as usize] {
            let index = data as usize;
            let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.refused.is_none()) else {
                self.accept();
                continue;
            };
            let (key, owner) = (entry.key, entry.owner);
            // A write would take the socket's error, and end it with bytes unread.
            if kinds & (libc::EPOLLOUT | libc::EPOLLERR | libc::EPOLLHUP) as u32 == libc::EPOLLOUT as u32 {
                let flushed = entry.connection.flush(&mut self.pipes);
                if self.after_write(index, flushed).is_ok() && !self.entries[index].waits {
                    events.extend(owner.map(Event::Writable));
                }
            }
            if kinds != libc::EPOLLOUT as u32 {
                events.push(Event::Readable(key));
            }
        }
    }

    fn accept(&mut self) {
        for _ in 0..EVENTS {
            let Ok((socket, from)) = self.listener.accept() else { return };
            if let Some(oldest) = self.idlest(false).filter(|_| self.unclaimed >= UNCLAIMED_MAX).map(|(index, _)| index)
            {
                self.end(oldest, true, false);
            }
            self.add((from, 0), socket, None);
        }
        // This makes the listener ready again, if more callers wait.
        let _ = control(&self.epoll, libc::EPOLL_CTL_MOD, &self.listener, libc::EPOLLIN | libc::EPOLLET, LISTENER);
    }

    /// Notes which connections are idle, and frees what strangers and idleness hold. Call it now and then.
    pub fn sweep(&mut self) {
        let now = Instant::now();
        if now - self.swept_at < IDLE {
            return;
        }
        self.swept_at = now;
        let used = self
            .entries
            .iter_mut()
            .filter_map(|(_, entry)| std::mem::take(&mut entry.used).then(|| entry.used_at = now));
        if used.count() == 0 {
            self.pipes.release();
        }
        while let Some((index, _)) = self.idlest(false).filter(|(_, entry)| now - entry.used_at > UNCLAIMED_FOR) {
            self.end(index, true, false);
        }
        self.accept();
    }
}

impl AsFd for Streams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

fn control(epoll: &OwnedFd, operation: libc::c_int, socket: &Socket, events: libc::c_int, data: u64) -> io::Result<()> {
    let mut event = libc::epoll_event { events: events as u32, u64: data };
    // SAFETY: the event outlives the call, which neither reads nor closes the socket.
    check(unsafe { libc::epoll_ctl(epoll.as_raw_fd(), operation, socket.as_fd().as_raw_fd(), &mut event) }).map(drop)
}
