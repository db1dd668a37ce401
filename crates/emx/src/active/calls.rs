//! The calls that wait for a reply, kept under the endpoint's lock.

use std::time::{Duration, Instant};

use emx_core::{Claim, Context, Envelope, Error, Memory, Outcome, PeerId, Selector, Space};
use rustc_hash::FxHashSet;
use slab::Slab;

use super::{Class, PAYLOAD_MAX, Payload, Role, TOO_LONG, purpose};
use crate::operation::Guard;
use crate::tasks::{self, TaskKey};

/// Looking for calls that are overdue visits them all, so it is done no more often than this.
const EXPIRY_EVERY: Duration = Duration::from_micros(500);

/// The bits of a call's number that are its key.
const KEY_BITS: u32 = 24;

fn key_of(number: u64) -> usize {
    (number & ((1 << KEY_BITS) - 1)) as usize
}

/// How a call ended.
pub enum End {
    /// With the label's data.
    Replied(Vec<u8>, Option<u64>),
    Failed(Error),
    TimedOut,
}

pub struct Pending {
    /// Its key in the low bits, and above that a count which tells it from the calls that had that key before.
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
}

impl Calls {
    /// Returns how it ended, if it has.
    #[inline]
    pub fn remove(&mut self, key: usize) -> Option<End> {
        let Pending { end, task, .. } = self.pending.remove(key);
        self.woken -= usize::from(end.is_some() && task.is_some());
        end
    }

    /// The call with this number, unless it has ended or was dropped.
    pub fn find(&mut self, number: u64) -> Option<&mut Pending> {
        self.pending.get_mut(key_of(number)).filter(|call| call.number == number && call.end.is_none())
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
    (limit, deadline): (Duration, Option<Instant>),
) -> Result<usize, Error> {
    let table = calls(guard);
    table.made += 1;
    let key = table.pending.vacant_key();
    if key >> KEY_BITS != 0 {
        return Err(Error::Invalid("an endpoint has at most 16,777,216 calls in flight"));
    }
    let number = (table.made % ((1 << (Class::NUMBER_BITS - KEY_BITS)) - 1) + 1) << KEY_BITS | key as u64;
    let request = (handler, number | Class::handler_wait_bits(limit));
    if table.woken > 0 {
        guard.expect_more();
    }
    let post = |guard: &mut Guard<'_>, memory, context| super::request(guard, peer, request, memory, context);
    let sending = super::send(guard, payload, Role::Call(number), post)?;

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
    let selector =
        Selector { source: Some(peer), space: Space::Active, tag: Class::Silence.label(0, None).tag, ignore: 0 };
    guard.receive(selector, Memory::nothing(), Context(peer.0.into(), purpose::WATCH));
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
        super::take_arrivals(guard);
        fail_unanswered(guard, number, error);
    }
}

fn fail_unanswered(guard: &mut Guard<'_>, number: u64, error: Error) {
    if calls(guard).find(number).is_some_and(|call| !call.answered) {
        end(guard, number, End::Failed(error));
    }
}

/// Starts to receive a reply that has just been claimed, or discards it if nobody waits for it.
#[inline]
pub(super) fn on_reply(guard: &mut Guard<'_>, envelope: &Envelope, claim: Claim) {
    let (table, number) = (calls(guard), Class::number(envelope));
    let Some(call) = table.find(number).filter(|call| call.peer == envelope.source && !call.answered) else {
        return super::discard(guard, claim);
    };
    call.answered = true;
    let room = match envelope.len > PAYLOAD_MAX as u64 {
        true => Err(TOO_LONG),
        false => super::room_for(envelope.len).ok_or("there is no memory for the reply"),
    };
    match room {
        Ok((bytes, memory)) => {
            let key = table.replies.insert((bytes, number));
            guard.receive_claimed(claim, memory, Context(key as u64, purpose::REPLY));
        }
        Err(why) => {
            super::discard(guard, claim);
            end(guard, number, End::Failed(Error::Invalid(why)));
        }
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
    super::take_arrivals(guard);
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
            time_out(guard, key_of(number));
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
        super::cancel(guard, peer, Context(sending as u64, purpose::SEND));
    }
    guard.wake();
}
