//! Decides whether a path that is down may be probed.
//!
//! A peer lists addresses that can lead to other hosts, such as a container bridge's. A probe holds the peer's token,
//! with which such a host could forge packets. So without a key, a route first answers a challenge, which holds none.
//! And raw frames are seen neither by a firewall for IP nor by IPsec, so they wait for UDP, and never replace it where
//! IPsec protects it.

use std::hash::{Hash, Hasher};

use emx_wire::{Challenge, Writer};
use siphasher::sip::SipHasher13;

use super::{Session, transmit_one};
use crate::path::Path;
use crate::shared::Shared;
use crate::{Buffer, Io, Link, Route};

impl<B: Buffer> Session<B> {
    /// Whether path `index`, which is down, is fit for a probe. If it lacks only a response, this sends the challenge.
    pub(super) fn validate(&mut self, shared: &mut Shared<B>, io: &mut impl Io, index: usize) -> bool {
        let path = &self.paths[index];
        if path.link() == Link::Raw && self.would_bypass_ip(io, path) {
            return false;
        }
        let valid = path.validated || path.route.stays_on_host() || shared.config.key.is_some();
        if !valid {
            self.send_challenge(shared, io, &path.route, self.nonce(&path.route), false);
        }
        valid
    }

    /// Whether `path` is up, or is worth a try while none is.
    pub(super) fn uses(&self, path: &Path) -> bool {
        path.up || (self.quick.is_none() && (path.validated || path.route.stays_on_host()))
    }

    fn would_bypass_ip(&self, io: &mut impl Io, raw: &Path) -> bool {
        let udp = || self.paths.iter().filter(|path| path.link() == Link::Udp);
        match udp().filter(|path| path.rail == raw.rail).max_by_key(|path| path.up) {
            Some(same_wire) => !same_wire.up || io.is_protected(&same_wire.route),
            None => udp().any(|path| path.up && io.is_protected(&path.route)),
        }
    }

    /// Takes a challenge or a response that names this session. `false`: it is not from the peer.
    pub fn on_challenge(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route, it: &Challenge) -> bool {
        let expected = proof((self.token.0, self.peer_token.0), it.nonce, it.is_response);
        if !self.has_met() || it.proof != expected {
            return false;
        }
        let awaited = |path: &Path| !path.validated && self.nonce(&path.route) == it.nonce;
        if self.is_open() && !it.is_response {
            self.send_challenge(shared, io, route, it.nonce, true);
        } else if let Some(index) = self.paths.iter().position(awaited).filter(|_| self.is_open()) {
            (self.paths[index].validated, self.paths[index].unanswered) = (true, 0);
            let now = io.now();
            self.probe(shared, io, index, now);
            self.arm(shared);
        }
        true
    }

    fn send_challenge(&self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route, nonce: u64, is_response: bool) {
        let proof = proof((self.peer_token.0, self.token.0), nonce, is_response);
        let mut out = Writer::new(&mut shared.staging);
        Challenge { to: self.id, from: shared.address.id(), is_response, nonce, proof }.write(&mut out);
        transmit_one(io, &mut shared.counters, route, out);
    }

    /// Stands for `route`, so that a response validates no other.
    fn nonce(&self, route: &Route) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(!self.token.0, self.peer_token.0);
        route.hash(&mut hasher);
        hasher.finish()
    }
}

/// `tokens` are the receiver's and the sender's.
fn proof(tokens: (u64, u64), nonce: u64, is_response: bool) -> u64 {
    SipHasher13::new_with_keys(tokens.0, tokens.1).hash(&[&nonce.to_le_bytes()[..], &[is_response.into()]].concat())
}
