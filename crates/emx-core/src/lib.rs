//! Internal to emx, with no stable API: the loop that joins the protocol to the links.
#![allow(unused, missing_docs, clippy::missing_safety_doc)]
pub use emx_proto::{
    Claim, Context, Counters, EAGER_MAX, Envelope, Error, Link, Outcome, PeerId, Posted, ReceiveId, Selector, SendMode,
};
pub use emx_wire::{Address, AddressError, Label, Space};
use std::time::{Duration, Instant};
pub mod settings;
pub use settings::{SettingError, Settings};

pub type Completion = emx_proto::Completion<Memory>;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot {what}: {cause}")]
    System { what: String, cause: std::io::Error },
}

/// The caller's memory, in one piece or several.
#[derive(Debug)]
pub struct Memory(usize, usize);
impl Memory {
    /// Safety: valid (readable for a send; writable and otherwise untouched for a receive) until the operation ends. Null is fine at length 0.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        todo!()
    }
    /// Safety: as `new`, for each piece. The list is copied; it allocates only for two or more pieces that are not empty.
    pub unsafe fn vectored(pieces: impl IntoIterator<Item = (*mut u8, usize)>) -> Self {
        todo!()
    }
    pub fn size(&self) -> usize {
        todo!()
    }
    /// The first piece's address.
    pub fn start(&self) -> *mut u8 {
        todo!()
    }
}

/// `S` is the state of the layer above, kept under the endpoint's one lock. `Send + Sync`. Dropping it closes it.
pub struct Endpoint<S: Send + 'static>(std::sync::Mutex<S>);
impl<S: Send + 'static> Endpoint<S> {
    pub fn open(settings: &Settings, state: S) -> Result<Self, OpenError> {
        todo!()
    }
    pub fn address(&self) -> &Address {
        todo!()
    }
    pub fn lock(&self) -> Guard<'_, S> {
        todo!()
    }
    /// Makes progress, spinning and then sleeping as `EMX_WAIT` says, until `ready` gives a value or the deadline passes.
    /// `ready` runs under the lock, first before any progress. Any number of threads may wait: all are woken when any thread
    /// or the standby produces a completion or takes in a message.
    pub fn wait<T>(&self, deadline: Option<Instant>, ready: impl FnMut(&mut Guard<'_, S>) -> Option<T>) -> Option<T> {
        todo!()
    }
    /// Fails pending operations with `Error::Closed` (their completions can still be read), lingers for a bounded time, joins the standby
    /// thread. No `Memory` is touched after it. An error means that something reported sent was not delivered. May be repeated.
    pub fn close(&self) -> Result<(), Error> {
        todo!()
    }
}

pub struct Guard<'a, S>(std::sync::MutexGuard<'a, S>);
impl<S> Guard<'_, S> {
    pub fn state(&mut self) -> &mut S {
        todo!()
    }
    /// Sends nothing; the same address always gives the same id, also where the peer spoke first. Own address allowed.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        todo!()
    }
    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        todo!()
    }
    /// `SendMode::Inject` is `Busy` until the handshake is done, and while buffers are full.
    pub fn send(
        &mut self,
        peer: PeerId,
        label: Label,
        memory: Memory,
        mode: SendMode,
        context: Context,
    ) -> Result<Posted, Error> {
        todo!()
    }
    /// Exactly one completion follows, errors included. `None`: it has matched or failed already.
    pub fn receive(&mut self, selector: Selector, memory: Memory, context: Context) -> Option<ReceiveId> {
        todo!()
    }
    /// Makes no progress. A miss in a space with nothing waiting costs a few instructions.
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        todo!()
    }
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        todo!()
    }
    /// To discard a claimed message, give empty memory.
    pub fn receive_claimed(&mut self, claim: Claim, memory: Memory, context: Context) {
        todo!()
    }
    /// `true`: its completion, `Failed(Cancelled)`, is queued. `false`: it has matched, and completes as usual.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        todo!()
    }
    /// The unmatched receives whose context `wanted` picks, oldest first. Visits all of them.
    pub fn find_receives(&self, wanted: impl FnMut(Context) -> bool) -> Vec<ReceiveId> {
        todo!()
    }
    /// Ends a pending send at once with `Failed(Cancelled)`. The peer gets the message whole, not at all, or as `Withdrawn`.
    pub fn cancel_send(&mut self, peer: PeerId, context: Context) -> bool {
        todo!()
    }
    /// Why a peer is lost, if it is. Starts to watch it, for callers that wait on it by probing.
    pub fn check_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        todo!()
    }
    /// One round of input, output and timers; never sleeps, but yields the core when that is shared and nothing happens.
    pub fn progress(&mut self) {
        todo!()
    }
    pub fn next_completion(&mut self) -> Option<Completion> {
        todo!()
    }
    /// Makes waiting threads run their `ready` again, after a change to `state`.
    pub fn wake(&mut self) {
        todo!()
    }
    pub fn counters(&self) -> Counters {
        todo!()
    }
    /// The link that a small message to `peer` would take now.
    pub fn link_to(&self, peer: PeerId) -> Option<Link> {
        todo!()
    }
}
