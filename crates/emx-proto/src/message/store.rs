//! The part of the message layer that all peers share: the matching queues, the completions, and the memory.

use emx_wire::MessageNumber;

use super::coalesce::Coalescer;
use super::completions::Completions;
use super::credit::{Copies, Pool};
use super::frames::BundlePool;
use super::rma::{Purpose, Rma};
use crate::matching::{Receives, Unexpected};
use crate::memory::{Block, Blocks, TINY, charge, reader, transcribe};
use crate::{Buffer, Context, Counters, Envelope, Error, Outcome, Selector};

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
    /// With the transfers of its peer.
    Transfer(MessageNumber),
    /// In the buffer of a send to this endpoint itself, under this key.
    Loopback(usize),
    /// It is an aggregate, whose messages have envelopes of their own.
    Nothing,
}

pub(crate) struct Store<B> {
    pub receives: Receives<Receive<B>>,
    pub unexpected: Unexpected<Held>,
    /// Messages that a probe has taken out of matching. They count as unexpected until they are received.
    pub claimed: slab::Slab<(Envelope, Held)>,
    pub completions: Completions<B>,
    pub coalescer: Coalescer,
    pub rma: Rma<B>,
    pub pool: Pool,
    pub copies: Copies,
    pub(super) blocks: Blocks,
    pub(super) bundles: BundlePool,
    pub counters: Counters,
    /// The number of each peer's first message, and of its first request.
    pub(super) first_number: u32,
    /// See [`crate::Engine::report_cuts`].
    pub reports_cuts: bool,
}

impl<B: Buffer> Store<B> {
    pub fn new(size: usize, first_number: u32) -> Self {
        Self {
            receives: Receives::default(),
            unexpected: Unexpected::default(),
            claimed: slab::Slab::new(),
            completions: Completions::default(),
            coalescer: Coalescer::default(),
            rma: Rma::default(),
            pool: Pool::new(size),
            copies: Copies::new(size),
            blocks: Blocks::default(),
            bundles: BundlePool::default(),
            counters: Counters::default(),
            first_number,
            reports_cuts: false,
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, context: Context, buffer: B, outcome: Outcome) {
        if context.1 == Context::OWN {
            self.rma.on_body_moved(&mut self.completions, context, buffer, outcome);
        } else {
            self.completions.push(context, buffer, outcome);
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

    /// Fails a receive with `context` that has not matched, and returns what it selected.
    pub fn cancel(&mut self, context: Context) -> Option<Selector> {
        let (selector, receive) = self.receives.remove(context, |receive| receive.context)?;
        self.fail(receive, Error::Cancelled);
        Some(selector)
    }

    /// Fails the receives that have not matched, and that `chosen` picks.
    pub fn fail_all(&mut self, error: &Error, chosen: impl Fn(&Selector) -> bool) {
        let receives = self.receives.remove_all(|selector, _| chosen(selector));
        receives.into_iter().for_each(|receive| self.fail(receive, error.clone()));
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

    /// Gives a receive the payload that [`Store::hold`] kept.
    #[inline]
    pub fn deliver_held(&mut self, receive: Receive<B>, envelope: Envelope, held: Held) {
        match &held {
            Held::Tiny(bytes) => self.deliver(receive, envelope, reader(bytes)),
            Held::Whole(block) => self.deliver(receive, envelope, reader(block)),
            Held::Transfer(_) | Held::Loopback(_) | Held::Nothing => self.fail(receive, Error::Withdrawn),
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
        self.completions.note_event();
        self.unexpected.push(envelope, held);
    }
}
