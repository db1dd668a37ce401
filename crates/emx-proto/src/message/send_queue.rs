//! The sends to one peer: from the caller's buffer to numbered frames and chunks, as credit allows.

use std::collections::VecDeque;

use emx_wire::{Announce, Credit, Frame, Frames, Label, MessageNumber, widen};
use rustc_hash::FxHashMap;

use super::aggregate::Aggregate;
use super::credit::Allowance;
use super::frames::FrameQueue;
use super::late_copies::LateCopies;
use super::protocol::{Protocol, Send, WHOLE_MAX, choose, unasked};
use super::store::Store;
use super::transfer::{Payload, Transfer};
use crate::memory::{charge, gather};
use crate::seam::{Body, Bundle, Cargo, Chunk, Importance, Needs, Outgoing, TransportCaps};
use crate::tuning::tuning;
use crate::{Buffer, Context, EAGER_MAX, Error, Host, Outcome, Posted, SendMode, Time, report};

/// What is known of sends that a limit holds back.
#[derive(Default)]
struct Blocked {
    /// Since when injects have lacked room, unless the peer has taken a message since.
    injects_since: Option<Time>,
    /// Whether an inject has been refused since the last look, because the peer takes no more envelopes.
    refused: bool,
    /// The latest message that stayed in its caller's buffer for want of room.
    uncopied: Option<MessageNumber>,
    /// The message that was held back at the last look, and since when. `NEVER` once the user was told.
    seen: Option<(MessageNumber, Time)>,
}

pub(crate) struct SendQueue<B> {
    allowance: Allowance,
    /// Sends that have no number yet, for want of credit or of a session.
    waiting: VecDeque<Send<B>>,
    pub frames: FrameQueue,
    transfers: FxHashMap<MessageNumber, Transfer<B>>,
    /// Resends and what goes unasked, which go ahead of pulled bodies.
    urgent: VecDeque<Chunk>,
    pulled: VecDeque<Chunk>,
    /// The bytes in those two queues.
    backlog: usize,
    /// The latest message that was longer than [`WHOLE_MAX`].
    last_large: MessageNumber,
    aggregate: Option<Aggregate>,
    late_copies: LateCopies,
    blocked: Blocked,
    /// Whether anything has been delivered since that was last asked.
    progressed: bool,
}

impl<B: Buffer> SendQueue<B> {
    pub(super) fn new(first: MessageNumber) -> Self {
        Self {
            allowance: Allowance::new(first),
            waiting: VecDeque::new(),
            frames: FrameQueue::default(),
            transfers: FxHashMap::default(),
            urgent: VecDeque::new(),
            pulled: VecDeque::new(),
            backlog: 0,
            last_large: MessageNumber(u64::MAX),
            aggregate: None,
            late_copies: LateCopies::new(),
            blocked: Blocked::default(),
            progressed: false,
        }
    }

    /// Whether a new message of `len` bytes would have its number at once.
    #[inline]
    pub fn admits(&self, len: usize) -> bool {
        self.waiting.is_empty() && self.has_room(len)
    }

    #[inline]
    fn has_room(&self, len: usize) -> bool {
        self.allowance.admits(len) && !self.frames.is_full()
    }

    /// Whether the peer takes `len` bytes unasked.
    #[inline]
    pub fn is_credited(&self, len: usize) -> bool {
        charge(len) <= self.allowance.bytes_left()
    }

    /// The number of the next message that is admitted.
    #[inline]
    pub fn next(&self) -> MessageNumber {
        self.allowance.next()
    }

    /// Numbers a message of `len` bytes that `transmit` delivers by itself, if nothing is queued before it.
    #[inline(always)]
    pub fn bypass(&mut self, len: usize, transmit: impl FnOnce(MessageNumber) -> bool) -> bool {
        let is_first = self.waiting.is_empty() && self.frames.bundles.is_empty();
        let sent = is_first && self.allowance.numbers_left() > 0 && self.is_credited(len) && transmit(self.next());
        if sent {
            self.allowance.take_number(charge(len));
        }
        sent
    }

    /// Queues a send. After `Done`, [`SendQueue::detach`] must follow before the caller has its buffer back.
    #[inline]
    pub fn push(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        send: Send<B>,
    ) -> Result<Posted, Error> {
        self.close_aggregate(store);
        let len = send.buffer.size();
        if !self.admits(len) {
            if send.mode == SendMode::Inject {
                self.blocked.refused = self.allowance.is_exhausted();
                return Err(Error::Busy);
            }
            self.waiting.push_back(send);
            return Ok(Posted::Pending);
        }
        match self.choose(store, caps, &send) {
            Protocol::Inline => {
                self.inline(store, &send);
                return Ok(Posted::Done);
            }
            Protocol::Copy => self.blocked.injects_since = None,
            Protocol::Lend if send.mode == SendMode::Inject => {
                let now = host.now();
                if !store.copies.overdraw(charge(len), now - *self.blocked.injects_since.get_or_insert(now)) {
                    self.blocked.refused = false;
                    return Err(Error::Busy);
                }
            }
            Protocol::Lend => {
                self.lend(store, host, caps, send);
                return Ok(Posted::Pending);
            }
        }
        let announce = self.announce(caps, send.label, send.mode, len);
        self.start(store, &announce, Payload::Borrowed(send.buffer));
        Ok(Posted::Done)
    }

    /// Copies what message `number` still needs of its caller's buffer.
    #[inline]
    pub fn detach(&mut self, store: &mut Store<B>, number: MessageNumber) {
        if let Some(transfer) = self.transfers.get_mut(&number) {
            transfer.detach(store);
        }
    }

    /// Numbers the waiting sends that there is now credit for.
    #[inline]
    pub(super) fn admit(&mut self, store: &mut Store<B>, host: &mut impl Host, caps: TransportCaps) {
        while self.waiting.front().is_some_and(|send| self.has_room(send.buffer.size()))
            && let Some(send) = self.waiting.pop_front()
        {
            match self.choose(store, caps, &send) {
                Protocol::Inline => self.inline(store, &send),
                Protocol::Copy => {
                    let payload = Payload::copy(store, send.buffer.size(), |out| gather(&send.buffer, 0, out));
                    let announce = self.announce(caps, send.label, send.mode, send.buffer.size());
                    self.start(store, &announce, payload);
                }
                Protocol::Lend => {
                    self.lend(store, host, caps, send);
                    continue;
                }
            }
            store.complete(send.context, send.buffer, Outcome::Sent);
        }
    }

    #[inline]
    fn choose(&self, store: &Store<B>, caps: TransportCaps, send: &Send<B>) -> Protocol {
        let may_copy = send.mode == SendMode::Standard && !caps.single_copy;
        choose(send.buffer.size(), send.is_eager(), may_copy, self.allowance.bytes_left(), &store.copies)
    }

    #[inline]
    fn inline(&mut self, store: &mut Store<B>, send: &Send<B>) {
        let len = send.buffer.size();
        let number = self.allowance.take_number(charge(len));
        self.frames.append(&mut store.bundles, Frame::INLINE_OVERHEAD + len, Importance::Message, |out| {
            Frame::put_inline(out, number, &send.label, len);
            gather(&send.buffer, 0, out.reserve(len));
        });
    }

    fn lend(&mut self, store: &mut Store<B>, host: &mut impl Host, caps: TransportCaps, send: Send<B>) {
        let len = send.buffer.size();
        if send.is_eager() {
            self.blocked.uncopied = Some(self.next());
        }
        let offers = caps.single_copy && len > WHOLE_MAX && send.buffer.span(0).len() == len;
        let offer = if offers { host.offer(send.buffer.span(0)) } else { None };
        let announce = Announce { offer, ..self.announce(caps, send.label, send.mode, len) };
        let ends_once_copied = send.mode == SendMode::Standard && send.context.1 != Context::OWN && !store.reports_cuts;
        if ends_once_copied && !announce.pull && !caps.single_copy {
            self.late_copies.add(announce.number, |number| !self.transfers.contains_key(number));
        }
        self.start(store, &announce, Payload::Lent(send.buffer, send.context));
        if ends_once_copied
            && announce.pull
            && offer.is_none()
            && let Some(transfer) = self.transfers.get_mut(&announce.number)
        {
            transfer.allow_copy();
        }
    }

    /// See [`crate::Engine::copy_unmatched_sends`]. None is copied while a link `has_loans`.
    pub fn copy_unmatched(&mut self, store: &mut Store<B>, has_loans: bool) -> bool {
        // Each rank in a cycle of blocking sends holds the start of another's.
        let (is_crossed, mut any_left) = (store.pool.held > EAGER_MAX, false);
        let patience = if is_crossed { tuning().crossed_looks } else { tuning().unmatched_looks };
        for (&number, transfer) in &mut self.transfers {
            let Some(looks) = transfer.look() else { continue };
            // A copy takes about a look for each MiB.
            let is_due = usize::from(looks) >= patience + (transfer.size() >> 20) && !has_loans;
            if is_due && store.copies.has_room(charge(transfer.size()), false) {
                transfer.complete_from_copy(store);
                continue;
            }
            if is_due && is_crossed {
                self.blocked.uncopied = Some(number);
            }
            any_left = true;
        }
        any_left || !self.waiting.is_empty()
    }

    /// When [`SendQueue::copy_late`] has work.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.late_copies.deadline()
    }

    /// Completes the [`LateCopies`] that are due and have room. None is while a link `has_loans`.
    pub fn copy_late(&mut self, store: &mut Store<B>, now: Time, answer_at: Time, has_loans: bool) {
        let due = self.late_copies.take_due(now, answer_at);
        if has_loans {
            return;
        }
        for number in due {
            let Some(transfer) = self.transfers.get_mut(&number) else { continue };
            let charge = charge(transfer.size());
            if store.copies.held + charge > tuning().late_copies_max || !store.copies.has_room(charge, false) {
                return;
            }
            transfer.complete_from_copy(store);
            self.late_copies.on_copied();
        }
    }

    /// Numbers a message whose body travels apart.
    fn announce(&mut self, caps: TransportCaps, label: Label, mode: SendMode, len: usize) -> Announce {
        let ahead = self.transfers.get(&self.last_large).map_or(0, Transfer::size);
        let keeps_up_on_stream = caps.streams && !self.allowance.peer_lags();
        let first = unasked(len, self.allowance.bytes_left(), self.backlog + ahead, keeps_up_on_stream);
        self.last_large = if len > WHOLE_MAX { self.next() } else { self.last_large };
        let (number, pull) = (self.allowance.take_number(charge(first)), first < len || mode == SendMode::Sync);
        let receipt = mode == SendMode::Placed;
        Announce { number, label, len: len as u64, first: first as u32, pull, packed: false, receipt, offer: None }
    }

    /// Queues an envelope and the part of its body that goes unasked.
    fn start(&mut self, store: &mut Store<B>, announce: &Announce, payload: Payload<B>) {
        let write = |out: &mut emx_wire::Writer<'_>| Frame::put_announce(out, announce);
        let bundle = self.frames.append(&mut store.bundles, Frame::CONTROL_MAX, Importance::Control, write);
        bundle.announces.push(announce.number);
        bundle.awaited |= !announce.pull && announce.len == 0;
        self.transfers.insert(announce.number, Transfer::new(announce, payload));
        if announce.first > 0 {
            self.urgent.push_back(Chunk { number: announce.number, offset: 0, len: announce.first as usize });
            self.backlog += announce.first as usize;
        }
    }

    /// Whether the aggregate that is being filled has to leave before a message of `len` bytes can join one.
    #[inline]
    pub fn is_aggregate_full(&self, len: usize) -> bool {
        self.aggregate.as_ref().is_some_and(|aggregate| !aggregate.has_room(len))
    }

    /// Puts an eager message that has credit and may wait into an aggregate. Returns whether it did.
    #[inline]
    pub fn aggregate(&mut self, store: &mut Store<B>, caps: TransportCaps, send: &Send<B>) -> bool {
        if self.aggregate.is_none() && caps.aggregates && send.buffer.size() >= tuning().aggregate_min {
            self.aggregate = Aggregate::open(store, &mut self.allowance, send.buffer.size());
        }
        self.aggregate.as_mut().map(|aggregate| aggregate.push(&mut self.allowance, send)).is_some()
    }

    #[inline]
    pub fn close_aggregate(&mut self, store: &mut Store<B>) {
        if let Some(aggregate) = self.aggregate.take() {
            let (announce, block) = aggregate.close(store, &mut self.allowance);
            self.start(store, &announce, Payload::Copied(block));
        }
    }

    pub(super) fn on_credit(&mut self, credit: Credit) {
        if self.allowance.on_credit(credit) {
            self.frames.needs.add(Needs::POLL);
        }
    }

    pub(super) fn on_pull(&mut self, store: &mut Store<B>, number: MessageNumber, end: u64) {
        let Some(transfer) = self.transfers.get_mut(&number).filter(|transfer| transfer.awaits_pull()) else { return };
        let (offset, len) = transfer.on_pull(end);
        if len > 0 {
            self.pulled.push_back(Chunk { number, offset, len });
        }
        self.backlog += len;
        self.blocked.injects_since = None;
        self.on_acked(store, number, 0);
        self.frames.needs.add(Needs::POLL);
    }

    pub(super) fn on_taken(&mut self, store: &mut Store<B>, number: MessageNumber) {
        if self.transfers.get_mut(&number).is_some_and(Transfer::on_taken)
            && let Some(transfer) = self.transfers.remove(&number)
        {
            transfer.finish(store, Outcome::Sent);
            self.frames.needs.add(Needs::POLL);
        }
    }

    fn on_acked(&mut self, store: &mut Store<B>, number: MessageNumber, acked: usize) {
        if self.transfers.get_mut(&number).is_some_and(|transfer| transfer.on_acked(acked))
            && let Some(transfer) = self.transfers.remove(&number)
        {
            transfer.finish(store, Outcome::Sent);
        }
    }

    /// Ends the pending sends that `chosen` picks by their context. Returns whether there were any.
    pub fn cancel(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        error: &Error,
        chosen: impl Fn(Context) -> bool,
    ) -> bool {
        let before = store.completions.len();
        for send in std::mem::take(&mut self.waiting) {
            match chosen(send.context) {
                true => store.complete(send.context, send.buffer, Outcome::Failed(error.clone())),
                false => self.waiting.push_back(send),
            }
        }
        let mut cancelled: Vec<_> = self.transfers.extract_if(|_, it| it.context().is_some_and(&chosen)).collect();
        cancelled.sort_by_key(|&(number, _)| number);
        if cancelled.iter().any(|(_, transfer)| transfer.is_offered()) {
            host.revoke();
        }
        for (number, transfer) in cancelled {
            transfer.finish(store, Outcome::Failed(error.clone()));
            self.frames.control(&mut store.bundles, Importance::Optional, |out| Frame::put_withdraw(out, number));
        }
        self.frames.needs.add(Needs::POLL);
        store.completions.len() > before
    }

    /// Whether the pending send with `context` has been matched by a receive.
    pub fn is_matched(&self, context: Context) -> bool {
        self.transfers.values().any(|transfer| transfer.context() == Some(context) && !transfer.awaits_pull())
    }

    /// Frees all that is kept. Pending sends have been cancelled.
    pub(super) fn clear(&mut self, store: &mut Store<B>) {
        let old = std::mem::replace(self, Self::new(self.next()));
        self.frames.needs = old.frames.needs;
        old.transfers.into_values().for_each(|transfer| transfer.finish(store, Outcome::Sent));
    }

    /// Whether a limit has now held a send back for so long that the user is to be told. It says so once.
    pub fn has_long_been_blocked(&mut self, now: Time) -> bool {
        let waits = std::mem::take(&mut self.blocked.refused) || !self.waiting.is_empty();
        let unnumbered = (waits && self.allowance.is_exhausted()).then_some(self.next());
        let is_unmatched = |number: &_| self.transfers.get(number).is_some_and(Transfer::awaits_pull);
        let Some(number) = unnumbered.or(self.blocked.uncopied.filter(is_unmatched)) else { return false };
        let since =
            self.blocked.seen.filter(|&(seen, since)| seen == number || since == Time::NEVER).map_or(now, |it| it.1);
        let is_long = now - since > tuning().blocked_warning;
        self.blocked.seen = Some((number, if is_long { Time::NEVER } else { since }));
        is_long
    }

    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    /// Whether all has been sent, and reported sent. With several transfers it is not worth finding out.
    #[inline]
    pub fn awaits_nothing(&self) -> bool {
        let sent = self.backlog == 0 && self.frames.bundles.is_empty() && self.waiting.is_empty();
        sent && (self.transfers.is_empty()
            || (self.transfers.len() == 1 && self.transfers.values().all(Transfer::is_reported)))
    }

    /// Whether any send is unfinished.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !(self.waiting.is_empty()
            && self.transfers.is_empty()
            && self.frames.bundles.is_empty()
            && self.aggregate.is_none())
    }

    /// Whether any send has yet to be reported, or would have but for [`SendQueue::copy_unmatched`].
    pub fn has_pending(&self) -> bool {
        !self.waiting.is_empty() || self.transfers.values().any(Transfer::is_pending)
    }

    /// Whether anything that has a number waits for a link.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.frames.bundles.is_empty() || !self.urgent.is_empty() || self.aggregate.is_some()
    }

    /// Whether a bundle is queued that no more frames can join.
    #[inline]
    pub fn has_full_bundle(&self) -> bool {
        self.frames.bundles.len() > 1
    }

    /// The number that the next message to be posted will have.
    #[inline]
    pub fn mark(&self) -> MessageNumber {
        MessageNumber(self.next().0 + self.waiting.len() as u64)
    }

    /// The worst that it would mean to stop sending now, with these bundles in flight.
    pub fn undelivered<'a>(&'a self, in_flight: impl Iterator<Item = &'a Bundle>) -> Importance {
        let copies = self.transfers.values().any(Transfer::is_reported).then_some(Importance::Message);
        let bundles = self.frames.bundles.iter().map(Box::as_ref).chain(in_flight);
        bundles.map(|bundle| bundle.importance).chain(copies).max().unwrap_or_default()
    }

    /// Whether the messages before `mark` that were reported sent have all been put on a link. A body that waits to be
    /// pulled does not count.
    pub fn is_on_link(&self, mark: MessageNumber) -> bool {
        let is_copy = |number: &MessageNumber| self.transfers.get(number).is_some_and(Transfer::is_reported);
        let envelopes = self.frames.bundles.iter().flat_map(|bundle| &bundle.announces).copied();
        let transfers = envelopes.chain(self.urgent.iter().map(|chunk| chunk.number)).filter(is_copy);
        let inline = self.frames.bundles.iter().filter_map(|bundle| self.first_inline(bundle));
        inline.chain(transfers).chain(self.aggregate.as_ref().map(Aggregate::number)).all(|number| number >= mark)
    }

    /// Whether the peer has all the messages before `mark` that were reported sent.
    pub fn is_delivered<'a>(
        &'a self,
        mark: MessageNumber,
        in_flight: impl Iterator<Item = &'a Bundle> + Clone,
    ) -> bool {
        let inline = in_flight.clone().filter_map(|bundle| self.first_inline(bundle));
        let copies = self.transfers.iter().filter(|(_, transfer)| transfer.is_reported()).map(|(&number, _)| number);
        let unnumbered = !self.waiting.is_empty() && self.undelivered(in_flight) == Importance::Message;
        self.is_on_link(mark)
            && inline.chain(copies).chain(unnumbered.then_some(self.next())).all(|number| number >= mark)
    }

    /// The number of the oldest whole message in `bundle`.
    fn first_inline(&self, bundle: &Bundle) -> Option<MessageNumber> {
        let mut frames = Frames::new(bundle.bytes());
        std::iter::from_fn(|| frames.read()).find_map(|frame| match frame {
            Frame::Inline(number, ..) => Some(MessageNumber(widen(number, self.next().0))),
            _ => None,
        })
    }

    pub(super) fn describe(&self, peer: &mut report::Peer) {
        peer.sends_queued = self.waiting.len() as u64;
        peer.sends_unmatched =
            self.transfers.values().filter(|it| it.awaits_pull() && it.context().is_some()).count() as u64;
        peer.sends_under_way = self.transfers.values().filter(|it| !it.awaits_pull()).count() as u64;
        peer.backlog_bytes =
            (self.backlog + self.frames.bundles.iter().map(|it| it.bytes().len()).sum::<usize>()) as u64;
        peer.credit_bytes = self.allowance.bytes_left() as u64;
    }

    fn consume(&mut self, len: usize) {
        let queue = if self.urgent.is_empty() { &mut self.pulled } else { &mut self.urgent };
        self.backlog -= len;
        match queue.front_mut() {
            Some(chunk) if chunk.len > len => {
                *chunk = Chunk { offset: chunk.offset + len, len: chunk.len - len, ..*chunk }
            }
            _ => drop(queue.pop_front()),
        }
    }
}

/// A queue with its store, which is all that a transport needs.
pub(crate) struct Sending<'a, B>(pub &'a mut SendQueue<B>, pub &'a mut Store<B>);

impl<B: Buffer> Outgoing for Sending<'_, B> {
    #[inline]
    fn bundles(&self) -> &VecDeque<Box<Bundle>> {
        &self.0.frames.bundles
    }

    /// It passes over those whose sends have been cancelled.
    #[inline]
    fn next_chunk(&mut self) -> Option<Chunk> {
        loop {
            let chunk = *self.0.urgent.front().or(self.0.pulled.front())?;
            if self.0.transfers.contains_key(&chunk.number) {
                return Some(chunk);
            }
            self.0.consume(chunk.len);
        }
    }

    #[inline]
    fn body(&self, number: MessageNumber) -> &impl Body {
        &self.0.transfers[&number]
    }

    #[inline]
    fn backlog(&self) -> usize {
        self.0.backlog
    }

    #[inline]
    fn has_bodies(&self) -> bool {
        !self.0.transfers.is_empty()
    }

    #[inline]
    fn on_sent(&mut self, bundled: bool, len: usize) -> Option<Box<Bundle>> {
        self.1.completions.sends_moved();
        if len > 0 {
            self.0.consume(len);
        }
        if bundled { self.0.frames.bundles.pop_front() } else { None }
    }

    #[inline]
    fn on_delivered(&mut self, cargo: Cargo) {
        let Self(queue, store) = self;
        queue.progressed = true;
        queue.late_copies.on_delivered();
        store.completions.sends_moved();
        if let Some(bundle) = cargo.bundle {
            bundle.announces.iter().for_each(|&number| queue.on_acked(store, number, 1));
            store.bundles.give(bundle);
        }
        if let Some(chunk) = cargo.chunk {
            queue.on_acked(store, chunk.number, chunk.len);
        }
    }

    fn on_lost(&mut self, cargo: Cargo) {
        let Self(queue, store) = self;
        store.counters.resends += 1;
        if let Some(bundle) = cargo.bundle {
            store.counters.bytes_resent += bundle.bytes().len() as u64;
            queue.frames.bundles.push_front(bundle);
        }
        let Some(chunk) = cargo.chunk else { return };
        store.counters.bytes_resent += chunk.len as u64;
        queue.backlog += chunk.len;
        match queue.urgent.front_mut() {
            Some(last) if last.number == chunk.number && last.offset + last.len == chunk.offset => {
                last.len += chunk.len
            }
            _ => queue.urgent.push_front(chunk),
        }
    }
}
