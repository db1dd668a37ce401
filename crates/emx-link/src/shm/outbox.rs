//! The sending half: peers' queues, and how they come to be attached.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;

use super::MAX_PACKET;
use super::one_copy::{self, Fetched, Pass};
use super::queue::{BULK, Writer};
use super::socket::{Grant, Socket, is_transient};
use crate::sys::context;

/// A request is dropped when a socket is full, which by default takes ten notes. So
/// it is repeated after this long, and then after twice as long each time, up to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(64);
/// One that was not dropped is waiting for its peer to run, and only a want of descriptors can lose its answer.
const UNANSWERED_RETRY: Duration = Duration::from_millis(250);
/// Each answer carries a descriptor, and a user may have only as many in flight as `ulimit -n`. So an
/// endpoint sends this many requests in the time of a first retry, and one more for each answer. While it has more
/// to send, that time doubles, since the host's cores are then likely to be busy with the others' requests.
const REQUESTS_AT_ONCE: u32 = 4;
/// A request lapses this long after the last send that needed it. That is longer than the pause between probes.
const PATIENCE: Duration = Duration::from_secs(4);
/// So many packets can wait for a queue: a hello, a welcome, a probe and an ack.
const HELD_MAX: usize = 4;
/// How often to ask whether the reader of a full queue lives.
const FULL_CHECK: Duration = Duration::from_millis(10);

/// So many queues are faulted in when they are attached, which spares their first packets the faults. A scheduler that adds
/// up resident sizes counts a page once for each process that has it mapped in.
const POPULATED_MAX: usize = 3;
/// So much of peers' bulk rings stays mapped in: 32 whole ones, which is more than a halo's neighbours. Beyond that, a
/// page costs a fault each time that it is written.
const RESIDENT_MAX: usize = 32 * BULK as usize;

/// Why a packet was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Try again later. Nothing tells when there is room.
    #[error("the peer's queue is full")]
    Full,
    /// Try again after [`Inbox::serve`](super::Inbox::serve).
    #[error("the peer has not yet handed over its queue")]
    Attaching,
    /// The peer has closed, is not on this host, is another user's, or has no memory for a queue.
    #[error("the peer cannot be reached through shared memory")]
    Gone,
    /// The packet is longer than [`MAX_PACKET`].
    #[error("the packet is too large for shared memory")]
    TooLarge,
}

#[derive(Debug)]
struct Attached {
    id: u64,
    queue: Writer,
    /// 0 if the process is outside our pid namespace.
    pid: libc::pid_t,
    /// Whether reading the process's memory may work.
    readable: bool,
    checked_at: Instant,
}

#[derive(Debug)]
struct Request {
    retry_at: Instant,
    interval: Duration,
    lapses_at: Instant,
    held: Vec<Vec<u8>>,
}

/// How many more requests may go, until when.
#[derive(Debug)]
struct Allowance {
    left: u32,
    until: Instant,
    period: Duration,
}

impl Allowance {
    fn take(&mut self, now: Instant) -> bool {
        if now >= self.until {
            let period = if self.left == 0 { (2 * self.period).min(LONGEST_RETRY) } else { FIRST_RETRY };
            *self = Self { left: REQUESTS_AT_ONCE, until: now + period, period };
        }
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }
}

#[derive(Clone, Copy, Debug)]
enum Peer {
    /// With its key in `Outbox::attached`.
    Attached(usize),
    Gone,
}

/// The sending half of the link.
#[derive(Debug)]
pub struct Outbox {
    attached: Slab<Attached>,
    /// The key of the peer last sent to, which may since have become another's or nobody's.
    last: usize,
    /// The sum of the queues' [`Writer::resident`], and the key of the next to be paged out.
    resident: usize,
    hand: usize,
    peers: FxHashMap<u64, Peer>,
    /// In an order of this endpoint's own, so that a host's ranks do not all ask the same one first.
    requests: HashMap<u64, Request>,
    allowance: Allowance,
    /// Peers that have been found gone, and that the caller has not been told of.
    departed: Vec<u64>,
    pass: Pass,
    socket: Arc<Socket>,
}

impl Outbox {
    pub(super) fn new(socket: Arc<Socket>) -> io::Result<Self> {
        let (peers, requests) = Default::default();
        let (allowance, pass) = (Allowance { left: 1, until: Instant::now(), period: FIRST_RETRY }, Pass::new()?);
        let (attached, departed) = (Slab::new(), Vec::new());
        Ok(Self { attached, last: 0, resident: 0, hand: 0, peers, requests, allowance, departed, pass, socket })
    }

    /// Puts `head` and `tail` in `peer`'s queue as one packet. The first call asks for that queue.
    #[inline(always)]
    pub fn send(&mut self, peer: u64, head: &[u8], tail: &[u8]) -> Result<(), SendError> {
        if head.len() + tail.len() > MAX_PACKET {
            return Err(SendError::TooLarge);
        }
        let to = match self.attached.get_mut(self.last) {
            Some(to) if to.id == peer => to,
            _ => self.look_up(peer)?,
        };
        if to.queue.is_closed() || !to.queue.push(head, tail) {
            return Err(self.why_refused());
        }
        let nap = to.queue.unrung_nap();
        if let Some(bytes) = to.queue.count_pages(head.len() + tail.len()) {
            self.note_resident(bytes);
        }
        nap.map_or(Ok(()), |nap| self.ring(nap))
    }

    /// After [`SendError::Attaching`], keeps a few packets until the queue is there. They are lost if it never is, or is full.
    #[cold]
    pub fn hold(&mut self, peer: u64, head: &[u8], tail: &[u8]) -> Result<(), SendError> {
        let request = self.requests.get_mut(&peer).filter(|request| request.held.len() < HELD_MAX);
        request.map(|request| request.held.push([head, tail].concat())).ok_or(SendError::Attaching)
    }

    /// Pages the queues out in turn, while too much of them is mapped in.
    #[cold]
    fn note_resident(&mut self, bytes: usize) {
        self.resident += bytes;
        while self.resident > RESIDENT_MAX {
            self.hand = (self.hand + 1) % self.attached.capacity();
            self.resident -= self.attached.get_mut(self.hand).map_or(0, |to| to.queue.page_out());
        }
    }

    /// Whether a peer's queue has been asked for, and the answer is still to come.
    #[inline]
    pub fn attaching(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Whether `peer`'s queue is attached, or has been asked for.
    pub fn may_reach(&self, peer: u64) -> bool {
        self.requests.contains_key(&peer) || matches!(self.peers.get(&peer), Some(Peer::Attached(_)))
    }

    /// When requests are next to be repeated.
    pub fn retry_in(&self) -> Option<Duration> {
        let due = self.requests.values().map(|request| request.retry_at).min()?;
        let allowed = if self.allowance.left > 0 { due } else { due.max(self.allowance.until) };
        Some(allowed.saturating_duration_since(Instant::now()))
    }

    /// Whether [`Inbox::take_departed`](super::Inbox::take_departed) has something to give, or soon will.
    pub fn has_departed(&self) -> bool {
        !self.departed.is_empty()
    }

    /// Asks the kernel whether an attached peer still runs.
    pub fn check(&mut self, peer: u64) {
        if let Some(&Peer::Attached(key)) = self.peers.get(&peer)
            && !self.socket.is_alive(peer, self.attached[key].pid)
        {
            self.give_up(peer);
        }
    }

    /// Drops all that is kept for `peer`, including that it is gone. Packets sent stay in its queue.
    pub fn forget(&mut self, peer: u64) {
        self.requests.remove(&peer);
        self.departed.retain(|&other| other != peer);
        if let Some(Peer::Attached(key)) = self.peers.remove(&peer) {
            self.resident -= self.attached.remove(key).queue.resident();
        }
        // A server's clients come in crowds.
        if self.peers.capacity() > 8 * (self.peers.len() + 8) {
            self.peers.shrink_to_fit();
            self.requests.shrink_to_fit();
            self.attached.compact(|attached, _, key| self.peers.insert(attached.id, Peer::Attached(key)).is_some());
        }
    }

    /// What a peer needs to [`fetch`](Self::fetch) `bytes`: their address, the address of the pass,
    /// and its value. Call [`revoke`](Self::revoke) before changing or freeing bytes that a peer may
    /// still be fetching.
    pub fn offer(&self, bytes: &[u8]) -> (u64, u64, u64) {
        (bytes.as_ptr().expose_provenance() as u64, self.pass.address(), self.pass.value())
    }

    /// Makes every offer so far fail, even in a fetch that is under way. So does dropping the outbox.
    pub fn revoke(&mut self) {
        self.pass.change();
    }

    /// Copies what `peer` offered straight from its memory. After `false`, `into` holds no meaning.
    ///
    /// It fails at once if the peer's queue is not attached, or if the kernel has forbidden it before.
    pub fn fetch(&mut self, peer: u64, at: u64, pass_at: u64, pass: u64, into: &mut [u8]) -> bool {
        let Some(&Peer::Attached(key)) = self.peers.get(&peer) else { return false };
        let from = &mut self.attached[key];
        if !from.readable {
            return false;
        }
        let fetched = one_copy::fetch(from.pid, at, pass_at, pass, into);
        from.readable = fetched != Fetched::Forbidden;
        fetched == Fetched::Whole
    }

    fn look_up(&mut self, peer: u64) -> Result<&mut Attached, SendError> {
        match self.peers.get(&peer) {
            Some(&Peer::Attached(key)) => {
                self.last = key;
                Ok(&mut self.attached[key])
            }
            Some(Peer::Gone) => Err(SendError::Gone),
            None => Err(self.request(peer)),
        }
    }

    /// Tells a full queue from a dead one, for the peer last sent to.
    #[cold]
    fn why_refused(&mut self) -> SendError {
        let (to, now) = (&mut self.attached[self.last], Instant::now());
        let mut alive = !to.queue.is_closed();
        if alive && now - to.checked_at >= FULL_CHECK {
            to.checked_at = now;
            alive = self.socket.is_alive(to.id, to.pid);
        }
        let peer = to.id;
        if alive { SendError::Full } else { self.give_up(peer) }
    }

    /// Wakes the peer last sent to. If the kernel is short of memory, the next send tries again.
    #[cold]
    fn ring(&mut self, nap: u64) -> Result<(), SendError> {
        let to = &self.attached[self.last];
        match self.socket.ring(to.id) {
            Ok(()) => to.queue.note_rung(nap),
            // The peer may have read the packet and then closed, so this one still counts as sent.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => drop(self.give_up(to.id)),
            Err(_) => {}
        }
        Ok(())
    }

    fn give_up(&mut self, peer: u64) -> SendError {
        self.forget(peer);
        self.peers.insert(peer, Peer::Gone);
        self.departed.push(peer);
        SendError::Gone
    }

    pub(super) fn take_departed(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.departed)
    }

    #[cold]
    fn request(&mut self, peer: u64) -> SendError {
        let now = Instant::now();
        let first = Request { retry_at: now, interval: FIRST_RETRY, lapses_at: now, held: Vec::new() };
        let request = self.requests.entry(peer).or_insert(first);
        request.lapses_at = now + PATIENCE;
        if request.send_if_due(&self.socket, &mut self.allowance, peer, now) {
            SendError::Attaching
        } else {
            self.give_up(peer)
        }
    }

    /// Asks for the queue of a peer that has taken ours, since its packets will want answers.
    pub(super) fn expect(&mut self, peer: u64) {
        if !self.peers.contains_key(&peer) {
            self.request(peer);
        }
    }

    /// Repeats the requests that are due, and tells whether one has failed for good.
    pub(super) fn retry_requests(&mut self) -> bool {
        if self.requests.is_empty() {
            return false;
        }
        let (now, known) = (Instant::now(), self.peers.len());
        self.requests.retain(|&peer, request| {
            let wanted = now < request.lapses_at;
            let gone = wanted && !request.send_if_due(&self.socket, &mut self.allowance, peer, now);
            if gone {
                self.peers.insert(peer, Peer::Gone);
                self.departed.push(peer);
            }
            wanted && !gone
        });
        self.peers.len() != known
    }

    /// Takes all requests for refused, and tells whether there was any.
    pub(super) fn give_up_requests(&mut self) -> bool {
        let peers: Vec<u64> = self.requests.keys().copied().collect();
        peers.into_iter().fold(false, |any, peer| self.settle(peer, None) | any)
    }

    /// Takes the answer to a request, and tells whether there was such a request.
    pub(super) fn settle(&mut self, peer: u64, grant: Option<Grant>) -> bool {
        let Some(request) = self.requests.remove(&peer) else { return false };
        self.allowance.left += 1;
        let attached = grant.and_then(|Grant { pid, seat, queue: file, .. }| {
            let queue = Writer::attach(&file, seat, self.attached.len() < POPULATED_MAX)
                .map_err(context("cannot map a peer's queue in shared memory"));
            let queue = queue.map_err(|error| self.socket.note_failure(error)).ok()?;
            self.resident += queue.resident();
            Some(Attached { id: peer, queue, pid, readable: pid > 0, checked_at: Instant::now() })
        });
        self.departed.extend(attached.is_none().then_some(peer));
        self.peers.insert(peer, attached.map_or(Peer::Gone, |attached| Peer::Attached(self.attached.insert(attached))));
        let _ = request.held.iter().try_for_each(|packet| self.send(peer, packet, &[]));
        true
    }
}

impl Request {
    /// Returns whether an answer may still come.
    fn send_if_due(&mut self, socket: &Socket, allowance: &mut Allowance, peer: u64, now: Instant) -> bool {
        if now < self.retry_at || !allowance.take(now) {
            return true;
        }
        let posted = socket.request(peer);
        self.retry_at = now + if posted.is_ok() { UNANSWERED_RETRY } else { self.interval };
        self.interval = (self.interval * 2).min(LONGEST_RETRY);
        posted.err().is_none_or(|error| is_transient(&error))
    }
}
