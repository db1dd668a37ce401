//! One endpoint's protocol state.
#![allow(unused, missing_docs)]
pub use crate::matching::ReceiveId;
use crate::*;
use emx_wire::{Address, Label};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Config {
    /// How long a peer that is waited for may stay silent. `None` waits for ever.
    pub peer_timeout: Option<Duration>,
    /// The most payload held for unexpected messages, and the most held for sends already reported.
    pub unexpected_max: usize,
    /// Must be unpredictable on a real network.
    pub seed: [u64; 2],
    /// The first message and packet number, the same at both ends. Tests start near the wrap.
    pub first_number: u32,
}
impl Default for Config {
    fn default() -> Self {
        todo!()
    }
}

/// Packets that arrived together, from one route.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub route: &'a Route,
    /// One packet, or for UDP several, as GRO merges them.
    pub bytes: &'a [u8],
    /// The length of every packet but the last.
    pub segment: usize,
    /// Whether the network marked them as having met congestion (ECN).
    pub congested: bool,
}

/// A message that is set aside for one receive.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim(usize);

pub struct Engine<B>(Vec<B>);

impl<B: Buffer> Engine<B> {
    pub fn new(address: Address, config: Config) -> Self {
        todo!()
    }
    /// Sends nothing. The engine's own address is allowed.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        todo!()
    }
    pub fn peer_address(&self, peer: PeerId) -> Option<&Address> {
        todo!()
    }
    /// After `Done` or an error, the buffer has been dropped.
    pub fn send(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        label: Label,
        buffer: B,
        mode: SendMode,
        context: Context,
    ) -> Result<Posted, Error> {
        todo!()
    }
    /// Exactly one completion follows. `None`: it can no longer be cancelled.
    pub fn receive(&mut self, io: &mut impl Io, selector: Selector, buffer: B, context: Context) -> Option<ReceiveId> {
        todo!()
    }
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        todo!()
    }
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        todo!()
    }
    pub fn receive_claimed(&mut self, io: &mut impl Io, claim: Claim, buffer: B, context: Context) {
        todo!()
    }
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        todo!()
    }
    pub fn cancel_send(&mut self, io: &mut impl Io, peer: PeerId, context: Context) -> bool {
        todo!()
    }
    pub fn next_completion(&mut self) -> Option<Completion<B>> {
        todo!()
    }
    /// Takes input. Call `poll` after a run of these.
    pub fn handle(&mut self, io: &mut impl Io, arrival: Arrival<'_>) {
        todo!()
    }
    /// The way round the copy that `handle` makes, for a link that can peek. `start` is the first
    /// `PEEK` bytes of an arrival of `len` bytes. `read` is called at most once, with the number of bytes to skip and
    /// the place for the rest, and says whether it filled it. After `false`, give the arrival to `handle`.
    pub fn handle_in_place(
        &mut self,
        io: &mut impl Io,
        start: Arrival<'_>,
        len: usize,
        read: impl FnOnce(usize, &mut [u8]) -> bool,
    ) -> bool {
        todo!()
    }
    /// Sends what is waiting, coalesced messages included, and runs the timers that are due. Read all input first.
    pub fn poll(&mut self, io: &mut impl Io) {
        todo!()
    }
    /// Sends the acks that are waiting for data to ride on. Call it before sleeping.
    pub fn flush_acks(&mut self, io: &mut impl Io) {
        todo!()
    }
    /// When `poll` is next needed: `Time(0)` for at once, `Time::NEVER` for not until something happens.
    pub fn deadline(&self) -> Time {
        todo!()
    }
    /// Fails all pending operations with `Error::Closed` and starts to deliver what was reported sent.
    pub fn close(&mut self, io: &mut impl Io) {
        todo!()
    }
    /// After `close`: `None` while it lingers, then whether all that was reported sent was delivered.
    pub fn closed(&self) -> Option<Result<(), Error>> {
        todo!()
    }
    pub fn counters(&self) -> &Counters {
        todo!()
    }
}
