//! The parts of an endpoint that all its sessions use. Each part of a session is given only the one that it needs.

use std::time::Duration;

use emx_wire::{Address, Token};
use rustc_hash::FxHashMap;

use crate::greeter::Greeter;
use crate::health::Timeouts;
use crate::message::Store;
use crate::timers::Scheduler;
use crate::transport::Wire;
use crate::{Buffer, Error, Key, PeerId};

/// What an engine is made with.
#[derive(Clone, Debug)]
pub struct Config {
    /// How long a peer that is waited for may stay silent. `None` waits for ever.
    pub peer_timeout: Option<Duration>,
    /// Makes the timeout only name the peer. It is then given up after [`crate::PATIENT_TIMEOUT`], as TCP would, and
    /// never while its process is known to exist.
    pub patient: bool,
    /// The most payload held for unexpected messages, and the most held for sends already reported.
    pub unexpected_max: usize,
    /// What tokens are derived from. Must be unpredictable on a real network.
    pub seed: [u64; 2],
    /// The first message and packet number, the same at both ends. Tests start near the wrap.
    pub first_number: u32,
    /// Whether pages are lent before that is known to be faster. Tests would otherwise seldom get so far.
    pub lends_first: bool,
    /// With a key, all that goes on the network is sealed, and peers must have the same.
    pub key: Option<Key>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            peer_timeout: Some(Duration::from_secs(30)),
            patient: false,
            unexpected_max: 64 << 20,
            seed: [0; 2],
            first_number: 0,
            lends_first: false,
            key: None,
        }
    }
}

/// What the engine knows of its sessions as a whole.
#[derive(Default)]
pub(crate) struct Roster {
    /// The open sessions by the tokens that their packets carry, which is how an ICMP error names them.
    pub by_peer_token: FxHashMap<Token, PeerId>,
    /// Counts the peers that were lost or released.
    pub generation: u64,
    /// Why something that was reported sent was not delivered.
    pub undelivered: Option<Error>,
}

pub(crate) struct Shared<B> {
    pub store: Store<B>,
    pub wire: Wire,
    pub scheduler: Scheduler,
    pub greeter: Greeter,
    pub timeouts: Timeouts,
    pub roster: Roster,
}

impl<B: Buffer> Shared<B> {
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            store: Store::new(config.unexpected_max, config.first_number),
            wire: Wire::new(address.id(), &config),
            scheduler: Scheduler::default(),
            timeouts: Timeouts { silence: config.peer_timeout, patient: config.patient },
            greeter: Greeter::new(address, config.key),
            roster: Roster::default(),
        }
    }

    /// Gives back the room that was taken for peers that are gone.
    pub fn shrink(&mut self) {
        let room = 2 * self.roster.by_peer_token.len();
        self.roster.by_peer_token.shrink_to(room);
        self.scheduler.dirty.shrink_to(room);
        self.scheduler.owing.shrink_to(room);
    }
}
