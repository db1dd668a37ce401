//! One endpoint's protocol state, and the calls that drive it.

mod arrival;
mod callers;
mod delivery;
mod handshake;
mod inspect;
mod link_events;
mod membership;
mod mx;
mod peers;
mod post;
mod rma;
mod stream;

use std::cmp::Reverse;

use emx_wire::Address;
use rustc_hash::FxHashMap;

use self::peers::Peers;
use crate::message::Loopback;
use crate::shared::Shared;
use crate::transport::Trains;
use crate::tuning::tuning;
use crate::{Buffer, Completion, Config, Counters, Error, Io, Link, PeerId, Route, Time};

/// A message that is set aside for one receive.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim(usize);

/// The protocol for one endpoint, with buffers of type `B`.
pub struct Engine<B> {
    peers: Peers<B>,
    shared: Shared<B>,
    trains: Trains,
    /// The packets of which a stream has brought only the start.
    begun: FxHashMap<Route, Vec<u8>>,
    /// Where a sealed packet is decrypted to.
    opened: Box<[u8]>,
    loopback: Loopback<B>,
    /// See [`Engine::forget_ephemeral_peers`].
    forgets: bool,
    closing: bool,
}

impl<B: Buffer> Engine<B> {
    /// An engine with no peers.
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            peers: Peers::new(config.seed),
            opened: vec![0; if config.key.is_some() { u16::MAX.into() } else { 0 }].into(),
            shared: Shared::new(address, config),
            trains: Trains::default(),
            begun: FxHashMap::default(),
            loopback: Loopback::new(),
            forgets: false,
            closing: false,
        }
    }

    /// The address that `peer` was added with, or that it gave.
    pub fn peer_address(&self, peer: PeerId) -> Option<&Address> {
        self.peers.address(peer)
    }

    /// Whether `peer` is this endpoint itself.
    #[inline]
    pub fn is_self(&self, peer: PeerId) -> bool {
        self.loopback.peer == Some(peer)
    }

    /// The link that a small message to `peer` would take now.
    pub fn link_to(&self, peer: PeerId) -> Option<Link> {
        self.peers.session(peer)?.transport().link()
    }

    /// The oldest completion not yet taken.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion<B>> {
        self.shared.store.completions.pop()
    }

    /// Changes whenever something happens that a caller may be waiting for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.shared.store.completions.events()
    }

    /// Says that another send or a poll follows the next send at once, so that it may wait to share a packet.
    #[inline]
    pub fn expect_more(&mut self) {
        self.shared.store.coalescer.promise_more();
    }

    /// Sends what is waiting, coalesced messages included.
    #[inline]
    pub fn flush(&mut self, io: &mut impl Io) {
        self.shared.store.coalescer.end_runs();
        if !self.shared.scheduler.dirty.is_empty() {
            self.pump_dirty(io);
        }
    }

    /// Sessions whose link is full put themselves back on the list.
    #[inline(never)]
    fn pump_dirty(&mut self, io: &mut impl Io) {
        self.shared.store.coalescer.release(|| io.now());
        while let Some((peer, ticket)) = self.shared.wire.next_in_line() {
            if let Some(session) = self.peers.session_mut(peer) {
                session.give_turn(&mut self.shared, io, ticket);
            }
        }
        let count = self.shared.scheduler.dirty.len();
        if count > 1 && self.shared.wire.full_at.is_some_and(|at| io.now() - at < tuning().pto_max) {
            // Whoever goes first takes all the room, so that is the one that has been refused longest.
            let refusals = |peer| self.peers.session(peer).map_or(0, |session| session.transport().refusals());
            self.shared.scheduler.dirty.sort_unstable_by_key(|&peer| Reverse(refusals(peer)));
        }
        for at in 0..count {
            if let Some(session) = self.peers.session_mut(self.shared.scheduler.dirty[at]) {
                session.listed.dirty = false;
                session.pump(&mut self.shared, io);
            }
        }
        self.shared.scheduler.dirty.drain(..count);
    }

    /// As [`Engine::flush`], and runs the timers that are due. Read all input first.
    #[inline]
    pub fn poll(&mut self, io: &mut impl Io) {
        self.flush(io);
        if self.shared.scheduler.timers.next() != Time::NEVER {
            let now = io.now();
            if self.shared.scheduler.timers.next() <= now {
                self.run_timers(io, now);
            }
        }
    }

    fn run_timers(&mut self, io: &mut impl Io, now: Time) {
        while let Some(peer) = self.shared.scheduler.timers.pop(now) {
            if let Some(session) = self.peers.session_mut(peer) {
                session.wake(&mut self.shared, io, now);
                self.forget_if_due(peer, now);
            } else {
                self.loopback.wake(io);
                self.shared.scheduler.timers.arm(peer, self.loopback.deadline());
            }
        }
        self.flush(io);
    }

    /// Sends the acks that are waiting for data to ride on. Call it before sleeping.
    pub fn flush_acks(&mut self, io: &mut impl Io) {
        while let Some(peer) = self.shared.scheduler.owing.pop() {
            if let Some(session) = self.peers.session_mut(peer) {
                session.listed.owing = false;
                session.flush_acks(&mut self.shared, io);
            }
        }
    }

    /// When `poll` is next needed: `Time(0)` for at once, `Time::NEVER` for not until something happens.
    pub fn deadline(&self) -> Time {
        let mut dirty = self.shared.scheduler.dirty.iter().filter_map(|&peer| self.peers.session(peer));
        if dirty.any(|session| !session.transport().is_blocked()) {
            Time(0)
        } else {
            self.shared.scheduler.timers.next()
        }
    }

    /// Fails all pending operations with `Error::Closed`, and starts to deliver what was reported sent.
    pub fn close(&mut self, io: &mut impl Io) {
        if std::mem::replace(&mut self.closing, true) {
            return;
        }
        self.shared.store.fail_all(&Error::Closed, |_| true);
        self.loopback.cancel(&mut self.shared.store, &Error::Closed, |_| true);
        for session in self.peers.sessions() {
            session.close(&mut self.shared, io, &Error::Closed);
        }
        self.shared.store.completions.note_event();
    }

    /// After `close`: `None` while it lingers, then whether all that was reported sent was delivered.
    pub fn closed(&self) -> Option<Result<(), Error>> {
        let done = self.closing && self.shared.store.pool.sessions == 0;
        done.then(|| self.shared.roster.undelivered.clone().map_or(Ok(()), Err))
    }

    /// Totals so far.
    pub fn counters(&self) -> Counters {
        self.shared.store.counters.plus(&self.shared.wire.stats.counters)
    }
}
