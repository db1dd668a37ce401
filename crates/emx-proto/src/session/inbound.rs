//! Arriving messages: envelopes are put in order and matched, and bodies land in any order.

use std::ops::Range;

use emx_wire::{Announce, Frame, Label, MessageNumber, Offer, Place, Space, widen};
use rustc_hash::FxHashMap;

use super::Session;
use super::bundle::Weight;
use super::input::Nonsense;
use super::outbound::FIRST_MAX;
use crate::credit::{Grant, WINDOW_MAX};
use crate::memory::{Block, charge, scatter};
use crate::ranges::Ranges;
use crate::shared::{Held, Receive, Shared};
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Io, Order, ReceiveId, Selector, Time};

/// A body that is arriving, or that waits for a receive.
#[derive(Debug)]
pub(super) struct Transfer<B> {
    /// Absent where the body has overtaken it.
    pub head: Option<Head>,
    pub received: Ranges,
    pub target: Target<B>,
    withdrawn: bool,
}

#[derive(Debug)]
pub(super) struct Head {
    pub first: usize,
    pull: bool,
    pub packed: bool,
    pub offer: Option<Offer>,
}

#[derive(Debug)]
pub(super) enum Target<B> {
    /// Holds the first chunk until a receive matches.
    Stash(Block),
    Receive(Receive<B>, Envelope),
}

pub(super) struct Inbound<B> {
    next: MessageNumber,
    grant: Grant,
    /// Envelopes that wait for an earlier one.
    early: FxHashMap<MessageNumber, (Envelope, Held)>,
    pub transfers: FxHashMap<MessageNumber, Transfer<B>>,
    /// How many of those have a receive.
    pub matched: usize,
    /// The bytes stashed for those that have no envelope.
    headless: usize,
    /// Whether the packet being read had part of a body, and when the peer last counted as sending them.
    pub had_body: bool,
    pub counted: Time,
    /// Whether it completed a receive.
    pub completed: bool,
}

impl<B: Buffer> Inbound<B> {
    pub fn new(first: MessageNumber) -> Self {
        Self {
            next: first,
            grant: Grant::new(first),
            early: FxHashMap::default(),
            transfers: FxHashMap::default(),
            matched: 0,
            headless: 0,
            had_body: false,
            counted: Time(0),
            completed: false,
        }
    }

    /// Whether the peer is short of credit for messages, and must be looked at again.
    pub fn is_stalled(&self) -> bool {
        self.grant.lacks_messages(self.next)
    }

    /// Whether message `number`'s envelope has yet to be seen.
    #[inline]
    fn is_new(&self, number: MessageNumber) -> Result<bool, Nonsense> {
        if number < self.next || (number > self.next && self.early.contains_key(&number)) {
            return Ok(false);
        }
        if self.grant.allows(number) { Ok(true) } else { Err(Nonsense) }
    }

    /// The transfer `number`, begun if need be. `None`: it is over.
    fn transfer(&mut self, number: MessageNumber) -> Result<Option<&mut Transfer<B>>, Nonsense> {
        if !self.is_new(number)? {
            return Ok(self.transfers.get_mut(&number));
        }
        let fresh = || Transfer {
            head: None,
            received: Ranges::default(),
            target: Target::Stash(Block::default()),
            withdrawn: false,
        };
        Ok(Some(self.transfers.entry(number).or_insert_with(fresh)))
    }

    /// The transfer that `range` belongs to, with room for it. `None`: it is over.
    fn prepare(
        &mut self,
        shared: &mut Shared<B>,
        number: MessageNumber,
        range: &Range<u64>,
    ) -> Result<Option<&mut Transfer<B>>, Nonsense> {
        if self.transfer(number)?.is_none() {
            return Ok(None);
        }
        let transfer = self.transfers.get_mut(&number).ok_or(Nonsense)?;
        match (&mut transfer.target, &transfer.head) {
            (Target::Receive(_, envelope), _) if range.end <= envelope.len => {}
            (Target::Stash(stash), head) if range.end <= head.as_ref().map_or(FIRST_MAX, |head| head.first) as u64 => {
                if range.end > stash.len() as u64 {
                    if head.is_none() && self.headless > 2 * WINDOW_MAX {
                        return Err(Nonsense);
                    }
                    let mut larger = shared.blocks.take(head.as_ref().map_or(range.end as usize, |head| head.first));
                    larger[..stash.len()].copy_from_slice(stash);
                    self.headless += if head.is_none() { larger.len() - stash.len() } else { 0 };
                    shared.blocks.give(std::mem::replace(stash, larger));
                }
            }
            _ => return Err(Nonsense),
        }
        Ok(Some(transfer))
    }
}

fn range_of(place: Place, len: usize) -> Result<Range<u64>, Nonsense> {
    Ok(place.offset..place.offset.checked_add(len as u64).ok_or(Nonsense)?)
}

impl<B: Buffer> Session<B> {
    /// Takes a whole message of `len` bytes, which `read` copies from a given offset on.
    #[inline(always)]
    pub fn on_inline(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        (number, label, len): (u32, Label, usize),
        read: impl Fn(usize, &mut [u8]),
    ) -> Result<(), Nonsense> {
        self.liveness.heard = true;
        let number = MessageNumber(widen(number, self.inbound.next.0));
        if !self.is_open() || !self.inbound.is_new(number)? {
            return Ok(());
        }
        if len > EAGER_MAX || !self.inbound.grant.spend(&mut shared.pool, charge(len)) {
            return Err(Nonsense);
        }
        let envelope = Envelope { source: self.peer, label, len: len as u64, order: Order::of(number.0) };
        let hold = |shared: &mut Shared<B>| shared.hold(len, |out| read(0, out));
        if number == self.inbound.next {
            self.inbound.next.0 += 1;
            if let Some(receive) = self.take_receive(shared, &envelope) {
                shared.deliver(receive, envelope, &read);
            } else {
                let held = hold(shared);
                shared.queue_unexpected(envelope, held);
            }
        } else {
            self.inbound.early.insert(number, (envelope, hold(shared)));
        }
        self.after_envelope(shared, io);
        Ok(())
    }

    pub(super) fn on_announce(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        announce: Announce,
    ) -> Result<(), Nonsense> {
        let Announce { number, label, len, pull, packed, offer, .. } = announce;
        if !self.inbound.is_new(number)? {
            return Ok(());
        }
        let first = announce.first as usize;
        let sound = first <= FIRST_MAX && (first as u64 == len || (pull && (first as u64) < len));
        if !sound || (packed && (pull || first == 0)) || !self.inbound.grant.spend(&mut shared.pool, charge(first)) {
            return Err(Nonsense);
        }
        shared.pool.held += charge(first);
        let transfer = self.inbound.transfer(number)?.ok_or(Nonsense)?;
        transfer.head = Some(Head { first, pull, packed, offer });
        if let Target::Stash(stash) = &transfer.target {
            self.inbound.headless -= stash.len();
        }
        let envelope = Envelope { source: self.peer, label, len, order: Order::of(number.0) };
        let held = if packed { Held::Nothing } else { Held::Transfer(number) };
        if number == self.inbound.next {
            self.next_in_order(shared, io, envelope, held);
        } else {
            self.inbound.early.insert(number, (envelope, held));
        }
        self.after_envelope(shared, io);
        if packed { self.unpack(shared, io, number) } else { Ok(()) }
    }

    #[inline(always)]
    fn take_receive(&mut self, shared: &mut Shared<B>, envelope: &Envelope) -> Option<Receive<B>> {
        let (selector, receive) = shared.receives.take(envelope)?;
        self.named -= usize::from(selector.source.is_some());
        Some(receive)
    }

    fn next_in_order(&mut self, shared: &mut Shared<B>, io: &mut impl Io, envelope: Envelope, held: Held) {
        self.inbound.next.0 += 1;
        if matches!(held, Held::Nothing) {
            return;
        }
        match (self.take_receive(shared, &envelope), held) {
            (Some(receive), Held::Transfer(number)) => self.attach(shared, io, number, receive, envelope),
            (Some(receive), held) => shared.deliver_held(receive, envelope, held),
            (None, held) => shared.queue_unexpected(envelope, held),
        }
    }

    #[inline(always)]
    fn after_envelope(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if !self.inbound.early.is_empty() || self.inbound.grant.is_low(self.inbound.next) {
            self.catch_up(shared, io);
        }
    }

    #[inline(never)]
    fn catch_up(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        while let Some((envelope, held)) = self.inbound.early.remove(&self.inbound.next) {
            self.next_in_order(shared, io, envelope, held);
        }
        if self.inbound.grant.is_low(self.inbound.next) {
            self.renew_credit(shared, io);
        }
    }

    pub(super) fn renew_credit(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if let Some(credit) = self.inbound.grant.renew(&mut shared.pool, self.inbound.next, shared.unexpected.len()) {
            self.control(shared, Weight::Light, |out| Frame::put_credit(out, &credit));
            self.watch(shared, io);
        } else if self.inbound.is_stalled() {
            self.watch(shared, io);
        }
    }

    /// Posts one of the engine's own receives, which names this peer. `None`: it has matched.
    pub(super) fn receive(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        selector: Selector,
        receive: Receive<B>,
    ) -> Option<ReceiveId> {
        match shared.unexpected.take(&selector) {
            Some((envelope, Held::Transfer(number))) => self.attach(shared, io, number, receive, envelope),
            Some((envelope, held)) => shared.deliver_held(receive, envelope, held),
            None => {
                self.named += 1;
                self.watch(shared, io);
                return Some(shared.receives.push(selector, receive));
            }
        }
        None
    }

    /// Drops the peer's messages in `space` that wait for a receive.
    pub fn discard_unexpected(&mut self, shared: &mut Shared<B>, io: &mut impl Io, space: Space) {
        let all = Selector { source: Some(self.peer), space, tag: 0, ignore: u64::MAX };
        while shared.unexpected.peek(&all).is_some() {
            self.receive(shared, io, all, Receive::discarding());
        }
    }

    /// Gives transfer `number` its receive.
    pub fn attach(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        number: MessageNumber,
        mut receive: Receive<B>,
        envelope: Envelope,
    ) {
        let open = self.is_open();
        let Some(Transfer { head: Some(head), received, target, withdrawn }) = self.inbound.transfers.get_mut(&number)
        else {
            return shared.fail(receive, Error::Withdrawn);
        };
        if let Target::Stash(stash) = target {
            for range in received.iter() {
                scatter(&mut receive.buffer, range.start as usize, &stash[range.start as usize..range.end as usize]);
            }
            shared.blocks.give(std::mem::take(stash));
        }
        shared.pool.held -= charge(head.first);
        let wanted = envelope.len.min(receive.buffer.size() as u64);
        let pull = head.pull && open && !*withdrawn;
        let offered = head.offer.is_some();
        *target = Target::Receive(receive, envelope);
        self.inbound.matched += 1;
        if pull {
            self.control(shared, Weight::Vital, |out| Frame::put_pull(out, number, wanted));
        }
        if open {
            self.watch(shared, io);
        }
        if pull && offered {
            self.may_fetch(shared, io.now(), number);
        }
        self.settle_receive(shared, number);
    }

    /// Completes the transfer's receive, if it has all its bytes or will never have them.
    fn settle_receive(&mut self, shared: &mut Shared<B>, number: MessageNumber) {
        let Some(Transfer { received, target: Target::Receive(receive, envelope), withdrawn, .. }) =
            self.inbound.transfers.get(&number)
        else {
            return;
        };
        let failure = match self.check() {
            _ if received.prefix() >= envelope.len.min(receive.buffer.size() as u64) => None,
            _ if *withdrawn => Some(Error::Withdrawn),
            Err(Error::PeerClosed(_)) => Some(Error::Withdrawn),
            Err(error) => Some(error),
            Ok(()) => return,
        };
        if let Some(Transfer { target: Target::Receive(receive, envelope), head, .. }) =
            self.inbound.transfers.remove(&number)
        {
            if failure.is_none() && self.is_open() && head.is_some_and(|head| head.offer.is_some()) {
                self.control(shared, Weight::Vital, |out| Frame::put_taken(out, number));
            }
            (self.inbound.matched, self.inbound.completed) = (self.inbound.matched - 1, true);
            match failure {
                None => shared.received(receive, envelope),
                Some(error) => shared.fail(receive, error),
            }
        }
    }

    /// Takes bytes that have passed their check.
    pub fn on_body(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        place: Place,
        payload: &[u8],
    ) -> Result<(), Nonsense> {
        if !self.is_open() || payload.is_empty() {
            return Ok(());
        }
        let range = range_of(place, payload.len())?;
        let Some(transfer) = self.inbound.prepare(shared, place.number, &range)? else { return Ok(()) };
        match &mut transfer.target {
            Target::Stash(stash) => stash[range.start as usize..range.end as usize].copy_from_slice(payload),
            Target::Receive(receive, _) => scatter(&mut receive.buffer, range.start as usize, payload),
        }
        self.landed(shared, io, place, payload.len())
    }

    /// The place where `len` bytes may be written before they are checked: in one piece, within
    /// their own message, and where no checked byte is yet. A stash moves when a receive matches,
    /// so unless it is a pack's it serves only bytes that come `at_once`.
    pub fn landing(&mut self, shared: &mut Shared<B>, place: Place, len: usize, at_once: bool) -> Option<&mut [u8]> {
        let range = range_of(place, len).ok().filter(|_| self.is_open() && len > 0)?;
        let transfer = self.inbound.prepare(shared, place.number, &range).ok()??;
        match &mut transfer.target {
            _ if transfer.received.overlaps(&range) => None,
            Target::Stash(stash) if at_once || transfer.head.as_ref().is_some_and(|head| head.packed) => {
                Some(&mut stash[range.start as usize..range.end as usize])
            }
            Target::Receive(receive, _) if range.end <= receive.buffer.size() as u64 => {
                receive.buffer.span_mut(range.start as usize).get_mut(..len)
            }
            _ => None,
        }
    }

    /// Books bytes that are in their place and have passed their check.
    pub fn landed(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        place: Place,
        len: usize,
    ) -> Result<(), Nonsense> {
        (self.inbound.had_body, self.fetcher.fed) = (true, true);
        let Some(transfer) = self.inbound.transfers.get_mut(&place.number) else { return Ok(()) };
        transfer.received.insert(place.offset..place.offset + len as u64);
        if matches!(transfer.target, Target::Stash(_)) {
            return self.unpack(shared, io, place.number);
        }
        self.settle_receive(shared, place.number);
        Ok(())
    }

    pub(super) fn on_withdraw(&mut self, shared: &mut Shared<B>, number: MessageNumber) -> Result<(), Nonsense> {
        if let Some(transfer) = self.inbound.transfer(number)? {
            transfer.withdrawn = true;
            self.settle_receive(shared, number);
        }
        Ok(())
    }

    /// The message whose body is arriving for the receive with `context`.
    pub fn arriving_for(&self, context: Context) -> Option<Envelope> {
        self.inbound.transfers.values().find_map(|transfer| match &transfer.target {
            Target::Receive(receive, envelope) if receive.context == context => Some(*envelope),
            _ => None,
        })
    }

    /// Fails the receives whose bodies are still arriving.
    pub(super) fn fail_matched(&mut self, shared: &mut Shared<B>, error: &Error) {
        let matched = self.inbound.transfers.extract_if(|_, transfer| matches!(transfer.target, Target::Receive(..)));
        for (_, transfer) in matched {
            if let Target::Receive(receive, _) = transfer.target {
                shared.fail(receive, error.clone());
            }
        }
        self.inbound.matched = 0;
    }

    /// As [`Session::fail_matched`], where the session goes on. A sender that made an offer waits for a word.
    pub fn abandon_matched(&mut self, shared: &mut Shared<B>) {
        let offered = |transfer: &Transfer<B>| transfer.head.as_ref().is_some_and(|head| head.offer.is_some());
        let matched =
            self.inbound.transfers.iter().filter(|(_, transfer)| matches!(transfer.target, Target::Receive(..)));
        let mut offers: Vec<_> = matched.filter(|(_, transfer)| offered(transfer)).map(|(&number, _)| number).collect();
        offers.sort();
        for number in offers {
            self.control(shared, Weight::Vital, |out| Frame::put_taken(out, number));
        }
        self.fail_matched(shared, &Error::Withdrawn);
    }

    /// Frees all but the messages that are in the unexpected queue.
    pub(super) fn shed_inbound(&mut self, shared: &mut Shared<B>) {
        let inbound = &mut self.inbound;
        inbound.grant.revoke(&mut shared.pool);
        for (_, held) in std::mem::take(&mut inbound.early).into_values() {
            shared.release(held);
        }
        for (_, transfer) in inbound.transfers.extract_if(|&number, transfer| {
            number >= inbound.next || transfer.head.as_ref().is_some_and(|head| head.packed)
        }) {
            shared.pool.held -= transfer.head.map_or(0, |head| charge(head.first));
        }
        inbound.transfers.shrink_to_fit();
    }
}
