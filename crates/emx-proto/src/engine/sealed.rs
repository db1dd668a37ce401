//! Takes input where keys are in play. Nothing reaches a session before it has proved authentic.

use emx_wire::{Check, Damage, Packet, Sealed};

use super::arrival::train_len;
use super::train::Train;
use super::{Arrival, Engine};
use crate::journal::Dropped;
use crate::seal::TrainSeal;
use crate::session::check_for;
use crate::{Buffer, Io, Link};

/// What became of a sealed packet.
enum Fate {
    /// It is dealt with, but for its train.
    Taken(Option<Train>),
    /// It is authentic, and nothing was done with it.
    Left,
    /// It is no session's, and may be the bare bytes of a train.
    Bad(Damage),
}

impl<B: Buffer> Engine<B> {
    /// [`Engine::handle`] for a network link of an endpoint with a key.
    #[inline(never)]
    pub(super) fn handle_sealed(&mut self, io: &mut impl Io, arrival: Arrival<'_>) {
        let (mut at, route) = (0, arrival.route);
        loop {
            let rest = &arrival.bytes[at..];
            let used = match Sealed::parse(rest) {
                Some(packet) => match self.on_sealed(io, &arrival, &packet, None) {
                    Fate::Taken(Some(train)) => {
                        Ok(packet.size() + self.feed_from(io, &arrival, train, &rest[packet.size()..]))
                    }
                    Fate::Taken(None) | Fate::Left => Ok(packet.size()),
                    Fate::Bad(damage) => Err(damage),
                },
                // Of all the plain packets, this heeds only a hello, and turns it away.
                None => Packet::parse(rest, check_for(route)).map(|(packet, len)| {
                    self.on_greeting(io, route, packet);
                    len
                }),
            };
            at += match used {
                Ok(len) => len,
                // Anybody who has seen a hello could forge a refusal. The address has told the version.
                Err(Damage::Refusal(..)) => self.on_other(io, &arrival, at, Damage::OtherVersion),
                Err(damage) => self.on_other(io, &arrival, at, damage),
            };
            if at >= arrival.bytes.len() || route.link() != Link::Udp {
                return;
            }
        }
    }

    /// [`Engine::handle_in_place`] for a network link of an endpoint with a key.
    #[inline(never)]
    pub(super) fn handle_sealed_in_place(
        &mut self,
        io: &mut impl Io,
        start: Arrival<'_>,
        len: usize,
        read: impl FnOnce(usize, &mut [u8]) -> bool,
    ) -> bool {
        let (train, skip) = match Sealed::parse(start.bytes) {
            Some(packet) if packet.has_train() => match self.on_sealed(io, &start, &packet, Some(len)) {
                Fate::Taken(train) => (train, packet.size()),
                Fate::Left | Fate::Bad(_) => return false,
            },
            None if self.trains.get(start.route).is_some_and(|train| train.missing() >= len)
                && matches!(Packet::parse(start.bytes, Check::None), Err(Damage::Foreign | Damage::OtherVersion)) =>
            {
                (self.trains.remove(start.route), 0)
            }
            _ => return false,
        };
        if let Some(train) = train {
            self.feed(io, &start, train, len.saturating_sub(skip), |place| read(skip, place));
        }
        true
    }

    /// With `whole`, the packet is taken only if it and its train make up at least so many bytes.
    fn on_sealed(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        packet: &Sealed<'_>,
        whole: Option<usize>,
    ) -> Fate {
        let mut opened = std::mem::take(&mut self.shared.seal.opened);
        let fate = self.open(io, arrival, packet, whole, &mut opened[..packet.contents.len()]);
        self.shared.seal.opened = opened;
        fate
    }

    #[inline]
    fn open(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        packet: &Sealed<'_>,
        whole: Option<usize>,
        opened: &mut [u8],
    ) -> Fate {
        let Some((session, _)) = self.peers.by_token(packet.token()) else { return Fate::Bad(Damage::Foreign) };
        // The welcome was lost, or is late. The peer will send this again.
        let (peer, Some(ciphers)) = (session.peer, self.shared.seal.ciphers(session.peer)) else { return Fate::Left };
        let contents = if ciphers.open(packet, opened) { packet.read(opened) } else { None };
        let Some((Packet::Frames { token, sequence, frames }, tag)) = contents else {
            return Fate::Bad(Damage::Corrupt);
        };
        if whole.is_some_and(|len| train_len(frames.clone()).is_none_or(|train| packet.size() + train < len)) {
            return Fate::Left;
        }
        if !self.shared.seal.admit(peer, packet.serial) {
            self.shared.dropped(arrival.route, Dropped::Replayed);
            return Fate::Taken(None);
        }
        let train = self.on_frames(io, arrival, packet.size(), token, sequence, frames);
        Fate::Taken(train.zip(tag).map(|(train, tag)| train.sealed(TrainSeal { serial: packet.serial, tag })))
    }
}
