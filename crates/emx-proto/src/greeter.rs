//! The endpoint's part in all handshakes: who it is, and the answers that need no session.

use std::collections::VecDeque;

use emx_wire::lookup::NameRecord;
use emx_wire::{Address, EndpointId, Handshake, Mismatch, Packet, Step, Token, Writer};

use crate::crypto::{Floors, Noise, cipher_box, noise};
use crate::seam::BASE_PACKET;
use crate::stats::Dropped;
use crate::transport::Wire;
use crate::{Io, Key, PeerId, Route};

const PURPOSE: &str = "emx greeting";
/// So many lines tell the user all there is to tell.
const REPORTED_MAX: usize = 8;
/// The most callers that wait to be accepted, as for a TCP socket. Beyond it the oldest is left out, though it stays a peer.
const CALLERS_MAX: usize = 4096;

/// Says what is wrong, at the end that has turned the other away or at the one that was.
pub(crate) fn mismatch_text(peer: &str, mismatch: Mismatch, greeted: bool) -> String {
    let fault = match (mismatch, greeted) {
        (Mismatch::OtherKey, _) => "has another key than this endpoint",
        (Mismatch::KeyWanted, true) | (Mismatch::KeyUnwanted, false) => "has no key, and this endpoint has one",
        (Mismatch::KeyWanted, false) | (Mismatch::KeyUnwanted, true) => "has a key, and this endpoint has none",
    };
    format!("{peer} {fault}; EMX_KEY_FILE must name the same key at both ends")
}

pub(crate) fn random<const N: usize>(io: &mut impl Io) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    io.random(&mut bytes).then_some(bytes)
}

fn written(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = [0; 2 * BASE_PACKET];
    let mut out = Writer::new(&mut bytes);
    write(&mut out);
    out.written().to_vec()
}

/// A hello to `greeted` or an answer from it, all but its check, where there is no key.
pub(crate) fn plain_packet(io: &mut impl Io, greeted: &Address, handshake: &Handshake) -> Option<Vec<u8>> {
    let boxed = cipher_box::encrypt(&greeted.secret().0, PURPOSE, random(io)?, handshake.write())?;
    Some(written(|out| match handshake {
        Handshake::Hello(..) => Packet::put_hello(out, greeted.id(), &boxed),
        Handshake::Welcome(..) | Handshake::Retry(..) => Packet::put_welcome(out, greeted.id(), &boxed),
    }))
}

/// What a [`plain_packet`] holds.
pub(crate) fn open_plain(greeted: &Address, boxed: &[u8]) -> Option<Handshake> {
    Handshake::parse(&cipher_box::decrypt(&greeted.secret().0, PURPOSE, boxed)?)
}

/// A step of the Noise handshake with `greeted`, all but its check.
pub(crate) fn keyed_packet(step: Step<'_>, greeted: &Address) -> Vec<u8> {
    written(|out| step.write(out, |packet| noise::prove(greeted, packet)))
}

pub(crate) struct Greeter {
    pub address: Address,
    pub key: Option<Key>,
    /// The endpoint's name, if it listens, and the peers that have called it and are yet to be accepted.
    pub record: Option<NameRecord>,
    pub callers: VecDeque<PeerId>,
    /// Counts the changes to this endpoint's interfaces.
    pub ports_serial: u32,
    pub floors: Floors,
    /// The endpoints that were turned away with a word to the user.
    reported: Vec<EndpointId>,
}

impl Greeter {
    pub fn new(address: Address, key: Option<Key>) -> Self {
        let (callers, floors, reported) = Default::default();
        Self { address, key, record: None, callers, ports_serial: 0, floors, reported }
    }

    /// `peer` has said hello for the first time.
    pub fn note_caller(&mut self, peer: PeerId) {
        if self.record.is_some() {
            if self.callers.len() == CALLERS_MAX {
                self.callers.pop_front();
            }
            self.callers.push_back(peer);
        }
    }

    /// The Noise handshake that `message` begins, and its payload.
    pub fn read_hello(&self, io: &mut impl Io, message: &[u8]) -> Result<(Noise, Option<Handshake>), Mismatch> {
        let key = self.key.as_ref().ok_or(Mismatch::KeyUnwanted)?;
        let noise = random(io).and_then(|ephemeral| Noise::new(key, ephemeral, &self.address, false));
        let mut noise = noise.ok_or(Mismatch::OtherKey)?;
        let payload = noise.read(message).ok_or(Mismatch::OtherKey)?;
        Ok((noise, Handshake::parse(&payload)))
    }

    /// The packet that gives `answer` to the hello with `token`, which `noise` has read where there is a key.
    pub fn answer(
        &self,
        io: &mut impl Io,
        token: Token,
        answer: &Handshake,
        noise: Option<&mut Noise>,
    ) -> Option<Vec<u8>> {
        let Some(noise) = noise else { return plain_packet(io, &self.address, answer) };
        Some(keyed_packet(Step::Welcome(token, &noise.write(&answer.write())?), &self.address))
    }

    /// Answers a hello from `id`, who has this endpoint's address and not its key.
    pub fn turn_away(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        (id, token): (EndpointId, Token),
        why: Mismatch,
    ) {
        wire.stats.dropped(route, Dropped::Key);
        if self.reported.len() < REPORTED_MAX && !self.reported.contains(&id) {
            self.reported.push(id);
            io.warn(&mismatch_text(&format!("peer {id} ({route}) was turned away: it"), why, true));
        }
        wire.send_plain(io, route, |out| out.put(&keyed_packet(Step::Mismatch(token, why), &self.address)));
    }
}
