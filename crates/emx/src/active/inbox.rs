//! The server's side of requests, under the endpoint's lock: receives them, finds their handlers, and sends answers.

use std::collections::VecDeque;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_core::{Claim, Context, EAGER_MAX, Envelope, Outcome, PeerId, Posted, SendMode, say};
use rustc_hash::FxHashMap;

use super::handler::Handler;
use super::queues::{Body, Queues, Request};
use super::{Class, Failure, PAYLOAD_MAX, Payload, Role, TOO_LONG, purpose};
use crate::operation::Guard;

/// A server counts as starting until it has a handler, and for this long after each is registered. Meanwhile a request
/// for a handler that is missing waits in its place.
pub const STARTUP: Duration = Duration::from_secs(5);
/// Looking for calls that have waited too long visits all requests, so it is done no more often than this.
const REFUSALS_EVERY: Duration = Duration::from_millis(10);
/// After the start, notifications for a handler that is missing are set aside for it, up to these limits.
const PARKED_MAX: usize = 4096;
const PARKED_BYTES_MAX: usize = 16 << 20;

/// A request that its handler can be run for.
pub struct Incoming {
    pub envelope: Envelope,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub struct Inbox {
    pub queues: Queues<Claim>,
    /// The hashes of the handlers' names, each with whether its requests keep their order.
    names: FxHashMap<u64, bool>,
    /// When the start ends. `None` until there has been a handler.
    started_by: Option<Instant>,
    /// When a request next stops waiting for its handler.
    pub due: Option<Instant>,
    parked: Vec<Incoming>,
    parked_bytes: usize,
    /// The notifications that were parked, and now have their handler.
    unparked: VecDeque<Incoming>,
    /// Handlers to add and to remove. Their thread keeps them, so none is run or dropped under the lock.
    pub changes: Vec<(u64, Option<Handler>)>,
    pub thread: Option<JoinHandle<()>>,
    /// Whether that thread is running the program's code.
    pub busy: bool,
    told_of_parking: bool,
    told_of_discarding: bool,
}

fn name_of(envelope: &Envelope) -> u64 {
    envelope.label.data.unwrap_or(0)
}

impl Inbox {
    fn remind(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    fn tell_of_discarding(&mut self, why: &str) {
        if !std::mem::replace(&mut self.told_of_discarding, true) {
            say(&format!("active messages are being discarded, because {why}"));
        }
    }

    fn park(&mut self, incoming: Incoming) {
        if self.parked.len() + self.unparked.len() >= PARKED_MAX
            || self.parked_bytes + incoming.payload.len() > PARKED_BYTES_MAX
        {
            return self.tell_of_discarding("too many notifications name handlers that are not registered");
        }
        if !std::mem::replace(&mut self.told_of_parking, true) {
            say("a notification names a handler that is not registered, and is kept until it is");
        }
        self.parked_bytes += incoming.payload.len();
        self.parked.push(incoming);
    }

    /// Removes a handler, and tells whether there was one.
    pub fn unregister(&mut self, name: u64) -> bool {
        let was_there = self.names.remove(&name).is_some();
        self.changes.extend(was_there.then(|| (name, None)));
        was_there
    }

    pub fn has(&self, name: u64) -> bool {
        self.names.contains_key(&name)
    }

    /// How many notifications have come that no handler has run for.
    pub fn unhandled(&self) -> usize {
        let queued = self.queues.requests().iter().filter(|(_, request)| !Caller::of(&request.envelope).waits());
        queued.count() + self.parked.len() + self.unparked.len()
    }
}

fn inbox<'a>(guard: &'a mut Guard<'_>) -> &'a mut Inbox {
    &mut guard.state().active.inbox
}

/// Adds a handler whose name is free.
pub fn register(guard: &mut Guard<'_>, name: u64, handler: Handler, ordered: bool) {
    let table = inbox(guard);
    table.names.insert(name, ordered);
    table.changes.push((name, Some(handler)));
    table.started_by = Some(Instant::now() + STARTUP);
    table.unparked.extend(table.parked.extract_if(.., |parked| name_of(&parked.envelope) == name));
    table.queues.clients().into_iter().for_each(|peer| advance(guard, peer));
    guard.wake();
}

/// Queues a request that has just been claimed.
pub fn on_request(guard: &mut Guard<'_>, envelope: Envelope, claim: Claim) {
    let table = inbox(guard);
    let ordered = table.names.get(&name_of(&envelope)).copied();
    let refuse_at =
        (ordered.is_none() && Caller::of(&envelope).waits()).then(|| Instant::now() + Class::handler_wait(&envelope));
    let request = Request { envelope, body: Body::Claimed(claim), ordered: ordered.unwrap_or(true), refuse_at };
    match table.queues.push(request) {
        Ok(()) => refuse_at.into_iter().for_each(|at| table.remind(at)),
        Err(request) => {
            table.tell_of_discarding("their sender ignores flow control");
            drop_body(guard, request.body);
        }
    }
    advance(guard, envelope.source);
}

/// Holds a marker back for as long as its sender's queue is long.
pub fn on_marker(guard: &mut Guard<'_>, peer: PeerId, claim: Claim) {
    if let Err(claim) = inbox(guard).queues.push_marker(peer, claim) {
        super::discard(guard, claim);
    }
    advance(guard, peer);
}

/// The receive of the request with this key has ended.
pub fn on_body(guard: &mut Guard<'_>, key: usize, outcome: &Outcome) {
    let whole = matches!(outcome, Outcome::Received(_));
    let peer = inbox(guard).queues.arrived(key, whole);
    if !whole {
        feed_starved(guard);
    }
    advance(guard, peer);
}

/// A reply of `len` bytes has left, or has failed with its peer.
pub fn on_replied(guard: &mut Guard<'_>, peer: PeerId, len: usize) {
    inbox(guard).queues.replied(peer, len);
    advance(guard, peer);
}

fn drop_body(guard: &mut Guard<'_>, body: Body<Claim>) {
    if let Body::Claimed(claim) = body {
        super::discard(guard, claim);
    }
}

/// Receives what the limits allow of a client's requests and markers, and gives it a turn.
fn advance(guard: &mut Guard<'_>, peer: PeerId) {
    // Until there is a handler, the program may yet set its limit.
    while inbox(guard).started_by.is_some()
        && let Some((key, len)) = inbox(guard).queues.pop_unbuffered(peer)
    {
        let queues = &mut inbox(guard).queues;
        let room = if len > queues.request_max as u64 { None } else { super::room_for(len) };
        let Some((bytes, memory)) = room else {
            let body = queues.set_body(key, Body::Refused(Failure::TooLong));
            drop_body(guard, body);
            continue;
        };
        if let Body::Claimed(claim) = queues.set_body(key, Body::Arriving(bytes)) {
            guard.receive_claimed(claim, memory, Context(key as u64, purpose::REQUEST));
        }
    }
    while let Some(marker) = inbox(guard).queues.pop_marker(peer) {
        super::discard(guard, marker);
    }
    inbox(guard).queues.reschedule(peer);
}

fn feed_starved(guard: &mut Guard<'_>) {
    inbox(guard).queues.take_starved().into_iter().for_each(|peer| advance(guard, peer));
}

/// The next request that has a handler. Those that will get none are answered or parked on the way.
pub fn next(guard: &mut Guard<'_>) -> Option<Incoming> {
    if inbox(guard).due.is_some_and(|due| due <= Instant::now()) {
        refuse_overdue(guard);
    }
    loop {
        let table = inbox(guard);
        if let Some(incoming) = table.unparked.pop_front() {
            table.parked_bytes -= incoming.payload.len();
            if table.has(name_of(&incoming.envelope)) {
                return Some(incoming);
            }
            table.park(incoming);
            continue;
        }
        let (names, started_by, mut waited) = (&table.names, table.started_by, false);
        let request = table.queues.next(|request| {
            let waits =
                !names.contains_key(&name_of(&request.envelope)) && started_by.is_none_or(|by| Instant::now() < by);
            waited |= waits;
            waits
        });
        started_by.filter(|_| waited).into_iter().for_each(|by| table.remind(by));
        let Request { envelope, body, .. } = request?;
        let (caller, known) = (Caller::of(&envelope), table.has(name_of(&envelope)));
        if envelope.len > EAGER_MAX as u64 {
            feed_starved(guard);
        }
        advance(guard, caller.peer);
        match body {
            Body::Whole(payload) if known => return Some(Incoming { envelope, payload }),
            Body::Whole(payload) if !caller.waits() => inbox(guard).park(Incoming { envelope, payload }),
            Body::Refused(failure) => answer(guard, caller, Some(failure), Payload::empty()),
            _ => answer(guard, caller, Some(Failure::Unknown), Payload::empty()),
        }
    }
}

/// Fails the calls that have waited as long as they can for a handler, and looks at all clients again.
#[cold]
fn refuse_overdue(guard: &mut Guard<'_>) {
    let (now, table) = (Instant::now(), inbox(guard));
    table.due = None;
    let waiting = table.queues.requests().iter().filter(|(_, request)| !table.has(name_of(&request.envelope)));
    let waiting: Vec<_> = waiting.filter_map(|(key, request)| Some((key, request.refuse_at?))).collect();
    for (key, at) in waiting {
        match (at <= now).then(|| inbox(guard).queues.refuse(key, Failure::Unknown)).flatten() {
            Some(body) => drop_body(guard, body),
            None => inbox(guard).remind(at.max(now + REFUSALS_EVERY)),
        }
    }
    inbox(guard).queues.clients().into_iter().for_each(|peer| advance(guard, peer));
}

/// Whom a reply goes to.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub peer: PeerId,
    number: u64,
}

impl Caller {
    pub fn of(request: &Envelope) -> Self {
        Self { peer: request.source, number: Class::number(request) }
    }

    pub fn waits(self) -> bool {
        self.number != 0
    }
}

/// Answers a request from [`next`], once. A caller that is lost, or that has sent a notification, gets nothing.
pub(super) fn answer(guard: &mut Guard<'_>, caller: Caller, failure: Option<Failure>, payload: Payload) {
    let (Caller { peer, number }, len) = (caller, payload.1.size());
    if len > PAYLOAD_MAX {
        answer(guard, caller, Some(Failure::Failed), Payload::new(TOO_LONG));
    } else if caller.waits() {
        let label = Class::Reply.label(number, failure.map(|failure| failure as u64));
        let post = |guard: &mut Guard<'_>, memory, context| -> Result<Posted, _> {
            guard.send(peer, label, memory, SendMode::Standard, context)
        };
        let pending = super::send(guard, payload, Role::Reply(peer, len), post).ok().flatten();
        inbox(guard).queues.answered(peer, pending.map(|_| len));
        advance(guard, peer);
    }
}
