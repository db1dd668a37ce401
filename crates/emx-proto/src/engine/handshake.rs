//! Takes the packets that begin a session or a path. Nothing reaches a session before it has proved authentic.

use emx_wire::{Address, EndpointId, Greeting, Handshake, Keyed, Mismatch, Packet, Quote, Step};

use super::Engine;
use crate::crypto::{Ciphers, Noise, is_proven, is_same_secret};
use crate::greeter::open_plain;
use crate::stats::Dropped;
use crate::{Buffer, Io, Route};

impl<B: Buffer> Engine<B> {
    /// Takes any packet but one of frames. With a key, those in clear come here too, and are dropped.
    #[cold]
    pub(super) fn on_sessionless(&mut self, io: &mut impl Io, route: &Route, packet: Packet<'_>) {
        let (own, has_key) = (self.shared.greeter.address.id(), self.shared.greeter.key.is_some());
        let heeded = match packet {
            Packet::Keyed(keyed) => self.on_step(io, route, &keyed),
            Packet::Hello(to, boxed) if to == own => self.on_plain_hello(io, route, boxed),
            Packet::Challenge(challenge) if challenge.to == own && !route.caps().local => {
                let session = self.peers.session_of(challenge.from);
                session.and_then(|session| session.on_challenge(&mut self.shared, io, route, &challenge).then_some(()))
            }
            _ if has_key => None,
            // One datagram can hold ninety empty ones, and must not draw as many back.
            Packet::Hello(to, boxed) if boxed.len() > Address::LEN => {
                return self.reset_statelessly(io, route, Quote(to.0));
            }
            Packet::Welcome(from, boxed) => self.on_plain_welcome(io, route, from, boxed),
            Packet::Vacant(quote) if route.caps().ip => return self.on_unreachable(io, route, quote),
            _ => None,
        };
        if heeded.is_none() {
            self.shared.wire.stats.dropped(route, Dropped::Stray);
        }
    }

    /// Here and below, `None` says that the packet is a stranger's.
    fn on_plain_hello(&mut self, io: &mut impl Io, route: &Route, boxed: &[u8]) -> Option<()> {
        let Handshake::Hello(from, greeting) = open_plain(&self.shared.greeter.address, boxed)? else { return None };
        let route = &route.back_to(from.id());
        if self.shared.greeter.key.is_some() {
            self.shared.greeter.turn_away(
                &mut self.shared.wire,
                io,
                route,
                (from.id(), greeting.token),
                Mismatch::KeyWanted,
            );
            return Some(());
        }
        self.on_hello(io, route, (&from, &greeting), None)
    }

    fn on_plain_welcome(&mut self, io: &mut impl Io, route: &Route, from: EndpointId, boxed: &[u8]) -> Option<()> {
        let answer = open_plain(self.peers.address(self.peers.find(from)?)?, boxed)?;
        self.on_answer(io, route, from, (answer, None))
    }

    fn on_step(&mut self, io: &mut impl Io, route: &Route, keyed: &Keyed<'_>) -> Option<()> {
        let shared = &mut self.shared;
        match keyed.step()? {
            Step::Hello { to, from: id, token, noise } => {
                (to == shared.greeter.address.id() && id != to && is_proven(&shared.greeter.address, keyed))
                    .then_some(())?;
                let route = &route.back_to(id);
                match shared.greeter.read_hello(io, noise) {
                    Ok((noise, Some(Handshake::Hello(from, greeting))))
                        if (from.id(), greeting.token) == (id, token) =>
                    {
                        self.on_hello(io, route, (&from, &greeting), Some(noise))?;
                    }
                    Ok(_) => return None,
                    Err(mismatch) => shared.greeter.turn_away(&mut shared.wire, io, route, (id, token), mismatch),
                }
            }
            Step::Welcome(token, noise) => {
                let (session, from) = self.peers.by_token(token).filter(|(_, from)| is_proven(from, keyed))?;
                let from = from.id();
                // Each copy after the first is of no use, and no stranger's.
                if let Some(answer) = session.read_answer(shared, noise) {
                    self.on_answer(io, route, from, answer)?;
                }
            }
            Step::Mismatch(token, mismatch) => {
                let (session, _) = self.peers.by_token(token).filter(|(_, from)| is_proven(from, keyed))?;
                session.on_mismatch(mismatch, io.now());
            }
        }
        Some(())
    }

    /// `noise` is the handshake that has read the hello, where there is a key.
    fn on_hello(
        &mut self,
        io: &mut impl Io,
        route: &Route,
        (from, greeting): (&Address, &Greeting),
        mut noise: Option<Noise>,
    ) -> Option<()> {
        let (id, token) = (from.id(), greeting.token);
        let known = self.peers.find(id);
        // An id is no secret, so a peer cannot pose as another that it has only heard of.
        let genuine = known.and_then(|peer| self.peers.address(peer)).is_none_or(|own| is_same_secret(own, from));
        (genuine && id != self.shared.greeter.address.id()).then_some(())?;
        let repeated = known.and_then(|peer| self.peers.session(peer)).is_some_and(|session| session.was_met_by(token));
        let floor = self.shared.greeter.floors.of(id);
        if !repeated && greeting.stamp < floor {
            self.shared.wire.stats.dropped(route, Dropped::Replayed);
            if let Some(retry) = self.shared.greeter.answer(io, token, &Handshake::Retry(token, floor), noise.as_mut())
            {
                self.shared.wire.send_plain(io, route, |out| out.put(&retry));
            }
            return Some(());
        }
        if let Some(session) = self.caller(io, from, token).and_then(|peer| self.peers.session_mut(peer)) {
            session.on_hello(&mut self.shared, io, route, (from, greeting), noise);
        }
        Some(())
    }

    /// `id` has answered a hello.
    fn on_answer(
        &mut self,
        io: &mut impl Io,
        route: &Route,
        id: EndpointId,
        (answer, ciphers): (Handshake, Option<Box<Ciphers>>),
    ) -> Option<()> {
        let (Handshake::Welcome(token, _) | Handshake::Retry(token, _)) = answer else { return None };
        let (session, from) = self.peers.by_token(token).filter(|(_, from)| from.id() == id)?;
        match answer {
            Handshake::Welcome(_, greeting) => {
                session.on_greeting(&mut self.shared, io, route, (from, &greeting), ciphers)
            }
            Handshake::Retry(_, stamp) => session.on_retry(&mut self.shared, io, stamp),
            Handshake::Hello(..) => {}
        }
        Some(())
    }
}
