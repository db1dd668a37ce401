//! Encrypts hellos and their answers, and turns away those with the wrong key.
//!
//! With a key, a session has one Noise handshake. Where both ends say hello, that of the one with
//! the lower id counts: it answers the other's hello with its own, and the other drops its own.

use emx_wire::{Address, EndpointId, Greeting, Handshake, Mismatch, Packet, Step, Token, Writer};

use super::noise::{self, Noise};
use super::{Stage, cipher_box};
use crate::journal::Dropped;
use crate::path::BASE_PACKET;
use crate::session::transmit_one;
use crate::shared::Shared;
use crate::{Io, PeerId, Route};

/// A hello is padded to fill a base packet, so that a replayed one never draws a longer welcome.
/// Around the payload are the header, an id, a token, Noise's part, the proof and the check.
const HELLO_PAYLOAD: usize = BASE_PACKET - (12 + 8 + 8 + noise::OVERHEAD + 16 + 4);
const PURPOSE: &str = "emx greeting";
const WAYS_BACK_MAX: usize = 8;
/// So many lines tell the user all there is to tell.
const REPORTED_MAX: usize = 8;

/// Says what is wrong, at the end that has turned the other away or at the one that was.
pub(crate) fn mismatch_text(peer: &str, mismatch: Mismatch, greeted: bool) -> String {
    let fault = match (mismatch, greeted) {
        (Mismatch::OtherKey, _) => "has another key than this endpoint",
        (Mismatch::KeyWanted, true) | (Mismatch::KeyUnwanted, false) => "has no key, and this endpoint has one",
        (Mismatch::KeyWanted, false) | (Mismatch::KeyUnwanted, true) => "has a key, and this endpoint has none",
    };
    format!("{peer} {fault}; EMX_KEY_FILE must name the same key at both ends")
}

fn random<const N: usize>(io: &mut impl Io) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    io.random(&mut bytes).then_some(bytes)
}

/// What a hello to `greeted` holds, or an answer from it, where there is no key.
pub(crate) fn open_handshake(greeted: &Address, boxed: &[u8]) -> Option<Handshake> {
    Handshake::parse(&cipher_box::decrypt(&greeted.secret().0, PURPOSE, boxed)?)
}

/// Writes a step of the handshake with `greeted`, all but its check.
fn packet(step: Step<'_>, greeted: &Address, staging: &mut [u8]) -> Vec<u8> {
    let mut out = Writer::new(staging);
    step.write(&mut out, |packet| noise::prove(greeted, packet));
    out.written().to_vec()
}

impl<B> Shared<B> {
    /// Sends the first `len` staged bytes, with the link's own check.
    fn send_staged(&mut self, io: &mut impl Io, route: &Route, len: usize) {
        let mut out = Writer::new(&mut self.staging);
        out.reserve(len);
        transmit_one(io, &mut self.counters, route, out);
    }

    /// Stages a hello to `greeted`, or an answer from it, where there is no key. Returns its length.
    fn stage_plain(&mut self, io: &mut impl Io, greeted: &Address, handshake: &Handshake) -> Option<usize> {
        let boxed = cipher_box::encrypt(&greeted.secret().0, PURPOSE, random(io)?, handshake.write())?;
        let mut out = Writer::new(&mut self.staging);
        match handshake {
            Handshake::Hello(..) => Packet::put_hello(&mut out, greeted.id(), &boxed),
            Handshake::Welcome(..) | Handshake::Retry(..) => Packet::put_welcome(&mut out, greeted.id(), &boxed),
        }
        Some(out.position())
    }

    fn answer_plain(&mut self, io: &mut impl Io, route: &Route, answer: &Handshake) {
        let own = self.address;
        if let Some(len) = self.stage_plain(io, &own, answer) {
            self.send_staged(io, route, len);
        }
    }

    /// Sends again the hello or the welcome that is kept for `peer`.
    fn repeat(&mut self, io: &mut impl Io, peer: PeerId, route: &Route) {
        if let Some(Stage::Greeting { hello: kept, .. } | Stage::Met { welcome: Some(kept), .. }) =
            self.seal.stages.get(&peer).filter(|_| !io.is_forked())
        {
            self.staging[..kept.len()].copy_from_slice(kept);
            self.send_staged(io, route, kept.len());
        }
    }

    /// Says hello by each of `routes`.
    pub fn send_hello(
        &mut self,
        io: &mut impl Io,
        (peer, to): (PeerId, &Address),
        greeting: Greeting,
        routes: impl Iterator<Item = Route>,
    ) {
        let (token, hello) = (greeting.token, Handshake::Hello(self.address, greeting));
        if self.config.key.is_none() {
            let Some(len) = self.stage_plain(io, to, &hello) else { return };
            return routes.for_each(|route| self.send_staged(io, &route, len));
        }
        if !self.seal.stages.contains_key(&peer)
            && let Some(stage) = self.begin_handshake(io, to, token, &hello)
        {
            self.seal.stages.insert(peer, stage);
        }
        // Behind NAT, only the ways that the peer's own hello came by lead to it.
        let Some(Stage::Greeting { ways_back, .. }) = self.seal.stages.get(&peer) else { return };
        ways_back.clone().into_iter().chain(routes).for_each(|route| self.repeat(io, peer, &route));
    }

    fn begin_handshake(&mut self, io: &mut impl Io, to: &Address, token: Token, hello: &Handshake) -> Option<Stage> {
        let mut payload = hello.write();
        payload.resize(payload.len().max(HELLO_PAYLOAD), 0);
        let mut noise = Noise::new(self.config.key.as_ref()?, random(io)?, to, true)?;
        let step = Step::Hello { to: to.id(), from: self.address.id(), token, noise: &noise.write(&payload)? };
        Some(Stage::Greeting { hello: packet(step, to, &mut self.staging), noise, ways_back: Vec::new() })
    }

    /// Answers the hello with `token`.
    pub fn send_welcome(&mut self, io: &mut impl Io, peer: PeerId, token: Token, route: &Route, greeting: Greeting) {
        let welcome = Handshake::Welcome(token, greeting);
        if self.config.key.is_none() {
            return self.answer_plain(io, route, &welcome);
        }
        if let Some(stage) = self.seal.stages.get_mut(&peer)
            && let Stage::Greeted(noise) = stage
            && let Some(message) = noise.write(&welcome.write())
            && let Some(ciphers) = noise.split(self.config.first_number)
        {
            let welcome = packet(Step::Welcome(token, &message), &self.address, &mut self.staging);
            *stage = Stage::Met { ciphers, welcome: Some(welcome) };
            self.repeat(io, peer, route);
        }
    }

    /// Asks for the hello with `token` again, with at least `stamp`. It keeps nothing. `noise` has read that hello.
    pub fn send_retry(&mut self, io: &mut impl Io, route: &Route, (token, stamp): (Token, u64), noise: Option<Noise>) {
        let retry = Handshake::Retry(token, stamp);
        let Some(mut noise) = noise else { return self.answer_plain(io, route, &retry) };
        if let Some(message) = noise.write(&retry.write()) {
            let len = packet(Step::Welcome(token, &message), &self.address, &mut self.staging).len();
            self.send_staged(io, route, len);
        }
    }

    /// The handshake that `message` begins, and its payload.
    pub fn read_hello(&mut self, io: &mut impl Io, message: &[u8]) -> Result<(Noise, Option<Handshake>), Mismatch> {
        let key = self.config.key.as_ref().ok_or(Mismatch::KeyUnwanted)?;
        let noise = random(io).and_then(|ephemeral| Noise::new(key, ephemeral, &self.address, false));
        let mut noise = noise.ok_or(Mismatch::OtherKey)?;
        let payload = noise.read(message).ok_or(Mismatch::OtherKey)?;
        Ok((noise, Handshake::parse(&payload)))
    }

    /// Whether the session is to answer the hello that `noise` has read. One that it has seen
    /// before may be a replay, and so is no sign of life.
    pub fn takes_hello(
        &mut self,
        io: &mut impl Io,
        (peer, id): (PeerId, EndpointId),
        route: &Route,
        noise: Noise,
    ) -> bool {
        match self.seal.stages.get_mut(&peer) {
            Some(Stage::Met { .. }) => {}
            Some(Stage::Greeting { ways_back, .. }) if self.address.id() < id => {
                ways_back.retain(|known| known != route);
                ways_back.insert(0, *route);
                ways_back.truncate(WAYS_BACK_MAX);
            }
            _ => {
                self.seal.stages.insert(peer, Stage::Greeted(noise));
                return true;
            }
        }
        self.repeat(io, peer, route);
        false
    }

    /// Ends the handshake with `peer`, and gives the payload, if `message` answers its hello. After any answer but a
    /// welcome, the next hello begins another.
    pub fn read_welcome(&mut self, peer: PeerId, message: &[u8]) -> Option<Handshake> {
        let stage = self.seal.stages.get_mut(&peer)?;
        let Stage::Greeting { noise, .. } = stage else { return None };
        let answer = Handshake::parse(&noise.read(message)?);
        match answer {
            Some(Handshake::Welcome(..)) => {
                *stage = Stage::Met { ciphers: noise.split(self.config.first_number)?, welcome: None };
            }
            _ => self.seal.forget(peer),
        }
        answer
    }

    /// Answers a hello from `id`, who has this endpoint's address and not its key.
    pub fn turn_away(&mut self, io: &mut impl Io, route: &Route, (id, token): (EndpointId, Token), mismatch: Mismatch) {
        self.dropped(route, Dropped::Key);
        let reported = &mut self.seal.reported;
        if reported.len() < REPORTED_MAX && !reported.contains(&id) {
            reported.push(id);
            io.warn(&mismatch_text(&format!("peer {id} ({route}) was turned away: it"), mismatch, true));
        }
        let len = packet(Step::Mismatch(token, mismatch), &self.address, &mut self.staging).len();
        self.send_staged(io, route, len);
    }
}
