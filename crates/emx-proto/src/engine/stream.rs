//! Finds the packets and trains in a byte stream, of which an arrival may hold any part.
//!
//! A stream loses nothing, so there is no going on after bytes that make no sense: its connection is reset.

use emx_wire::EndpointId;

use super::Engine;
use super::arrival::Read;
use crate::stats::Dropped;
use crate::{Arrival, Buffer, Io, Route};

/// How many bytes the packet has that begins with `start`, or how many it takes to tell.
fn packet_len(start: &[u8]) -> usize {
    start.get(2..4).map_or(4, |len| usize::from(u16::from_le_bytes([len[0], len[1]])).max(4))
}

impl<B: Buffer> Engine<B> {
    pub(super) fn handle_stream(&mut self, io: &mut impl Io, arrival: Arrival<'_>) {
        let (route, mut bytes) = (arrival.route, arrival.bytes);
        let mut begun = if self.begun.is_empty() { Vec::new() } else { self.begun.remove(route).unwrap_or_default() };
        while !bytes.is_empty() {
            if let Some(train) = self.trains.take(route) {
                bytes = &bytes[self.feed_from(io, &arrival, train, bytes)..];
                continue;
            }
            let is_sound = if begun.is_empty() && packet_len(bytes) <= bytes.len() {
                let packet;
                (packet, bytes) = bytes.split_at(packet_len(bytes));
                self.read_from_stream(io, &arrival, packet)
            } else {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(packet_len(&begun) - begun.len()));
                begun.extend_from_slice(part);
                begun.len() < packet_len(&begun) || self.read_from_stream(io, &arrival, &std::mem::take(&mut begun))
            };
            if !is_sound {
                return io.disconnect(route);
            }
        }
        if !begun.is_empty() {
            self.begun.insert(*route, begun);
        }
    }

    /// Returns whether the stream can go on.
    fn read_from_stream(&mut self, io: &mut impl Io, arrival: &Arrival<'_>, packet: &[u8]) -> bool {
        match self.read(io, arrival, packet, None) {
            Ok(Read::Taken(_, train)) => train.is_none_or(|train| self.trains.keep(arrival.route, train)),
            Ok(Read::Dropped(_) | Read::Left) => false,
            Err(damage) => {
                self.on_other(io, arrival, 0, damage);
                false
            }
        }
    }

    /// The way round the copy that [`Engine::handle`] makes. If the stream on `route` is within a train's bytes, `read` is given
    /// the place for them, and says how many it wrote. Returns whether it was.
    pub fn read_in_place(&mut self, io: &mut impl Io, route: &Route, read: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let train = if self.trains.get(route).is_some_and(|train| train.lacks_payload()) {
            self.trains.take(route)
        } else {
            None
        };
        train
            .map(|train| self.feed(io, &Arrival { route, bytes: &[], segment: 0, congested: false }, train, None, read))
            .is_some()
    }

    /// The connection on `route` has ended, and all that came by it has been read. `peer` is the one that it was made for or
    /// claimed by, and `refused` says that it was never made, since nobody listened.
    pub fn on_disconnect(&mut self, io: &mut impl Io, route: &Route, peer: Option<EndpointId>, refused: bool) {
        let was_cut = self.begun.remove(route).is_some()
            | self.trains.take(route).map(|train| self.trains.discard(train)).is_some();
        if was_cut {
            self.shared.wire.stats.dropped(route, Dropped::Cut);
        }
        if let Some(session) = peer.and_then(|peer| self.peers.session_of(peer)) {
            session.on_disconnect(&mut self.shared, io, route, refused);
        }
    }

    /// A connection to `peer` that was full takes more.
    pub fn on_writable(&mut self, peer: EndpointId) {
        self.peers.session_of(peer).into_iter().for_each(|session| session.mark_dirty(&mut self.shared));
    }
}
