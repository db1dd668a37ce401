//! Carries hellos and welcomes through the Noise handshake, and turns away those with the wrong key.
//!
//! Two endpoints complete at most one handshake, ever. Where both say hello, that of the one with
//! the lower id counts: it answers the other's hello with its own, and the other drops its own.

use emx_wire::{Address, Check, EndpointId, Mismatch, Step, Token, Writer};

use super::Stage;
use super::noise::{self, Noise};
use crate::journal::Dropped;
use crate::path::BASE_PACKET;
use crate::session::transmit_one;
use crate::shared::Shared;
use crate::{Io, PeerId, Route};

/// A hello is padded to fill a base packet, so that a replayed one never draws a longer welcome.
/// Around the payload are the header, an id, a token, Noise's part, the proof and the check.
const HELLO_PAYLOAD: usize = BASE_PACKET - (12 + 8 + 8 + noise::OVERHEAD + 16 + 4);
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

    /// Ends the first `len` staged bytes, a plain greeting, for use as a payload.
    fn payload(&mut self, len: usize) -> Vec<u8> {
        let mut out = Writer::new(&mut self.staging);
        out.reserve(len);
        emx_wire::seal(&mut out, Check::None, 0);
        out.written().to_vec()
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

    /// Sends the hello with `token` that is in the first `len` staged bytes.
    pub fn send_hello(
        &mut self,
        io: &mut impl Io,
        (peer, to): (PeerId, &Address),
        token: Token,
        route: &Route,
        len: usize,
    ) {
        if self.config.key.is_none() {
            return self.send_staged(io, route, len);
        }
        if !self.seal.stages.contains_key(&peer)
            && let Some(stage) = self.begin_handshake(to, token, len)
        {
            self.seal.stages.insert(peer, stage);
        }
        self.repeat(io, peer, route);
    }

    fn begin_handshake(&mut self, to: &Address, token: Token, len: usize) -> Option<Stage> {
        let mut payload = self.payload(len);
        payload.resize(len.max(HELLO_PAYLOAD), 0);
        let mut noise = Noise::new(self.config.key.as_ref()?, &mut self.seal.entropy, to, true)?;
        let step = Step::Hello { to: to.id(), from: self.address.id(), token, noise: &noise.write(&payload)? };
        Some(Stage::Greeting { hello: packet(step, to, &mut self.staging), noise, ways_back: Vec::new() })
    }

    /// Repeats the hello by the ways that the peer's own came. Behind NAT, no others lead to it.
    pub fn send_hello_back(&mut self, io: &mut impl Io, peer: PeerId) {
        if let Some(Stage::Greeting { ways_back, .. }) = self.seal.stages.get(&peer) {
            ways_back.clone().iter().for_each(|route| self.repeat(io, peer, route));
        }
    }

    /// Sends the welcome for `token` that is in the first `len` staged bytes.
    pub fn send_welcome(&mut self, io: &mut impl Io, peer: PeerId, token: Token, route: &Route, len: usize) {
        if self.config.key.is_none() {
            return self.send_staged(io, route, len);
        }
        let payload = self.payload(len);
        if let Some(stage) = self.seal.stages.get_mut(&peer)
            && let Stage::Greeted(noise) = stage
            && let Some(message) = noise.write(&payload)
            && let Some(ciphers) = noise.split(self.config.first_number)
        {
            let welcome = packet(Step::Welcome(token, &message), &self.address, &mut self.staging);
            *stage = Stage::Met { ciphers, welcome: Some(welcome) };
            self.repeat(io, peer, route);
        }
    }

    /// The handshake that `message` begins, and its payload.
    pub fn read_hello(&mut self, message: &[u8]) -> Result<(Noise, Vec<u8>), Mismatch> {
        let key = self.config.key.as_ref().ok_or(Mismatch::KeyUnwanted)?;
        let mut noise = Noise::new(key, &mut self.seal.entropy, &self.address, false).ok_or(Mismatch::OtherKey)?;
        let payload = noise.read(message).ok_or(Mismatch::OtherKey)?;
        Ok((noise, payload))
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

    /// Ends the handshake with `peer`, and gives the payload, if `message` answers its hello.
    pub fn read_welcome(&mut self, peer: PeerId, message: &[u8]) -> Option<Vec<u8>> {
        let stage = self.seal.stages.get_mut(&peer)?;
        let Stage::Greeting { noise, .. } = stage else { return None };
        let payload = noise.read(message)?;
        *stage = Stage::Met { ciphers: noise.split(self.config.first_number)?, welcome: None };
        Some(payload)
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
