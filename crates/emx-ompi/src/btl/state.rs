//! What is kept under the endpoint's lock, and the operations that are posted to the endpoint.

use std::collections::VecDeque;
use std::ffi::c_int;

use emx_core::{Context, PeerId};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::fragment::{Fragment, Pool};
use super::peers::Peers;
use super::wire::Sequence;
use crate::abi::*;

pub type Guard<'a> = emx_core::Guard<'a, State>;

pub struct State {
    pub pool: Pool,
    pub peers: Peers,
    /// The calls to Open MPI that are due, oldest first.
    pub upcalls: VecDeque<Upcall>,
    /// The thread that is making them, so that they stay in order.
    pub caller: Option<libc::pthread_t>,
    /// Fragments that arrived whole before an earlier one from their peer did.
    pub early: FxHashMap<(PeerId, Sequence), (u8, Fragment)>,
    /// The room of the fragments that were reported sent, and that the endpoint still holds.
    pub backlog: usize,
    /// The gets, puts and atomics under way.
    pub accesses: Slab<Callback>,
    /// The large sends under way, by their keys.
    pub bodies: FxHashMap<u64, super::rendezvous::Body>,
    /// The keys of those whose header has yet to be sent.
    pub unannounced: Vec<u64>,
    /// The peer of the latest large sends within the host, and their number since a large receive.
    pub one_way: Option<(PeerId, u32)>,
    /// The last key given to a large send or a window.
    pub last_key: u64,
    pub waits: super::waits::Waits,
    /// How many of the buffers that are always posted have been filled, and are yet to be replaced.
    pub buffers_to_post: usize,
    /// The endpoint's count of events when it was last asked for fragments that found no buffer.
    pub events_seen: u64,
    pub on_error: Option<OnError>,
}

// SAFETY: the pointers are Open MPI's, which lets any thread that makes progress complete an operation.
unsafe impl Send for State {}

impl State {
    pub fn new() -> Self {
        Self {
            pool: Pool::new(),
            peers: Peers::default(),
            upcalls: VecDeque::new(),
            caller: None,
            early: FxHashMap::default(),
            backlog: 0,
            accesses: Slab::new(),
            bodies: FxHashMap::default(),
            unannounced: Vec::new(),
            one_way: None,
            last_key: 0,
            waits: Default::default(),
            buffers_to_post: super::receive::POSTED_BUFFERS,
            events_seen: u64::MAX,
            on_error: None,
        }
    }

    pub fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }
}

/// A call that Open MPI is owed.
pub enum Upcall {
    Arrived(PeerId, u8, Fragment),
    Sent(PeerId, Fragment, c_int),
    Accessed(Callback, c_int),
    Lost(PeerId, String),
}

/// How Open MPI wants to hear of the end of a get, a put or an atomic.
#[derive(Clone, Copy)]
pub struct Callback {
    pub function: OnAccessed,
    pub module: *mut Module,
    pub endpoint: Endpoint,
    pub local_address: Ptr,
    pub local_handle: Ptr,
    pub context: Ptr,
    pub data: Ptr,
}

/// What a completion of the endpoint stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A receive of any fragment, into one of the buffers that are always posted.
    Posted(*mut Descriptor),
    /// A receive of a fragment that found no such buffer.
    Claimed(*mut Descriptor),
    /// A send that Open MPI has been told is complete.
    Backlogged(PeerId, *mut Descriptor),
    /// A send whose end Open MPI waits for.
    Send(PeerId, *mut Descriptor),
    /// The send of a large message's body, by its key.
    Body(PeerId, u64),
    /// The receive of one, by its key in [`State::accesses`].
    Landing(PeerId, usize),
    /// A one-sided call, likewise.
    Access(PeerId, usize),
    /// Anything of which only a failure matters.
    Other(PeerId),
    /// The receive of a body that nobody wants.
    Discard,
}

impl From<Operation> for Context {
    #[inline]
    fn from(operation: Operation) -> Self {
        let to = |kind: u64, peer: PeerId, word: u64| Self(word, kind << 32 | u64::from(peer.0));
        match operation {
            Operation::Posted(fragment) => Self(fragment as u64, Self::UNLISTED),
            Operation::Claimed(fragment) => to(1, PeerId(0), fragment as u64),
            Operation::Backlogged(peer, fragment) => to(2, peer, fragment as u64),
            Operation::Send(peer, fragment) => to(3, peer, fragment as u64),
            Operation::Body(peer, key) => to(4, peer, key),
            Operation::Landing(peer, key) => to(5, peer, key as u64),
            Operation::Access(peer, key) => to(6, peer, key as u64),
            Operation::Other(peer) => to(7, peer, 0),
            Operation::Discard => Self(0, 0),
        }
    }
}

impl From<Context> for Operation {
    #[inline]
    fn from(Context(word, kind_and_peer): Context) -> Self {
        let peer = PeerId(kind_and_peer as u32);
        match kind_and_peer >> 32 {
            _ if kind_and_peer == Context::UNLISTED => Self::Posted(word as _),
            1 => Self::Claimed(word as _),
            2 => Self::Backlogged(peer, word as _),
            3 => Self::Send(peer, word as _),
            4 => Self::Body(peer, word),
            5 => Self::Landing(peer, word as usize),
            6 => Self::Access(peer, word as usize),
            7 => Self::Other(peer),
            _ => Self::Discard,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;

    #[test]
    fn a_context_gives_back_its_operation() {
        let (peer, at) = (PeerId(u32::MAX), 0x7fff_1234_5640 as *mut Descriptor);
        let fragments = [Posted(at), Claimed(at), Backlogged(peer, at), Send(peer, at), Discard];
        for operation in fragments.into_iter().chain([Body(peer, 9), Landing(peer, 8), Access(peer, 7), Other(peer)]) {
            assert_eq!(Operation::from(Context::from(operation)), operation);
        }
    }
}
