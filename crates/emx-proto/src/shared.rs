//! The state of an endpoint that all its sessions use.

use std::collections::VecDeque;
use std::time::Duration;

use emx_wire::Address;
use rustc_hash::FxHashMap;

use crate::coalesce::Coalescer;
use crate::credit::Pool;
use crate::journal::{Drops, Journal};
use crate::matching::{Receives, Unexpected};
use crate::memory::{Block, Blocks, TINY, charge, reader, transcribe};
use crate::remote::{Purpose, Remote};
use crate::seal::Seal;
use crate::session::Bundle;
use crate::timers::Timers;
use crate::{Buffer, Completion, Config, Context, Counters, Envelope, Error, Outcome, PeerId, Time};

/// The most that UDP takes in one call, over IPv4.
pub(crate) const BATCH_MAX: usize = 65_507;

/// A receive that has no message yet, or not all of it.
#[derive(Debug)]
pub(crate) struct Receive<B> {
    pub buffer: B,
    pub context: Context,
}

impl<B: Buffer> Receive<B> {
    /// One that takes a message and tells nobody.
    pub fn discarding() -> Self {
        Self { buffer: B::nothing(), context: Purpose::Discarding.context() }
    }
}

/// Where the body of a message is while no receive has matched it.
#[derive(Debug)]
pub(crate) enum Held {
    Tiny([u8; TINY]),
    /// All of it, charged to the pool.
    Whole(Block),
    /// With the session's transfers.
    Transfer(emx_wire::MessageNumber),
    /// In the buffer of a send to this endpoint itself, under this key.
    Local(usize),
    /// It is a pack, whose messages have envelopes of their own.
    Nothing,
}

/// Counts the peers that have sent bodies lately, among which a link's capacity is shared.
#[derive(Debug, Default)]
pub(crate) struct Crowd {
    epoch_end: Time,
    current: usize,
    previous: usize,
}

impl Crowd {
    /// Several round trips on a LAN.
    const EPOCH: Duration = Duration::from_millis(5);

    /// `counted` is the peer's own note of the last epoch that it was counted in.
    #[inline]
    pub fn note(&mut self, counted: &mut Time, now: Time) {
        if now >= self.epoch_end {
            self.previous = if now - self.epoch_end < Self::EPOCH { self.current } else { 0 };
            (self.epoch_end, self.current) = (now + Self::EPOCH, 0);
        }
        self.current += usize::from(std::mem::replace(counted, self.epoch_end) != self.epoch_end);
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.current.max(self.previous).max(1)
    }
}

pub(crate) struct Shared<B> {
    pub address: Address,
    pub config: Config,
    pub counters: Counters,
    pub drops: Drops,
    pub journal: Journal,
    pub receives: Receives<Receive<B>>,
    pub unexpected: Unexpected<Held>,
    pub completions: VecDeque<Completion<B>>,
    /// Counts completions, unexpected messages and lost peers: all that a caller may wait for.
    pub events: u64,
    /// Whether a caller waits for messages to leave or be acknowledged, which makes the next that does an event.
    pub sends_watched: bool,
    /// Counts the peers that were lost or released.
    pub peers_mark: u64,
    pub timers: Timers,
    /// Sessions with something to send at the next poll.
    pub dirty: Vec<PeerId>,
    /// Sessions that owe an ack which is waiting for a ride.
    pub owing: Vec<PeerId>,
    pub coalescer: Coalescer,
    pub crowd: Crowd,
    /// When a link was last found full.
    pub full_at: Option<Time>,
    pub pool: Pool,
    /// The bytes held for sends that have been reported complete.
    pub copied: usize,
    /// How far stalled injects may take that beyond the limit.
    pub overdraft: usize,
    pub blocks: Blocks,
    pub spare_bundles: Vec<Bundle>,
    /// Where packets are put together.
    pub staging: Box<[u8]>,
    pub seal: Seal,
    pub remote: Remote<B>,
    /// Counts the changes to this endpoint's ports.
    pub ports_serial: u32,
    /// The sessions by the tokens that their packets carry, which is how a complaint names them.
    pub by_peer_token: FxHashMap<u64, PeerId>,
    /// See [`crate::Engine::report_cuts`].
    pub reports_cuts: bool,
    /// The endpoint's name, if it listens, and the peers that have called it and are yet to be accepted.
    pub card: Option<emx_wire::lookup::Card>,
    pub callers: VecDeque<PeerId>,
    pub closing: bool,
    /// Why something that was reported sent was not delivered.
    pub undelivered: Option<Error>,
}

impl<B: Buffer> Shared<B> {
    pub fn new(address: Address, config: Config) -> Self {
        Self {
            address,
            pool: Pool::new(config.unexpected_max),
            seal: Seal::new(&config),
            config,
            counters: Counters::default(),
            drops: Drops::default(),
            journal: Journal::default(),
            receives: Receives::default(),
            unexpected: Unexpected::default(),
            completions: VecDeque::new(),
            events: 0,
            sends_watched: false,
            peers_mark: 0,
            timers: Timers::default(),
            dirty: Vec::new(),
            owing: Vec::new(),
            coalescer: Coalescer::default(),
            crowd: Crowd::default(),
            full_at: None,
            copied: 0,
            overdraft: 0,
            blocks: Blocks::default(),
            spare_bundles: Vec::new(),
            staging: vec![0; BATCH_MAX].into(),
            remote: Remote::default(),
            ports_serial: 0,
            by_peer_token: FxHashMap::default(),
            reports_cuts: false,
            card: None,
            callers: VecDeque::new(),
            closing: false,
            undelivered: None,
        }
    }

    /// Gives back the room that was taken for peers that are gone.
    pub fn shrink(&mut self) {
        let room = 2 * self.by_peer_token.len();
        self.by_peer_token.shrink_to(room);
        self.callers.shrink_to(room);
        self.dirty.shrink_to(room);
        self.owing.shrink_to(room);
        self.seal.shrink();
    }

    #[inline(always)]
    pub fn complete(&mut self, context: Context, buffer: B, outcome: Outcome) {
        if context.1 == Context::OWN {
            return self.complete_own(context, buffer, outcome);
        }
        self.events += 1;
        self.completions.push_back(Completion { context, buffer, outcome });
    }

    /// Something has been put on a link, or acknowledged.
    #[inline]
    pub fn sends_moved(&mut self) {
        if self.sends_watched {
            self.sends_watched = false;
            self.events += 1;
        }
    }

    /// The buffer to give back for a send of which the receive has taken `taken` bytes.
    #[inline]
    pub fn cut(&self, buffer: B, taken: usize) -> B {
        if self.reports_cuts && taken < buffer.size() { buffer.part(0..taken) } else { buffer }
    }

    /// Completes a receive whose buffer has been filled.
    #[inline(always)]
    pub fn received(&mut self, receive: Receive<B>, envelope: Envelope) {
        if receive.context.1 != Context::OWN {
            self.counters.messages_received += 1;
            self.counters.bytes_received += envelope.len.min(receive.buffer.size() as u64);
        }
        self.complete(receive.context, receive.buffer, Outcome::Received(envelope));
    }

    /// Completes a receive with the message that `read` copies, from a given offset on.
    #[inline(always)]
    pub fn deliver(&mut self, mut receive: Receive<B>, envelope: Envelope, read: impl Fn(usize, &mut [u8])) {
        let len = receive.buffer.size().min(envelope.len as usize);
        transcribe(&mut receive.buffer, len, read);
        self.received(receive, envelope);
    }

    pub fn fail(&mut self, receive: Receive<B>, error: Error) {
        self.complete(receive.context, receive.buffer, Outcome::Failed(error));
    }

    /// Keeps a payload of `len` bytes, which `fill` writes. The caller has made sure of the room.
    #[inline]
    pub fn hold(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Held {
        if len <= TINY {
            let mut bytes = [0; TINY];
            fill(&mut bytes[..len]);
            return Held::Tiny(bytes);
        }
        let mut block = self.blocks.take(len);
        fill(&mut block[..len]);
        self.pool.held += charge(len);
        Held::Whole(block)
    }

    /// Gives a receive the payload that [`Shared::hold`] kept.
    #[inline]
    pub fn deliver_held(&mut self, receive: Receive<B>, envelope: Envelope, held: Held) {
        match &held {
            Held::Tiny(bytes) => self.deliver(receive, envelope, reader(bytes)),
            Held::Whole(block) => self.deliver(receive, envelope, reader(block)),
            Held::Transfer(_) | Held::Local(_) | Held::Nothing => self.fail(receive, Error::Withdrawn),
        }
        self.release(held);
    }

    #[inline]
    pub fn release(&mut self, held: Held) {
        if let Held::Whole(block) = held {
            self.pool.held -= block.len();
            self.blocks.give(block);
        }
    }

    #[inline]
    pub fn queue_unexpected(&mut self, envelope: Envelope, held: Held) {
        self.events += 1;
        self.unexpected.push(envelope, held);
    }
}
