//! Describes an endpoint for `emx stat`.

use rustc_hash::FxHashMap;

use super::Engine;
use crate::report::{Counts, Endpoint, Peer, Queue, Stranger};
use crate::{Buffer, Context, Journal, PeerId, Route};

impl<B: Buffer> Engine<B> {
    /// Where this endpoint's rare events are told.
    pub fn journal(&mut self) -> &mut Journal {
        &mut self.shared.wire.stats.journal
    }

    /// The state of the queues, and of every peer that has been used. It visits them all.
    pub fn inspect(&mut self) -> Endpoint {
        let (store, greeter, own) = (&self.shared.store, &self.shared.greeter, self.loopback.peer);
        let mut receives: FxHashMap<Option<PeerId>, Queue> = FxHashMap::default();
        for (selector, receive) in store.receives.iter().filter(|(_, it)| it.context.1 != Context::UNLISTED) {
            let len = receive.buffer.size() as u64;
            receives.entry(selector.source).or_default().push(selector.tag, Some(selector.ignore), len);
        }
        let mut unexpected: FxHashMap<PeerId, Queue> = FxHashMap::default();
        for envelope in store.unexpected.envelopes() {
            unexpected.entry(envelope.source).or_default().push(envelope.label.tag, None, envelope.len);
        }
        let mut drops: FxHashMap<Route, Counts> = FxHashMap::default();
        for (route, why, count) in self.shared.wire.stats.drops() {
            drops.entry(route).or_default().insert(why.name().into(), count);
        }
        let (id, sends_unmatched) = (greeter.address.id().to_string(), self.loopback.len() as u64);
        let itself = own.map(|own| (own, Peer { id, state: "self".into(), sends_unmatched, ..Peer::default() }));
        let others = self.peers.sessions().filter(|session| Some(session.peer) != own);
        let others =
            others.map(|session| (session.peer, session.describe(|route| drops.remove(route).unwrap_or_default())));
        let with_queues = |(id, peer)| Peer {
            receives: receives.remove(&Some(id)).unwrap_or_default(),
            unexpected: unexpected.remove(&id).unwrap_or_default(),
            ..peer
        };
        Endpoint {
            peers: others.chain(itself).map(with_queues).collect(),
            port: Some(greeter.address.port()).filter(|&port| port != 0),
            listener: greeter.record.map(|record| record.number),
            links: Vec::new(),
            encrypted: greeter.key.is_some(),
            closing: self.closing,
            counters: self.counters().named().map(|(name, value)| (name.into(), value)).collect(),
            receives_from_any: receives.remove(&None).unwrap_or_default(),
            unexpected_messages: store.unexpected.len() as u64,
            unexpected_bytes: store.pool.held as u64,
            unexpected_max: store.pool.size() as u64,
            copied_bytes: store.copies.held as u64,
            completions_unread: store.completions.len() as u64,
            strangers: drops.into_iter().map(|(route, drops)| Stranger { route: route.to_string(), drops }).collect(),
        }
    }
}
