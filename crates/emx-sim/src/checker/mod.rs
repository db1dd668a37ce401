//! Records every operation, and judges each completion. Any breach is a panic.
//!
//! No two messages between two endpoints have the same label and length, so an envelope names its
//! message. Messages from different sources may arrive in any order, so the order of matching is
//! judged afterwards, in [`order`].

mod order;

use std::collections::HashMap;

use emx_proto::{Buffer, Error, Outcome, SendMode};
use emx_wire::{Label, Space};

use crate::memory::{Body, Memory};
use crate::{Filter, Message};

/// Names a send, a receive, a claim or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Op(pub(crate) usize);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Send {
        to: usize,
        message: Message,
    },
    /// A claim is a receive that is matched before it has a buffer.
    Receive(Filter),
    Probe(Filter),
}

#[derive(Debug)]
pub(crate) struct Record {
    pub endpoint: usize,
    pub kind: Kind,
    /// The receive that took this send, or the send that this receive or probe found.
    pub partner: Option<Op>,
    pub outcome: Option<Outcome>,
    pub cancelled: bool,
    /// How many operations had been posted when it was matched or ended, whichever was seen first.
    settled: Option<usize>,
}

/// What has become of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Open,
    Closing,
    /// It closed, and said that all that it had reported sent was delivered.
    Closed,
    /// It was killed, or its close failed.
    Lost,
}

/// A source, a destination, a label and a length.
type Name = (usize, usize, Space, u64, Option<u64>, u64);

fn name(from: usize, to: usize, label: Label, len: u64) -> Name {
    (from, to, label.space, label.tag, label.data, len)
}

pub(crate) struct Checker {
    pub records: Vec<Record>,
    pub lives: Vec<Life>,
    /// Whether a live peer may be reported as unreachable or incompatible.
    pub partitioned: bool,
    /// Whether packets are forged, so that an operation may end in any way, though still only once.
    pub lied_to: bool,
    names: HashMap<Name, Op>,
    /// Synchronous sends that have succeeded, whose receives are yet to be looked at.
    synced: Vec<Op>,
}

impl std::ops::Index<Op> for Checker {
    type Output = Record;

    fn index(&self, op: Op) -> &Record {
        &self.records[op.0]
    }
}

impl Checker {
    pub fn new(endpoints: usize) -> Self {
        let lives = vec![Life::Open; endpoints];
        Self {
            records: Vec::new(),
            lives,
            partitioned: false,
            lied_to: false,
            names: HashMap::new(),
            synced: Vec::new(),
        }
    }

    pub fn next_op(&self) -> Op {
        Op(self.records.len())
    }

    pub fn describe(&self, op: Op) -> String {
        let Record { endpoint, kind, partner, outcome, .. } = &self[op];
        format!("{op:?} at {endpoint} ({kind:?}, paired with {partner:?}, ended as {outcome:?})")
    }

    /// Changes the label's data word where the message could be taken for an earlier one.
    pub fn make_distinct(&self, from: usize, to: usize, message: &mut Message) {
        while self.names.contains_key(&name(from, to, message.label, message.len as u64)) {
            message.label.data = Some(message.label.data.unwrap_or(0).wrapping_add(self.records.len() as u64));
        }
    }

    pub fn post(&mut self, endpoint: usize, kind: Kind) -> Op {
        let op = self.next_op();
        if let Kind::Send { to, message } = kind {
            self.names.insert(name(endpoint, to, message.label, message.len as u64), op);
        }
        self.records.push(Record { endpoint, kind, partner: None, outcome: None, cancelled: false, settled: None });
        op
    }

    /// The engine has said that it cancelled `op`.
    pub fn cancel(&mut self, op: Op) {
        assert!(self[op].outcome.is_none(), "cancelled after its end: {}", self.describe(op));
        self.records[op.0].cancelled = true;
    }

    /// A receive, a claim or a probe has been shown an envelope.
    pub fn found(&mut self, op: Op, source: usize, label: Label, len: u64) -> Op {
        let record = &self[op];
        let (Kind::Receive(filter) | Kind::Probe(filter)) = record.kind else {
            panic!("a send ended as a receive: {}", self.describe(op));
        };
        let Some(&send) = self.names.get(&name(source, record.endpoint, label, len)) else {
            panic!("a message that was never sent: {label:?} of {len} bytes from {source}, for {}", self.describe(op));
        };
        let both = || format!("{} and {}", self.describe(op), self.describe(send));
        assert!(filter.selects(source, label), "a message that was not selected: {}", both());
        assert!(record.partner.is_none_or(|claimed| claimed == send), "not the message claimed: {}", both());
        assert!(self[send].partner.is_none_or(|taker| taker == op), "a message arrived twice: {}", both());
        if let Kind::Receive(_) = record.kind {
            self.records[send.0].partner = Some(op);
        }
        let posted = self.records.len();
        self.records[op.0].partner = Some(send);
        self.records[op.0].settled.get_or_insert(posted);
        send
    }

    /// `source` is the sender that the outcome's envelope names, where it has one.
    pub fn complete(&mut self, op: Op, outcome: Outcome, source: Option<usize>, buffer: Option<&Memory>) {
        assert!(self[op].outcome.is_none(), "completed twice, now as {outcome:?}: {}", self.describe(op));
        let posted = self.records.len();
        self.records[op.0].outcome = Some(outcome.clone());
        self.records[op.0].settled.get_or_insert(posted);
        let cancelled = outcome == Outcome::Failed(Error::Cancelled);
        assert!(cancelled == self[op].cancelled, "its end belies what cancelling said: {}", self.describe(op));
        match (outcome, self[op].kind, source.zip(buffer)) {
            _ if self.lied_to => {}
            (Outcome::Sent, Kind::Send { message, .. }, _) => {
                self.synced.extend((message.mode == SendMode::Sync).then_some(op));
            }
            (Outcome::Received(envelope), _, Some((source, buffer))) => {
                let is_claim = self[op].partner.is_some();
                let send = self.found(op, source, envelope.label, envelope.len);
                let Record { endpoint, kind, outcome, settled, .. } = &self[send];
                let places =
                    matches!(*kind, Kind::Send { to, message } if to != *endpoint && message.mode == SendMode::Placed);
                let early = places && !is_claim && *outcome == Some(Outcome::Sent) && Some(op.0) < *settled;
                assert!(!early, "a send completed before its message was placed: {}", self.describe(send));
                let len = buffer.size().min(envelope.len as usize);
                if let Some(at) = buffer.first_wrong(Body::of_message(send.0), len) {
                    panic!("a wrong byte at {at}: {}", self.describe(op));
                }
                self.untouched(op, buffer, len);
            }
            (Outcome::Failed(error), kind, _) => {
                assert!(self.excused(op, &error), "failed without cause: {}", self.describe(op));
                if let (true, Kind::Receive(_), Some(buffer)) = (cancelled, kind, buffer) {
                    self.untouched(op, buffer, 0);
                }
            }
            _ => panic!("the wrong kind of outcome: {}", self.describe(op)),
        }
    }

    fn untouched(&self, op: Op, buffer: &Memory, from: usize) {
        if let Some(at) = buffer.first_written(from) {
            panic!("a byte outside the message at {at}: {}", self.describe(op));
        }
    }

    /// The sends that `receive` selects.
    fn selected(&self, receive: Op) -> impl Iterator<Item = &Record> {
        let Record { endpoint, kind, .. } = self[receive];
        self.records.iter().filter(move |send| match (send.kind, kind) {
            (Kind::Send { to, message }, Kind::Receive(filter)) => {
                to == endpoint && filter.selects(send.endpoint, message.label)
            }
            _ => false,
        })
    }

    fn excused(&self, op: Op, error: &Error) -> bool {
        let record = &self[op];
        let gone = |peer: usize| self.lives[peer] != Life::Open;
        let peer_gone = || match record.kind {
            Kind::Send { to: peer, .. } | Kind::Receive(Filter { source: Some(peer), .. }) => gone(peer),
            _ => self.selected(op).any(|send| gone(send.endpoint) && send.partner.is_none_or(|taker| taker == op)),
        };
        let injected = matches!(record.kind, Kind::Send { message: Message { mode: SendMode::Inject, .. }, .. });
        match error {
            Error::Cancelled => true,
            Error::Closed => gone(record.endpoint),
            Error::Withdrawn => self.selected(op).any(|send| send.cancelled || gone(send.endpoint)),
            Error::PeerClosed(_) => peer_gone(),
            Error::Unreachable(_) => self.partitioned || peer_gone(),
            Error::Incompatible(_) => self.partitioned,
            Error::Busy => injected,
            // No progress would make room for it.
            Error::Invalid(_) => injected && matches!(record.kind, Kind::Send { to, .. } if to == record.endpoint),
            Error::Connect(..) => false,
            Error::Denied(_) => false,
        }
    }

    /// Call it once all the completions that exist have been given to [`Checker::complete`].
    /// `queued` says whether two endpoints share memory, where bytes count as the receiver's once in its queue.
    pub fn check_syncs(&mut self, queued: impl Fn(usize, usize) -> bool) {
        while let Some(send) = self.synced.pop() {
            let Record { endpoint: from, kind: Kind::Send { to, message }, partner, .. } = self[send] else { continue };
            let may_hold = |receive: &Record| {
                receive.endpoint == to
                    && !matches!(receive.outcome, Some(Outcome::Received(_)))
                    && matches!(receive.kind, Kind::Receive(filter) if filter.selects(from, message.label))
            };
            let received = partner.is_some_and(|receive| self[receive].outcome.is_some())
                || ((queued(from, to) || self.lives[to] != Life::Open) && self.records.iter().any(may_hold));
            assert!(received, "a synchronous send completed before its receive: {}", self.describe(send));
        }
    }

    /// Whether `op` is a send whose message must still reach a receive, if one is posted.
    pub fn owed(&self, op: Op) -> bool {
        let record = &self[op];
        let Kind::Send { to, .. } = record.kind else { return false };
        let promised = match (self.lives[record.endpoint], &record.outcome) {
            (Life::Open, None) => !record.cancelled,
            (Life::Open | Life::Closing | Life::Closed, Some(Outcome::Sent)) => true,
            _ => false,
        };
        promised && record.partner.is_none() && self.lives[to] == Life::Open && !self.partitioned
    }

    /// Whether `op` has yet to complete, at an endpoint that was not killed.
    pub fn pending(&self, op: Op) -> bool {
        let record = &self[op];
        record.outcome.is_none() && !matches!(record.kind, Kind::Probe(_)) && self.lives[record.endpoint] != Life::Lost
    }

    pub fn ops(&self) -> impl Iterator<Item = Op> + use<> {
        (0..self.records.len()).map(Op)
    }

    /// The judgement at the end of a run.
    pub fn finish(&self) {
        self.check_order();
        for op in self.ops() {
            assert!(!self.pending(op), "never completed: {}", self.describe(op));
            assert!(!self.owed(op), "never arrived: {}", self.describe(op));
            let Record { kind, outcome, partner, settled, .. } = &self[op];
            if let (Kind::Send { message, .. }, Some(outcome), Some(receive)) = (kind, outcome, partner) {
                let refused = matches!(outcome, Outcome::Failed(Error::Busy | Error::Invalid(_)));
                assert!(!refused, "refused, yet received: {}", self.describe(op));
                let early = message.mode == SendMode::Sync && *outcome == Outcome::Sent && Some(receive.0) >= *settled;
                assert!(!early, "a synchronous send completed before its receive was posted: {}", self.describe(op));
            }
        }
    }
}
