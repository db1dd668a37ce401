//! Open MPI's processes as peers of the endpoint.

use std::ffi::c_int;

use emx_core::{Address, Error, PeerId, say};
use rustc_hash::FxHashMap;

use super::Btl;
use super::state::{State, Upcall};
use super::wire::Sequence;
use crate::abi::*;

/// ob1 compares the endpoints of different BTLs, and `btl/self` calls its own 1.
const FIRST_ENDPOINT: usize = 2;

#[derive(Default)]
pub struct Peer {
    /// `None` for a peer that spoke first, until Open MPI adds it.
    pub name: Option<Name>,
    pub next_out: Sequence,
    pub next_in: Sequence,
    /// How many of [`State::bodies`] are for this peer.
    pub bodies: u32,
    /// How many of the next large messages go in fragments, since its receives have gaps.
    pub in_fragments: u32,
    pub is_lost: bool,
}

#[derive(Default)]
pub struct Peers {
    by_id: Vec<Peer>,
    /// `None` for a process that has no emx.
    by_name: FxHashMap<Name, Option<PeerId>>,
    /// The peers that Open MPI's own BTLs reach within this host, by their endpoints there.
    pub local: FxHashMap<Endpoint, PeerId>,
}

impl Peers {
    #[inline]
    pub fn get(&mut self, id: PeerId) -> &mut Peer {
        let index = id.0 as usize;
        if index >= self.by_id.len() {
            self.by_id.resize_with(index + 1, Peer::default);
        }
        &mut self.by_id[index]
    }
}

impl From<PeerId> for Endpoint {
    #[inline]
    fn from(peer: PeerId) -> Self {
        Self(peer.0 as usize + FIRST_ENDPOINT)
    }
}

impl Endpoint {
    /// For an endpoint of our own module.
    #[inline]
    pub fn peer(self) -> PeerId {
        PeerId((self.0 - FIRST_ENDPOINT) as u32)
    }
}

impl State {
    /// Notes that an operation towards `peer` has failed, and returns its status.
    ///
    /// A peer that has closed has left MPI, so what it did not receive is dropped as it is over TCP.
    #[cold]
    pub fn fail(&mut self, peer: PeerId, error: &Error) -> c_int {
        if matches!(error, Error::PeerClosed(_) | Error::Cancelled | Error::Closed) {
            return OPAL_SUCCESS;
        }
        self.lose(peer, error);
        OPAL_ERR_UNREACH
    }

    /// Has Open MPI told, once. It ends the job, or with ULFM fails the requests that involve the peer.
    pub fn lose(&mut self, peer: PeerId, error: &Error) {
        if !std::mem::replace(&mut self.peers.get(peer).is_lost, true) {
            let why = match error {
                // A rank withdraws no message that a receive has asked for, unless its endpoint closes.
                Error::Withdrawn => "it ended in the middle of a message".into(),
                _ => error.to_string(),
            };
            self.upcalls.push_back(Upcall::Lost(peer, why));
        }
    }
}

impl Btl {
    /// `None` for a process that has no emx. It takes the lock, but not while it asks the launcher.
    ///
    /// # Safety
    ///
    /// Open MPI has exchanged the modex, and `proc` is one of its processes.
    pub unsafe fn peer_of(&self, proc: *const Proc) -> Option<PeerId> {
        // SAFETY: the caller's promise.
        let (name, flags, is_own) = unsafe { ((*proc).proc_name, (*proc).proc_flags, proc == (self.host.own_proc)()) };
        if let Some(&known) = self.endpoint.lock().state().peers.by_name.get(&name) {
            return known;
        }
        let address = match is_own {
            true => Ok(*self.endpoint.address()),
            // SAFETY: the caller's promise.
            false => match unsafe { self.host.modex.look_up(name, self.has_tcp) } {
                Some(bytes) => Address::from_bytes(&bytes).map_err(|error| error.to_string()),
                None => Err("it has not loaded emx; every host needs emx in the same folder".into()),
            },
        };
        let mut guard = self.endpoint.lock();
        let added = address.and_then(|address| guard.add_peer(&address).map_err(|error| error.to_string()));
        if let Err(why) = &added
            && !self.has_tcp
            && flags & OPAL_PROC_ON_HOST == 0
        {
            drop(guard);
            // Open MPI says that it will abort, but after some calls it hangs instead.
            crate::fail(format_args!("rank {} cannot be reached by emx, and TCP is not allowed: {why}", name.vpid));
        }
        let peers = &mut guard.state().peers;
        match &added {
            Ok(peer) => peers.get(*peer).name = Some(name),
            // One line for a job's thousand other ranks.
            Err(_) if peers.by_name.values().any(Option::is_none) => {}
            Err(why) => say(&format!("rank {} cannot be reached by emx, so TCP will serve: {why}", name.vpid)),
        }
        peers.by_name.insert(name, added.as_ref().ok().copied());
        added.ok()
    }
}

pub unsafe extern "C" fn add_procs(
    _: *mut Module,
    count: usize,
    procs: *const *const Proc,
    endpoints: *mut Endpoint,
    reachable: Ptr,
) -> c_int {
    let btl = Btl::running();
    for index in 0..count {
        // SAFETY: the caller passes `count` processes, as many places for endpoints, and a bitmap or null.
        unsafe {
            let proc = *procs.add(index);
            let Some(peer) = btl.peer_of(proc) else { continue };
            if (*proc).proc_flags & OPAL_PROC_ON_HOST == 0 {
                btl.pace.poll_from_now_on();
            }
            *endpoints.add(index) = peer.into();
            if !reachable.is_null() {
                (btl.host.set_bit)(reachable, index as c_int);
            }
        }
    }
    OPAL_SUCCESS
}

/// A peer stays, since another BTL may be using it. One that has closed costs little.
pub extern "C" fn del_procs(_: *mut Module, _: usize, _: Ptr, _: Ptr) -> c_int {
    OPAL_SUCCESS
}
