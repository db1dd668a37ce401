//! The engine's part in connecting by name, which begins once a lookup has given the address.

use emx_wire::lookup::NameRecord;

use super::Engine;
use crate::{Buffer, Context, Error, Io, Outcome, PeerId};

impl<B: Buffer> Engine<B> {
    /// From now on, peers are told `record` in the handshake, and callers are queued.
    pub fn listen(&mut self, record: NameRecord) {
        self.shared.greeter.record = Some(record);
    }

    /// As given to [`Engine::listen`].
    pub fn record(&self) -> Option<NameRecord> {
        self.shared.greeter.record
    }

    /// The oldest caller not yet taken.
    pub fn accept(&mut self) -> Option<PeerId> {
        self.shared.greeter.callers.pop_front()
    }

    /// The name of the host of a peer that has been met, and its record if it listens.
    pub fn peer_name(&self, io: &impl Io, peer: PeerId) -> Option<(String, Option<NameRecord>)> {
        if self.is_self(peer) {
            return Some((io.host_name(), self.shared.greeter.record));
        }
        self.peers.session(peer)?.introduction()
    }

    /// Begins the handshake with `peer` if need be, and tells whether it is done.
    pub fn meet(&mut self, io: &mut impl Io, peer: PeerId) -> Result<bool, Error> {
        if self.is_self(peer) {
            return Ok(true);
        }
        if self.closing {
            return Err(Error::Closed);
        }
        let session = self.peers.connected(&mut self.shared, io, peer)?;
        session.status().map(|()| session.has_met())
    }

    /// Queues the completion of an operation that ran outside the engine.
    pub fn complete(&mut self, context: Context, outcome: Outcome) {
        self.shared.store.complete(context, B::nothing(), outcome);
    }
}
