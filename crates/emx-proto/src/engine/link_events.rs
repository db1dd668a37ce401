//! What the host has to tell besides packets: its interfaces change, and peers are gone.

use emx_wire::{EndpointId, Quote, Token};

use super::Engine;
use crate::stats::Dropped;
use crate::{Buffer, Io, Route};

impl<B: Buffer> Engine<B> {
    /// [`Io::candidates`] may now give others, and if `new_ports`, [`Io::ports`] does.
    pub fn on_network_change(&mut self, io: &mut impl Io, new_ports: bool) {
        self.shared.wire.stats.journal.info(format_args!("the network interfaces have changed"));
        self.shared.greeter.ports_serial += u32::from(new_ports);
        for session in self.peers.sessions() {
            session.on_network_change(&mut self.shared, io);
        }
    }

    /// The packet that `quote` is from found nobody at the end of `route`.
    pub fn on_unreachable(&mut self, io: &mut impl Io, route: &Route, quote: Quote) {
        let met = self.shared.roster.by_peer_token.get(&Token(quote.0)).copied();
        let peer = met.or_else(|| self.peers.find(EndpointId(quote.0)));
        // An id is no secret, so it counts only while hellos go out.
        match peer.and_then(|peer| self.peers.session_mut(peer)).filter(|session| session.has_met() == met.is_some()) {
            Some(session) => session.on_unreachable(&mut self.shared, io, route),
            None => self.shared.wire.stats.dropped(route, Dropped::Stray),
        }
    }

    /// `peer` cannot be reached through shared memory, and all that it put there has been read.
    pub fn on_departure(&mut self, io: &mut impl Io, peer: EndpointId) {
        if let Some(session) = self.peers.session_of(peer) {
            session.on_unreachable(&mut self.shared, io, &Route::Shm(peer));
        }
    }

    /// Drops a packet that is for another endpoint, most likely one that had this port before. The kernel can no longer say
    /// that it is gone, so this does, in no more bytes than came (a stateless reset, as in RFC 9000, 10.3).
    #[cold]
    pub(super) fn reset_statelessly(&mut self, io: &mut impl Io, route: &Route, quote: Quote) {
        self.shared.wire.stats.dropped(route, Dropped::Stray);
        if route.caps().ip {
            self.shared.wire.send_plain(io, route, |out| quote.vacant(out));
        }
    }
}
