//! The cryptography: of every handshake and lookup, and of all that an endpoint with a key puts on the network.
//!
//! Sessions write the same packets with a key as without. Their hello and welcome are encrypted under the greeted
//! address's secret, or with a key become the payloads of a Noise handshake (`greeting`). With a key, the packets after
//! those are encrypted where they lie, just before they leave (`ciphers`). `docs/wire-protocol.md` gives the formats.

mod cipher_box;
mod ciphers;
mod floors;
mod greeting;
mod key;
mod lookup;
mod noise;
mod replay;

use emx_wire::{Check, EndpointId, Mismatch, Sealed};
use rustc_hash::FxHashMap;

pub use self::cipher_box::Salt;
pub(crate) use self::ciphers::{Ciphers, TrainSeal};
use self::floors::Floors;
pub(crate) use self::greeting::{mismatch_text, open_handshake};
pub use self::key::Key;
pub use self::lookup::Seeker;
pub(crate) use self::lookup::grant;
pub(crate) use self::noise::{Noise, is_proven, is_same_secret};
use crate::path::BASE_PACKET;
use crate::shared::Shared;
use crate::{Config, Io, Link, PeerId, Refusal, Route, Time, Transmit};

/// A lone packet up to this size still fits every path once it is padded.
const PADDED_MAX: usize = BASE_PACKET - 16;

/// How far an endpoint has come with one peer.
enum Stage {
    /// A hello has gone out. It is resent unchanged, and also by the ways that the peer's came.
    Greeting { noise: Noise, hello: Vec<u8>, ways_back: Vec<Route> },
    /// A hello has been read, and the session is about to write its welcome.
    Greeted(Noise),
    /// The welcome is kept, where this end sent it, until the peer has shown that it arrived.
    Met { ciphers: Box<Ciphers>, welcome: Option<Vec<u8>> },
}

/// All that an endpoint keeps for the sake of keys, its own or its peers'.
pub(crate) struct Seal {
    /// What ends a session's packets, by link.
    checks: [Check; 3],
    pub floors: Floors,
    stages: FxHashMap<PeerId, Stage>,
    /// The peers that have turned a hello away, and when they first did.
    pub mismatches: FxHashMap<PeerId, (Mismatch, Time)>,
    /// The endpoints that were turned away with a word to the user.
    reported: Vec<EndpointId>,
    /// Where a packet is decrypted to.
    pub opened: Box<[u8]>,
}

impl Seal {
    pub fn new(config: &Config) -> Self {
        let keyed = config.key.is_some();
        let mut checks = [Check::None; 3];
        checks[Link::Udp as usize] = if keyed { Check::Sealed } else { Check::Xxh3 };
        checks[Link::Raw as usize] = if keyed { Check::Sealed } else { Check::Crc32c };
        Self {
            checks,
            floors: Floors::default(),
            stages: FxHashMap::default(),
            mismatches: FxHashMap::default(),
            reported: Vec::new(),
            opened: vec![0; if keyed { u16::MAX.into() } else { 0 }].into(),
        }
    }

    /// What ends a packet of frames on `route`.
    #[inline]
    pub fn check(&self, route: &Route) -> Check {
        self.checks[route.link() as usize]
    }

    /// The keys for `peer`. They outlast its session, which still answers goodbyes.
    #[inline]
    pub fn ciphers(&self, peer: PeerId) -> Option<&Ciphers> {
        if let Stage::Met { ciphers, .. } = self.stages.get(&peer)? { Some(ciphers) } else { None }
    }

    /// Books the serial of an authentic packet from `peer`. `false`: it is a replay.
    #[inline]
    pub fn admit(&mut self, peer: PeerId, serial: emx_wire::Serial) -> bool {
        let Some(Stage::Met { ciphers, welcome }) = self.stages.get_mut(&peer) else { return false };
        *welcome = None;
        ciphers.admit(serial)
    }

    /// Drops a handshake that has not come to its end, and never will.
    pub fn abandon(&mut self, peer: PeerId) {
        self.mismatches.remove(&peer);
        if self.ciphers(peer).is_none() {
            self.stages.remove(&peer);
        }
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.stages.remove(&peer);
    }

    pub fn shrink(&mut self) {
        self.stages.shrink_to(2 * self.stages.len());
    }
}

impl<B> Shared<B> {
    /// Seals the first `len` staged bytes, and `train` after them, and sends them all.
    #[inline(never)]
    pub fn transmit_sealed(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        route: &Route,
        (len, train): (usize, &[u8]),
        segment: usize,
    ) -> Result<(), Refusal> {
        let Some(Stage::Met { ciphers, .. }) = self.seal.stages.get_mut(&peer).filter(|_| !io.is_forked()) else {
            return Err(Refusal::Unreachable);
        };
        let (len, segment) = match train.is_empty() && len <= segment.min(PADDED_MAX) {
            true => (Sealed::pad(&mut self.staging, len), BASE_PACKET),
            false => (len, segment),
        };
        let head = &mut self.staging[..len + train.len()];
        let (packets, copy) = head.split_at_mut(len);
        copy.copy_from_slice(train);
        ciphers.seal(route, packets, copy).ok_or(Refusal::Unreachable)?;
        io.transmit(Transmit { route, head, tail: &[], segment: segment.min(head.len()) })
    }
}
