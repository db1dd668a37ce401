//! Messages that were matched by a receive which was then dropped.
//!
//! Such a message is matched again, as if that receive had never been posted: to the oldest receive that selects it and
//! has not been collected. If that one has a later message from the same sender, it gives that one up in turn.
//! A message that is still arriving goes on into the buffer that it began in, its *carrier*, and is copied from there.
//!
//! The engine cannot do this. It keeps nothing of a message once the receive has completed, and does not know which
//! completed receives the program has yet to collect.

use std::collections::VecDeque;

use emx_core::{Envelope, Error, Memory, Outcome, Selector};
use slab::Slab;

use crate::operation::{self, Guard};
use crate::table::{Key, State};
use crate::{ErrorKind, tasks};

/// Names a returned message until a receive has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageKey(usize);

struct Message {
    envelope: Envelope,
    /// As much as its first receive had room for. `None` while it is arriving.
    body: Option<Result<Vec<u8>, Error>>,
    taker: Option<Key>,
}

/// What it takes to give a receive another message, or to take its own back.
#[derive(Default)]
struct Receipt {
    /// `None` for one that may have no other message.
    selector: Option<Selector>,
    posted: u64,
    /// There while the engine does not have it.
    memory: Option<Memory>,
    /// The message that it has, and how much of that.
    holds: Option<(Envelope, usize)>,
    carries: Option<MessageKey>,
    awaits: Option<MessageKey>,
}

#[derive(Default)]
pub struct Returned {
    /// By the keys of operations. Only those of receives mean anything.
    receipts: Vec<Receipt>,
    posted: u64,
    messages: Slab<Message>,
    /// Those that no receive or claim has, each sender's in order.
    free: VecDeque<MessageKey>,
    /// Whether some of those have not been offered to the receives that are posted.
    undealt: bool,
    /// The receives that may now have both their message and their memory.
    due: Vec<Key>,
}

impl Returned {
    #[inline]
    pub fn has_work(&self) -> bool {
        self.undealt | !self.due.is_empty()
    }

    #[inline(always)]
    pub fn note_posted(&mut self, key: Key, selector: Option<Selector>) {
        if key.index() >= self.receipts.len() {
            self.receipts.resize_with(key.index() + 1, Receipt::default);
        }
        self.posted += 1;
        // The receive that last had this key has left its memory here, which its caller may have freed since.
        self.receipts[key.index()] = Receipt { selector, posted: self.posted, ..Receipt::default() };
    }

    #[inline(always)]
    pub fn note_ended(&mut self, key: Key, outcome: &Outcome, memory: Memory, room: usize) {
        let receipt = &mut self.receipts[key.index()];
        receipt.memory = Some(memory);
        receipt.holds = if let Outcome::Received(envelope) = outcome { Some((*envelope, room)) } else { None };
    }

    /// Gives a receive that is being started a returned message in place of one from the engine.
    #[cold]
    pub fn adopt(&mut self, key: Key, message: MessageKey, memory: Memory) -> State {
        self.receipts[key.index()].memory = Some(memory);
        self.assign(key, message);
        State::Diverted
    }

    pub fn envelope(&self, message: MessageKey) -> Envelope {
        self.messages[message.0].envelope
    }

    /// Keeps other receives from a message.
    pub fn set_aside(&mut self, message: MessageKey) {
        self.free.iter().position(|&free| free == message).map(|place| self.free.remove(place));
    }

    fn assign(&mut self, key: Key, message: MessageKey) {
        self.set_aside(message);
        self.receipts[key.index()].awaits = Some(message);
        self.messages[message.0].taker = Some(key);
        self.due.push(key);
    }

    fn first_free(&self, selector: &Selector) -> Option<MessageKey> {
        self.free.iter().copied().find(|&message| selector.selects(&self.envelope(message)))
    }

    fn set_free(&mut self, message: MessageKey) {
        let Message { envelope, body, taker } = &mut self.messages[message.0];
        if matches!(body, Some(Err(_))) {
            return drop(self.messages.remove(message.0));
        }
        *taker = None;
        let Envelope { source, order, .. } = *envelope;
        let earlier = |other: Envelope| other.source == source && other.order.precedes(order);
        let place = self.free.iter().rposition(|&other| earlier(self.envelope(other))).map_or(0, |place| place + 1);
        self.free.insert(place, message);
        self.undealt = true;
    }

    fn add(&mut self, envelope: Envelope, body: Option<Result<Vec<u8>, Error>>) -> MessageKey {
        let message = MessageKey(self.messages.insert(Message { envelope, body, taker: None }));
        self.set_free(message);
        message
    }

    /// Takes the engine's completion for a receive that is [`State::Diverted`].
    #[cold]
    pub fn divert(&mut self, key: Key, outcome: Outcome, memory: Memory) {
        match (self.receipts[key.index()].carries.take(), outcome) {
            (Some(message), outcome) => {
                let Message { envelope, body, taker } = &mut self.messages[message.0];
                self.due.extend(*taker);
                if let Outcome::Failed(error) = outcome {
                    *body = Some(Err(error));
                    if self.free.contains(&message) {
                        self.set_aside(message);
                        self.messages.remove(message.0);
                    }
                } else {
                    *body = Some(Ok(read(&memory, envelope, memory.size())));
                }
            }
            (None, Outcome::Received(envelope)) => {
                self.add(envelope, Some(Ok(read(&memory, &envelope, memory.size()))));
            }
            (None, _) => {}
        }
        self.receipts[key.index()].memory = Some(memory);
        self.due.push(key);
    }
}

fn read(memory: &Memory, envelope: &Envelope, room: usize) -> Vec<u8> {
    memory.read(envelope.len.min(room as u64) as usize)
}

/// The returned message that a new receive or probe should have, unless the engine has an older one.
#[inline]
pub fn find(guard: &mut Guard<'_>, selector: &Selector) -> Option<MessageKey> {
    if guard.state().returned.free.is_empty() { None } else { search(guard, selector) }
}

#[cold]
fn search(guard: &mut Guard<'_>, selector: &Selector) -> Option<MessageKey> {
    let table = guard.state();
    let message = table.returned.first_free(selector).filter(|_| !table.closed)?;
    let Envelope { source, order, .. } = table.returned.envelope(message);
    let rival = guard.probe(&Selector { source: Some(source), ..*selector });
    rival.is_none_or(|rival| order.precedes(rival.order)).then_some(message)
}

/// Takes the message, if any, from a receive that has been dropped and could not be cancelled. Matching it again is left to
/// whoever looks next, so that dropping many receives does not pass each message through all the others.
pub fn give_back(guard: &mut Guard<'_>, key: Key) {
    guard.state().returned.receipts[key.index()].selector = None;
    let held = held_by(guard, key);
    if held.is_some() || !guard.state().is_done(key) {
        release(guard, key, held);
        deliver(guard, key);
        guard.wake();
        tasks::find_poller(guard);
    }
}

fn held_by(guard: &mut Guard<'_>, key: Key) -> Option<Envelope> {
    if matches!(guard.state().state_of(key), State::Receiving) {
        let arriving = guard.engine(|engine| engine.arriving_for(key.context()));
        operation::drain(guard);
        if !guard.state().is_done(key) {
            return arriving;
        }
    }
    let table = guard.state();
    let receipt = &table.returned.receipts[key.index()];
    match table.state_of(key) {
        State::Diverted => receipt.awaits.map(|message| table.returned.envelope(message)),
        _ => receipt.holds.map(|(envelope, _)| envelope),
    }
}

/// Diverts a receive, and frees the message that it `held`.
fn release(guard: &mut Guard<'_>, key: Key, held: Option<Envelope>) {
    let table = guard.state();
    let (state, returned) = (table.divert(key), &mut table.returned);
    let receipt = &mut returned.receipts[key.index()];
    match (state, &receipt.memory, receipt.holds) {
        (State::Receiving, ..) => {
            receipt.memory = None;
            returned.receipts[key.index()].carries = held.map(|envelope| returned.add(envelope, None));
        }
        (State::Diverted, ..) => receipt.awaits.take().into_iter().for_each(|message| returned.set_free(message)),
        (_, Some(memory), Some((envelope, room))) => {
            let body = read(memory, &envelope, room);
            returned.add(envelope, Some(Ok(body)));
        }
        _ => {}
    }
}

/// Offers what was returned to the receives that are posted, and ends those that have their message.
#[cold]
pub fn redeliver(guard: &mut Guard<'_>) {
    while guard.state().returned.has_work() {
        if guard.state().returned.undealt {
            let table = guard.state();
            let mut receives: Vec<Key> = table.receives().collect();
            receives.sort_by_key(|key| table.returned.receipts[key.index()].posted);
            receives.into_iter().for_each(|key| offer(guard, key));
            guard.state().returned.undealt = false;
            guard.state().changes += 1;
            tasks::wake_watchers(guard, true);
        }
        while let Some(key) = guard.state().returned.due.pop() {
            deliver(guard, key);
        }
        operation::drain(guard);
        guard.wake();
    }
}

fn offer(guard: &mut Guard<'_>, key: Key) {
    let table = guard.state();
    let Some(selector) = table.returned.receipts[key.index()].selector.filter(|_| table.has(key)) else { return };
    let Some(first) = table.returned.first_free(&selector) else { return };
    // One that its caller has seen done can change its message only for one that is whole, and so stay done.
    let stays_done = table.was_reported_done(key);
    let fits = |returned: &Returned, message: MessageKey| !stays_done || returned.messages[message.0].body.is_some();
    if !fits(&table.returned, first) {
        return;
    }
    let has_none = match table.state_of(key) {
        State::Receiving => guard.cancel_receive(key.context()),
        // What a peer sent before it was lost comes before the news of its loss.
        State::Done(Err(error)) => matches!(error.kind(), ErrorKind::PeerClosed | ErrorKind::Unreachable),
        _ => false,
    };
    let (held, better) = if has_none {
        (None, first)
    } else {
        let Some(held) = held_by(guard, key) else { return };
        let table = guard.state();
        let earlier = table.returned.first_free(&Selector { source: Some(held.source), ..selector });
        let earlier = earlier.filter(|&message| table.returned.envelope(message).order.precedes(held.order));
        let earlier = earlier.filter(|&message| fits(&table.returned, message));
        // One that only its scope waited for is gone once it has ended.
        let Some(earlier) = earlier.filter(|_| table.has(key)) else { return };
        (Some(held), earlier)
    };
    release(guard, key, held);
    guard.state().returned.assign(key, better);
}

/// Ends a diverted receive, if the engine has let go of its memory and its message is here.
fn deliver(guard: &mut Guard<'_>, key: Key) {
    let table = guard.state();
    if !table.has(key) || !matches!(table.state_of(key), State::Diverted) {
        return;
    }
    let Returned { receipts, messages, .. } = &mut table.returned;
    let receipt = &mut receipts[key.index()];
    let is_here = receipt.awaits.is_none_or(|message| messages[message.0].body.is_some());
    let Some(mut memory) = receipt.memory.take_if(|_| is_here) else { return };
    let (outcome, room) = match receipt.awaits.take().map(|message| messages.remove(message.0)) {
        Some(Message { envelope, body: Some(Ok(bytes)), .. }) => (Outcome::Received(envelope), memory.write(&bytes)),
        Some(Message { body: Some(Err(error)), .. }) => (Outcome::Failed(error), 0),
        _ => (Outcome::Failed(Error::Cancelled), 0),
    };
    operation::end(guard, key, outcome, memory, room);
}
