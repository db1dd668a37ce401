//! The calls that wait for a reply, kept under the endpoint's lock.

use std::time::{Duration, Instant};

use emx_core::{Context, Error, Outcome, PeerId, Selector};
use rustc_hash::FxHashSet;
use slab::Slab;

use super::{Class, PAYLOAD_MAX, Payload, TOO_LONG, purpose};
use crate::operation::Guard;
use crate::tasks::{self, TaskKey};

/// Looking for calls that are overdue visits them all, so it is done no more often than this.
const EXPIRY_EVERY: Duration = Duration::from_micros(500);

/// How a call ended.
pub enum End {
    /// With the label's data.
    Replied(Vec<u8>, Option<u64>),
    Failed(Error),
    TimedOut,
}

pub struct Pending {
    /// Its key in the low half, and above that a count which tells it from the calls that had that key before.
    number: u64,
    peer: PeerId,
    deadline: Option<Instant>,
    /// The request's key among the sends, until it is sent.
    sending: Option<usize>,
    answered: bool,
    pub end: Option<End>,
    pub task: Option<TaskKey>,
}

#[derive(Default)]
pub struct Calls {
    pub pending: Slab<Pending>,
    made: u64,
    /// The calls that have ended and whose tasks have yet to run. Those are likely to call again.
    woken: usize,
    /// The replies that are arriving, each with the number of its call.
    replies: Slab<(Vec<u8>, u64)>,
    /// The peers whose loss a receive will tell of.
    watched: FxHashSet<PeerId>,
    /// No deadline is earlier.
    expiry: Option<Instant>,
    /// The count of events when replies were last looked for.
    seen: u64,
}

impl Calls {
    #[inline]
    pub fn any_made(&self) -> bool {
        self.made > 0
    }

    /// Returns how it ended, if it has.
    #[inline]
    pub fn remove(&mut self, key: usize) -> Option<End> {
        let Pending { end, task, .. } = self.pending.remove(key);
        self.woken -= usize::from(end.is_some() && task.is_some());
        end
    }

    /// The call with this number, unless it has ended or was dropped.
    fn find(&mut self, number: u64) -> Option<&mut Pending> {
        self.pending.get_mut(number as u32 as usize).filter(|call| call.number == number && call.end.is_none())
    }
}

fn calls<'a>(guard: &'a mut Guard<'_>) -> &'a mut Calls {
    &mut guard.state().active.calls
}

/// Returns the call's key.
pub(super) fn start(
    guard: &mut Guard<'_>,
    peer: PeerId,
    handler: u64,
    payload: Payload,
    deadline: Option<Instant>,
) -> Result<usize, Error> {
    let table = calls(guard);
    table.made += 1;
    let key = table.pending.vacant_key();
    let number = (table.made % (Class::NUMBER >> 32) + 1) << 32 | key as u64;
    let label = super::request_label(handler, number, payload.1.size())?;
    if table.woken > 0 {
        guard.expect_more();
    }
    let sending = super::send(guard, peer, label, payload, number)?;

    let table = calls(guard);
    table.pending.insert(Pending { number, peer, deadline, sending, answered: false, end: None, task: None });
    if let Some(deadline) = deadline.filter(|&deadline| table.expiry.is_none_or(|expiry| deadline < expiry)) {
        table.expiry = Some(deadline);
        guard.remind(deadline);
    }
    if calls(guard).watched.insert(peer) {
        watch_again(guard, peer);
    }
    Ok(key)
}

pub(super) fn watch_again(guard: &mut Guard<'_>, peer: PeerId) {
    let selector = Selector { source: Some(peer), ignore: 0, ..Class::Silence.selector() };
    guard.receive(selector, super::nothing(), Context(peer.0.into(), purpose::WATCH));
}

fn end(guard: &mut Guard<'_>, number: u64, end: End) {
    let table = guard.state();
    let Some(call) = table.active.calls.find(number) else { return };
    call.end = Some(end);
    table.changes += 1;
    if let Some(task) = call.task {
        table.active.calls.woken += 1;
        tasks::wake(guard, task);
    }
}

pub(super) fn sent(guard: &mut Guard<'_>, number: u64, outcome: Outcome) {
    let Some(call) = calls(guard).find(number) else { return };
    call.sending = None;
    if let Outcome::Failed(error) = outcome {
        take_replies(guard);
        fail_unanswered(guard, number, error);
    }
}

fn fail_unanswered(guard: &mut Guard<'_>, number: u64, error: Error) {
    if calls(guard).find(number).is_some_and(|call| !call.answered) {
        end(guard, number, End::Failed(error));
    }
}

/// Starts to receive the replies that have come, and discards those that nobody waits for.
#[inline]
pub fn take_replies(guard: &mut Guard<'_>) {
    let events = guard.events();
    if std::mem::replace(&mut calls(guard).seen, events) == events {
        return;
    }
    while let Some((envelope, claim)) = guard.claim(&Class::Reply.selector()) {
        let (table, number) = (calls(guard), envelope.label.tag & Class::NUMBER);
        let Some(call) = table.find(number).filter(|call| call.peer == envelope.source && !call.answered) else {
            super::discard(guard, claim);
            continue;
        };
        call.answered = true;
        if envelope.len > PAYLOAD_MAX as u64 {
            super::discard(guard, claim);
            end(guard, number, End::Failed(Error::Invalid(TOO_LONG)));
            continue;
        }
        let context = Context(table.replies.vacant_key() as u64, purpose::REPLY);
        let bytes = super::receive(guard, claim, envelope.len, context);
        calls(guard).replies.insert((bytes, number));
    }
}

pub(super) fn replied(guard: &mut Guard<'_>, key: usize, outcome: Outcome) {
    let (bytes, number) = calls(guard).replies.remove(key);
    match outcome {
        Outcome::Received(envelope) => end(guard, number, End::Replied(bytes, envelope.label.data)),
        Outcome::Failed(error) => end(guard, number, End::Failed(error)),
        _ => unreachable!("a receive is received, or fails"),
    }
}

pub(super) fn lost(guard: &mut Guard<'_>, peer: PeerId, error: &Error) {
    // What a peer sent before it was lost comes before the news of its loss.
    take_replies(guard);
    calls(guard).watched.remove(&peer);
    for number in numbers(calls(guard), |call| call.peer == peer) {
        fail_unanswered(guard, number, error.clone());
    }
}

fn numbers(calls: &Calls, wanted: impl Fn(&Pending) -> bool) -> Vec<u64> {
    calls.pending.iter().filter(|(_, call)| wanted(call)).map(|(_, call)| call.number).collect()
}

/// Ends the calls whose deadlines have passed, and asks to be run again at the next.
pub fn expire(guard: &mut Guard<'_>) {
    let Some(expiry) = calls(guard).expiry else { return };
    let now = Instant::now();
    if expiry <= now {
        for number in numbers(calls(guard), |call| call.deadline.is_some_and(|deadline| deadline <= now)) {
            time_out(guard, number as u32 as usize);
        }
        let table = calls(guard);
        let next = table.pending.iter().filter(|(_, call)| call.end.is_none()).filter_map(|(_, call)| call.deadline);
        table.expiry = next.min().map(|next| next.max(now + EXPIRY_EVERY));
    }
    if let Some(expiry) = calls(guard).expiry {
        guard.remind(expiry);
    }
}

/// Ends a call that has not ended. A request that has not left is withdrawn, so that none pile up for a full peer.
pub(super) fn time_out(guard: &mut Guard<'_>, key: usize) {
    let Pending { number, peer, sending, end: None, .. } = calls(guard).pending[key] else { return };
    end(guard, number, End::TimedOut);
    if let Some(sending) = sending {
        guard.cancel_send(peer, Context(sending as u64, purpose::SEND));
    }
    guard.wake();
}
