//! The messages from one peer: envelopes are put in order and matched, and credit is given for more.
//!
//! Within a host, two copies through the queue, made side by side on two cores, are about twice as fast as one straight
//! from the sender's memory. So a receiver reads an offered body by itself only when its sender stops feeding the
//! queue, because it computes, serves other peers or has no core.

use std::collections::VecDeque;

use emx_wire::{Announce, EndpointId, Frame, Frames, Label, MessageNumber, Place, Space, Writer, widen};
use rustc_hash::FxHashMap;

use super::credit::Grant;
use super::frames::FrameQueue;
use super::protocol::UNASKED_MAX;
use super::reassembly::{Arriving, Reassembly};
use super::store::{Held, Receive, Store};
use crate::memory::{charge, reader};
use crate::seam::{Coming, Importance, Incoming, Needs, Violation};
use crate::tuning::tuning;
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Host, Order, PeerId, Selector, Time};

#[derive(Debug)]
pub(super) enum Flow {
    /// Before the handshake's end, and while a close is being told.
    Stopped,
    Open,
    Ended(Error),
}

/// What the packet that is being read has brought.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Brought {
    /// Part of a body.
    pub body: bool,
    /// The end of the last receive that was under way.
    pub last: bool,
    /// About how many bytes of bodies are still to come.
    pub lacking: u64,
}

pub(crate) struct RecvQueue<B> {
    peer: PeerId,
    pub(super) flow: Flow,
    next: MessageNumber,
    grant: Grant,
    /// Envelopes that wait for an earlier one.
    early: FxHashMap<MessageNumber, (Envelope, Held)>,
    bodies: Reassembly<B>,
    /// Posted receives that name this peer.
    pub named: usize,
    brought: Brought,
    /// A pull that asks for nothing more, and only tells of the match. It waits for its body's end, to go with the ack.
    late_pull: Option<(MessageNumber, u64)>,
    /// Bodies that have an offer and a receive, oldest first. Some may be over.
    offered: VecDeque<MessageNumber>,
    /// When to look whether those have stalled, and whether part of a body has come since the last look.
    stall_check: Time,
    fed: bool,
}

impl<B: Buffer> RecvQueue<B> {
    pub(super) fn new(peer: PeerId, first: MessageNumber) -> Self {
        Self {
            peer,
            flow: Flow::Stopped,
            next: first,
            grant: Grant::new(first),
            early: FxHashMap::default(),
            bodies: Reassembly::new(),
            named: 0,
            brought: Brought::default(),
            late_pull: None,
            offered: VecDeque::new(),
            stall_check: Time::NEVER,
            fed: false,
        }
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.flow, Flow::Open)
    }

    /// Whether the peer is short of credit for messages, and must be looked at again.
    pub fn is_stalled(&self) -> bool {
        self.grant.lacks_messages(self.next)
    }

    /// How many receives have matched, and lack part of their body.
    pub fn matched(&self) -> usize {
        self.bodies.matched()
    }

    #[inline]
    pub fn take_brought(&mut self) -> Brought {
        let Brought { body, last, lacking } = std::mem::take(&mut self.brought);
        let lacking = if lacking == 0 && self.matched() > 0 { u64::MAX } else { lacking };
        Brought { body, last: last && body && self.matched() == 0, lacking }
    }

    /// When [`Receiving::read_stalled`] is due.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.stall_check
    }

    /// The message whose body is arriving for the receive with `context`.
    pub fn arriving_for(&self, context: Context) -> Option<Envelope> {
        self.bodies.arriving_for(context)
    }

    /// Whether message `number`'s envelope has yet to be seen.
    #[inline]
    fn is_new(&self, number: MessageNumber) -> Result<bool, Violation> {
        if number < self.next || (number > self.next && self.early.contains_key(&number)) {
            return Ok(false);
        }
        if self.grant.allows(number) { Ok(true) } else { Err(Violation) }
    }
}

/// Queues the word that a receive has matched, and wants so much of the body.
fn pull<B>(frames: &mut FrameQueue, store: &mut Store<B>, (number, wanted): (MessageNumber, u64)) {
    let write = |out: &mut Writer<'_>| Frame::put_pull(out, number, wanted);
    frames.append(&mut store.bundles, Frame::CONTROL_MAX, Importance::Control, write);
}

/// A queue with all that it works on.
pub(crate) struct Receiving<'a, B, H> {
    pub(super) queue: &'a mut RecvQueue<B>,
    pub(super) frames: &'a mut FrameQueue,
    pub(super) store: &'a mut Store<B>,
    pub host: &'a mut H,
}

impl<B: Buffer, H: Host> Receiving<'_, B, H> {
    /// Takes a whole message of `len` bytes, which `read` copies from a given offset on.
    #[inline(always)]
    pub fn on_inline(
        &mut self,
        number: u32,
        label: Label,
        len: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Result<(), Violation> {
        let Self { queue, store, .. } = self;
        let number = MessageNumber(widen(number, queue.next.0));
        if !queue.is_open() || !queue.is_new(number)? {
            return Ok(());
        }
        if len > EAGER_MAX || !queue.grant.spend(&mut store.pool, charge(len)) {
            return Err(Violation);
        }
        let envelope = Envelope { source: queue.peer, label, len: len as u64, order: Order::of(number.0) };
        let hold = |store: &mut Store<B>| store.hold(len, |out| read(0, out));
        if number != queue.next {
            queue.early.insert(number, (envelope, hold(store)));
        } else if let Some(receive) = self.match_next(&envelope) {
            self.store.deliver(receive, envelope, &read);
        } else {
            let held = hold(self.store);
            self.store.queue_unexpected(envelope, held);
        }
        self.after_envelope();
        Ok(())
    }

    pub(super) fn on_announce(&mut self, announce: Announce) -> Result<(), Violation> {
        let Announce { number, label, len, pull, packed, .. } = announce;
        if !self.queue.is_new(number)? {
            return Ok(());
        }
        let first = announce.first as usize;
        let sound = first <= UNASKED_MAX && (first as u64 == len || (pull && (first as u64) < len));
        if !sound || (packed && (pull || first == 0)) || !self.queue.grant.spend(&mut self.store.pool, charge(first)) {
            return Err(Violation);
        }
        self.queue.bodies.on_announce(self.store, announce);
        let envelope = Envelope { source: self.queue.peer, label, len, order: Order::of(number.0) };
        let held = if packed { Held::Nothing } else { Held::Transfer(number) };
        if number == self.queue.next {
            self.on_next(envelope, held);
        } else {
            self.queue.early.insert(number, (envelope, held));
        }
        self.after_envelope();
        if packed { self.split_aggregate(number) } else { Ok(()) }
    }

    /// Passes the envelope that is next in order, and takes its receive.
    #[inline(always)]
    fn match_next(&mut self, envelope: &Envelope) -> Option<Receive<B>> {
        self.queue.next.0 += 1;
        let (selector, receive) = self.store.receives.take(envelope)?;
        self.queue.named -= usize::from(selector.source.is_some());
        Some(receive)
    }

    fn on_next(&mut self, envelope: Envelope, held: Held) {
        if matches!(held, Held::Nothing) {
            self.queue.next.0 += 1;
        } else if let Some(receive) = self.match_next(&envelope) {
            self.attach(receive, envelope, held);
        } else {
            self.store.queue_unexpected(envelope, held);
            self.give_receipt(MessageNumber(self.queue.next.0 - 1));
        }
    }

    /// Tells a sender that has asked, once its message has found no receive and is whole.
    fn give_receipt(&mut self, number: MessageNumber) {
        if number < self.queue.next && self.queue.bodies.get(number).is_some_and(Arriving::take_receipt) {
            self.frames.control(&mut self.store.bundles, Importance::Control, |out| Frame::put_taken(out, number));
        }
    }

    #[inline(always)]
    fn after_envelope(&mut self) {
        if !self.queue.early.is_empty() || self.queue.grant.is_low(self.queue.next) {
            self.catch_up();
        }
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        while let Some((envelope, held)) = self.queue.early.remove(&self.queue.next) {
            self.on_next(envelope, held);
        }
        if self.queue.grant.is_low(self.queue.next) {
            self.renew_credit();
        }
    }

    pub fn renew_credit(&mut self) {
        let Self { queue, frames, store, .. } = self;
        let credit = queue.grant.renew(&mut store.pool, queue.next, store.unexpected.len() + store.claimed.len());
        if let Some(credit) = &credit {
            frames.control(&mut store.bundles, Importance::Optional, |out| Frame::put_credit(out, credit));
        }
        if credit.is_some() || queue.is_stalled() {
            frames.needs.add(Needs::WATCH);
        }
    }

    /// Posts one of the engine's own receives, which names this peer.
    pub(super) fn receive(&mut self, selector: Selector, receive: Receive<B>) {
        if let Some((envelope, held)) = self.store.unexpected.take(&selector) {
            return self.attach(receive, envelope, held);
        }
        self.queue.named += 1;
        self.frames.needs.add(Needs::WATCH);
        self.store.receives.push(selector, receive);
    }

    /// Drops the peer's messages in `space` that wait for a receive.
    pub fn discard_unexpected(&mut self, space: Space) {
        let all = Selector { source: Some(self.queue.peer), space, tag: 0, ignore: u64::MAX };
        while let Some((envelope, held)) = self.store.unexpected.take(&all) {
            self.attach(Receive::discarding(), envelope, held);
        }
    }

    /// Gives one of the peer's messages its receive.
    pub fn attach(&mut self, receive: Receive<B>, envelope: Envelope, held: Held) {
        let Self { queue, frames, store, host } = self;
        let Held::Transfer(number) = held else { return store.deliver_held(receive, envelope, held) };
        let wanted = envelope.len.min(receive.buffer.size() as u64);
        let announce = match queue.bodies.attach(store, number, receive, envelope) {
            Ok(announce) => announce,
            Err(receive) => return store.fail(receive, Error::Withdrawn),
        };
        if queue.is_open() {
            frames.needs.add(Needs::WATCH);
            if let Some(announce) = announce.filter(|announce| announce.pull) {
                let is_coming = queue.bodies.get(number).is_some_and(|body| body.to_come() > 0);
                if u64::from(announce.first) == announce.len && is_coming {
                    queue.late_pull.replace((number, wanted)).into_iter().for_each(|it| pull(frames, store, it));
                } else {
                    pull(frames, store, (number, wanted));
                    frames.needs.add(Needs::POLL);
                }
                if announce.offer.is_some() {
                    queue.offered.push_back(number);
                    queue.stall_check = queue.stall_check.min(host.now() + tuning().single_copy_after);
                    frames.needs.add(Needs::TIMER);
                }
            }
        }
        self.complete_if_over(number);
    }

    /// Completes the body's receive, if it has all its bytes or will never have them.
    fn complete_if_over(&mut self, number: MessageNumber) {
        let Self { queue, frames, store, .. } = self;
        let Some((lacking, withdrawn)) = queue.bodies.get(number).and_then(|it| Some((it.lacking()?, it.withdrawn)))
        else {
            return;
        };
        let failure = match &queue.flow {
            _ if lacking.is_empty() => None,
            _ if withdrawn => Some(Error::Withdrawn),
            Flow::Ended(Error::PeerClosed(_)) => Some(Error::Withdrawn),
            Flow::Ended(error) => Some(error.clone()),
            Flow::Stopped | Flow::Open => return,
        };
        let Some(body) = queue.bodies.remove(number) else { return };
        if let Some(late) = queue.late_pull.take_if(|it| it.0 == number).filter(|_| queue.is_open()) {
            pull(frames, store, late);
        }
        if failure.is_none() && queue.is_open() && body.is_owed_taken() {
            frames.control(&mut store.bundles, Importance::Control, |out| Frame::put_taken(out, number));
        }
        if !frames.bundles.is_empty() {
            frames.needs.add(Needs::WITH_ACK);
        }
        queue.brought.last = true;
        match (body.into_receive(), failure) {
            (Some((receive, envelope)), None) => store.received(receive, envelope),
            (Some((receive, _)), Some(error)) => store.fail(receive, error),
            (None, _) => {}
        }
    }

    /// Takes in the messages of body `number`, if it is an aggregate that is now whole.
    fn split_aggregate(&mut self, number: MessageNumber) -> Result<(), Violation> {
        let Some((block, len)) = self.queue.bodies.take_aggregate(self.store, number) else { return Ok(()) };
        let mut frames = Frames::new(&block[..len]);
        while !frames.is_empty() {
            let Some(Frame::Inline(number, label, payload)) = frames.read() else { return Err(Violation) };
            self.on_inline(number, label, payload.len(), reader(payload))?;
        }
        self.store.blocks.give(block);
        Ok(())
    }

    /// The body that `len` bytes at `place` belong to, with room for them. `None`: it is over.
    fn body_for(&mut self, place: Place, len: usize) -> Result<Option<&mut Arriving<B>>, Violation> {
        if !self.queue.is_open() || len == 0 {
            return Ok(None);
        }
        let end = place.offset.checked_add(len as u64).ok_or(Violation)?;
        if self.queue.is_new(place.number)? {
            self.queue.bodies.begin(place.number);
        }
        self.queue.bodies.make_room(self.store, place.number, end)
    }

    pub(super) fn on_withdraw(&mut self, number: MessageNumber) -> Result<(), Violation> {
        let is_new = self.queue.is_new(number)?;
        if let Some(body) = if is_new { Some(self.queue.bodies.begin(number)) } else { self.queue.bodies.get(number) } {
            body.withdrawn = true;
            self.complete_if_over(number);
        }
        Ok(())
    }

    /// Reads the oldest offered body from `sender`'s memory, if no part of any has come since the last call. After a
    /// failure, it comes through the queue. Returns how many bytes it read.
    pub fn read_stalled(&mut self, sender: EndpointId) -> usize {
        let (stalled, mut read) = (!std::mem::take(&mut self.queue.fed), None);
        while read.is_none()
            && let Some(&number) = self.queue.offered.front()
            && let body = self.queue.bodies.get(number)
            && (stalled || body.is_none())
        {
            self.queue.offered.pop_front();
            let Some((offer, body)) = body.and_then(|body| Some((body.offer()?, body))) else { continue };
            read = body.fill(|offset, into| self.host.fetch(sender, &offer, offset, into)).map(|range| (number, range));
        }
        let len = read.as_ref().map_or(0, |(_, range)| (range.end - range.start) as usize);
        if let Some((number, range)) = read {
            // Only an aggregate can be a violation, and none is offered.
            let _ = self.on_landed(Place { number, offset: range.start }, len);
            self.queue.fed = false;
        }
        let next = (!self.queue.offered.is_empty()).then(|| self.host.now() + tuning().single_copy_after);
        self.queue.stall_check = next.unwrap_or(Time::NEVER);
        len
    }

    /// Fails the receives whose bodies are still arriving. Where the session `goes_on`, a sender that waits for word
    /// of its body is told that it is no longer read.
    pub fn fail_matched(&mut self, error: &Error, goes_on: bool) {
        let mut matched = self.queue.bodies.remove_matched();
        matched.sort_by_key(|&(number, _)| number);
        let late = self.queue.late_pull.take();
        if goes_on {
            late.into_iter().for_each(|late| pull(self.frames, self.store, late));
            self.frames.needs.add(Needs::POLL);
        }
        for (number, body) in matched {
            if goes_on && body.is_owed_taken() {
                self.frames.control(&mut self.store.bundles, Importance::Control, |out| Frame::put_taken(out, number));
            }
            if let Some((receive, _)) = body.into_receive() {
                self.store.fail(receive, error.clone());
            }
        }
    }

    /// Fails the posted receives that name the peer.
    pub fn fail_named(&mut self, error: &Error) {
        if std::mem::take(&mut self.queue.named) > 0 {
            self.store.fail_all(error, |selector| selector.source == Some(self.queue.peer));
        }
    }

    /// Frees all but the messages that are in the unexpected queue.
    pub(super) fn clear(&mut self) {
        let Self { queue, store, .. } = self;
        queue.grant.revoke(&mut store.pool);
        std::mem::take(&mut queue.early).into_values().for_each(|(_, held)| store.release(held));
        queue.bodies.clear(store, queue.next);
    }
}

impl<B: Buffer, H: Host> Incoming for Receiving<'_, B, H> {
    fn landing(&mut self, place: Place, len: usize, coming: Coming) -> Option<&mut [u8]> {
        self.body_for(place, len).ok()??.landing(place.offset..place.offset + len as u64, coming)
    }

    fn on_landed(&mut self, place: Place, len: usize) -> Result<(), Violation> {
        self.queue.brought.body = true;
        self.queue.fed = true;
        let Some(body) = self.queue.bodies.get(place.number) else { return Ok(()) };
        body.on_landed(place.offset..place.offset + len as u64);
        self.queue.brought.lacking = body.to_come();
        if !body.is_matched() {
            self.give_receipt(place.number);
            return self.split_aggregate(place.number);
        }
        self.complete_if_over(place.number);
        Ok(())
    }

    fn on_body(&mut self, place: Place, bytes: &[u8]) -> Result<(), Violation> {
        let Some(body) = self.body_for(place, bytes.len())? else { return Ok(()) };
        body.write(place.offset as usize, bytes);
        self.on_landed(place, bytes.len())
    }
}
