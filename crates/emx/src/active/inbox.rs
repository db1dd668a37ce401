//! The requests that wait for their handlers, kept under the endpoint's lock.

use std::collections::VecDeque;
use std::io::Write;
use std::thread::JoinHandle;

use emx_core::{Context, EAGER_MAX, Envelope, Outcome, PeerId, ReceiveId, Selector};
use rustc_hash::FxHashSet;
use slab::Slab;

use super::handler::Handler;
use super::{Class, Failure, PAYLOAD_MAX, Payload, TOO_LONG, purpose};
use crate::operation::Guard;

/// No more requests are taken from the engine while so many wait. The rest count as unexpected messages, whose limit
/// holds their senders back.
const SHORT_MAX: usize = 1024;
/// Enough long ones to keep a fast link busy while a handler runs. One longer than this is taken alone.
const LONG_BYTES_MAX: u64 = 16 << 20;

pub struct Incoming {
    pub envelope: Envelope,
    pub payload: Vec<u8>,
    /// Whether all of it came. `None` while it is arriving.
    whole: Option<bool>,
}

#[derive(Default)]
pub struct Inbox {
    incoming: Slab<Incoming>,
    /// Their keys, in order of arrival.
    queue: VecDeque<usize>,
    long_bytes: u64,
    /// The hashes of the handlers' names.
    pub names: FxHashSet<u64>,
    /// Handlers to add and to remove. Their thread keeps them, so none is run or dropped under the lock.
    pub changes: Vec<(u64, Option<Handler>)>,
    pub thread: Option<JoinHandle<()>>,
    /// Whether that thread is running the program's code.
    pub busy: bool,
    serving: bool,
    /// The receive that takes requests while there is no such thread.
    refusal: Option<ReceiveId>,
    warned: bool,
}

fn is_long(envelope: &Envelope) -> bool {
    Class::Long.selector().selects(envelope)
}

impl Inbox {
    pub fn arrived(&mut self, key: usize, outcome: &Outcome) {
        self.incoming[key].whole = Some(matches!(outcome, Outcome::Received(_)));
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether a short request can be handled at once.
    pub fn has_short(&self) -> bool {
        let first = self.queue.front().map(|&key| &self.incoming[key]);
        first.is_some_and(|first| first.whole.is_some() && !is_long(&first.envelope))
    }

    /// The oldest request that is whole, and that passes no short one from the same peer.
    pub fn next(&mut self) -> Option<Incoming> {
        let (mut place, mut stalled) = (0, Vec::new());
        while let Some(&key) = self.queue.get(place) {
            let Incoming { envelope, whole, .. } = self.incoming[key];
            let waits = stalled.contains(&envelope.source);
            if waits || whole.is_none() {
                stalled.extend((!waits && !is_long(&envelope)).then_some(envelope.source));
                place += 1;
                continue;
            }
            self.queue.remove(place);
            self.long_bytes -= if is_long(&envelope) { envelope.len } else { 0 };
            let incoming = self.incoming.remove(key);
            if whole == Some(true) {
                return Some(incoming);
            }
        }
        None
    }
}

fn inbox<'a>(guard: &'a mut Guard<'_>) -> &'a mut Inbox {
    &mut guard.state().active.inbox
}

/// Starts to receive the requests that there is room for.
pub fn take_requests(guard: &mut Guard<'_>) {
    // A long one is taken only when no short one is left, so that it passes none.
    while inbox(guard).queue.len() < SHORT_MAX {
        let short = guard.claim(&Class::Short.selector());
        let roomy = inbox(guard).long_bytes < LONG_BYTES_MAX;
        let Some((envelope, claim)) = short.or_else(|| roomy.then(|| guard.claim(&Class::Long.selector()))?) else {
            return;
        };
        if envelope.len > if is_long(&envelope) { PAYLOAD_MAX } else { EAGER_MAX } as u64 {
            super::discard(guard, claim);
            answer(guard, Caller::of(&envelope), Some(Failure::Failed), Payload::new(TOO_LONG));
            continue;
        }
        let key = inbox(guard).incoming.vacant_key();
        let payload = super::receive(guard, claim, envelope.len, Context(key as u64, purpose::REQUEST));
        let inbox = inbox(guard);
        inbox.incoming.insert(Incoming { envelope, payload, whole: None });
        inbox.queue.push_back(key);
        inbox.long_bytes += if is_long(&envelope) { envelope.len } else { 0 };
    }
}

/// Whom a reply goes to.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub peer: PeerId,
    number: u64,
}

impl Caller {
    pub fn of(request: &Envelope) -> Self {
        Self { peer: request.source, number: request.label.tag & Class::NUMBER }
    }

    pub fn waits(self) -> bool {
        self.number != 0
    }
}

/// A caller that is lost, or that has sent a notification, gets nothing.
pub(super) fn answer(guard: &mut Guard<'_>, caller: Caller, failure: Option<Failure>, payload: Payload) {
    if payload.1.size() > PAYLOAD_MAX {
        answer(guard, caller, Some(Failure::Failed), Payload::new(TOO_LONG));
    } else if caller.waits() {
        let label = Class::Reply.label(caller.number, failure.map(|failure| failure as u64));
        _ = super::send(guard, caller.peer, label, payload, 0);
    }
}

pub fn answer_unknown(guard: &mut Guard<'_>, caller: Caller) {
    if !caller.waits() && !std::mem::replace(&mut inbox(guard).warned, true) {
        _ = writeln!(std::io::stderr(), "emx: a notification names a handler that is not registered, and is discarded");
    }
    answer(guard, caller, Some(Failure::Unknown), Payload::empty());
}

/// Makes an endpoint that has no handlers say so. A posted receive does that at no cost to other messages.
pub fn start_refusing(guard: &mut Guard<'_>) {
    let requests = Selector { ignore: Class::NUMBER | Class::Long.selector().tag, ..Class::Short.selector() };
    inbox(guard).refusal = guard.receive(requests, super::nothing(), Context(0, purpose::REFUSE));
}

pub fn stop_refusing(guard: &mut Guard<'_>) {
    inbox(guard).serving = true;
    if let Some(id) = inbox(guard).refusal.take() {
        guard.cancel_receive(id);
    }
}

pub fn refuse(guard: &mut Guard<'_>, outcome: Outcome) {
    match outcome {
        Outcome::Received(envelope) => answer_unknown(guard, Caller::of(&envelope)),
        Outcome::Failed(emx_core::Error::Closed) => return,
        _ => {}
    }
    if !inbox(guard).serving {
        start_refusing(guard);
    }
}
