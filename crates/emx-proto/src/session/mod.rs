//! All that an endpoint keeps for one peer that it talks to.
//!
//! A send is numbered and turned into frames by `outbound`, given a path by `schedule`, and put
//! in packets by `output`. At the other end `input` takes packets apart, and `inbound` puts
//! messages in order and bodies in their place. `handshake`, `liveness` and `parting` begin,
//! watch and end the session, `routes` follows the network as it changes, `validation` vets new paths, and
//! `vacancy` hears that the peer is gone. `passing` looks after a peer that nobody has asked to keep. `remote` makes
//! and serves the requests for remote memory.

mod bundle;
mod fetch;
mod handshake;
mod inbound;
mod input;
mod inspect;
mod liveness;
mod mismatch;
mod outbound;
mod output;
mod pack;
mod parting;
mod passing;
mod paths;
mod remote;
mod reply;
mod routes;
mod schedule;
mod sending;
mod vacancy;
mod validation;

use emx_wire::{Check, EndpointId, MessageNumber, Token};

pub(crate) use self::bundle::Bundle;
use self::fetch::Fetcher;
use self::inbound::Inbound;
pub(crate) use self::input::TrainHead;
use self::inspect::ShmBytes;
use self::liveness::Liveness;
use self::outbound::Outbound;
pub(crate) use self::outbound::{STARVED_WARNING, Send};
pub(crate) use self::output::transmit_one;
use self::passing::Passing;
use self::routes::Contact;
pub(crate) use self::sending::Piece;
use self::vacancy::Vacancy;
use crate::path::{Path, Tally};
use crate::shared::Shared;
use crate::{Buffer, Candidate, Error, Io, Link, PeerId, Route, Time};

/// The most paths to one peer.
const PATHS_MAX: usize = 32;

#[derive(Debug)]
enum Phase {
    /// Hellos go out on all of `routes`, ever more slowly.
    Connecting {
        routes: Vec<Candidate>,
        tries: u32,
        next: Time,
        /// When a hello was first refused.
        refused: Option<Time>,
    },
    Open,
    /// All has been delivered, and the peer is being told that this end closes.
    Parting {
        tries: u32,
        next: Time,
        until: Time,
    },
    /// Only unexpected messages are left.
    Ended(Error),
}

pub(crate) struct Session<B> {
    pub peer: PeerId,
    id: EndpointId,
    /// What packets from the peer must carry.
    pub token: Token,
    /// What packets to the peer must carry.
    peer_token: Token,
    phase: Phase,
    address: Option<Box<emx_wire::Address>>,
    contact: Box<Contact>,
    paths: Vec<Path>,
    /// The path for small packets, where any is up.
    quick: Option<usize>,
    /// Whether that path is shared memory, which then takes everything and needs no acks.
    direct: bool,
    /// By the peer's numbers for its paths.
    tallies: Vec<Option<Tally>>,
    /// An ack that has yet to be read, and when it came.
    late_ack: Option<(emx_wire::Ack, Time)>,
    /// When owed acks stop waiting for a ride.
    ack_at: Time,
    /// How much the peer lets be in flight, on UDP and on raw frames.
    windows: [usize; 2],
    /// When to try again what a link or pacing has held back, and how often a link has in a row.
    resume_at: Time,
    refusals: u32,
    outbound: Outbound<B>,
    inbound: Inbound<B>,
    requests: Option<Box<remote::Requests>>,
    fetcher: Fetcher,
    replies: reply::Replies,
    liveness: Liveness,
    passing: Passing,
    /// Whether it ended before all that was reported sent had been delivered.
    fell_short: bool,
    pub shm: ShmBytes,
    vacancy: Option<Box<Vacancy>>,
    /// Posted receives that name this peer.
    pub named: usize,
    /// Whether the session is in the endpoint's lists of those names.
    pub dirty: bool,
    pub owing: bool,
}

impl<B: Buffer> Session<B> {
    pub fn new(shared: &mut Shared<B>, peer: PeerId, id: EndpointId, token: Token) -> Self {
        let first = MessageNumber(shared.config.first_number.into());
        shared.pool.sessions += 1;
        Self {
            peer,
            id,
            token,
            peer_token: Token(0),
            phase: Phase::Connecting { routes: Vec::new(), tries: 0, next: Time::NEVER, refused: None },
            address: None,
            contact: Box::new(Contact::new(shared.ports_serial)),
            paths: Vec::new(),
            quick: None,
            direct: false,
            tallies: Vec::new(),
            late_ack: None,
            ack_at: Time::NEVER,
            windows: [schedule::WINDOW_UNTOLD; 2],
            resume_at: Time::NEVER,
            refusals: 0,
            outbound: Outbound::new(first),
            inbound: Inbound::new(first),
            requests: None,
            fetcher: Fetcher::default(),
            replies: reply::Replies::default(),
            liveness: Liveness::default(),
            passing: Passing::KEPT,
            fell_short: false,
            shm: ShmBytes::default(),
            vacancy: None,
            named: 0,
            dirty: false,
            owing: false,
        }
    }

    /// Why the session is over, if it is.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        if let Phase::Ended(error) = &self.phase { Err(error.clone()) } else { Ok(()) }
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether this end has closed, towards this peer or towards all.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.liveness.closing
    }

    /// The link that small messages take.
    pub fn link(&self) -> Option<Link> {
        self.quick.map(|path| self.paths[path].link())
    }

    #[inline]
    fn mark_dirty(&mut self, shared: &mut Shared<B>) {
        if !std::mem::replace(&mut self.dirty, true) {
            shared.dirty.push(self.peer);
        }
    }

    /// Runs whatever is due.
    pub fn wake(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        self.judge_vacancy(shared, io, now);
        self.read_late_ack(shared);
        self.tick(shared, io, now);
        if self.passing.due_at <= now {
            self.visit(shared, io, now);
        }
        match self.phase {
            Phase::Connecting { next, .. } if next <= now => self.hello(shared, io, now),
            Phase::Parting { next, .. } if next <= now => self.say_goodbye(shared, io, now),
            Phase::Open => self.probe_silent_paths(shared, io, now),
            _ => {}
        }
        if self.fetcher.check_at <= now {
            self.fetch_if_stalled(shared, io);
        }
        if self.resume_at <= now {
            self.pump(shared, io);
        }
        if self.ack_at <= now {
            self.flush_acks(shared, io);
        }
        self.arm(shared);
    }

    /// Asks to be woken for the earliest of the session's deadlines.
    fn arm(&self, shared: &mut Shared<B>) {
        let next = match self.phase {
            Phase::Connecting { next, .. } | Phase::Parting { next, .. } => next,
            Phase::Open => (0..self.paths.len()).map(|path| self.probe_at(path)).fold(self.resume_at, Time::min),
            Phase::Ended(_) => return,
        };
        let next = next.min(self.passing.due_at);
        shared.timers.arm(self.peer, next.min(self.ack_at).min(self.fetcher.check_at).min(self.liveness.tick_at));
    }
}

/// What ends a greeting on `route`, and every packet where there is no key.
#[inline]
pub(crate) fn check_for(route: &Route) -> Check {
    match route.link() {
        Link::Udp => Check::Xxh3,
        Link::Raw => Check::Crc32c,
        Link::Shm => Check::None,
    }
}
