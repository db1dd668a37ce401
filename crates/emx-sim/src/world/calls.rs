//! What an application does to its endpoint.

use emx_proto::{Engine, Envelope, Outcome, PeerId, Posted, Selector, SendMode};
use emx_wire::{Label, Space};

use super::{World, context};
use crate::checker::{Kind, Life};
use crate::memory::{Body, Memory};
use crate::network::Links;
use crate::{Layout, Op};

/// A message to send. The simulator makes up its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Its data word is changed where it could be taken for an earlier message.
    pub label: Label,
    /// Its length.
    pub len: usize,
    /// When its send completes.
    pub mode: SendMode,
    /// How its buffer lies.
    pub layout: Layout,
}

impl Message {
    /// A standard send from a plain buffer.
    pub fn new(tag: u64, len: usize) -> Self {
        Self { label: Label { tag, ..Label::default() }, len, mode: SendMode::Standard, layout: Layout::Plain }
    }
}

/// A [`Selector`] that names its source by the endpoint's number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter {
    /// The one endpoint to take from, or any.
    pub source: Option<usize>,
    /// Where to match.
    pub space: Space,
    /// The tag, in the bits that are not ignored.
    pub tag: u64,
    /// The bits of the tag that may have any value.
    pub ignore: u64,
}

impl Filter {
    /// One tag from one source.
    pub fn exact(source: usize, tag: u64) -> Self {
        Self { source: Some(source), tag, ..Self::default() }
    }

    pub(crate) fn selects(&self, source: usize, label: Label) -> bool {
        self.source.unwrap_or(source) == source
            && self.space == label.space
            && self.tag | self.ignore == label.tag | self.ignore
    }
}

impl World {
    pub(super) fn enter(&mut self, endpoint: usize) -> (&mut Engine<Memory>, Links<'_>) {
        assert!(self.awake(endpoint), "the test called endpoint {endpoint}, which is paused or gone");
        (&mut self.endpoints[endpoint].engine, Links { network: &mut self.network, endpoint })
    }

    fn post(&mut self, endpoint: usize, kind: Kind) -> Op {
        let op = self.checker.post(endpoint, kind);
        self.network.log(|| format!("{endpoint} posts {op:?}: {kind:?}"));
        op
    }

    pub(super) fn peer(&mut self, at: usize, peer: usize) -> PeerId {
        self.endpoints[at].engine.add_peer(self.network.addresses.of(peer)).expect("a sound address was refused")
    }

    fn selector(&mut self, at: usize, filter: Filter) -> Selector {
        let Filter { source, space, tag, ignore } = filter;
        Selector { source: source.map(|source| self.peer(at, source)), space, tag, ignore }
    }

    fn receive_buffer(&mut self, len: usize, layout: Layout) -> Memory {
        Memory::for_receive(&mut self.network.rng, layout, Body::of_message(self.last_send.0), len)
    }

    fn found(&mut self, at: usize, kind: Kind, envelope: Envelope) -> Op {
        let op = self.post(at, kind);
        let send = self.checker.found(op, self.endpoint_of(at, envelope.source), envelope.label, envelope.len);
        self.network.log(|| format!("{at} finds {send:?}"));
        op
    }

    /// Sends. A send that is refused ends at once, as failed.
    pub fn send(&mut self, from: usize, to: usize, mut message: Message) -> Op {
        self.checker.make_distinct(from, to, &mut message);
        let op = self.post(from, Kind::Send { to, message });
        self.last_send = op;
        let buffer = Memory::for_send(&mut self.network.rng, message.layout, Body::of_message(op.0), message.len);
        self.network.stations[from].loans.note(&buffer);
        let peer = self.peer(from, to);
        let mode = self.network.sabotage.map_or(message.mode, |sabotage| sabotage.mode(message.mode));
        let (engine, mut links) = self.enter(from);
        let posted = engine.send(&mut links, peer, message.label, buffer, mode, context(op));
        self.network.log(|| format!("{from} is told {posted:?}"));
        match posted {
            Ok(Posted::Done) => self.checker.complete(op, Outcome::Sent, None, None),
            Ok(Posted::Pending) => assert!(mode != SendMode::Inject, "an injected send is pending: {op:?}"),
            Err(error) => self.checker.complete(op, Outcome::Failed(error), None, None),
        }
        self.settle(from);
        op
    }

    /// Receives into a plain buffer of `len` bytes.
    pub fn receive(&mut self, at: usize, filter: Filter, len: usize) -> Op {
        self.receive_into(at, filter, len, Layout::Plain)
    }

    /// Receives into a buffer of `len` bytes.
    pub fn receive_into(&mut self, at: usize, filter: Filter, len: usize, layout: Layout) -> Op {
        let op = self.post(at, Kind::Receive(filter));
        let (mut selector, buffer) = (self.selector(at, filter), self.receive_buffer(len, layout));
        if let Some(sabotage) = self.network.sabotage {
            selector = sabotage.selector(selector, |selector| self.endpoints[at].engine.probe(selector).is_some());
        }
        let (engine, mut links) = self.enter(at);
        engine.receive(&mut links, selector, buffer, context(op));
        self.settle(at);
        op
    }

    /// The envelope of the oldest message that waits and is selected.
    pub fn probe(&mut self, at: usize, filter: Filter) -> Option<Envelope> {
        let selector = self.selector(at, filter);
        let envelope = self.enter(at).0.probe(&selector)?;
        self.found(at, Kind::Probe(filter), envelope);
        Some(envelope)
    }

    /// Sets a message aside for [`World::receive_claimed`].
    pub fn claim(&mut self, at: usize, filter: Filter) -> Option<(Op, Envelope)> {
        let selector = self.selector(at, filter);
        let (envelope, claim) = self.enter(at).0.claim(&selector)?;
        let op = self.found(at, Kind::Receive(filter), envelope);
        self.claims.insert(op.0, claim);
        self.settle(at);
        Some((op, envelope))
    }

    /// Gives a claim its buffer.
    pub fn receive_claimed(&mut self, op: Op, len: usize, layout: Layout) {
        let (at, buffer) = (self.checker[op].endpoint, self.receive_buffer(len, layout));
        self.network.log(|| format!("{at} receives the claim {op:?} into {len} bytes"));
        let claim = self.claims.remove(&op.0).expect("the test holds no such claim");
        let (engine, mut links) = self.enter(at);
        engine.receive_claimed(&mut links, claim, buffer, context(op));
        self.settle(at);
    }

    /// Tries to cancel a send or a receive, which may have ended long ago.
    pub fn cancel(&mut self, op: Op) -> bool {
        let at = self.checker[op].endpoint;
        let cancelled = if let Kind::Send { to, .. } = self.checker[op].kind {
            let peer = self.peer(at, to);
            let (engine, mut links) = self.enter(at);
            engine.cancel_send(&mut links, peer, context(op))
        } else {
            self.enter(at).0.cancel_receive(context(op))
        };
        self.network.log(|| format!("{at} cancels {op:?}: {cancelled}"));
        if cancelled {
            self.checker.cancel(op);
        }
        self.settle(at);
        cancelled
    }

    /// Tells an endpoint that its host's interfaces have changed.
    pub fn tell_of_change(&mut self, at: usize) {
        let (engine, mut links) = self.enter(at);
        engine.on_network_change(&mut links, true);
        self.settle(at);
    }

    /// Starts to close an endpoint. It leaves the network once its engine stops lingering.
    pub fn close(&mut self, at: usize) {
        self.network.log(|| format!("{at} closes"));
        let (engine, mut links) = self.enter(at);
        engine.close(&mut links);
        self.checker.lives[at] = Life::Closing;
        self.settle(at);
    }
}
