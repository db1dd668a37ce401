//! What makes a packet one of this session's: the two tokens, and with a key the ciphers.

use std::hash::{Hash, Hasher};

use emx_wire::{Challenge, Check, EndpointId, Sealed, Sequence, Token, Writer};
use siphasher::sip::SipHasher13;

use super::path::{REPLY_BITS, reply_flow};
use super::wire::Wire;
use crate::crypto::Ciphers;
use crate::seam::BASE_PACKET;
use crate::{Io, Refusal, Route, Transmit};

/// A lone packet up to this size still fits every path once it is padded.
const PADDED_MAX: usize = BASE_PACKET - 16;

pub(crate) struct Framer {
    /// The peer's.
    pub id: EndpointId,
    /// What packets from the peer must carry, and what packets to it must.
    pub token: Token,
    pub peer_token: Token,
    /// They outlast the session, which still answers a repeated close.
    pub ciphers: Option<Box<Ciphers>>,
}

impl Framer {
    /// Sends the first `len` staged bytes and then `tail`, in packets of `segment` bytes.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        (len, tail, lent): (usize, &[u8], bool),
        segment: usize,
    ) -> Result<(), Refusal> {
        match wire.check(route) {
            Check::Sealed => self.transmit_sealed(&mut wire.staging, io, route, (len, tail), segment),
            _ => io.transmit(Transmit { route, head: &wire.staging[..len], tail, segment, lent }),
        }?;
        wire.stats.counters.count_sent(route.link(), len + tail.len());
        Ok(())
    }

    #[inline(never)]
    fn transmit_sealed(
        &mut self,
        staging: &mut [u8],
        io: &mut impl Io,
        route: &Route,
        (len, train): (usize, &[u8]),
        segment: usize,
    ) -> Result<(), Refusal> {
        let ciphers = self.ciphers.as_mut().filter(|_| !io.is_forked()).ok_or(Refusal::Unreachable)?;
        let (len, segment) = match train.is_empty() && len <= segment.min(PADDED_MAX) {
            true => (Sealed::pad(staging, len), BASE_PACKET),
            false => (len, segment),
        };
        let head = &mut staging[..len + train.len()];
        let (packets, copy) = head.split_at_mut(len);
        copy.copy_from_slice(train);
        ciphers.seal(route, packets, copy).ok_or(Refusal::Unreachable)?;
        io.transmit(Transmit { route, head, tail: &[], segment: segment.min(head.len()), lent: false })
    }

    /// Sends a packet of the frames that `write` adds, which nobody resends. Returns whether it left.
    pub fn send_once<I: Io>(
        &mut self,
        wire: &mut Wire,
        io: &mut I,
        route: &Route,
        sequence: Option<Sequence>,
        write: impl FnOnce(&mut Writer<'_>, &I),
    ) -> bool {
        let check = wire.check(route);
        let mut out = Writer::new(&mut wire.staging);
        emx_wire::begin(&mut out, self.peer_token, sequence);
        write(&mut out, io);
        emx_wire::finish(&mut out, check);
        let len = out.position();
        self.transmit(wire, io, route, (len, &[], false), len).is_ok()
    }

    /// Path validation (RFC 9000, 8.2). A peer lists addresses that can lead to other hosts, such as a container bridge's.
    /// A probe holds the peer's token, with which such a host could forge packets. A challenge holds none.
    pub(super) fn challenge(&self, wire: &mut Wire, io: &mut impl Io, route: &Route, nonce: u64, is_response: bool) {
        let Some(proof) = self.proof(true, nonce, is_response) else { return };
        let challenge = Challenge { to: self.id, from: wire.id, is_response, nonce, proof };
        wire.send_plain(io, route, |out| challenge.write(out));
    }

    pub fn is_from_peer(&self, challenge: &Challenge) -> bool {
        self.proof(false, challenge.nonce, challenge.is_response) == Some(challenge.proof)
    }

    /// For what this end `sends`, or takes. Onlookers know the tokens, so with a key the session's secrets stand for them.
    fn proof(&self, sends: bool, nonce: u64, is_response: bool) -> Option<u64> {
        let hasher = match &self.ciphers {
            Some(ciphers) => SipHasher13::new_with_key(ciphers.challenge_key(sends)?.first_chunk()?),
            None if sends => SipHasher13::new_with_keys(self.peer_token.0, self.token.0),
            None => SipHasher13::new_with_keys(self.token.0, self.peer_token.0),
        };
        Some(hasher.hash(&[&nonce.to_le_bytes()[..], &[is_response.into()]].concat()))
    }

    /// Stands for `route`, so that a response validates no other. Its low bits name the flow to answer by.
    pub(super) fn nonce(&self, route: &Route) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(!self.token.0, self.peer_token.0);
        route.hash(&mut hasher);
        hasher.finish() << REPLY_BITS | u64::from(reply_flow(route))
    }
}
