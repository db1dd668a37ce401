//! Transfers on their way out: what is left to send of each, and when it is complete.

use emx_wire::{Announce, Frame, Frames, MessageNumber, widen};

use super::Session;
use super::bundle::{self, Bundle, Weight};
use super::outbound::Outbound;
use crate::memory::{Block, charge, gather};
use crate::shared::Shared;
use crate::{Buffer, Context, Error, Io, Outcome};

/// A stretch of a body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub number: MessageNumber,
    pub offset: usize,
    pub len: usize,
}

#[derive(Debug)]
pub(super) enum Payload<B> {
    /// The caller's own, until the send completes.
    Lent(B, Context),
    /// The caller's own, for the length of the call: the first send needs no copy, and the copy
    /// for a resend is made while the packet is on its way.
    Passing(B),
    Copied(Block),
}

impl<B: Buffer> Payload<B> {
    #[inline]
    pub fn span(&self, offset: usize) -> &[u8] {
        match self {
            Self::Lent(buffer, _) | Self::Passing(buffer) => buffer.span(offset),
            Self::Copied(block) => &block[offset..],
        }
    }

    #[inline]
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        match self {
            Self::Lent(buffer, _) | Self::Passing(buffer) => gather(buffer, offset, out),
            Self::Copied(block) => out.copy_from_slice(&block[offset..][..out.len()]),
        }
    }
}

/// A message whose body travels apart from its envelope.
#[derive(Debug)]
pub(super) struct Transfer<B> {
    pub payload: Payload<B>,
    pub len: usize,
    /// How much of the body is to be sent, as far as is known.
    pub end: usize,
    /// The bytes of that which are not acknowledged, and one more for the envelope.
    unacked: usize,
    /// How much the receive takes, as far as is known.
    taken: usize,
    pub awaits_pull: bool,
    /// The peer may be reading the buffer, so only its word ends the transfer.
    offered: bool,
}

impl<B> Transfer<B> {
    /// Whether its caller has been told that it was sent.
    fn is_reported(&self) -> bool {
        matches!(self.payload, Payload::Copied(_))
    }
}

impl<B: Buffer> Session<B> {
    /// Queues an envelope and the part of its body that goes unasked.
    pub(super) fn queue_transfer(&mut self, shared: &mut Shared<B>, announce: &Announce, payload: Payload<B>) {
        let Announce { number, pull, .. } = *announce;
        let (len, first, offered) = (announce.len as usize, announce.first as usize, announce.offer.is_some());
        let bundle = self.append(shared, Frame::CONTROL_MAX, Weight::Vital, |out| Frame::put_announce(out, announce));
        bundle.announces.push(number);
        bundle.awaited |= !pull && len == 0;
        let transfer =
            Transfer { payload, len, end: first, taken: len, unacked: first + 1, awaits_pull: pull, offered };
        self.outbound.transfers.insert(number, transfer);
        if first > 0 {
            self.outbound.pressing.push_back(Piece { number, offset: 0, len: first });
            self.outbound.backlog += first;
        }
    }

    pub(super) fn on_pull(&mut self, shared: &mut Shared<B>, number: MessageNumber, end: u64) {
        let Some(transfer) = self.outbound.transfers.get_mut(&number).filter(|transfer| transfer.awaits_pull) else {
            return;
        };
        self.outbound.stalled_since = None;
        transfer.taken = end.min(transfer.len as u64) as usize;
        let more = transfer.taken.saturating_sub(transfer.end);
        if more > 0 {
            self.outbound.pulled.push_back(Piece { number, offset: transfer.end, len: more });
        }
        (transfer.awaits_pull, transfer.end, transfer.unacked) = (false, transfer.end + more, transfer.unacked + more);
        self.outbound.backlog += more;
        self.outbound.settle(shared, number, 0);
        self.mark_dirty(shared);
    }

    pub(super) fn on_taken(&mut self, shared: &mut Shared<B>, number: MessageNumber) {
        if let Some(transfer) = self.outbound.transfers.remove(&number) {
            finish(shared, transfer, Outcome::Sent);
            self.mark_dirty(shared);
        }
    }

    /// Ends the pending sends that `chosen` picks by their context. Returns whether there were any.
    pub fn cancel_sends(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        error: &Error,
        chosen: impl Fn(Context) -> bool,
    ) -> bool {
        let before = shared.completions.len();
        for send in std::mem::take(&mut self.outbound.waiting) {
            match chosen(send.context) {
                true => shared.complete(send.context, send.buffer, Outcome::Failed(error.clone())),
                false => self.outbound.waiting.push_back(send),
            }
        }
        let lent = |_: &_, transfer: &mut Transfer<B>| matches!(transfer.payload, Payload::Lent(_, context) if chosen(context));
        let mut cancelled: Vec<_> = self.outbound.transfers.extract_if(lent).collect();
        cancelled.sort_by_key(|&(number, _)| number);
        if cancelled.iter().any(|(_, transfer)| transfer.offered) {
            io.revoke();
        }
        for (number, transfer) in cancelled {
            finish(shared, transfer, Outcome::Failed(error.clone()));
            self.control(shared, Weight::Light, |out| Frame::put_withdraw(out, number));
        }
        self.mark_dirty(shared);
        shared.completions.len() > before
    }

    /// The worst that it would mean to stop sending now.
    pub(super) fn undelivered(&self) -> Weight {
        let in_flight = self.paths.iter().flat_map(|path| path.bundles());
        let bundles = self.outbound.bundles.iter().chain(in_flight).map(|bundle| bundle.weight);
        let copies = self.outbound.transfers.values().any(Transfer::is_reported);
        if copies { Weight::Reported } else { bundles.max().unwrap_or(Weight::Light) }
    }

    /// The number that the next message will have.
    #[inline]
    pub fn next_number(&self) -> MessageNumber {
        MessageNumber(self.outbound.next.0 + self.outbound.waiting.len() as u64)
    }

    /// Whether anything that has a number waits for a link.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.outbound.bundles.is_empty() || !self.outbound.pressing.is_empty() || self.outbound.pack.is_some()
    }

    /// Whether the messages before `mark` that were reported sent have all been put on a link. A body that waits to be
    /// pulled does not count.
    pub fn is_on_link(&self, mark: MessageNumber) -> bool {
        let outbound = &self.outbound;
        let is_copy = |number: &MessageNumber| outbound.transfers.get(number).is_some_and(Transfer::is_reported);
        let envelopes = outbound.bundles.iter().flat_map(|bundle| &bundle.announces).copied();
        let transfers = envelopes.chain(outbound.pressing.iter().map(|piece| piece.number)).filter(is_copy);
        let inline = outbound.bundles.iter().filter_map(|bundle| self.first_inline(bundle));
        inline.chain(transfers).chain(outbound.pack.as_ref().map(|pack| pack.number)).all(|number| number >= mark)
    }

    /// Whether the peer has all the messages before `mark` that were reported sent.
    pub fn is_delivered(&self, mark: MessageNumber) -> bool {
        let outbound = &self.outbound;
        let in_flight =
            self.paths.iter().flat_map(|path| path.bundles()).filter_map(|bundle| self.first_inline(bundle));
        let copies =
            outbound.transfers.iter().filter(|(_, transfer)| transfer.is_reported()).map(|(&number, _)| number);
        let unnumbered =
            (!outbound.waiting.is_empty() && self.undelivered() == Weight::Reported).then_some(outbound.next);
        self.is_on_link(mark) && in_flight.chain(copies).chain(unnumbered).all(|number| number >= mark)
    }

    /// The number of the oldest whole message in `bundle`.
    fn first_inline(&self, bundle: &Bundle) -> Option<MessageNumber> {
        let mut frames = Frames::new(bundle.bytes());
        std::iter::from_fn(|| frames.read()).find_map(|frame| match frame {
            Frame::Inline(number, ..) => Some(MessageNumber(widen(number, self.outbound.next.0))),
            _ => None,
        })
    }

    /// Frees all that is kept for sending. Pending sends have been cancelled.
    pub(super) fn shed_outbound(&mut self, shared: &mut Shared<B>) {
        let next = self.outbound.next;
        for transfer in std::mem::replace(&mut self.outbound, Outbound::new(next)).transfers.into_values() {
            finish(shared, transfer, Outcome::Sent);
        }
    }
}

impl<B: Buffer> Outbound<B> {
    /// Books what the peer is known to have.
    #[inline]
    pub fn delivered(&mut self, shared: &mut Shared<B>, bundle: Option<Bundle>, piece: Option<Piece>) {
        shared.sends_moved();
        if let Some(bundle) = bundle {
            for &number in &bundle.announces {
                self.settle(shared, number, 1);
            }
            bundle::recycle(&mut shared.spare_bundles, bundle);
        }
        if let Some(piece) = piece {
            self.settle(shared, piece.number, piece.len);
        }
    }

    /// Queues what a lost packet carried.
    pub fn resend(&mut self, shared: &mut Shared<B>, bundle: Option<Bundle>, piece: Option<Piece>) {
        shared.counters.resends += 1;
        if let Some(bundle) = bundle {
            self.bundles.push_front(bundle);
        }
        let Some(piece) = piece else { return };
        self.backlog += piece.len;
        match self.pressing.front_mut() {
            Some(next) if next.number == piece.number && next.offset + next.len == piece.offset => {
                next.len += piece.len
            }
            _ => self.pressing.push_front(piece),
        }
    }

    fn settle(&mut self, shared: &mut Shared<B>, number: MessageNumber, acked: usize) {
        let Some(transfer) = self.transfers.get_mut(&number) else { return };
        transfer.unacked -= acked;
        if transfer.unacked == 0
            && !transfer.awaits_pull
            && !transfer.offered
            && let Some(transfer) = self.transfers.remove(&number)
        {
            finish(shared, transfer, Outcome::Sent);
        }
    }
}

pub(super) fn copy<B>(shared: &mut Shared<B>, len: usize, fill: impl FnOnce(&mut [u8])) -> Payload<B> {
    let mut block = shared.blocks.take(len);
    fill(&mut block[..len]);
    shared.copied += charge(len);
    Payload::Copied(block)
}

fn finish<B: Buffer>(shared: &mut Shared<B>, transfer: Transfer<B>, outcome: Outcome) {
    match transfer.payload {
        Payload::Lent(buffer, context) => shared.complete(context, shared.cut(buffer, transfer.taken), outcome),
        Payload::Passing(_) => {}
        Payload::Copied(block) => {
            shared.copied -= charge(transfer.len);
            shared.blocks.give(block);
        }
    }
}
