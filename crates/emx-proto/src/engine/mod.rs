//! One endpoint's protocol state, and the calls that drive it.

mod arrival;
mod callers;
mod handshake;
mod inspect;
mod local;
mod marks;
mod mx;
mod news;
mod peers;
mod post;
mod remote;
mod sealed;
mod tenure;
mod train;

use std::time::Duration;

use emx_wire::Address;
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::arrival::Arrival;
use self::local::Local;
use self::peers::Peers;
use self::train::Train;
use crate::shared::{Held, Shared};
use crate::{Buffer, Completion, Counters, Envelope, Error, Io, Key, Link, PeerId, Route, Time};

/// What an engine is made with.
#[derive(Clone, Debug)]
pub struct Config {
    /// How long a peer that is waited for may stay silent. `None` waits for ever.
    pub peer_timeout: Option<Duration>,
    /// Makes the timeout only name the peer. It is then given up after [`crate::PATIENT_TIMEOUT`], as TCP would, and
    /// never while its process is known to exist.
    pub patient: bool,
    /// The most payload held for unexpected messages, and the most held for sends already reported.
    pub unexpected_max: usize,
    /// What tokens are derived from. Must be unpredictable on a real network.
    pub seed: [u64; 2],
    /// The first message and packet number, the same at both ends. Tests start near the wrap.
    pub first_number: u32,
    /// With a key, all that goes on the network is sealed, and peers must have the same.
    pub key: Option<Key>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            peer_timeout: Some(Duration::from_secs(30)),
            patient: false,
            unexpected_max: 64 << 20,
            seed: [0; 2],
            first_number: 0,
            key: None,
        }
    }
}

/// A message that is set aside for one receive.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim(usize);

/// The protocol for one endpoint, with buffers of type `B`.
pub struct Engine<B> {
    peers: Peers<B>,
    shared: Shared<B>,
    /// Trains of which only a part has come.
    trains: FxHashMap<Route, Train>,
    local: Local<B>,
    claimed: Slab<(Envelope, Held)>,
    /// See [`Engine::forget_passing_peers`].
    forgets: bool,
}

impl<B: Buffer> Engine<B> {
    /// An engine with no peers.
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            peers: Peers::new(config.seed),
            shared: Shared::new(address, config),
            trains: FxHashMap::default(),
            local: Local::default(),
            claimed: Slab::new(),
            forgets: false,
        }
    }

    /// The address that `peer` was added with, or that it gave.
    pub fn peer_address(&self, peer: PeerId) -> Option<&Address> {
        self.peers.address(peer)
    }

    /// The link that a small message to `peer` would take now.
    pub fn link_to(&self, peer: PeerId) -> Option<Link> {
        self.peers.session(peer)?.link()
    }

    /// The oldest completion not yet taken.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion<B>> {
        self.shared.completions.pop_front()
    }

    /// Changes whenever something happens that a caller may be waiting for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.shared.events
    }

    /// Says that another send or a poll follows the next send at once, so that it may wait to share a packet.
    #[inline]
    pub fn expect_more(&mut self) {
        self.shared.coalescer.promised = true;
    }

    /// Sends what is waiting, coalesced messages included.
    #[inline]
    pub fn flush(&mut self, io: &mut impl Io) {
        self.shared.coalescer.end_runs();
        if !self.shared.dirty.is_empty() {
            self.pump_dirty(io);
        }
    }

    /// Sessions whose link is full put themselves back on the list.
    fn pump_dirty(&mut self, io: &mut impl Io) {
        self.shared.coalescer.release(|| io.now());
        while let Some((peer, number)) = self.shared.remote.served.pop() {
            if let Some(session) = self.peers.session_mut(peer) {
                session.on_served(&mut self.shared, number);
            }
        }
        let count = self.shared.dirty.len();
        for at in 0..count {
            if let Some(session) = self.peers.session_mut(self.shared.dirty[at]) {
                session.dirty = false;
                session.pump(&mut self.shared, io);
            }
        }
        self.shared.dirty.drain(..count);
    }

    /// As [`Engine::flush`], and runs the timers that are due. Read all input first.
    #[inline]
    pub fn poll(&mut self, io: &mut impl Io) {
        self.flush(io);
        if self.shared.timers.next() != Time::NEVER {
            let now = io.now();
            if self.shared.timers.next() <= now {
                self.run_timers(io, now);
            }
        }
    }

    fn run_timers(&mut self, io: &mut impl Io, now: Time) {
        while let Some(peer) = self.shared.timers.pop(now) {
            if let Some(session) = self.peers.session_mut(peer) {
                session.wake(&mut self.shared, io, now);
                self.forget_if_due(peer, now);
            } else {
                self.local.wake(&mut self.shared, io, peer);
            }
        }
        self.flush(io);
    }

    /// Sends the acks that are waiting for data to ride on. Call it before sleeping.
    pub fn flush_acks(&mut self, io: &mut impl Io) {
        while let Some(peer) = self.shared.owing.pop() {
            if let Some(session) = self.peers.session_mut(peer) {
                session.owing = false;
                session.flush_acks(&mut self.shared, io);
            }
        }
    }

    /// When `poll` is next needed: `Time(0)` for at once, `Time::NEVER` for not until something happens.
    pub fn deadline(&self) -> Time {
        let mut dirty = self.shared.dirty.iter().filter_map(|&peer| self.peers.session(peer));
        if dirty.any(|session| !session.is_blocked()) { Time(0) } else { self.shared.timers.next() }
    }

    /// Fails all pending operations with `Error::Closed`, and starts to deliver what was reported sent.
    pub fn close(&mut self, io: &mut impl Io) {
        if std::mem::replace(&mut self.shared.closing, true) {
            return;
        }
        for id in self.shared.receives.find(|_, _| true) {
            if let Some((_, receive)) = self.shared.receives.remove(id) {
                self.shared.fail(receive, Error::Closed);
            }
        }
        self.local.cancel(&mut self.shared, &Error::Closed, |_| true);
        for session in self.peers.sessions() {
            session.close(&mut self.shared, io, &Error::Closed);
        }
        self.shared.events += 1;
    }

    /// After `close`: `None` while it lingers, then whether all that was reported sent was delivered.
    pub fn closed(&self) -> Option<Result<(), Error>> {
        let done = self.shared.closing && self.shared.pool.sessions == 0;
        done.then(|| self.shared.undelivered.clone().map_or(Ok(()), Err))
    }

    /// Totals so far.
    pub fn counters(&self) -> &Counters {
        &self.shared.counters
    }
}
