//! Describes an endpoint for `emx stat`. Nothing here may give out a secret, a token or a payload.

use rustc_hash::FxHashMap;

use super::Engine;
use crate::journal::Journal;
use crate::{Buffer, PeerId, Report, Route, Selector, record};

/// So many of the oldest receives for a source are described, and of the oldest messages from it.
const SHOWN: usize = 3;

/// How many of something wait, and the oldest of them.
#[derive(Default)]
struct Queue {
    len: usize,
    oldest: Vec<Report>,
}

impl Queue {
    fn push(&mut self, describe: impl FnOnce() -> Report) {
        self.len += 1;
        if self.oldest.len() < SHOWN {
            self.oldest.push(describe());
        }
    }

    fn report(self) -> Report {
        record! { count: self.len, oldest: self.oldest }
    }
}

fn hex(bits: u64) -> String {
    format!("{bits:#x}")
}

impl<B: Buffer> Engine<B> {
    /// Where this endpoint's rare events are told.
    pub fn journal(&mut self) -> &mut Journal {
        &mut self.shared.journal
    }

    /// The state of the queues, and of every peer that has been used. It visits them all.
    pub fn inspect(&mut self) -> Report {
        let shared = &self.shared;
        let mut receives: FxHashMap<Option<PeerId>, Queue> = FxHashMap::default();
        shared.receives.find(|&Selector { source, tag, ignore, .. }, receive| {
            let describe = || record! { tag: hex(tag), ignore: hex(ignore), bytes: receive.buffer.size() };
            if receive.context.1 != crate::Context::UNLISTED {
                receives.entry(source).or_default().push(describe);
            }
            false
        });
        let mut unexpected: FxHashMap<PeerId, Queue> = FxHashMap::default();
        for envelope in shared.unexpected.envelopes() {
            let describe = || record! { tag: hex(envelope.label.tag), bytes: envelope.len };
            unexpected.entry(envelope.source).or_default().push(describe);
        }
        let mut drops: FxHashMap<Route, Vec<(&str, Report)>> = FxHashMap::default();
        for (&(route, why), &count) in &shared.drops {
            drops.entry(route).or_default().push((why.name(), count.into()));
        }
        let mut queues = |peer| {
            record! {
                receives: receives.remove(&Some(peer)).unwrap_or_default().report(),
                unexpected: unexpected.remove(&peer).unwrap_or_default().report(),
            }
        };
        let mut peers = Vec::new();
        for session in self.peers.sessions().filter(|session| Some(session.peer) != self.local.peer) {
            let drops = |route: &Route| Report::Record(drops.remove(&route.loose()).unwrap_or_default());
            peers.push(session.inspect(drops).and(queues(session.peer)));
        }
        if let Some(peer) = self.local.peer {
            let own = record! { id: shared.address.id().to_string(), state: "self", sends_unmatched: self.local.len() };
            peers.push(own.and(queues(peer)));
        }
        let stranger = |(route, drops): (Route, _)| record! { route: route.to_string(), drops: Report::Record(drops) };
        record! {
            encrypted: shared.config.key.is_some(),
            closing: shared.closing,
            counters: Report::Record(shared.counters.named().map(|(name, value)| (name, value.into())).collect()),
            receives_from_any: receives.remove(&None).unwrap_or_default().report(),
            unexpected_messages: shared.unexpected.len(),
            unexpected_bytes: shared.pool.held,
            unexpected_max: shared.config.unexpected_max,
            copied_bytes: shared.copied,
            completions_unread: shared.completions.len(),
            peers: peers,
            strangers: drops.into_iter().map(stranger).collect::<Vec<_>>(),
        }
    }
}
