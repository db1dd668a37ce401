//! What the provider keeps under an endpoint's lock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use emx_core::{Address, Claim, Envelope, Error, PeerId};

use super::completion::Entry;
use super::injects::Injects;
use super::multi::Multi;
use super::orphans::Orphans;
use super::unmatched::Unmatched;
use super::{Guard, STRENGTHS};
use crate::abi::*;
use crate::av::Av;
use crate::counter::Counter;
use crate::cq::Cq;
use crate::error::{Result, ensure, tell_once, translate};
use crate::hints::{Hints, OUTGOING};

pub const TX: usize = 0;
pub const RX: usize = 1;

/// Stands where there is no peer. Ids count up from 0, and never get this far.
pub const NO_PEER: PeerId = PeerId(u32::MAX);

/// The sending or the receiving half of an endpoint.
#[derive(Default)]
pub struct Side {
    /// Whether operations may be posted.
    pub enabled: bool,
    /// The flags of the calls that take none.
    pub defaults: u64,
    /// Added to every operation's flags: `FI_COMPLETION`, unless completion is selective.
    pub forced: u64,
    /// Where its entries wait. Sides that share a completion queue share this too.
    pub queue: usize,
    pub cq: Option<Arc<Cq>>,
}

/// The kinds of operation that have a tally each. The first two have their side's number.
pub const COUNTED: [u64; 6] = [FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE];
/// Where the peers' reads are in that list. Their writes come next.
pub const SERVED: usize = 4;

/// The ends of one kind of operation.
#[derive(Default)]
pub struct Tally {
    /// Successes and errors that the counter has not collected.
    pub counts: [u64; 2],
    pub counter: Option<Arc<Counter>>,
}

#[derive(Default)]
pub struct State {
    pub sides: [Side; 2],
    pub tallies: [Tally; COUNTED.len()],
    /// Entries that could not go straight into a reader's array.
    pub queues: [VecDeque<Entry>; 2],
    /// By `fi_addr_t`, for those that have been used.
    peers: Vec<PeerId>,
    /// The other way round, by `PeerId`.
    addrs: Vec<u64>,
    pub caps: u64,
    /// Whether an MPI library has opened the endpoint.
    pub is_mpi: bool,
    /// The default flags that sends do not heed.
    waived: u64,
    started: bool,
    closed: bool,
    /// Reads of a completion queue since the last progress.
    pub reads: u32,
    /// The generation of tagged messages at the last such read.
    pub read_generation: u64,
    /// Probes of one peer that found nothing.
    pub misses: u32,
    pub multi: Multi,
    pub orphans: Orphans,
    pub injects: Injects,
    pub unmatched: Unmatched,
    /// Messages set aside by `FI_PEEK | FI_CLAIM`, by the caller's context.
    pub claims: HashMap<usize, (Envelope, Claim)>,
    pub av: Option<Arc<Av>>,
    /// All that are bound, whatever they count.
    pub counters: Vec<Arc<Counter>>,
    /// Those that are bound to regions, and count the writes to them, by key.
    pub region_counters: HashMap<u64, Arc<Counter>>,
}

impl State {
    pub fn new(hints: &Hints, is_mpi: bool, early_sends: bool) -> Self {
        let sides = [hints.tx.op_flags, hints.rx.op_flags].map(|defaults| Side { defaults, ..Side::default() });
        Self { sides, caps: hints.caps(), is_mpi, waived: if early_sends { STRENGTHS } else { 0 }, ..Self::default() }
    }

    /// Whether a message that ends with `error` counts as sent. A rank that has closed has left MPI, perhaps with receives
    /// that it freed, and over TCP its sender would never know.
    #[cold]
    pub fn is_unwanted(&self, error: &Error) -> bool {
        self.is_mpi && matches!(error, Error::PeerClosed(_))
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.closed
    }

    pub fn is_new(&self) -> bool {
        !self.closed && !self.started
    }

    /// Says whether this is the first time.
    pub fn enable(&mut self) -> Result<bool> {
        ensure(!self.closed, FI_EOPBADSTATE)?;
        ensure(self.av.is_some(), FI_ENOAV)?;
        let used = self.caps | if self.caps & OUTGOING != 0 { FI_SEND } else { 0 };
        ensure(super::sides(used).all(|side| self.sides[side].cq.is_some()), FI_ENOCQ)?;
        super::sides(used).for_each(|side| self.sides[side].enabled = true);
        Ok(!std::mem::replace(&mut self.started, true))
    }

    /// Refuses all operations from now on. Says whether it was open.
    pub fn disable(&mut self) -> bool {
        self.sides.iter_mut().for_each(|side| side.enabled = false);
        !std::mem::replace(&mut self.closed, true)
    }

    /// An operation's flags: its own, or else the side's.
    #[inline(always)]
    pub fn flags(&self, side: usize, own: Option<u64>) -> Result<u64> {
        let side = &self.sides[side];
        ensure(side.enabled, FI_EOPBADSTATE)?;
        Ok(own.unwrap_or(side.defaults & !self.waived) | side.forced)
    }

    pub fn forget(&mut self, addr: u64) {
        if let Some(peer) = self.peers.get_mut(addr as usize).filter(|peer| **peer != NO_PEER) {
            self.addrs[peer.0 as usize] = FI_ADDR_NOTAVAIL;
            *peer = NO_PEER;
        }
    }
}

/// The peer at an index of the address vector.
#[inline(always)]
pub fn peer_at(guard: &mut Guard<'_>, addr: u64) -> Result<PeerId> {
    match usize::try_from(addr).ok().and_then(|index| guard.state().peers.get(index)) {
        Some(&peer) if peer != NO_PEER => Ok(peer),
        _ => meet(guard, addr),
    }
}

#[cold]
fn meet(guard: &mut Guard<'_>, addr: u64) -> Result<PeerId> {
    let address = guard.state().av.as_ref().ok_or(FI_ENOAV)?.address(addr).inspect_err(|_| {
        tell_once(format_args!("an operation names the peer {addr:#x}, which is not in the address vector"));
    })?;
    add(guard, addr, &address).map_err(|error| translate(&error).0)
}

fn add(guard: &mut Guard<'_>, addr: u64, address: &Address) -> std::result::Result<PeerId, Error> {
    let peer = guard.add_peer(address)?;
    let State { peers, addrs, .. } = guard.state();
    put(peers, addr as usize, peer, NO_PEER);
    put(addrs, peer.0 as usize, addr, FI_ADDR_NOTAVAIL);
    Ok(peer)
}

fn put<T: Copy>(table: &mut Vec<T>, index: usize, value: T, absent: T) {
    table.resize(table.len().max(index + 1), absent);
    table[index] = value;
}

/// A peer's index in the address vector, or `FI_ADDR_NOTAVAIL`.
#[inline]
pub fn addr_of(guard: &mut Guard<'_>, peer: PeerId) -> u64 {
    match guard.state().addrs.get(peer.0 as usize) {
        Some(&addr) if addr != FI_ADDR_NOTAVAIL => addr,
        _ if peer == NO_PEER => FI_ADDR_NOTAVAIL,
        _ => look_up(guard, peer).unwrap_or(FI_ADDR_NOTAVAIL),
    }
}

#[cold]
fn look_up(guard: &mut Guard<'_>, peer: PeerId) -> Option<u64> {
    let address = guard.peer_address(peer)?;
    let addr = guard.state().av.as_ref()?.find(&address)?;
    // A failure only means that it is looked up again.
    let _ = add(guard, addr, &address);
    Some(addr)
}
