//! What the host has to tell besides packets: its interfaces change, and peers are gone.

use emx_wire::{EndpointId, Quote, Writer};

use super::Engine;
use crate::journal::Dropped;
use crate::session::transmit_one;
use crate::{Buffer, Io, Link, Route};

impl<B: Buffer> Engine<B> {
    /// [`Io::candidates`] may now give others, and if `new_ports`, [`Io::ports`] does.
    pub fn on_network_change(&mut self, io: &mut impl Io, new_ports: bool) {
        self.shared.journal.info(format_args!("the network interfaces have changed"));
        self.shared.ports_serial += u32::from(new_ports);
        for session in self.peers.sessions() {
            session.on_network_change(&mut self.shared, io);
        }
    }

    /// The packet that `quote` is from found nobody at the end of `route`.
    pub fn on_vacant(&mut self, io: &mut impl Io, route: &Route, quote: Quote) {
        let met = self.shared.by_peer_token.get(&quote.0).copied();
        let peer = met.or_else(|| self.peers.find(EndpointId(quote.0)));
        // An id is no secret, so it counts only while hellos go out.
        match peer.and_then(|peer| self.peers.session_mut(peer)).filter(|session| session.has_met() == met.is_some()) {
            // Whoever sees a packet can say so, and a key must keep them from ending a session whose peer answers.
            Some(session) if self.shared.config.key.is_some() && !session.is_overdue() => {}
            Some(session) => session.on_vacant(&mut self.shared, io, route),
            None => self.shared.dropped(route, Dropped::Stray),
        }
    }

    /// `peer` cannot be reached through shared memory, and all that it put there has been read.
    pub fn on_departure(&mut self, io: &mut impl Io, peer: EndpointId) {
        if let Some(session) = self.peers.find(peer).and_then(|peer| self.peers.session_mut(peer)) {
            session.on_vacant(&mut self.shared, io, &Route::Shm(peer));
        }
    }

    /// Drops a packet that is for another endpoint, most likely one that had this port before.
    /// The kernel can no longer say that it is gone, so this does, in no more bytes than came.
    #[cold]
    pub(super) fn turn_away(&mut self, io: &mut impl Io, route: &Route, quote: Quote) {
        self.shared.dropped(route, Dropped::Stray);
        if route.link() == Link::Udp {
            let mut out = Writer::new(&mut self.shared.staging);
            quote.vacant(&mut out);
            transmit_one(io, &mut self.shared.counters, route, out);
        }
    }

    /// Whether a peer would miss anything if this process ended now. It visits every session.
    pub fn has_undelivered(&mut self) -> bool {
        self.peers.sessions().any(|session| session.has_undelivered())
    }
}
