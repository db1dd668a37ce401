//! Sends: from the caller's buffer to numbered frames, as credit allows.

use std::collections::VecDeque;
use std::time::Duration;

use emx_wire::{Announce, Brief, Credit, Frame, Label, MessageNumber, Writer};
use rustc_hash::FxHashMap;

use super::Session;
use super::bundle::{self, Bundle, Contents, INLINE_MAX, Weight};
use super::pack::Pack;
use super::sending::{Payload, Piece, Transfer, copy};
use crate::coalesce::Run;
use crate::memory::{charge, gather};
use crate::shared::Shared;
use crate::{Buffer, Context, EAGER_MAX, Error, Io, Outcome, Posted, Route, SendMode, Time, Transmit};

/// A body up to this size is sent whole without asking, which saves its receiver a packet.
pub(super) const FIRST_MAX: usize = 256 << 10;
/// Of a longer one, enough goes first to fill the round trip of the pull: two trains.
const FIRST_OF_LARGE: usize = 120 << 10;
/// A longer message goes through shared memory in pieces, so that the two copies overlap.
const BRIEF_MAX: usize = 16 << 10;
/// With so many bundles unsent, new messages wait in the caller's buffers.
pub(super) const BACKLOG_MAX: usize = 64;
/// After this long without room to copy a message, the user is told which setting to raise.
pub(crate) const STARVED_WARNING: Duration = Duration::from_secs(5);

/// A caller may retry an inject for ever, while its peer waits for a later message. So after this long a stall,
const OVERDRAFT_AFTER: Duration = Duration::from_millis(10);
/// the room for copies grows by so many bytes for each second that it lasts.
const OVERDRAFT_RATE: f64 = (64 << 20) as f64;

/// A send as the caller posted it.
#[derive(Debug)]
pub(crate) struct Send<B> {
    pub label: Label,
    pub buffer: B,
    pub mode: SendMode,
    pub context: Context,
}

impl<B: Buffer> Send<B> {
    /// Whether it may complete as soon as it has been copied.
    #[inline]
    pub fn is_eager(&self) -> bool {
        matches!(self.mode, SendMode::Inject | SendMode::Standard) && self.buffer.size() <= EAGER_MAX
    }
}

pub(super) struct Outbound<B> {
    pub next: MessageNumber,
    credit: Credit,
    spent: u64,
    /// Sends that have no number yet, for want of credit or of a session.
    pub waiting: VecDeque<Send<B>>,
    pub transfers: FxHashMap<MessageNumber, Transfer<B>>,
    pub bundles: VecDeque<Bundle>,
    /// Resends and first chunks, which go ahead of pulled bodies.
    pub pressing: VecDeque<Piece>,
    pub pulled: VecDeque<Piece>,
    /// The bytes in those two queues.
    pub backlog: usize,
    run: Run,
    pub pack: Option<Pack>,
    /// Since when injects have lacked room, unless the peer has taken a message since.
    pub stalled_since: Option<Time>,
    /// Whether an inject has been refused since the last tick, because the peer takes no more envelopes.
    refused: bool,
    /// The latest small message that stayed in its caller's buffer for want of room.
    cramped: Option<MessageNumber>,
    /// The message that a limit was last seen to hold back, and since when. `NEVER` once the user was told.
    held: Option<(MessageNumber, Time)>,
}

impl<B> Outbound<B> {
    pub fn new(first: MessageNumber) -> Self {
        Self {
            next: first,
            credit: Credit::default(),
            spent: 0,
            waiting: VecDeque::new(),
            transfers: FxHashMap::default(),
            bundles: VecDeque::new(),
            pressing: VecDeque::new(),
            pulled: VecDeque::new(),
            backlog: 0,
            run: Run::default(),
            pack: None,
            stalled_since: None,
            refused: false,
            cramped: None,
            held: None,
        }
    }

    #[inline]
    pub fn credit_left(&self) -> usize {
        (self.credit.bytes - self.spent) as usize
    }

    /// Whether a message of `len` bytes can have its number now. Credit that is not tight is on
    /// its way, and is better waited for than done without.
    #[inline]
    fn admits(&self, len: usize) -> bool {
        self.next < self.credit.messages
            && self.bundles.len() < BACKLOG_MAX
            && (len > EAGER_MAX || charge(len) <= self.credit_left() || self.credit.tight)
    }

    #[inline]
    pub fn numbers_left(&self) -> u64 {
        self.credit.messages.0.saturating_sub(self.next.0)
    }

    pub fn refund(&mut self, charge: usize) {
        self.spent -= charge as u64;
    }

    #[inline]
    pub fn take_number(&mut self, charge: usize) -> MessageNumber {
        self.spent += charge as u64;
        self.next.0 += 1;
        MessageNumber(self.next.0 - 1)
    }

    /// Whether all has been sent, and reported sent. With several transfers it is not worth finding out.
    #[inline]
    pub fn awaits_nothing(&self) -> bool {
        let reported = |transfer: &Transfer<B>| matches!(transfer.payload, Payload::Copied(_));
        let sent = self.backlog == 0 && self.bundles.is_empty() && self.waiting.is_empty();
        sent && (self.transfers.is_empty() || (self.transfers.len() == 1 && self.transfers.values().all(reported)))
    }

    /// Whether any send is unfinished.
    pub fn is_busy(&self) -> bool {
        !(self.waiting.is_empty() && self.transfers.is_empty() && self.bundles.is_empty() && self.pack.is_none())
    }
}

impl<B: Buffer> Session<B> {
    #[inline]
    pub fn send(&mut self, shared: &mut Shared<B>, io: &mut impl Io, send: Send<B>) -> Result<Posted, Error> {
        self.watch(shared, io);
        self.replies.sending(|| io.now());
        let len = send.buffer.size();
        let prompt = send.is_eager() && self.outbound.waiting.is_empty() && self.outbound.admits(len);
        let holds = prompt && shared.coalescer.holds(&mut self.outbound.run, || io.now());
        let credited = charge(len) <= self.outbound.credit_left();
        if holds && credited && self.pack(shared, io, &send) {
            self.mark_dirty(shared);
            if len > INLINE_MAX {
                shared.coalescer.sent(io.later());
            }
            return Ok(Posted::Done);
        }
        let next = self.outbound.next;
        let posted = self.push(shared, io, send)?;
        if self.outbound.next == next {
            return Ok(posted);
        }
        if holds && (len <= INLINE_MAX || !credited) {
            self.hold(shared, io);
        } else {
            self.pump(shared, io);
            if prompt {
                shared.coalescer.restart(io.later());
            }
        }
        self.detach(shared, next);
        Ok(posted)
    }

    /// Queues a send. After `Done`, [`Session::detach`] must follow before the call returns.
    fn push(&mut self, shared: &mut Shared<B>, io: &mut impl Io, send: Send<B>) -> Result<Posted, Error> {
        self.check()?;
        self.close_pack(shared);
        let admitted = self.outbound.waiting.is_empty() && self.outbound.admits(send.buffer.size());
        if admitted && self.is_inline(&send) {
            self.bundle_inline(shared, &send);
            return Ok(Posted::Done);
        }
        let mut copies = admitted && self.may_copy(shared, &send);
        if copies {
            self.outbound.stalled_since = None;
        } else if send.mode == SendMode::Inject {
            copies = admitted && self.overdraw(shared, io.now(), send.buffer.size());
            if !copies {
                self.outbound.refused = self.lacks_numbers();
                return Err(Error::Busy);
            }
        }
        if !admitted {
            self.outbound.waiting.push_back(send);
            return Ok(Posted::Pending);
        }
        if !copies && send.is_eager() {
            self.outbound.cramped = Some(self.outbound.next);
        }
        let lent = |buffer| if copies { Payload::Passing(buffer) } else { Payload::Lent(buffer, send.context) };
        self.announce(shared, io, send.label, send.mode, send.buffer.size(), lent(send.buffer));
        Ok(if copies { Posted::Done } else { Posted::Pending })
    }

    /// Copies what message `number` still needs of a buffer that its caller is about to get back.
    fn detach(&mut self, shared: &mut Shared<B>, number: MessageNumber) {
        if let Some(transfer) = self.outbound.transfers.get_mut(&number)
            && matches!(transfer.payload, Payload::Passing(_))
        {
            transfer.payload = copy(shared, transfer.len, |out| transfer.payload.read(0, out));
        }
    }

    /// Queues one of the engine's own sends, for the next poll.
    pub(super) fn enqueue(&mut self, shared: &mut Shared<B>, io: &mut impl Io, send: Send<B>) -> Result<Posted, Error> {
        let next = self.outbound.next;
        let posted = self.push(shared, io, send)?;
        self.detach(shared, next);
        Ok(posted)
    }

    /// Whether an inject may be copied beyond the limit, since the peer has long taken none of the earlier ones.
    #[cold]
    fn overdraw(&mut self, shared: &mut Shared<B>, now: Time, len: usize) -> bool {
        let stall = now - *self.outbound.stalled_since.get_or_insert(now);
        let earned = (stall.saturating_sub(OVERDRAFT_AFTER).as_secs_f64() * OVERDRAFT_RATE) as usize;
        let room = shared.config.unexpected_max;
        shared.overdraft = earned.max(if 2 * shared.copied > room { shared.overdraft } else { 0 });
        shared.overdraft > 0 && shared.copied + charge(len) <= room + shared.overdraft
    }

    #[inline]
    fn is_inline(&self, send: &Send<B>) -> bool {
        let len = send.buffer.size();
        len <= INLINE_MAX && send.is_eager() && charge(len) <= self.outbound.credit_left()
    }

    /// Sends what is queued, unless it is part of a run and the next may share its packet.
    pub fn pump_or_hold(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if shared.coalescer.holds(&mut self.outbound.run, || io.now()) {
            return self.hold(shared, io);
        }
        self.pump(shared, io);
        shared.coalescer.restart(io.later());
    }

    #[inline]
    fn hold(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.mark_dirty(shared);
        if self.outbound.bundles.len() > 1 {
            self.send_full_bundles(shared, io);
            shared.coalescer.restart(io.now());
        }
    }

    /// The short way into shared memory: straight from the caller's buffer, with nothing kept.
    /// Returns whether the message took it.
    #[inline(always)]
    pub fn send_brief(&mut self, shared: &mut Shared<B>, io: &mut impl Io, label: &Label, buffer: &B) -> bool {
        let (len, outbound) = (buffer.size(), &mut self.outbound);
        if !self.direct || len > BRIEF_MAX || outbound.next >= outbound.credit.messages || !outbound.waiting.is_empty()
        {
            return false;
        }
        let tail = if len == 0 { &[] } else { buffer.span(0) };
        if tail.len() < len || charge(len) > outbound.credit_left() || !outbound.bundles.is_empty() {
            return false;
        }
        let (route, head) = (&Route::Shm(self.id), Brief::head(self.peer_token, outbound.next, label));
        let segment = Brief::HEAD + len;
        if io.transmit(Transmit { route, head: head.as_flattened(), tail, segment }).is_err() {
            return false;
        }
        outbound.take_number(charge(len));
        shared.counters.shm_bytes_sent += segment as u64;
        self.shm.sent += segment as u64;
        true
    }

    #[inline]
    fn bundle_inline(&mut self, shared: &mut Shared<B>, send: &Send<B>) {
        let len = send.buffer.size();
        let number = self.outbound.take_number(charge(len));
        self.append(shared, Frame::INLINE_OVERHEAD + len, Weight::Reported, |out| {
            Frame::put_inline(out, number, &send.label, len);
            gather(&send.buffer, 0, out.reserve(len));
        });
    }

    #[inline]
    pub(super) fn append(
        &mut self,
        shared: &mut Shared<B>,
        most: usize,
        weight: Weight,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> &mut Contents {
        bundle::append(&mut self.outbound.bundles, &mut shared.spare_bundles, most, weight, write)
    }

    /// Queues a control frame, to be sent at the next poll.
    pub(super) fn control(&mut self, shared: &mut Shared<B>, weight: Weight, write: impl FnOnce(&mut Writer<'_>)) {
        self.append(shared, Frame::CONTROL_MAX, weight, write);
        self.mark_dirty(shared);
    }

    /// Bodies that stay behind for want of credit may not take the last eighth of the room, so
    /// that one full peer never blocks sends to the others.
    fn may_copy(&self, shared: &Shared<B>, send: &Send<B>) -> bool {
        let (charge, room) = (charge(send.buffer.size()), shared.config.unexpected_max);
        let room = if charge > self.outbound.credit_left() { room - room / 8 } else { room };
        send.is_eager() && shared.copied + charge <= room
    }

    /// Whether the peer takes no more envelopes.
    fn lacks_numbers(&self) -> bool {
        self.outbound.credit.serial > 0 && self.outbound.next >= self.outbound.credit.messages
    }

    /// Tells the user, once, of a posted send that a limit has held back for long.
    pub(super) fn warn_of_limits(&mut self, io: &mut impl Io, now: Time) {
        let waits = std::mem::take(&mut self.outbound.refused) || !self.outbound.waiting.is_empty();
        let unnumbered = (waits && self.lacks_numbers()).then_some(self.outbound.next);
        let outbound = &mut self.outbound;
        let is_unmatched = |number: &_| outbound.transfers.get(number).is_some_and(|transfer| transfer.awaits_pull);
        let Some(number) = unnumbered.or(outbound.cramped.filter(is_unmatched)) else { return };
        match outbound.held {
            Some((held, since)) if held == number && now - since > STARVED_WARNING => {
                outbound.held = Some((number, Time::NEVER));
                self.name_the_limit(io);
            }
            Some((held, since)) if held == number || since == Time::NEVER => {}
            _ => outbound.held = Some((number, now)),
        }
    }

    fn name_the_limit(&self, io: &mut impl Io) {
        io.warn(&format!(
            "sends to {} are waiting because it has not posted receives for earlier ones, and no more of those may \
             be held; raise EMX_UNEXPECTED_MAX at both ends if it never will",
            self.name()
        ));
    }

    /// Numbers a message, and queues its envelope and the part of its body that goes unasked.
    fn announce(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        label: Label,
        mode: SendMode,
        len: usize,
        payload: Payload<B>,
    ) {
        let whole = self.direct && len > FIRST_MAX && payload.span(0).len() == len;
        let offer = if whole { io.offer(payload.span(0)) } else { None };
        let left = self.outbound.credit_left();
        let first = match len {
            0..=FIRST_MAX => len,
            // Where other bodies are still queued, they fill the round trip.
            _ if self.outbound.backlog >= FIRST_OF_LARGE => 0,
            _ => FIRST_OF_LARGE,
        };
        let first = if charge(first) <= left { first } else { left.checked_ilog2().map_or(0, |bits| 1 << bits) };
        let number = self.outbound.take_number(charge(first));
        let pull = first < len || mode == SendMode::Sync;
        let announce = Announce { number, label, len: len as u64, first: first as u32, pull, packed: false, offer };
        self.queue_transfer(shared, &announce, payload);
    }

    /// Numbers the waiting sends that there is now credit for.
    #[inline]
    pub(super) fn admit(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        while self.outbound.waiting.front().is_some_and(|send| self.outbound.admits(send.buffer.size())) {
            let Some(send) = self.outbound.waiting.pop_front() else { return };
            let len = send.buffer.size();
            if self.is_inline(&send) {
                self.bundle_inline(shared, &send);
            } else if self.may_copy(shared, &send) {
                let payload = copy(shared, len, |out| gather(&send.buffer, 0, out));
                self.announce(shared, io, send.label, send.mode, len, payload);
            } else {
                if send.is_eager() {
                    self.outbound.cramped = Some(self.outbound.next);
                }
                self.announce(shared, io, send.label, send.mode, len, Payload::Lent(send.buffer, send.context));
                continue;
            }
            shared.complete(send.context, send.buffer, Outcome::Sent);
        }
        self.admit_requests(shared);
    }

    pub(super) fn on_credit(&mut self, shared: &mut Shared<B>, credit: Credit) {
        if credit.serial > self.outbound.credit.serial && credit.bytes >= self.outbound.spent {
            self.outbound.credit = credit;
            self.mark_dirty(shared);
        }
    }
}
